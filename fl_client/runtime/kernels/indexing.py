"""Gathering, scattering and segment reductions."""

import math
from typing import Any

import numpy as np

from fl_client.common.errors import KernelError
from fl_client.common.mapping import take_rows
from fl_client.common.tensors import DType, Tensor, zeros
from fl_client.runtime.kernels.registry import DATA, computes

SCATTERS: dict[str, np.ufunc | None] = {
    "Update": None, "Add": np.add, "Sub": np.subtract, "Max": np.maximum, "Min": np.minimum,
}  # fmt: skip


def all_below(indices: Tensor, limit: int) -> bool:
    """Whether all are in [0, limit). NumPy would let a negative index count from the end."""
    if indices.size <= 32:
        return all(0 <= index < limit for index in indices.ravel().tolist())
    return bool(indices.min() >= 0 and indices.max() < limit)


def _check_range(indices: Tensor, limit: int) -> None:
    if not all_below(indices, limit):
        raise KernelError(f"an index is outside the range [0, {limit})")


@computes("GatherV2", shaped_by=["axis"], takes=["batch_dims"])
def gather(x: Tensor, indices: Tensor, axis: Tensor, *, batch_dims: int = 0) -> Tensor:
    along = range(x.ndim)[axis.item()]
    _check_range(indices, x.shape[along])
    if batch_dims < 0:
        batch_dims += indices.ndim
    if not batch_dims:
        return np.asarray(take_rows(x, indices) if along == 0 else x.take(indices, along), x.dtype)
    if x.shape[:batch_dims] != indices.shape[:batch_dims]:
        raise KernelError("the batch dimensions differ")
    batches, inner = math.prod(x.shape[:batch_dims]), x.shape[along + 1 :]
    blocks = x.reshape(batches, math.prod(x.shape[batch_dims:along]), x.shape[along], math.prod(inner))
    picked = np.take_along_axis(blocks, indices.reshape(batches, 1, math.prod(indices.shape[batch_dims:]), 1), 2)
    return picked.reshape(x.shape[:along] + indices.shape[batch_dims:] + inner)


@computes("Gather")
def gather_rows(x: Tensor, indices: Tensor) -> Tensor:
    return gather(x, indices, np.array(0))


