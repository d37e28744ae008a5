"""Cutting tensors apart, joining them and padding them."""

import itertools
from typing import Any, TypeAlias

import numpy as np

from fl_client.common.errors import KernelError
from fl_client.common.tensors import Shape, Tensor, zeros
from fl_client.runtime.kernels.registry import computes, views

Index: TypeAlias = tuple[Any, ...]
"""A NumPy index. It always holds an ellipsis, so that the result is an array even at rank 0."""


def strided_index(
    begin: Tensor,
    end: Tensor,
    strides: Tensor,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Index:
    index: list[Any] = []
    for position, (first, last, step) in enumerate(zip(begin.tolist(), end.tolist(), strides.tolist(), strict=True)):
        bit = 1 << position
        if ellipsis_mask & bit:
            index.append(...)
        elif new_axis_mask & bit:
            index.append(None)
        elif shrink_axis_mask & bit:
            index.append(first)
        else:
            index.append(slice(None if begin_mask & bit else first, None if end_mask & bit else last, step))
    return tuple(index) if ... in index else (*index, ...)


def box_index(shape: Shape, begin: Tensor, size: Tensor) -> Index:
    index = []
    for extent, first, count in zip(shape, begin.tolist(), size.tolist(), strict=True):
        last = extent if count == -1 else first + count
        if not 0 <= first <= last <= extent:
            raise KernelError("the slice does not lie inside the tensor")
        index.append(slice(first, last))
    return (*index, ...)


_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")


@views("_Index", takes=["index"])
def index_with(x: Tensor, *, index: Index) -> Tensor:
    return x[index]


@computes("_Embed", takes=["index", "sizes"])
def embed_in_zeros(x: Tensor, *, index: Index, sizes: Shape) -> Tensor:
    result = zeros(sizes, x.dtype)
    result[index] = x
    return result


@views("StridedSlice", shaped_by=["begin", "end", "strides"], takes=_MASKS)
def strided_slice(x: Tensor, begin: Tensor, end: Tensor, strides: Tensor, **masks: int) -> Tensor:
    return x[strided_index(begin, end, strides, **masks)]


@computes("StridedSliceGrad", shaped_by=["shape", "begin", "end", "strides"], takes=_MASKS)
def strided_slice_gradient(
    shape: Tensor, begin: Tensor, end: Tensor, strides: Tensor, gradient: Tensor, **masks: int
) -> Tensor:
    return embed_in_zeros(gradient, index=strided_index(begin, end, strides, **masks), sizes=shape.tolist())


@computes("TensorStridedSliceUpdate", takes=_MASKS)
def strided_slice_update(x: Tensor, begin: Tensor, end: Tensor, strides: Tensor, value: Tensor, **masks: int) -> Tensor:
    result = np.array(x)
    result[strided_index(begin, end, strides, **masks)] = value
    return result


@views("Slice", shaped_by=["begin", "size"])
def slice_(x: Tensor, begin: Tensor, size: Tensor) -> Tensor:
    return x[box_index(x.shape, begin, size)]


@computes("ConcatV2", shaped_by=[-1], takes=["out"])
def concatenate(*inputs: Tensor, out: Tensor | None = None) -> Tensor:
    return np.concatenate(inputs[:-1], inputs[-1].item(), out=out)


@computes("Concat", shaped_by=["axis"])
def concatenate_axis_first(axis: Tensor, *parts: Tensor) -> Tensor:
    return np.concatenate(parts, axis.item())


@computes("ConcatOffset", returns_many=True)
def concatenation_offsets(axis: Tensor, *shapes: Tensor) -> list[Tensor]:
    offsets = [np.zeros_like(shape) for shape in shapes]
    for previous, shape, offset in zip(offsets, shapes, offsets[1:], strict=False):
        offset[axis.item()] = previous[axis.item()] + shape[axis.item()]
    return offsets


@computes("Pack", takes=["axis"])
def pack(*parts: Tensor, axis: int = 0) -> Tensor:
    if parts[0].dtype.hasobject or axis:
        return np.stack(parts, axis)
    return np.array(parts)


@views("Unpack", takes=["num", "axis"], returns_many=True)
def unpack(x: Tensor, *, num: int, axis: int = 0) -> list[Tensor]:
    if x.shape[axis] != num:
        raise KernelError(f"axis {axis} must have size {num}")
    rows = np.moveaxis(x, axis, 0) if axis else x
    return [rows[position, ...] for position in range(num)]


def _split(x: Tensor, sizes: list[int], axis: int) -> list[Tensor]:
    if sum(sizes) != x.shape[axis] or min(sizes) < 0:
        raise KernelError(f"axis {axis} does not split into parts of sizes {sizes}")
    leading = (slice(None),) * (axis % x.ndim)
    return [x[(*leading, slice(end - size, end))] for size, end in zip(sizes, itertools.accumulate(sizes), strict=True)]


@views("Split", shaped_by=["axis"], takes=["num_split"], returns_many=True)
def split(axis: Tensor, x: Tensor, *, num_split: int) -> list[Tensor]:
    return _split(x, [x.shape[axis.item()] // num_split] * num_split, axis.item())


@views("SplitV", shaped_by=["sizes", "axis"], returns_many=True)
def split_by_sizes(x: Tensor, sizes: Tensor, axis: Tensor) -> list[Tensor]:
    listed = sizes.tolist()
    if -1 in listed:
        listed[listed.index(-1)] = x.shape[axis.item()] - sum(listed) - 1
    return _split(x, listed, axis.item())


@computes("PadV2", shaped_by=["paddings"])
def pad_with(x: Tensor, paddings: Tensor, value: Tensor) -> Tensor:
    pairs = list(zip(x.shape, paddings.reshape(-1, 2).tolist(), strict=True))
    if paddings.min(initial=0) < 0:
        raise KernelError("a padding is negative")
    result = np.full([low + size + high for size, (low, high) in pairs], value.reshape(()), x.dtype)
    interior: Index = (*(slice(low, low + size) for size, (low, _) in pairs), ...)
    result[interior] = x
    return result


@computes("Pad", shaped_by=["paddings"])
def pad(x: Tensor, paddings: Tensor) -> Tensor:
    return pad_with(x, paddings, zeros((), x.dtype))


@computes("MirrorPad", shaped_by=["paddings"], takes=["mode"])
def mirror_pad(x: Tensor, paddings: Tensor, *, mode: str) -> Tensor:
    return np.pad(x, paddings, "reflect" if mode == "REFLECT" else "symmetric") if x.ndim else np.array(x)


@computes("MirrorPadGrad", shaped_by=["paddings"], takes=["mode"])
def mirror_pad_gradient(gradient: Tensor, paddings: Tensor, *, mode: str) -> Tensor:
    sizes = np.array(gradient.shape) - paddings.sum(1)
    sources = mirror_pad(np.arange(sizes.prod()).reshape(sizes), paddings, mode=mode)
    result = np.zeros(sizes, gradient.dtype)
    np.add.at(result.reshape(-1), sources.ravel(), gradient.ravel())
    return result


@views("ReverseV2")
def reverse(x: Tensor, axes: Tensor) -> Tensor:
    return np.flip(x, tuple(axes.ravel().tolist())) if axes.size else x


@computes("ReverseSequence", takes=["seq_dim", "batch_dim"])
def reverse_sequence(x: Tensor, lengths: Tensor, *, seq_dim: int, batch_dim: int = 0) -> Tensor:
    result = np.array(x)
    source, target = (np.moveaxis(array, (batch_dim, seq_dim), (0, 1)) for array in (x, result))
    if lengths.shape != source.shape[:1] or not ((lengths >= 0) & (lengths <= source.shape[1])).all():
        raise KernelError("it needs one length for each sequence, no longer than the sequence")
    for row, length in enumerate(lengths.tolist()):
        target[row, :length] = source[row, :length][::-1]
    return result


@computes("Roll")
def roll(x: Tensor, shift: Tensor, axis: Tensor) -> Tensor:
    return np.roll(x, shift.ravel().tolist(), axis.ravel().tolist())
