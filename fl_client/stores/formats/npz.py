"""NumPy's .npz archives, read a slice at a time. `numpy.load` would hold each array whole."""

import contextlib
import math
import tokenize
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import attrs
import numpy as np

from fl_client.common.errors import ExampleIteratorError
from fl_client.common.limits import Limits
from fl_client.common.tensors import DType, Shape
from fl_client.stores.formats import memory
from fl_client.stores.formats.failures import check_size, damaged, reading
from fl_client.stores.options import Options
from fl_client.stores.tables.columns import Wanted
from fl_client.stores.tables.rows import Header, Rows

_SLICE_BYTES = 1 << 16
_TRANSPOSED_SLICE_BYTES = 1 << 24


def read(path: Path, options: Options, wanted: Wanted) -> Rows:
    try:
        with reading(path), zipfile.ZipFile(path) as archive, contextlib.ExitStack() as members:
            entries = archive.infolist()
            if not all(entry.filename.endswith(".npy") for entry in entries):
                raise ExampleIteratorError(f"{path} is a workbook or an archive. Save it as CSV, or unpack it.")
            header = Header(str(path), [entry.filename.removesuffix(".npy") for entry in entries])
            arrays = {
                position: _Array.open(
                    members.enter_context(archive.open(entries[position])), entries[position], path, wanted.limits
                )
                for position in wanted.positions(header) or range(len(entries))[:1]
            }
            lengths = {position: array.shape[0] if array.shape else None for position, array in arrays.items()}
            count = memory.row_count(header, lengths)
            yield from memory.zipped(header, {position: array.cells() for position, array in arrays.items()}, count)
    except (zipfile.BadZipFile, ValueError, NotImplementedError, RuntimeError, SyntaxError, tokenize.TokenError):
        raise damaged(path, "it is no sound .npz archive") from None


@attrs.frozen
class _Array:
    file: IO[bytes]
    shape: Shape
    is_fortran: bool
    dtype: DType

    @classmethod
    def open(cls, file: IO[bytes], entry: zipfile.ZipInfo, path: Path, limits: Limits) -> "_Array":
        npy = np.lib.format
        read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        array = cls(file, *read_header(file))
        if array.dtype.hasobject:
            raise ExampleIteratorError(
                f"An array in {path} is a pickle, and loading one can run code. "
                "Save it as numbers, or as text with astype(str)."
            )
        check_size(math.prod(array.shape[1:]) * array.dtype.itemsize, f"A row of {path}", limits)
        # The checksum is verified only when a member is read to its very end.
        if file.tell() + math.prod(array.shape) * array.dtype.itemsize != entry.file_size:
            raise zipfile.BadZipFile
        return array

    def cells(self) -> Iterator[Any]:
        count, *row_shape = self.shape
        width, item = math.prod(row_shape), self.dtype.itemsize
        is_transposed = self.is_fortran and width > 1
        step = max((_TRANSPOSED_SLICE_BYTES if is_transposed else _SLICE_BYTES) // max(width * item, 1), 1)
        for start in range(0, count, step):
            rows = min(step, count - start)
            data = self._gather(start, rows) if is_transposed else self.file.read(rows * width * item)
            part: Any = np.ndarray((rows, *row_shape), self.dtype, data, order="F" if self.is_fortran else "C")
            yield from memory.cells_of(part)

    def _gather(self, start: int, rows: int) -> bytearray:
        """Some rows of an array in Fortran order. They are strewn over all of it, so each call takes a whole pass."""
        count, item, data = self.shape[0], self.dtype.itemsize, bytearray()
        origin = self.file.tell()
        for _ in range(math.prod(self.shape[1:])):
            self._skip(start * item)
            data += self.file.read(rows * item)
            self._skip((count - start - rows) * item)
        self.file.seek(0)
        self._skip(origin)
        return data

    def _skip(self, size: int) -> None:
        """Reads past `size` bytes. Seeking would switch the checksum off."""
        for done in range(0, size, _TRANSPOSED_SLICE_BYTES):
            self.file.read(min(size - done, _TRANSPOSED_SLICE_BYTES))
