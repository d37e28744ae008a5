"""Ops that read or write at the positions in another tensor."""

from collections.abc import Sequence
from typing import Any

from fl_client.authoring.graphs import ops
from fl_client.authoring.graphs.graph import BOOL, Symbol, op
from fl_client.authoring.torch.lowering import sizes
from fl_client.authoring.torch.lowering.registry import UnsupportedError, lowers
from fl_client.authoring.torch.lowering.shapes import positions_along
from fl_client.authoring.torch.lowering.sizes import Size
from fl_client.authoring.torch.lowering.values import Out, Value, broadcast_shape, combine, where
from fl_client.common.tensors import INT64


@lowers("embedding")
def _embedding(out: Out, table: Value, indices: Value, padding: int, by_frequency: bool, sparse: bool) -> Symbol:
    return op("GatherV2", table.get(), indices.get(), 0)


@lowers("embedding_dense_backward")
def _embedding_gradient(out: Out, rows: Value, indices: Value, count: int, padding: int, by_frequency: bool) -> Symbol:
    if by_frequency:
        raise UnsupportedError("scale_grad_by_freq")
    if padding >= 0:
        rows = where(combine(ops.equal, indices, padding, dtype=indices.dtype).unsqueeze(-1), 0, rows, rows.dtype)
    return op("UnsortedSegmentSum", rows.get(), indices.get(), count)


@lowers("index_select")
def _index_select(out: Out, x: Value, axis: int, indices: Value) -> Value:
    picked = op("GatherV2", x.get(x.order), ops.reshape(indices.get(), [-1]), *x.positions([axis]))
    return Value.of(picked, out.shape, x.order)


def _stacked(indices: Sequence[Value]) -> Symbol:
    shape = broadcast_shape(indices)
    return op("Pack", [each.cast(INT64).expand(shape).get() for each in indices], axis=len(shape))


def _coordinates(indices: Value, axis: int) -> Symbol:
    """Where `gather` and `scatter` go: each element's own position, but for one axis."""
    own = [
        positions_along(size).reshape([size, *[1] * (indices.rank - at - 1)]) for at, size in enumerate(indices.shape)
    ]
    own[axis] = indices
    return _stacked(own)


@lowers("gather")
def _gather(out: Out, x: Value, axis: int, indices: Value, sparse_grad: bool) -> Symbol:
    return op("GatherNd", x.get(), _coordinates(indices, axis))


def _scatter(kind: str, x: Value, axis: int, indices: Value, source: Any) -> Symbol:
    if isinstance(source, Value):
        updates = op("Slice", source.get(), [0] * source.rank, indices.sizes())
    else:
        updates = Value.full(indices.shape, source, x.dtype).get()
    return op(kind, x.get(), _coordinates(indices, axis), updates)


@lowers("scatter.src scatter.value")
def _scatter_update(out: Out, x: Value, axis: int, indices: Value, source: Any) -> Symbol:
    return _scatter("TensorScatterUpdate", x, axis, indices, source)


@lowers("scatter_add")
def _scatter_add(out: Out, x: Value, axis: int, indices: Value, source: Value) -> Symbol:
    return _scatter("TensorScatterAdd", x, axis, indices, source)


class _Indexed:
    """`x[indices]`, as TensorFlow computes it: with the indexed axes first."""

    def __init__(self, x: Value, indices: Sequence[Value | None]) -> None:
        given = {axis: each for axis, each in enumerate(indices) if each is not None}
        if any(each.dtype.kind != "i" for each in given.values()):
            raise UnsupportedError("a mask for an index; use torch.where")
        others = [axis for axis in range(x.rank) if axis not in given]
        self.order = (*given, *others)
        self.coordinates = _stacked([_from_the_start(each, x.shape[axis]) for axis, each in given.items()])
        picked = broadcast_shape(list(given.values()))
        # In PyTorch's result, neighbouring indices stay where they were, and others come first.
        first = min(given) if max(given) - min(given) == len(given) - 1 else 0
        rest = [x.shape[axis] for axis in others]
        self.result_shape = (*rest[:first], *picked, *rest[first:])
        end = first + len(picked)
        self.result_order = (*range(first, end), *range(first), *range(end, len(self.result_shape)))


def _from_the_start(indices: Value, size: Size) -> Value:
    return indices.map(lambda at: ops.where(at < 0, at + ops.cast(sizes.scalar(size), at.dtype), at))


@lowers("index.Tensor _unsafe_index.Tensor")
def _index(out: Out, x: Value, indices: Sequence[Value | None]) -> Value:
    indexed = _Indexed(x, indices)
    return Value.of(op("GatherNd", x.get(indexed.order), indexed.coordinates), out.shape, indexed.result_order)


@lowers("unfold")
def _windows(out: Out, x: Value, axis: int, size: Size, step: Size) -> Value:
    axis %= x.rank
    at = (positions_along(out.shape[axis]) * step).unsqueeze(1) + positions_along(size)
    order = (*range(axis + 1), x.rank, *range(axis + 1, x.rank))
    return Value.of(op("GatherV2", x.get(), at.get(), axis), out.shape, order)


def _on_diagonal(x: Value, count: Size, offset: int, first: int, second: int) -> tuple[list[int], Symbol]:
    """An order of axes that starts with the two, and the diagonal's coordinates in them."""
    axes, at = [first % x.rank, second % x.rank], positions_along(count)
    return axes + [axis for axis in range(x.rank) if axis not in axes], _stacked(
        [at + max(-offset, 0), at + max(offset, 0)]
    )


@lowers("diagonal")
def _diagonal(out: Out, x: Value, *place: int) -> Value:
    order, coordinates = _on_diagonal(x, out.shape[-1], *place)
    return Value.of(op("GatherNd", x.get(order), coordinates), out.shape, (x.rank - 2, *range(x.rank - 2)))


@lowers("diagonal_scatter")
def _replace_diagonal(out: Out, x: Value, diagonal: Value, *place: int) -> Value:
    order, coordinates = _on_diagonal(x, diagonal.shape[-1], *place)
    updates = diagonal.get((x.rank - 2, *range(x.rank - 2)))
    return Value.of(op("TensorScatterUpdate", x.get(order), coordinates, updates), out.shape, order)


@lowers("index_put _unsafe_index_put")
def _index_put(out: Out, x: Value, indices: Sequence[Value | None], values: Value, accumulate: bool) -> Value:
    mask = indices[0]
    if len(indices) == 1 and mask is not None and mask.dtype == BOOL and all(size == 1 for size in values.shape):
        mask, value = mask.reshape([*mask.shape, *[1] * (x.rank - mask.rank)]), values.reshape(())
        return where(mask, x + value if accumulate else value, x, out.dtype)
    indexed = _Indexed(x, indices)
    shape = indexed.result_shape
    values = values.reshape(values.shape[max(values.rank - len(shape), 0) :])
    updates = values.cast(x.dtype).expand(shape).get(indexed.result_order)
    kind = "TensorScatterAdd" if accumulate else "TensorScatterUpdate"
    return Value.of(op(kind, x.get(indexed.order), indexed.coordinates, updates), out.shape, indexed.order)
