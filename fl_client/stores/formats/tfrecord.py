"""TFRecord files, plain or compressed, with their checksums checked."""

import contextlib
import gzip
import io
import itertools
import struct
import zlib
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from fl_client.checkpoints.encoding import masked_crc32c
from fl_client.common.errors import ExampleIteratorError
from fl_client.common.files import PathLike, atomic_writer
from fl_client.common.limits import Limits
from fl_client.stores.formats.failures import check_size, reading
from fl_client.stores.formats.stream import Readable
from fl_client.stores.tables.bad_rows import Tally

_HEADER = struct.Struct("<QI")
_CHECKSUM = struct.Struct("<I")
_BUFFER_SIZE = 1 << 16
_FIX = "Export it again."


def read_records(
    path: Readable, limits: Limits | None = None, tally: Tally | None = None
) -> Generator[bytes, None, None]:
    """Yields the records. Raises ExampleIteratorError for a damaged file, so that it never passes as a shorter one."""
    with reading(path), path.open("rb", _BUFFER_SIZE) as file, _decompressed(file) as stream:
        yield from _records(stream, path, limits or Limits(), tally or Tally())


def write_records(path: PathLike, records: Iterable[bytes]) -> int:
    """Writes the records, and returns how many. A name that ends in .gz gets a gzipped file."""
    count = 0
    with contextlib.ExitStack() as stack:
        file: Any = stack.enter_context(atomic_writer(path))
        if Path(path).suffix.lower() == ".gz":
            file = stack.enter_context(gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0))
        for record in records:
            file.write(_header(len(record)) + record + _CHECKSUM.pack(masked_crc32c(record)))
            count += 1
    return count


def _header(size: int) -> bytes:
    return _HEADER.pack(size, masked_crc32c(size.to_bytes(8, "little")))


def is_header(data: bytes) -> bool:
    return len(data) >= _HEADER.size and data.startswith(_header(_HEADER.unpack_from(data)[0]))


def is_zlib(start: bytes) -> bool:
    return start[0] & 0x8F == zlib.DEFLATED and int.from_bytes(start[:2], "big") % 31 == 0


def _records(stream: IO[bytes], path: Readable, limits: Limits, tally: Tally) -> Iterator[bytes]:
    checked, size = b"", 0
    for number in itertools.count(1):
        header = stream.read(_HEADER.size)
        if not header:
            return
        if header != checked:  # records often share one length
            if len(header) < _HEADER.size and (number > 1 or tally.skips):
                break
            if number == 1 and not is_header(header):
                raise ExampleIteratorError(f"{path} is not a TFRecord file, or its first record is corrupt.")
            if not is_header(header):  # without its length, there is no finding the next record
                raise ExampleIteratorError(f"{_corrupt(path, number)} {_FIX}")
            checked, size = header, _HEADER.unpack(header)[0]
            check_size(size, f"Record {number} of {path}", limits)
        record, checksum = stream.read(size), stream.read(_CHECKSUM.size)
        if checksum == _CHECKSUM.pack(masked_crc32c(record)):
            yield record
        elif len(record) < size or len(checksum) < _CHECKSUM.size:
            break
        else:
            tally.reject(_corrupt(path, number), _FIX)
    tally.reject_unfinished(f"{path} is truncated in record {number}.", _FIX)


def _corrupt(path: Readable, number: int) -> str:
    return f"{path} is corrupt: record {number} fails its checksum."


def _decompressed(file: Any) -> contextlib.AbstractContextManager[Any]:
    """The file, unpacked if its content says so. A length can look like a magic number, but then its checksum fits."""
    start = file.peek(_HEADER.size)[: _HEADER.size]
    if len(start) >= 2 and not is_header(start):
        if start.startswith(b"\x1f\x8b"):
            return gzip.GzipFile(fileobj=file)
        if is_zlib(start):
            return io.BufferedReader(_ZlibStream(file), _BUFFER_SIZE)
    return contextlib.nullcontext(file)


class _ZlibStream(io.RawIOBase):
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._inflater = zlib.decompressobj()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._inflater.eof:
            packed = self._inflater.unconsumed_tail or self._file.read(_BUFFER_SIZE)
            if data := self._inflater.decompress(packed, len(buffer)):
                buffer[: len(data)] = data
                return len(data)
            if not packed:
                raise EOFError
        if self._inflater.unused_data or self._file.read(1):
            raise zlib.error("data follows the end of the stream")
        return 0
