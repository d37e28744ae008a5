"""Who may overwrite an array.

A training loop updates its weights in place only if nothing else can see them. So a loop copies
its state once, donates it to the body, and the body returns arrays that are exclusive again.
Small arrays are not worth the copy, and are never treated as donated or exclusive.

After the loop, the interpreter goes on in place: it writes an elementwise result, such as a delta, over an input that
is exclusive and has no later use.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fl_client.common import mapping

MIN_OWNED_SIZE = 1024
_CACHE_LINE = 64


def exclusive_copy(value: Any) -> Any:
    """A copy on a cache line's boundary, or each vector of a weight update would straddle two."""
    if type(value) is not np.ndarray or value.size < MIN_OWNED_SIZE:
        return value
    if value.dtype.hasobject:
        return value.copy()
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
