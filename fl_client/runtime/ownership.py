"""Who may overwrite an array.

A training loop updates its weights in place only if nothing else can see them. So a loop copies
its state once, donates it to the body, and the body returns arrays that are exclusive again.
Small arrays are not worth the copy, and are never treated as donated or exclusive.

After the loop, the interpreter goes on in place: it writes an elementwise result, such as a delta, over an input that
is exclusive and has no later use.
"""

import contextlib
import mmap
from collections.abc import Sequence
from typing import Any

import numpy as np

from fl_client.common import mapping
from fl_client.common.tensors import Tensor

MIN_OWNED_SIZE = 1024
_CACHE_LINE = 64
_ITEMS_IN_A_STRIP = 16
_FITS_THE_CACHE = 1 << 16


def exclusive_copy(value: Any) -> Any:
    """A copy on a cache line's boundary, or each vector of a weight update would straddle two."""
    if type(value) is not np.ndarray or value.size < MIN_OWNED_SIZE:
        return value
    if value.dtype.hasobject:
        return value.copy()
    if (axis := _turned_axis(value)) is not None:
        return _copy_in_strips(value, axis)
    memory = np.empty(value.nbytes + _CACHE_LINE, np.uint8)
    copy = np.ndarray(value.shape, value.dtype, memory, -memory.ctypes.data % _CACHE_LINE)
    if value.ndim and mapping.file_of(value) is not None:
        rows = max(mapping.WINDOW_BYTES * len(value) // value.nbytes, 1)
        for start in range(0, len(value), rows):
            copy[start : start + rows] = value[start : start + rows]
            mapping.release(value[start : start + rows])
    else:
        copy[...] = value
    return copy


def exclusive_copies(values: Sequence[Any], positions: frozenset[int]) -> tuple[Any, ...]:
    return tuple(exclusive_copy(value) if index in positions else value for index, value in enumerate(values))


def is_transposed(value: Any) -> bool:
    """Whether it is a large view that is quicker to copy in strips than to read in order."""
    return type(value) is np.ndarray and _turned_axis(value) is not None


def _turned_axis(value: Tensor) -> int | None:
    """The last long axis, if each step along it is to another cache line."""
    if value.size <= _FITS_THE_CACHE or value.flags.c_contiguous or 0 in value.strides:
        return None
    axis = max((at for at, size in enumerate(value.shape) if size > _ITEMS_IN_A_STRIP), default=None)
    has_closer_axis = value.itemsize in value.strides[:axis]
    return axis if axis is not None and has_closer_axis and value.strides[axis] >= _CACHE_LINE else None


def _copy_in_strips(value: Tensor, axis: int) -> Tensor:
    """Into pages of its own: such copies replace one another, and the heap would keep the holes that they leave."""
    pages = mmap.mmap(-1, value.nbytes, mmap.MAP_PRIVATE)
    with contextlib.suppress(AttributeError, OSError):  # huge pages are far quicker to touch, where there are any
        pages.madvise(mmap.MADV_HUGEPAGE)
    copy = np.ndarray(value.shape, value.dtype, pages)
    for start in range(0, value.shape[axis], _ITEMS_IN_A_STRIP):
        strip = (slice(None),) * axis + (slice(start, start + _ITEMS_IN_A_STRIP),)
        copy[strip] = value[strip]
    mapping.release(value)
    return copy
