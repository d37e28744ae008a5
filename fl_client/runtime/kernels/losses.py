"""Losses that TensorFlow computes in one op, together with their gradients."""

import numpy as np

from fl_client.common.errors import KernelError
from fl_client.common.tensors import Tensor
from fl_client.runtime.kernels.activations import log_softmax
from fl_client.runtime.kernels.indexing import all_below
from fl_client.runtime.kernels.registry import computes


def label_problem(classes: int) -> str:
    return f"a label is outside the range [0, {classes}). Number the classes from 0, with an output for each"


@computes("SoftmaxCrossEntropyWithLogits", returns_many=True)
def softmax_cross_entropy(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    log_probabilities = log_softmax(np.broadcast_arrays(logits, labels)[0])
    return -(labels * log_probabilities).sum(-1), np.exp(log_probabilities) - labels


@computes("SparseSoftmaxCrossEntropyWithLogits", returns_many=True)
def sparse_softmax_cross_entropy(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    if logits.ndim != 2 or labels.shape != logits.shape[:1]:
        raise KernelError("it needs a matrix of logits and one label for each row")
    if not all_below(labels, logits.shape[1]):
        raise KernelError(label_problem(logits.shape[1]))
    log_probabilities = log_softmax(logits)
    chosen = np.arange(len(labels)), labels
    gradient = np.exp(log_probabilities)
    gradient[chosen] -= 1
    return -log_probabilities[chosen], gradient


@computes("L2Loss")
def l2_loss(x: Tensor) -> Tensor:
    flat = x.ravel()
    return flat.dot(flat) / 2
