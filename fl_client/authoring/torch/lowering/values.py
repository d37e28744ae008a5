"""PyTorch's tensors as a graph's. A transpose or broadcast is only noted, until an op needs it carried out.

So images stay channels-last from one convolution to the next, and a product reads its operands as they are.
"""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import attrs

from fl_client.authoring.graphs import ops
from fl_client.authoring.graphs.graph import Symbol, op
from fl_client.authoring.torch.lowering import sizes
from fl_client.authoring.torch.lowering.sizes import Size
from fl_client.common.tensors import DType

Order = tuple[int, ...]
"""For each stored axis, which of PyTorch's it is."""


class Out(NamedTuple):
    """What PyTorch says of a result."""

    shape: tuple[Size, ...]
    dtype: DType


def channels_last(rank: int) -> Order:
    return (0, *range(2, rank), 1)


def _operator(function: Callable[..., Symbol], *, reflected: bool = False) -> Any:
    def method(self: "Value", other: Any) -> "Value":
        return combine(function, *((other, self) if reflected else (self, other)), dtype=self.dtype)

    return method


@attrs.frozen(eq=False)
class Value:
    stored: Symbol
    order: Order
    shape: tuple[Size, ...]
    """In PyTorch's layout."""
    is_broadcast: bool = False
    """Whether `stored` may have a size of 1 where `shape` has more."""

    __add__, __radd__ = _operator(operator.add), _operator(operator.add, reflected=True)
    __sub__, __rsub__ = _operator(operator.sub), _operator(operator.sub, reflected=True)
    __mul__, __rmul__ = _operator(operator.mul), _operator(operator.mul, reflected=True)
    __truediv__, __rtruediv__ = _operator(operator.truediv), _operator(operator.truediv, reflected=True)

    @classmethod
    def of(cls, stored: Symbol, shape: Sequence[Size], order: Sequence[int] | None = None) -> "Value":
        return cls(stored.with_shape(None), tuple(range(len(shape)) if order is None else order), tuple(shape))

    @classmethod
    def full(cls, shape: Sequence[Size], number: Any, dtype: DType) -> "Value":
        return cls.of(ops.cast(sizes.scalar(number), dtype), ()).expand(shape)

    @property
    def dtype(self) -> DType:
        return self.stored.dtype

    @property
    def rank(self) -> int:
        return len(self.shape)

    def compact(self, order: Sequence[int] | None = None) -> Symbol:
        """Like `get`, but it may still have to be broadcast."""
        return ops.transpose(self.stored, self.positions(range(self.rank) if order is None else order))

    def get(self, order: Sequence[int] | None = None) -> Symbol:
        """The tensor with its axes in that order; by default, in PyTorch's."""
        if not self.is_broadcast:
            return self.compact(order)
        return op("BroadcastTo", self.compact(order), self.sizes(order))

    def sizes(self, order: Sequence[int] | None = None) -> list[Any]:
        return sizes.vector(self.shape if order is None else [self.shape[axis] for axis in order])

    def positions(self, axes: Sequence[int]) -> list[int]:
        """Where these axes are stored."""
        return [self.order.index(axis % self.rank) for axis in axes]

    def map(self, function: Callable[[Symbol], Symbol]) -> "Value":
        """Applies a function of single elements."""
        return attrs.evolve(self, stored=function(self.stored))

    def cast(self, dtype: DType) -> "Value":
        return self.map(lambda x: ops.cast(x, dtype))

    def permute(self, axes: Sequence[int]) -> "Value":
        axes = [axis % self.rank for axis in axes]
        return attrs.evolve(self, order=tuple(map(axes.index, self.order)), shape=tuple(self.shape[at] for at in axes))

    def unsqueeze(self, axis: int) -> "Value":
        axis %= self.rank + 1
        position = self.order.index(axis - 1) + 1 if axis else 0
        order = [each + 1 if each >= axis else each for each in self.order]
        order.insert(position, axis)
        shape = (*self.shape[:axis], 1, *self.shape[axis:])
        return Value(op("ExpandDims", self.stored, position), tuple(order), shape, self.is_broadcast)

    def with_rank(self, rank: int) -> "Value":
        return self if self.rank >= rank else self.unsqueeze(0).with_rank(rank)

    def expand(self, shape: Sequence[Size]) -> "Value":
        value = self.with_rank(len(shape))
        return value if value.shape == tuple(shape) else attrs.evolve(value, shape=tuple(shape), is_broadcast=True)

    def reshape(self, shape: Sequence[Size]) -> "Value":
        """Moves only those axes that are merged with others."""
        if self.shape == tuple(shape):
            return self
        groups = _matching_axes(self.shape, shape)
        groups.sort(key=lambda group: min(self.positions([at for at in group[0] if self.shape[at] != 1]), default=0))
        before, after = ([axis for group in groups for axis in group[side]] for side in (0, 1))
        moved = [axis for axis in before if self.shape[axis] != 1]
        stays = moved == [axis for axis in self.order if self.shape[axis] != 1]
        source = self.get(self.order if stays else before)
        return Value.of(op("Reshape", source, sizes.shape([shape[axis] for axis in after])), shape, after)

    def reduce(self, kind: str, axes: Sequence[int], *, keepdim: bool = True) -> "Value":
        """`kind` is one of TensorFlow's reductions, such as Sum."""
        if not self.rank or not axes:
            return self
        axes = [axis % self.rank for axis in axes]
        result = op(kind, self.get(self.order), sorted(self.positions(axes)), keep_dims=keepdim)
        if keepdim:
            return Value.of(result, [1 if at in axes else size for at, size in enumerate(self.shape)], self.order)
        kept = [axis for axis in range(self.rank) if axis not in axes]
        return Value.of(result, [self.shape[at] for at in kept], [kept.index(at) for at in self.order if at in kept])

    def count(self, axes: Sequence[int]) -> Size:
        return math.prod(self.shape[axis] for axis in axes)


