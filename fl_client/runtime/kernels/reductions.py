"""Reductions and running totals."""

import math
from typing import Any

import numpy as np

from fl_client.common.errors import KernelError
from fl_client.common.tensors import INT64, DType, Tensor
from fl_client.runtime.kernels.arithmetic import divide
from fl_client.runtime.kernels.registry import computes

_add_reduce: Any = np.add.reduce


def axis_tuple(axes: Tensor, rank: int) -> tuple[int, ...]:
    """Distinct, non-negative axes. TFLite lets a scalar be reduced over any."""
    listed = axes.ravel().tolist() if rank else []
    if any(not -rank <= axis < rank for axis in listed):
        raise KernelError(f"an axis is out of range for rank {rank}")
    return tuple(sorted({axis % rank for axis in listed}))


def lowest(dtype: DType) -> Any:
    return -np.inf if dtype.kind == "f" else np.iinfo(dtype).min


def highest(dtype: DType) -> Any:
    return np.inf if dtype.kind == "f" else np.iinfo(dtype).max


def _reduce(ufunc: Any, x: Tensor, axes: Tensor, keep_dims: bool, **options: Any) -> Tensor:
    return ufunc.reduce(x, axis_tuple(axes, x.ndim), keepdims=keep_dims, **{"dtype": x.dtype, **options})


@computes("_Sum", takes=["axes", "keep_dims", "out"])
def sum_over(x: Tensor, *, axes: tuple[int, ...], keep_dims: bool, out: Tensor | None = None) -> Tensor:
    return _add_reduce(x, axes, x.dtype, out, keep_dims)


@computes("Sum", shaped_by=["axes"], takes=["keep_dims"])
def sum_(x: Tensor, axes: Tensor, *, keep_dims: bool = False) -> Tensor:
    return _reduce(np.add, x, axes, keep_dims)


@computes("Mean", shaped_by=["axes"], takes=["keep_dims"])
def mean(x: Tensor, axes: Tensor, *, keep_dims: bool = False) -> Tensor:
    count = math.prod(x.shape[axis] for axis in axis_tuple(axes, x.ndim))
    if x.dtype.kind in "fc":
        total = _reduce(np.add, x, axes, keep_dims, dtype=np.promote_types(x.dtype, np.float32))
        return (total / count).astype(x.dtype)
    return divide(_reduce(np.add, x, axes, keep_dims, dtype=INT64), np.array(max(count, 1))).astype(x.dtype)


@computes("Prod", shaped_by=["axes"], takes=["keep_dims"])
def product(x: Tensor, axes: Tensor, *, keep_dims: bool = False) -> Tensor:
    return _reduce(np.multiply, x, axes, keep_dims)


@computes("Max", shaped_by=["axes"], takes=["keep_dims"])
def maximum(x: Tensor, axes: Tensor, *, keep_dims: bool = False) -> Tensor:
    return _reduce(np.maximum, x, axes, keep_dims, initial=lowest(x.dtype))


@computes("Min", shaped_by=["axes"], takes=["keep_dims"])
def minimum(x: Tensor, axes: Tensor, *, keep_dims: bool = False) -> Tensor:
    return _reduce(np.minimum, x, axes, keep_dims, initial=highest(x.dtype))


@computes("All", shaped_by=["axes"], takes=["keep_dims"])
def all_(x: Tensor, axes: Tensor, *, keep_dims: bool = False) -> Tensor:
    return _reduce(np.logical_and, x, axes, keep_dims)


@computes("Any", shaped_by=["axes"], takes=["keep_dims"])
def any_(x: Tensor, axes: Tensor, *, keep_dims: bool = False) -> Tensor:
    return _reduce(np.logical_or, x, axes, keep_dims)


@computes("EuclideanNorm", shaped_by=["axes"], takes=["keep_dims"])
def euclidean_norm(x: Tensor, axes: Tensor, *, keep_dims: bool = False) -> Tensor:
    return np.sqrt(sum_(x * x.conj(), axes, keep_dims=keep_dims)).astype(x.dtype)


@computes("ArgMax", shaped_by=["axis"], takes=["output_type"])
def arg_max(x: Tensor, axis: Tensor, *, output_type: DType = INT64) -> Tensor:
    return _without_nan(x, -np.inf).argmax(axis.item()).astype(output_type)


@computes("ArgMin", shaped_by=["axis"], takes=["output_type"])
def arg_min(x: Tensor, axis: Tensor, *, output_type: DType = INT64) -> Tensor:
    return _without_nan(x, np.inf).argmin(axis.item()).astype(output_type)


def _without_nan(x: Tensor, substitute: float) -> Tensor:
    """Replaces each NaN, which NumPy lets win and TensorFlow passes over."""
    return np.where(x != x, substitute, x) if x.dtype.kind == "f" else x


def _accumulate(ufunc: np.ufunc, x: Tensor, axis: int, exclusive: bool, reverse: bool) -> Tensor:
    result = np.empty(x.shape, x.dtype)
    step = -1 if reverse else 1
    source, target = x.swapaxes(0, axis)[::step], result.swapaxes(0, axis)[::step]
    if exclusive:
        target[:1] = ufunc.identity
        source, target = source[:-1], target[1:]
    ufunc.accumulate(source, 0, x.dtype, target)
    return result


@computes("Cumsum", takes=["exclusive", "reverse"])
def cumulative_sum(x: Tensor, axis: Tensor, *, exclusive: bool = False, reverse: bool = False) -> Tensor:
    return _accumulate(np.add, x, axis.item(), exclusive, reverse)


@computes("Cumprod", takes=["exclusive", "reverse"])
def cumulative_product(x: Tensor, axis: Tensor, *, exclusive: bool = False, reverse: bool = False) -> Tensor:
    return _accumulate(np.multiply, x, axis.item(), exclusive, reverse)
