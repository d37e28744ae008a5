"""Large files as read-only mappings, whose pages count as the process's memory only while they are in use."""

import contextlib
import io
import mmap
import os
import weakref
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from fl_client.common.errors import InvalidArgumentError

Bytes: TypeAlias = bytes | memoryview
Memory: TypeAlias = Bytes | npt.NDArray[Any]

MIN_MAPPED_BYTES = 1 << 20
"""A smaller file is better read: that holds no descriptor, and nothing that happens to the file later matters."""
WINDOW_BYTES = 4 << 20
"""How much of a file a pass over it has in memory at a time."""
_SMALL_BYTES, _SMALL_RELEASES_AT_ONCE = 1 << 16, 8
_VIEWS = (np.ndarray, memoryview)
_HUGE_PAGE = 2 << 20
"""Touching one byte of a file can map this much of it."""


class MappedFile(mmap.mmap):
    """A whole file. It stays open while any view of it lives, so deleting or replacing it changes nothing."""

    label: str
    descriptor: int
    address: int
    stamp: tuple[int, int] | None
    """The size and time of modification when it was mapped. None for a file that nobody writes in place."""
    small_releases = 0

    def check_unchanged(self) -> None:
        """Refuses a file that was written in place, since its views may hold a mix of old and new."""
        if self.stamp is not None and self.stamp != _stamp(self.descriptor):
            raise InvalidArgumentError(
                f"{self.label} was overwritten while it was in use. Load it again, "
                "and replace such a file by renaming a new one over it."
            )


def map_file(descriptor: int, label: str = "", *, may_change: bool = True) -> memoryview:
    """A view of a file that is not empty. `label` is how a message names it."""
    stamp = _stamp(descriptor) if may_change else None
    file = MappedFile(descriptor, 0, access=mmap.ACCESS_READ)
    file.label, file.stamp, file.descriptor = label, stamp, os.dup(descriptor)
    weakref.finalize(file, os.close, file.descriptor)
    file.address = _bounds(memoryview(file))[0]
    return memoryview(file)


def _stamp(descriptor: int) -> tuple[int, int]:
    status = os.fstat(descriptor)
    return status.st_size, status.st_mtime_ns


def file_of(memory: object) -> MappedFile | None:
    """The file that an array or a memoryview is a view of."""
    while isinstance(memory, _VIEWS):
        memory = memory.base if isinstance(memory, np.ndarray) else memory.obj
    return memory if isinstance(memory, MappedFile) else None


def _bounds(memory: Memory) -> tuple[int, int]:
    return np.lib.array_utils.byte_bounds(memory if isinstance(memory, np.ndarray) else np.asarray(memoryview(memory)))


def offset_in(file: MappedFile, memory: Memory) -> int:
    return _bounds(memory)[0] - file.address


def files_of(views: Iterable[object]) -> set[MappedFile]:
    return {file for file in map(file_of, views) if file is not None}


def check_unchanged(views: Iterable[object]) -> None:
    for file in files_of(views):
        file.check_unchanged()


@contextlib.contextmanager
def in_use(views: Iterable[object]) -> Iterator[set[MappedFile]]:
    """For a block that reads the views. Afterwards their files are released, and a change to one is the error."""
    check_unchanged(files := files_of(views))
    try:
        yield files
    finally:
        for file in files:
            release(memoryview(file))
        check_unchanged(files)


def release(memory: Memory) -> None:
    """Gives back the pages of a view of a file, which return when it is next read. Other memory is left alone."""
    if isinstance(memory, bytes) or (file := file_of(memory)) is None:
        return
    if memory.nbytes >= _SMALL_BYTES:
        start, end = (address - file.address for address in _bounds(memory))
        start, end = start - start % _HUGE_PAGE, end + -end % _HUGE_PAGE
    else:  # the next view is likely to lie in the same pages, so only now and then
        file.small_releases += 1
        start, end = 0, 0 if file.small_releases % _SMALL_RELEASES_AT_ONCE else len(file)
    if start < end:
        with contextlib.suppress(OSError):  # a host may have locked its pages
            file.madvise(mmap.MADV_DONTNEED, start, end - start)


def take_rows(table: npt.NDArray[Any], indices: npt.NDArray[Any]) -> npt.NDArray[Any]:
    """`table.take(indices, 0)` for indices from 0 to its length. A few rows would map all of a file's table."""
    if table.nbytes <= WINDOW_BYTES or file_of(table) is None:
        return table.take(indices, 0)
    wanted = np.ravel(indices)
    rows = np.empty((len(wanted), *table.shape[1:]), table.dtype)
    per_window = max(WINDOW_BYTES * len(table) // table.nbytes, 1)
    order = np.argsort(wanted)
    numbers, starts = np.unique(wanted[order].astype(np.intp) // per_window, return_index=True)
    for number, positions in zip(numbers.tolist(), np.split(order, starts[1:]), strict=False):
        rows[positions] = table[wanted[positions]]
        release(table[number * per_window : (number + 1) * per_window])
    return rows.reshape(np.shape(indices) + table.shape[1:])


def windows(*pieces: Bytes) -> Iterator[memoryview]:
    """The pieces bit by bit, each bit released once the next is asked for."""
    for piece in pieces:
        for start in range(0, len(piece), WINDOW_BYTES):
            try:
                yield (window := memoryview(piece)[start : start + WINDOW_BYTES])
            finally:
                if len(piece) >= _SMALL_BYTES:
                    release(window)


class Reader(io.RawIOBase):
    """Bytes as a file to read once. Unlike `io.BytesIO`, it neither copies a view nor keeps its pages."""

    def __init__(self, content: Bytes) -> None:
        self._windows, self._rest = windows(content), memoryview(b"")

    def read(self, size: int = -1, /) -> bytes:
        chunk = b""
        while len(chunk) != size and (rest := self._rest or next(self._windows, self._rest)):
            count = len(rest) if size < 0 else size - len(chunk)
            chunk, self._rest = chunk + rest[:count], rest[count:]
        return chunk


def joined(*pieces: Bytes) -> bytes:
    """Unlike `bytes.join`, it never has a whole file in memory beside the result."""
    result = io.BytesIO()
    result.writelines(windows(*pieces))
    return result.getvalue()


def sha256(*pieces: Bytes) -> str:
    import hashlib  # it loads OpenSSL, which a plain run does not wait for

    digest = hashlib.sha256()
    for window in windows(*pieces):
        digest.update(window)
    return digest.hexdigest()