def _as_rows(x: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
    """`x` with the dimensions that `indices` address merged, and the row of each index."""
    depth = indices.shape[-1]
    rows = np.zeros(indices.shape[:-1], np.intp)
    for axis in range(depth):
        _check_range(indices[..., axis], x.shape[axis])
        rows = rows * x.shape[axis] + indices[..., axis]
    return x.reshape(math.prod(x.shape[:depth]), *x.shape[depth:]), np.asarray(rows)


@computes("GatherNd")
def gather_nd(x: Tensor, indices: Tensor) -> Tensor:
    table, rows = _as_rows(x, indices)
    return np.asarray(take_rows(table, rows), x.dtype)


def combine_rows(ufunc: np.ufunc | None, target: Tensor, rows: Tensor, updates: Tensor) -> None:
    """Folds `updates` into rows of the contiguous `target`; without a ufunc, replaces them."""
    _check_range(rows, len(target))
    updates = np.broadcast_to(updates, rows.shape + target.shape[1:])
    if ufunc is None:
        target[rows.ravel()] = updates.reshape(rows.size, *target.shape[1:])
        return
    # ufunc.at is fast only in one dimension.
    width = math.prod(target.shape[1:])
    cells = rows.reshape(-1, 1).astype(np.intp) * width + np.arange(width)
    ufunc.at(target.reshape(-1), cells.ravel(), updates.ravel())


def scatter(ufunc: np.ufunc | None, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    result = np.array(x, order="C")
    if indices.ndim == 1 and updates.ndim == x.ndim:
        indices = indices.reshape(-1, 1)  # a plain list of rows
    combine_rows(ufunc, *_as_rows(result, indices), updates)
    return result


@computes("ScatterNd", shaped_by=["shape"])
def scatter_nd(indices: Tensor, updates: Tensor, shape: Tensor) -> Tensor:
    return scatter(np.add, zeros(shape.tolist(), updates.dtype), indices, updates)


def _register_tensor_scatter(name: str, ufunc: np.ufunc | None) -> None:
    @computes(f"TensorScatter{name}")
    def tensor_scatter(x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        return scatter(ufunc, x, indices, updates)


for _name, _combine in SCATTERS.items():
    _register_tensor_scatter(_name, _combine)


def _identity(ufunc: np.ufunc, dtype: DType) -> Any:
    if ufunc.identity is not None:
        return ufunc.identity
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    return limits.min if ufunc is np.maximum else limits.max


def reduce_segments(ufunc: np.ufunc, data: Tensor, segments: Tensor, count: int) -> Tensor:
    """Rows with a negative segment are dropped."""
    if data.shape[: segments.ndim] != segments.shape:
        raise KernelError("the shape of the segment ids must be a prefix of the data's")
    result = np.full((count, *data.shape[segments.ndim :]), _identity(ufunc, data.dtype), data.dtype)
    return _combine_segments(ufunc, result, data, segments)


def _combine_segments(ufunc: np.ufunc, target: Tensor, data: Tensor, segments: Tensor) -> Tensor:
    if segments.min(initial=0) < 0:
        data, segments = data[segments >= 0], segments[segments >= 0]
    combine_rows(ufunc, target, segments, data)
    return target


@computes("_AddRows", overwrites=[0], takes=["out"])
def add_rows(table: Tensor, rows: Tensor, indices: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`table` plus a segment sum, touching only the rows that the sum has."""
    touched, places = np.unique(indices, return_inverse=True)
    # Summed first: each of many small steps might be lost in the rounding of the weight.
    sums = reduce_segments(np.add, rows, places.reshape(indices.shape), len(touched))
    is_in_place = out is table and table.flags.c_contiguous
    result = _combine_segments(np.add, table if is_in_place else np.array(table, order="C"), sums, touched)
    if out is None or is_in_place:
        return result
    out[...] = result
    return out


def segment_count(segments: Tensor) -> int:
    if (np.diff(segments, prepend=0) < 0).any():
        raise KernelError("the segment ids must be sorted and not negative")
    return int(segments.max(initial=-1)) + 1


def rows_per_segment(segments: Tensor, like: Tensor) -> Tensor:
    """How many rows each segment has, shaped to broadcast against the reduced `like`."""
    return np.bincount(segments, minlength=len(like)).reshape(-1, *[1] * (like.ndim - 1))


def _register_segment_reductions(name: str, ufunc: np.ufunc) -> None:
    @computes(f"UnsortedSegment{name}", shaped_by=["count"])
    def unsorted_segments(data: Tensor, segments: Tensor, count: Tensor) -> Tensor:
        return reduce_segments(ufunc, data, segments, count.item())

    @computes(f"Segment{name}", shaped_by=["segments"])
    def sorted_segments(data: Tensor, segments: Tensor) -> Tensor:
        result = reduce_segments(ufunc, data, segments, segment_count(segments))
        return np.where(rows_per_segment(segments, result) > 0, result, data.dtype.type(ufunc.identity or 0))


for _name, _ufunc in {"Sum": np.add, "Prod": np.multiply, "Max": np.maximum, "Min": np.minimum}.items():
    _register_segment_reductions(_name, _ufunc)


@computes("SegmentMean", shaped_by=["segments"])
def segment_mean(data: Tensor, segments: Tensor) -> Tensor:
    sums = reduce_segments(np.add, data, segments, segment_count(segments))
    return (sums / np.maximum(rows_per_segment(segments, sums), 1)).astype(data.dtype)


@computes("OneHot", shaped_by=["depth"], takes=["axis"])
def one_hot(indices: Tensor, depth: Tensor, on: Tensor, off: Tensor, *, axis: int = -1) -> Tensor:
    result = np.where(indices[..., None] == np.arange(depth.item()), on.reshape(()), off.reshape(()))
    return result if axis == -1 else np.ascontiguousarray(np.moveaxis(result, -1, axis))


@computes("DynamicStitch", "ParallelDynamicStitch", shaped_by=DATA)
def dynamic_stitch(*inputs: Tensor) -> Tensor:
    indices, parts = inputs[: len(inputs) // 2], inputs[len(inputs) // 2 :]
    count = max(int(rows.max(initial=-1)) for rows in indices) + 1
    result = zeros((count, *parts[0].shape[indices[0].ndim :]), parts[0].dtype)
    for rows, part in zip(indices, parts, strict=True):
        combine_rows(None, result, rows, part)
    return result


@computes("DynamicPartition", shaped_by=["partitions"], takes=["num_partitions"], returns_many=True)
def dynamic_partition(data: Tensor, partitions: Tensor, *, num_partitions: int) -> list[Tensor]:
    _check_range(partitions, num_partitions)
    return [data[partitions == number] for number in range(num_partitions)]
