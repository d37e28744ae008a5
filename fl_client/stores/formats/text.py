"""Opens a text file, gzipped or not, in the encoding that it turns out to have."""

import codecs
import contextlib
import functools
import gzip
import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from fl_client.common.errors import ExampleIteratorError
from fl_client.stores.formats.failures import reading
from fl_client.stores.formats.stream import Readable
from fl_client.stores.tables.bad_rows import Tally

_CHUNK = 1 << 20
_MARKING = "fl_client.mark_damage"
# Other characters arise by chance in Windows-1252. Such ranges are slow to compile, so that waits for a need.
_SURELY_UTF8 = "[\x80-\u017f\u2000-\ud7ff\ue000-\uffff]"


def open_bytes(path: Readable) -> Any:
    with path.open("rb") as file:
        is_gzipped = file.read(2) == b"\x1f\x8b"
    if not is_gzipped:
        return path.open("rb")
    return gzip.open(path if isinstance(path, Path) else path.open("rb"))


def _unicode_encoding(path: Readable) -> str:
    with open_bytes(path) as file:
        return json.detect_encoding(file.read(4).ljust(4))


@functools.lru_cache(4096)
def _encoding_of(path: Path, version: object) -> str:
    """Scans each `version` of a file once. What is not Unicode is Windows-1252, unless part of it is UTF-8."""
    if (encoding := _unicode_encoding(path)) != "utf-8":
        return encoding
    valid = invalid = 0
    with io.TextIOWrapper(open_bytes(path), encoding, "surrogateescape") as text:
        while chunk := text.read(_CHUNK):
            if not chunk.isascii():
                if re.search(_SURELY_UTF8, chunk):
                    return encoding
                decoded = chunk.encode(errors="ignore").decode()
                valid += len(decoded) - len(decoded.encode("ascii", "ignore"))
                invalid += len(chunk) - len(decoded)
    # A log in Cyrillic or Greek that was cut inside a letter is still UTF-8.
    return "cp1252" if invalid and invalid >= valid else encoding


def _mark_damage(error: Any) -> tuple[str, int]:
    """Half a surrogate pair, which no cell takes as text or as a number."""
    return "\udcff", error.end


codecs.register_error(_MARKING, _mark_damage)


@contextlib.contextmanager
def open_text(path: Readable, encoding: str | None, tally: Tally) -> Iterator[IO[str]]:
    """The file as text. Every kind of line end reads as a line feed, inside quotes too.

    Where bad rows are skipped, bytes that are no text spoil only their row.
    """
    try:
        with reading(path):
            if not encoding and isinstance(path, Path):
                status = path.stat()
                encoding = _encoding_of(path, (status.st_ino, status.st_size, status.st_ctime_ns))
            encoding = encoding or _unicode_encoding(path)  # a stream cannot be scanned before it has ended
            with io.TextIOWrapper(open_bytes(path), encoding, _MARKING if tally.skips else "strict") as file:
                yield file
    except UnicodeError:
        raise ExampleIteratorError(
            f"{path} is damaged, or is not {encoding} text. Save it as UTF-8, or add ?encoding=NAME to its name."
        ) from None
