"""Ops that make tensors, or only rearrange them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fl_client.authoring.graphs import ops
from fl_client.authoring.graphs.graph import BOOL, Symbol, op
from fl_client.authoring.torch.lowering import sizes
from fl_client.authoring.torch.lowering.registry import lowers
from fl_client.authoring.torch.lowering.sizes import Size
from fl_client.authoring.torch.lowering.values import Out, Value, leading_order, where

_FARTHEST = 2**31 - 1


@lowers("alias clone detach lift_fresh lift_fresh_copy _to_copy")
def _same(out: Out, x: Value) -> Value:
    return x.cast(out.dtype)


@lowers("copy fill.Tensor")
def _copy(out: Out, target: Value, source: Value, non_blocking: bool = False) -> Value:
    return source.cast(out.dtype).expand(out.shape)


@lowers("zeros zeros_like new_zeros zero empty.memory_format empty_like new_empty empty_strided new_empty_strided")
def _zeros(out: Out, *_: Any) -> Value:
    return Value.full(out.shape, 0, out.dtype)


@lowers("ones ones_like new_ones")
def _ones(out: Out, *_: Any) -> Value:
    return Value.full(out.shape, 1, out.dtype)


@lowers("full full_like new_full scalar_tensor fill.Scalar")
def _full(out: Out, *arguments: Any) -> Value:
    return Value.full(out.shape, arguments[-1], out.dtype)


def positions_along(size: Size, dtype: Any = np.int64) -> Value:
    return Value.of(ops.cast(op("Range", 0, sizes.scalar(size), 1), dtype), [size])


@lowers("arange arange.start arange.start_step")
def _arange(out: Out, *bounds: Any) -> Value:
    start, step = bounds[0] if len(bounds) > 1 else 0, bounds[2] if len(bounds) > 2 else 1
    return positions_along(out.shape[0], out.dtype) * step + start


@lowers("view _unsafe_view squeeze squeeze.dim squeeze.dims")
def _view(out: Out, x: Value, *_: Any) -> Value:
    return x.reshape(out.shape)


@lowers("unsqueeze")
def _unsqueeze(out: Out, x: Value, axis: int) -> Value:
    return x.unsqueeze(axis)


@lowers("expand")
def _expand(out: Out, x: Value, shape: Any, implicit: bool) -> Value:
    return x.expand(out.shape)


@lowers("permute")
def _permute(out: Out, x: Value, axes: Sequence[int]) -> Value:
    return x.permute(axes)


@lowers("t transpose.int")
def swap_axes(out: Out | None, x: Value, first: int = 0, second: int = -1) -> Value:
    axes = list(range(x.rank))
    if axes:
        axes[first], axes[second] = axes[second], axes[first]
    return x.permute(axes)


@lowers("flip")
def _flip(out: Out, x: Value, axes: Sequence[int]) -> Value:
    return x.map(lambda stored: op("ReverseV2", stored, x.positions(axes)))


@lowers("repeat")
def _repeat(out: Out, x: Value, counts: Sequence[Size]) -> Symbol:
    return op("Tile", x.with_rank(len(counts)).get(), sizes.vector(counts))


@lowers("cat")
def _concatenate(out: Out, parts: Sequence[Value], axis: int) -> Value:
    parts = [part for part in parts if 0 not in part.shape]
    if not parts:
        return _zeros(out)
    order = leading_order(parts)
    joined = ops.concat([part.cast(out.dtype).get(order) for part in parts], order.index(axis % len(order)))
    return Value.of(joined, out.shape, order)


@lowers("constant_pad_nd")
def _pad(out: Out, x: Value, amounts: Sequence[Size], value: Any) -> Value:
    """The amounts are in pairs, from the last axis on. A negative one cuts."""
    pairs = [(0, 0)] * (x.rank - len(amounts) // 2) + list(zip(amounts[-2::-2], amounts[::-2], strict=True))
    margins = ops.stack([ops.stack(sizes.vector(pairs[axis])) for axis in x.order])
    if all(isinstance(amount, int) and amount >= 0 for amount in amounts):
        return Value.of(op("PadV2", x.get(x.order), margins, ops.cast(value, x.dtype)), out.shape, x.order)
    padded = op("PadV2", x.get(x.order), ops.maximum(margins, 0), ops.cast(value, x.dtype))
    starts = ops.maximum(-ops.stack(sizes.vector([pairs[axis][0] for axis in x.order])), 0)
    return Value.of(op("Slice", padded, starts, sizes.vector([out.shape[at] for at in x.order])), out.shape, x.order)


def _bounds(x: Value, axis: int, start: Size | None, end: Size | None, step: Size) -> list[list[Any]]:
    """The arguments of a StridedSlice, which reads its bounds as Python does."""
    (position,) = x.positions([axis])
    given = (0 if start is None else start, _FARTHEST if end is None else end, step)
    clamped = [max(min(each, _FARTHEST), -_FARTHEST) if isinstance(each, int) else each for each in given]
    return [[*[other] * position, sizes.scalar(own)] for own, other in zip(clamped, (0, _FARTHEST, 1), strict=True)]


@lowers("slice.Tensor")
def _slice(out: Out, x: Value, axis: int, start: Size | None, end: Size | None, step: Size) -> Value:
    if out.shape == x.shape:
        return x
    return Value.of(op("StridedSlice", x.get(x.order), *_bounds(x, axis, start, end, step)), out.shape, x.order)


@lowers("slice_backward")
def _embed(out: Out, part: Value, shape: Any, axis: int, start: Size | None, end: Size | None, step: Size) -> Value:
    """`part` in its place among zeros."""
    if out.shape == part.shape:
        return part
    whole = sizes.vector([out.shape[each] for each in part.order])
    embedded = op("StridedSliceGrad", whole, *_bounds(part, axis, start, end, step), part.get(part.order))
    return Value.of(embedded, out.shape, part.order)


@lowers("slice_scatter")
def _replace_slice(out: Out, x: Value, part: Value, axis: int, *bounds: Size | None) -> Value:
    def along_axis(shape: Sequence[Size]) -> tuple[Size, ...]:
        return tuple(size if at == axis % x.rank else 1 for at, size in enumerate(shape))

    ones = Value.full(along_axis(part.shape), 1, np.dtype(np.int32))
    is_replaced = _embed(Out(along_axis(out.shape), ones.dtype), ones, None, axis, *bounds).cast(BOOL)
    return where(is_replaced, _embed(out, part, None, axis, *bounds), x, out.dtype)


def _only(index: Size, size: Size) -> tuple[Size, Size, int]:
    start = index + size if isinstance(index, int) and index < 0 else index
    return start, start + 1, 1


@lowers("select.int")
def _select(out: Out, x: Value, axis: int, index: Size) -> Value:
    shape = tuple(1 if at == axis % x.rank else size for at, size in enumerate(x.shape))
    return _slice(Out(shape, x.dtype), x, axis, *_only(index, x.shape[axis])).reshape(out.shape)


@lowers("select_backward")
def _embed_row(out: Out, row: Value, shape: Any, axis: int, index: Size) -> Value:
    return _embed(out, row.unsqueeze(axis), shape, axis, *_only(index, out.shape[axis]))


@lowers("select_scatter")
def _replace_row(out: Out, x: Value, row: Value, axis: int, index: Size) -> Value:
    return _replace_slice(out, x, row.unsqueeze(axis), axis, *_only(index, x.shape[axis]))


@lowers("split.Tensor split_with_sizes unsafe_split.Tensor")
def _split(outs: Sequence[Out], x: Value, lengths: Any, axis: int) -> list[Value]:
    parts, start = [], 0
    for out in outs:
        parts.append(_slice(out, x, axis, start, start + out.shape[axis], 1))
        start += out.shape[axis]
    return parts
