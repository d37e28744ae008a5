"""Ops on single elements, activations and their gradients among them."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from fl_client.authoring.graphs import ops
from fl_client.authoring.graphs.graph import BOOL, Symbol, op
from fl_client.authoring.torch.lowering.registry import lowers
from fl_client.authoring.torch.lowering.values import Out, Value, combine, where
from fl_client.common.tensors import FLOAT32, INT64, DType

_SAME_NAME = (
    "Abs Acos Acosh Asin Asinh Atan Atan2 Atanh Cos Cosh Erf Erfc Exp Expm1 Lgamma Log Log1p Maximum Minimum Neg "
    "Reciprocal Relu Rsqrt Sigmoid Sign Sin Sinh Sqrt Tan Tanh"
)
_ARITHMETIC = {
    **{kind.lower(): kind for kind in _SAME_NAME.split()},
    "sgn": "Sign",
    "div.Tensor div.Scalar": "RealDiv",
    "pow.Tensor_Tensor pow.Tensor_Scalar pow.Scalar": "Pow",
    "remainder.Tensor remainder.Scalar": "FloorMod",
    "fmod.Tensor fmod.Scalar": "Mod",
    "floor_divide": "FloorDiv",
    "clamp_min clamp_min.Tensor": "Maximum",
    "clamp_max clamp_max.Tensor": "Minimum",
    "xlogy.Tensor": "Xlogy",
}
_COMPARISONS = {"eq": "Equal", "ne": "NotEqual", "lt": "Less", "le": "LessEqual", "gt": "Greater", "ge": "GreaterEqual"}
_LOGIC = {"and": ("LogicalAnd", "BitwiseAnd"), "or": ("LogicalOr", "BitwiseOr"), "xor": ("NotEqual", "BitwiseXor")}
_GELU_SCALE, _GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715


def _arithmetic(kind: str, out: Out, *operands: Any) -> Value:
    if out.dtype == BOOL:
        kind = {"Maximum": "LogicalOr", "AddV2": "LogicalOr", "Minimum": "LogicalAnd", "Mul": "LogicalAnd"}[kind]
    return combine(functools.partial(op, kind), *operands, dtype=out.dtype)


def _comparison(kind: str, out: Out, a: Value, b: Any) -> Value:
    return combine(functools.partial(op, kind), a, b, dtype=_common_dtype(a, b))


def _common_dtype(a: Value, b: Any) -> DType:
    dtypes = [each.dtype for each in (a, b) if isinstance(each, Value)]
    if floats := [dtype for dtype in dtypes if dtype.kind == "f"]:
        return np.result_type(*floats)
    return FLOAT32 if isinstance(b, float) or getattr(b, "is_integer", True) in (False, None) else INT64


def _logical(kind: str, out: Out, *operands: Any) -> Value:
    return combine(functools.partial(op, kind), *operands, dtype=BOOL)


def _bitwise(kinds: tuple[str, str], out: Out, a: Value, b: Any) -> Value:
    return combine(functools.partial(op, kinds[0] if out.dtype == BOOL else kinds[1]), a, b, dtype=out.dtype)


def _rounding(kind: str, out: Out, x: Value) -> Value:
    return x.map(functools.partial(op, kind)) if x.dtype.kind == "f" else x


def _test(kind: str, out: Out, x: Value) -> Value:
    return x.map(functools.partial(op, kind)) if x.dtype.kind == "f" else Value.full(out.shape, False, BOOL)


for _names, _kind in _ARITHMETIC.items():
    lowers(_names)(functools.partial(_arithmetic, _kind))
for _name, _kind in _COMPARISONS.items():
    lowers(f"{_name}.Tensor {_name}.Scalar")(functools.partial(_comparison, _kind))
for _name, _kinds in _LOGIC.items():
    lowers(f"logical_{_name}")(functools.partial(_logical, _kinds[0]))
    lowers(f"bitwise_{_name}.Tensor bitwise_{_name}.Scalar")(functools.partial(_bitwise, _kinds))
for _kind in ("Ceil", "Floor", "Round"):
    lowers(_kind.lower())(functools.partial(_rounding, _kind))
for _kind in ("IsNan", "IsInf"):
    lowers(_kind.lower())(functools.partial(_test, _kind))
lowers("logical_not")(functools.partial(_logical, "LogicalNot"))
lowers("mul.Tensor mul.Scalar")(functools.partial(_arithmetic, "Mul"))


def _times(alpha: Any, x: Any, dtype: DType) -> Any:
    return x if alpha == 1 else (x.cast(dtype) if isinstance(x, Value) else x) * alpha


@lowers("add.Tensor add.Scalar")
def _add(out: Out, a: Value, b: Any, alpha: Any) -> Value:
    return _arithmetic("AddV2", out, a, _times(alpha, b, out.dtype))


@lowers("sub.Tensor sub.Scalar")
def _subtract(out: Out, a: Value, b: Any, alpha: Any) -> Value:
    return _arithmetic("Sub", out, a, _times(alpha, b, out.dtype))


@lowers("div.Tensor_mode div.Scalar_mode")
def _divide(out: Out, a: Value, b: Any, rounding_mode: str | None) -> Value:
    if rounding_mode == "trunc" and out.dtype.kind == "f":
        return _truncate(out, _arithmetic("RealDiv", out, a, b))
    return _arithmetic({None: "RealDiv", "floor": "FloorDiv", "trunc": "TruncateDiv"}[rounding_mode], out, a, b)


@lowers("trunc")
def _truncate(out: Out, x: Value) -> Value:
    return x.map(lambda x: ops.sign(x) * ops.floor(ops.abs(x))) if x.dtype.kind == "f" else x


@lowers("log2")
def _log2(out: Out, x: Value) -> Value:
    return x.cast(out.dtype).map(ops.log) / math.log(2)


@lowers("log10")
def _log10(out: Out, x: Value) -> Value:
    return x.cast(out.dtype).map(ops.log) / math.log(10)


@lowers("bitwise_not")
def _invert(out: Out, x: Value) -> Value:
    return x.map(operator.invert) if x.dtype == BOOL else -1 - x


@lowers("where.self")
def _where(out: Out, condition: Value, a: Value, b: Value) -> Value:
    return where(condition, a, b, out.dtype)


@lowers("masked_fill.Scalar masked_fill.Tensor")
def _masked_fill(out: Out, x: Value, mask: Value, value: Any) -> Value:
    return where(mask, value, x, out.dtype)


@lowers("clamp clamp.Tensor hardtanh")
def _clamp(out: Out, x: Value, low: Any, high: Any) -> Value:
    if (low, high) == (0, 6) and x.dtype == FLOAT32:
        return x.map(functools.partial(op, "Relu6"))
    x = x if low is None else _arithmetic("Maximum", out, x, low)
    return x if high is None else _arithmetic("Minimum", out, x, high)


def _gradient(function: Callable[[Symbol, Symbol], Symbol], gradient: Value, x: Value) -> Value:
    return combine(function, gradient, x, dtype=x.dtype, broadcasts=False)


@lowers("hardtanh_backward")
def _clamp_gradient(out: Out, gradient: Value, x: Value, low: float, high: float) -> Value:
    if (low, high) == (0, 6):
        return _gradient(functools.partial(op, "Relu6Grad"), gradient, x)
    return _gradient(lambda g, x: ops.where((x > low) & (x < high), g, 0), gradient, x)


@lowers("threshold_backward")
def _relu_gradient(out: Out, gradient: Value, x: Value, threshold: float) -> Value:
    return _gradient(functools.partial(op, "ReluGrad"), gradient, x - threshold if threshold else x)


@lowers("sigmoid_backward")
def _sigmoid_gradient(out: Out, gradient: Value, y: Value) -> Value:
    return _gradient(lambda g, y: op("SigmoidGrad", y, g), gradient, y)


@lowers("tanh_backward")
def _tanh_gradient(out: Out, gradient: Value, y: Value) -> Value:
    return _gradient(lambda g, y: op("TanhGrad", y, g), gradient, y)


@lowers("silu")
def _silu(out: Out, x: Value) -> Value:
    return x * x.map(ops.sigmoid)


@lowers("silu_backward")
def _silu_gradient(out: Out, gradient: Value, x: Value) -> Value:
    gate = x.map(ops.sigmoid)
    return gradient * (gate * (1 + x * (1 - gate)))


def _gelu_gate(x: Symbol, approximate: str) -> Symbol:
    if approximate == "tanh":  # (1 + tanh(u)) / 2 is sigmoid(2u)
        return ops.sigmoid(x * (2 * _GELU_SCALE + 2 * _GELU_SCALE * _GELU_CUBIC * ops.square(x)))
    return 0.5 * op("Erfc", x * -math.sqrt(0.5))


@lowers("gelu")
def _gelu(out: Out, x: Value, approximate: str) -> Value:
    return x.map(lambda x: x * _gelu_gate(x, approximate))


@lowers("gelu_backward")
def _gelu_gradient(out: Out, gradient: Value, x: Value, approximate: str) -> Value:
    def slope(x: Symbol) -> Symbol:
        gate = _gelu_gate(x, approximate)
        if approximate == "tanh":
            return gate + x * gate * (1 - gate) * (2 * _GELU_SCALE + 6 * _GELU_SCALE * _GELU_CUBIC * ops.square(x))
        return gate + x * ops.exp(-0.5 * ops.square(x)) * (1 / math.sqrt(2 * math.pi))

    return gradient * x.map(slope)