def _matching_axes(before: Sequence[Size], after: Sequence[Size]) -> list[tuple[range, range]]:
    """Cuts two shapes of one tensor into the shortest runs of axes that hold the same elements."""
    ends = {math.prod(after[:end]): end for end in range(1, len(after) + 1)}
    starts = {math.prod(before[:end]): end for end in range(1, len(before) + 1)}
    cuts = [(end, ends[count]) for count, end in starts.items() if count in ends and count not in (0, 1)]
    cuts = [(0, 0), *(cut for cut in cuts if cut[0] < len(before) and cut[1] < len(after)), (len(before), len(after))]
    return [(range(a, c), range(b, d)) for (a, b), (c, d) in itertools.pairwise(cuts)]


def broadcast_shape(values: Sequence[Value]) -> tuple[Size, ...]:
    columns = itertools.zip_longest(*(reversed(each.shape) for each in values), fillvalue=1)
    return tuple(reversed([next((size for size in column if size != 1), 1) for column in columns]))


def leading_order(values: Sequence[Value]) -> Order:
    """The order to work in: that of the operand which would cost most to move. Of equals, one that was moved."""

    def weight(value: Value) -> tuple[int, int, bool]:
        axes = [axis for axis in value.order if value.shape[axis] != 1]
        return value.rank, 0 if value.is_broadcast else len(axes), axes != sorted(axes)

    return max(values, key=weight).order


def combine(function: Callable[..., Symbol], *operands: Any, dtype: DType | None, broadcasts: bool = True) -> Value:
    """Applies a function of single elements to values and numbers, which are first cast to any `dtype`.

    A function that cannot broadcast gets operands of one shape.
    """
    values = [each for each in operands if isinstance(each, Value)]
    shape, order = broadcast_shape(values), leading_order(values)

    def symbol(operand: Any) -> Symbol:
        if not isinstance(operand, Value):
            return ops.cast(sizes.scalar(operand), dtype)
        value = operand if dtype is None else operand.cast(dtype)
        if not broadcasts:
            return value.expand(shape).get(order)
        if not value.rank or list(order) == sorted(order):
            return value.compact()
        return value.with_rank(len(shape)).compact(order)

    is_whole = any(each.shape == shape and not each.is_broadcast for each in values)
    is_broadcast = broadcasts and not is_whole and any(each.is_broadcast for each in values)
    return Value(function(*map(symbol, operands)).with_shape(None), order, shape, is_broadcast)


def where(condition: Value, a: Any, b: Any, dtype: DType) -> Value:
    a, b = (x.cast(dtype) if isinstance(x, Value) else Value.full((), x, dtype) for x in (a, b))
    return combine(ops.where, condition, a, b, dtype=None)
