"""Where the items of a view lie in a buffer. Strides and offsets count items."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from fl_client.common.tensors import Shape

Axes: TypeAlias = tuple[tuple[int, int], ...]
"""A size and a stride for each."""


# A network repeats a few shapes thousands of times.
_remembered = functools.lru_cache(1024)


@_remembered
def merged(axes: Axes) -> Axes:
    """The fewest axes that visit the same items in the same order."""
    result: list[tuple[int, int]] = []
    for size, stride in axes:
        if result and result[-1][1] == size * stride:
            result[-1] = (result[-1][0] * size, stride)
        elif size != 1:
            result.append((size, stride))
    return tuple(result)


class Layout(NamedTuple):
    shape: Shape
    strides: Shape
    offset: int = 0

    @classmethod
    def dense(cls, shape: Sequence[int]) -> "Layout":
        return _dense(tuple(shape))

    @property
    def axes(self) -> Axes:
        return _axes(self)

    @property
    def is_dense(self) -> bool:
        axes = merged(self.axes)
        return not axes or (len(axes) == 1 and axes[0][1] == 1)

    def transposed(self, order: Sequence[int]) -> "Layout":
        shape = tuple(self.shape[axis] for axis in order)
        return Layout(shape, tuple(self.strides[axis] for axis in order), self.offset)

    def broadcast(self, shape: Shape) -> "Layout":
        if shape == self.shape:
            return self
        strides = (stride if size != 1 else 0 for size, stride in self.axes)
        return Layout(shape, (*[0] * (len(shape) - len(self.shape)), *strides), self.offset)

    def reshaped(self, shape: Shape) -> "Layout | None":
        """The same items in another shape; None if that takes a copy."""
        runs, strides = list(merged(self.axes)), []
        for size in reversed(shape):
            left, stride = runs.pop() if runs else (1, 1)
            if left % size:
                return None
            strides.append(stride)
            if left > size:
                runs.append((left // size, stride * size))
        return Layout(shape, tuple(reversed(strides)), self.offset)

    def indexed(self, index: Sequence[Any]) -> "Layout":
        """A view by integers, slices, None and an ellipsis."""
        index = [*index] if ... in index else [*index, ...]
        at = index.index(...)
        index[at : at + 1] = [slice(None)] * (len(self.shape) - sum(item is not None for item in index) + 1)
        remaining, axes, offset = iter(self.axes), [], self.offset
        for item in index:
            size, stride = (1, 0) if item is None else next(remaining)
            chosen = range(size)[slice(None) if item is None else item]
            offset += stride * (chosen if isinstance(chosen, int) else chosen.start)
            if not isinstance(chosen, int):
                axes.append((len(chosen), stride * chosen.step))
        return Layout(tuple(size for size, _ in axes), tuple(stride for _, stride in axes), offset)


@_remembered
def _dense(shape: Shape) -> Layout:
    return Layout(shape, tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape))))


@_remembered
def _axes(layout: Layout) -> Axes:
    return tuple(zip(layout.shape, layout.strides, strict=True))
