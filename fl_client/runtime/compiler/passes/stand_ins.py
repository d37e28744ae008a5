"""Results with the right shape and dtype, for the ops that would make a trace slow. They are zeros that take no memory.

A formula answers only for inputs that are plainly valid. The kernel is left to compute, or to refuse, the rest.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np

from fl_client.common.errors import KernelError
from fl_client.common.tensors import FLOAT32, DType, Shape, Tensor
from fl_client.runtime.compiler.passes.op_kinds import ELEMENTWISE
from fl_client.runtime.ir import Node
from fl_client.runtime.kernels.reductions import axis_tuple
from fl_client.runtime.kernels.windows import place_windows

Apply: TypeAlias = Callable[[Node, Sequence[Any]], Sequence[Any]]
_WORTH_SKIPPING = 1 << 13


def stand_in(shape: Shape, dtype: DType) -> Tensor:
    return np.ndarray(shape, dtype, bytes(dtype.itemsize), strides=(0,) * len(shape))


def stand_ins(node: Node, inputs: Sequence[Any], apply: Apply, most_bytes: int) -> list[Tensor] | None:
    """The node's results, or None if it had better be executed."""
    if not (node.op in ELEMENTWISE or node.op in _FORMULAS) or all(x.size < _WORTH_SKIPPING for x in inputs):
        return None
    if any(x.dtype.kind not in "biuf" or not x.size for x in inputs):
        return None
    try:
        if node.op in ELEMENTWISE:
            (one,) = apply(node, [np.ones(1, x.dtype) for x in inputs])
            dtype, shapes = one.dtype, [np.broadcast_shapes(*(x.shape for x in inputs))]
        else:
            dtype, shapes = FLOAT32, _FORMULAS[node.op](*inputs, **node.attributes)
    except (KernelError, ValueError, TypeError, LookupError):
        return None
    if len(shapes) != len(node.outputs) or any(value.dtype not in (None, dtype) for value in node.outputs):
        return None
    if any(math.prod(shape) * dtype.itemsize > most_bytes for shape in shapes):
        return None
    return [stand_in(shape, dtype) for shape in shapes]


def _require(condition: bool, *floats: Tensor) -> None:
    if not condition or any(x.dtype != FLOAT32 for x in floats):
        raise ValueError


def _product(a: Tensor, b: Tensor, *, adj_x: bool = False, adj_y: bool = False, Tout: DType = FLOAT32) -> list[Shape]:
    a, b = a.mT if adj_x else a, b.mT if adj_y else b
    _require(a.ndim > 1 and a.shape[-1] == b.shape[-2] and Tout == FLOAT32, a, b)
    return [(*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])]


def _matmul(a: Tensor, b: Tensor, *, transpose_a: bool = False, transpose_b: bool = False) -> list[Shape]:
    _require(a.ndim == b.ndim == 2)
    return _product(a, b, adj_x=transpose_a, adj_y=transpose_b)


def _fully_connected(x: Tensor, weights: Tensor, *, keep_dims: bool) -> list[Shape]:
    units, depth = weights.shape
    _require(x.shape[-1] == depth, x, weights)
    return [(*x.shape[:-1], units) if keep_dims else (x.size // depth, units)]


def _reduction(x: Tensor, axes: Tensor, *, keep_dims: bool = False) -> list[Shape]:
    _require(True, x)
    reduced = axis_tuple(axes, x.ndim)
    return [tuple(1 if at in reduced else size for at, size in enumerate(x.shape) if keep_dims or at not in reduced)]


def _add_n(*terms: Tensor) -> list[Shape]:
    _require(len({x.shape for x in terms}) == 1, *terms)
    return [terms[0].shape]


def _like_logits(logits: Tensor) -> list[Shape]:
    _require(logits.ndim > 0, logits)
    return [logits.shape]


def _sparse_cross_entropy(logits: Tensor, labels: Tensor) -> list[Shape]:
    _require(logits.ndim == 2 and labels.shape == logits.shape[:1] and labels.dtype.kind == "i", logits)
    return [labels.shape, logits.shape]


def _pool(x: Tensor, *, ksize: Shape, **window: Any) -> list[Shape]:
    _require(window["padding"] != "EXPLICIT", x)
    return [(len(x), *place_windows(x.shape, ksize[1:-1], **window).output, x.shape[-1])]


def _max_pool_gradient(x: Tensor, pooled: Tensor, gradient: Tensor, **attributes: Any) -> list[Shape]:
    _require([pooled.shape] == [gradient.shape] == _pool(x, **attributes), pooled, gradient)
    return [x.shape]


@attrs.frozen
class _Convolution:
    is_depthwise: bool

    def output(self, x: Shape, filters: Shape, window: dict[str, Any]) -> Shape:
        _require(len(x) == len(filters) == 4 and x[-1] == filters[2] and min(*x, *filters) > 0)
        channels = filters[2] * filters[3] if self.is_depthwise else filters[3]
        return (x[0], *place_windows(x, filters[:2], **window).output, channels)

    def forward(self, x: Tensor, filters: Tensor, **window: Any) -> list[Shape]:
        _require(True, x, filters)
        return [self.output(x.shape, filters.shape, window)]

    def by_filter(self, x: Tensor, shape: Tensor, gradient: Tensor, **window: Any) -> list[Shape]:
        _require(shape.dtype.kind == "i", x, gradient)
        _require(gradient.shape == self.output(x.shape, tuple(shape.tolist()), window))
        return [tuple(shape.tolist())]

    def by_input(self, shape: Tensor, filters: Tensor, gradient: Tensor, **window: Any) -> list[Shape]:
        _require(shape.dtype.kind == "i", filters, gradient)
        _require(gradient.shape == self.output(tuple(shape.tolist()), filters.shape, window))
        return [tuple(shape.tolist())]


_PLAIN, _DEPTHWISE = _Convolution(is_depthwise=False), _Convolution(is_depthwise=True)
_FORMULAS: dict[str, Callable[..., list[Shape]]] = {
    "MatMul": _matmul,
    "BatchMatMul": _product,
    "_FullyConnected": _fully_connected,
    "Sum": _reduction,
    "Mean": _reduction,
    "Softmax": _like_logits,
    "LogSoftmax": _like_logits,
    "SparseSoftmaxCrossEntropyWithLogits": _sparse_cross_entropy,
    "MaxPool": _pool,
    "AvgPool": _pool,
    "MaxPoolGrad": _max_pool_gradient,
    "AddN": _add_n,
    "Conv2D": _PLAIN.forward,
    "Conv2DBackpropFilter": _PLAIN.by_filter,
    "Conv2DBackpropInput": _PLAIN.by_input,
    "DepthwiseConv2dNative": _DEPTHWISE.forward,
    "DepthwiseConv2dNativeBackpropFilter": _DEPTHWISE.by_filter,
    "DepthwiseConv2dNativeBackpropInput": _DEPTHWISE.by_input,
}
