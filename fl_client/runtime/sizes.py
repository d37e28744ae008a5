"""Foresees the size of a result that an op makes from numbers, so that it is refused before it is allocated.

The formulas use only operators, so they work on TensorFlow's tensors too. With the C module, NumPy's
allocator then holds every other array to the limit as well.
"""

import functools
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from fl_client.common.limits import Limits
from fl_client.runtime.ir import Node


@attrs.frozen(eq=False)
class Formula:
    count: Callable[..., Any]
    """Of the result's items. It gets a product function, then the shapes and the values as float64."""
    values: tuple[int, ...]
    shapes: tuple[int, ...] = ()


def _shape_at(position: int) -> Formula:
    return Formula(lambda product, shape: product(shape), (position,))


def _image_size_at(position: int) -> Formula:
    return Formula(lambda product, shape, size: shape[0] * product(size) * shape[-1], (position,), (0,))


def _transform_of_rank(rank: int) -> Formula:
    return Formula(lambda product, shape, lengths: product(shape[:-rank]) * product(lengths), (1,), (0,))


def _diagonal_matrix_size(product: Callable[..., Any], shape: Any, offset: Any, rows: Any, columns: Any) -> Any:
    """An upper bound. One side may be longer than the diagonal needs, and a size of -1 counts for little."""
    side = shape[-1] + product(abs(offset))
    return product(shape[:-1]) * side * (side + abs(rows - columns))


_STATELESS = ("RandomUniform", "RandomNormal", "TruncatedNormal", "RandomUniformInt", "RandomUniformFullInt")
_FORMULAS = {
    "Fill Empty StridedSliceGrad AvgPoolGrad Conv2DBackpropInput": _shape_at(0),
    "RandomUniform RandomStandardNormal TruncatedNormal RandomUniformInt RandomGamma RandomPoissonV2": _shape_at(0),
    " ".join(f"Stateless{op} Stateless{op}V2" for op in _STATELESS): _shape_at(0),
    "StatelessRandomGammaV2 StatelessRandomGammaV3": _shape_at(0),
    "BroadcastTo SparseToDense Bincount DenseBincount TensorListReserve TensorListResize": _shape_at(1),
    "ScatterNd LinSpace": _shape_at(2),
    "Range": Formula(lambda product, start, limit, step: product(abs((limit - start) / step)), (0, 1, 2)),
    "Tile OneHot": Formula(lambda product, shape, repeats: product(shape) * product(repeats), (1,), (0,)),
    "Pad PadV2 MirrorPad": Formula(lambda product, shape, ends: product(shape + ends[:, 0] + ends[:, 1]), (1,), (0,)),
    "ResizeBilinear ResizeNearestNeighbor ResizeBicubic ResizeArea ScaleAndTranslate": _image_size_at(1),
    "ImageProjectiveTransformV2 ImageProjectiveTransformV3": _image_size_at(2),
    "StatelessMultinomial": Formula(lambda product, shape, count: shape[0] * product(count), (1,), (0,)),
    "RFFT IRFFT": _transform_of_rank(1),
    "RFFT2D IRFFT2D": _transform_of_rank(2),
    "RFFT3D IRFFT3D": _transform_of_rank(3),
    "MatrixDiagV3": Formula(_diagonal_matrix_size, (1, 2, 3), (0,)),
    "UnsortedSegmentSum UnsortedSegmentProd UnsortedSegmentMax UnsortedSegmentMin": Formula(
        lambda product, rows, ids, count: product(count) * (product(rows) + 1) / (product(ids) + 1), (2,), (0, 1)
    ),
}
FORMULAS = {op: formula for ops, formula in _FORMULAS.items() for op in ops.split()}
POINTER_BYTES = 8
"""What a string or a list's item counts for."""


def guarded(function: Callable[..., Any], node: Node, limits: Limits) -> Callable[..., Any]:
    formula = FORMULAS.get(node.origin.op if node.op == "_TensorFlow" else node.op)
    if formula is None or not node.outputs or node.outputs[0].shape:  # a known shape was checked when it was traced
        return function
    item_bytes = getattr(node.outputs[0].dtype, "itemsize", 0) or POINTER_BYTES
    return functools.partial(_call_if_small, function, formula, item_bytes, limits)


def _call_if_small(
    function: Callable[..., Any], formula: Formula, item_bytes: int, limits: Limits, *inputs: Any, **keywords: Any
) -> Any:
    operands = [*(inputs[at].shape for at in formula.shapes), *(inputs[at] for at in formula.values)]
    count = formula.count(np.prod, *(np.asarray(operand, np.float64) for operand in operands))
    limits.check_tensor(count * item_bytes if np.isfinite(count) else 0)  # such as a step of zero, for the op to refuse
    return function(*inputs, **keywords)
