"""Activation functions and their gradients."""

import math

import numpy as np

from fl_client.common.tensors import Tensor
from fl_client.runtime.kernels.arithmetic import erfc
from fl_client.runtime.kernels.registry import computes, elementwise

_SELU_SCALE = 1.0507009873554805
_SELU_SCALED_ALPHA = 1.7580993408473768


@elementwise("Relu", takes=["out"])
def relu(x: Tensor, *, out: Tensor | None = None) -> Tensor:
    return np.maximum(x, 0, out=out)


@elementwise("Relu6", takes=["out"])
def relu6(x: Tensor, *, out: Tensor | None = None) -> Tensor:
    return np.minimum(np.maximum(x, 0, out=out), 6, out=out)


@elementwise("_Relu0To1", takes=["out"])
def relu_0_to_1(x: Tensor, *, out: Tensor | None = None) -> Tensor:
    return np.minimum(np.maximum(x, 0, out=out), 1, out=out)


@elementwise("_ReluMinus1To1", takes=["out"])
def relu_minus_1_to_1(x: Tensor, *, out: Tensor | None = None) -> Tensor:
    return np.minimum(np.maximum(x, -1, out=out), 1, out=out)


@elementwise("ReluGrad", takes=["out"])
def relu_gradient(gradient: Tensor, x: Tensor, *, out: Tensor | None = None) -> Tensor:
    return np.multiply(gradient, x > 0, out=out)


@elementwise("Relu6Grad", takes=["out"])
def relu6_gradient(gradient: Tensor, x: Tensor, *, out: Tensor | None = None) -> Tensor:
    return np.multiply(gradient, (x > 0) & (x < 6), out=out)


@computes("LeakyRelu", takes=["alpha"])
def leaky_relu(x: Tensor, *, alpha: float = 0.2) -> Tensor:
    return np.where(x > 0, x, x * alpha)


@computes("LeakyReluGrad", takes=["alpha"])
def leaky_relu_gradient(gradient: Tensor, x: Tensor, *, alpha: float = 0.2) -> Tensor:
    return np.where(x > 0, gradient, gradient * alpha)


@computes("_Prelu")
def prelu(x: Tensor, alpha: Tensor) -> Tensor:
    return np.where(x >= 0, x, x * alpha)


@computes("Elu")
def elu(x: Tensor) -> Tensor:
    return np.where(x < 0, np.expm1(x), x)


@computes("EluGrad")
def elu_gradient(gradient: Tensor, y: Tensor) -> Tensor:
    return np.where(y < 0, gradient * (y + 1), gradient)


@computes("Selu")
def selu(x: Tensor) -> Tensor:
    return np.where(x < 0, _SELU_SCALED_ALPHA * np.expm1(x), _SELU_SCALE * x)


@computes("SeluGrad")
def selu_gradient(gradient: Tensor, y: Tensor) -> Tensor:
    return np.where(y < 0, gradient * (y + _SELU_SCALED_ALPHA), gradient * _SELU_SCALE)


@computes("_Gelu", takes=["approximate"])
def gelu(x: Tensor, *, approximate: bool) -> Tensor:
    if approximate:
        return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * erfc(x * -math.sqrt(0.5))


@computes("_HardSwish")
def hard_swish(x: Tensor) -> Tensor:
    return x * relu6(x + 3) / 6


@elementwise("Sigmoid", takes=["out"])
def sigmoid(x: Tensor, *, out: Tensor | None = None) -> Tensor:
    return np.reciprocal(np.exp(np.negative(x, out=out), out=out) + 1, out=out)


@computes("SigmoidGrad")
def sigmoid_gradient(y: Tensor, gradient: Tensor) -> Tensor:
    return gradient * y * (1 - y)


@computes("TanhGrad")
def tanh_gradient(y: Tensor, gradient: Tensor) -> Tensor:
    return gradient * (1 - y * y)


@computes("Softplus")
def softplus(x: Tensor) -> Tensor:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


@computes("SoftplusGrad")
def softplus_gradient(gradient: Tensor, x: Tensor) -> Tensor:
    return gradient / (1 + np.exp(-x))


@computes("Softsign")
def softsign(x: Tensor) -> Tensor:
    return x / (1 + np.abs(x))


@computes("SoftsignGrad")
def softsign_gradient(gradient: Tensor, x: Tensor) -> Tensor:
    return gradient / np.square(1 + np.abs(x))


def below_maximum(logits: Tensor) -> Tensor:
    """Shifts each row so that `exp` cannot overflow."""
    return logits - np.maximum.reduce(logits, -1, keepdims=True, initial=-np.inf)


@computes("Softmax")
def softmax(logits: Tensor) -> Tensor:
    weights = np.exp(below_maximum(logits))
    return np.divide(weights, np.add.reduce(weights, -1, keepdims=True), out=weights)


@computes("LogSoftmax")
def log_softmax(logits: Tensor) -> Tensor:
    shifted = below_maximum(logits)
    return shifted - np.log(np.add.reduce(np.exp(shifted), -1, keepdims=True))
