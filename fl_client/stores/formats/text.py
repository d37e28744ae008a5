"""Opens a text file, gzipped or not, in the encoding that it turns out to have."""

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

_CHUNK = 1 << 20
_NOT_UTF8 = re.compile("[\udc80-\udcff]")
# Other characters arise by chance in Windows-1252. Such ranges are slow to compile, so that waits for a need.
_SURELY_UTF8 = "[\x80-\u017f\u2000-\ud7ff\ue000-\uffff]"


def open_bytes(path: Path) -> Any:
    with path.open("rb") as file:
        is_gzipped = file.read(2) == b"\x1f\x8b"
    return gzip.open(path) if is_gzipped else path.open("rb")


@functools.lru_cache(4096)
def _encoding_of(path: Path, version: object) -> str:
    """Scans each `version` of a file once. What is not Unicode is Windows-1252, unless part of it is UTF-8."""
    with open_bytes(path) as file:
        if (encoding := json.detect_encoding(file.read(4).ljust(4))) != "utf-8":
            return encoding
    has_utf8 = has_other = False
    with io.TextIOWrapper(open_bytes(path), encoding, "surrogateescape") as text:
        while not has_utf8 and (chunk := text.read(_CHUNK)):
            if not chunk.isascii():
                has_utf8 = bool(re.search(_SURELY_UTF8, chunk))
                has_other = has_other or bool(_NOT_UTF8.search(chunk))
    return "cp1252" if has_other and not has_utf8 else encoding


@contextlib.contextmanager
def open_text(path: Path, encoding: str | None) -> Iterator[IO[str]]:
    """The file as text. Every kind of line end reads as a line feed, inside quotes too."""
    try:
        with reading(path):
            status = path.stat()
            encoding = encoding or _encoding_of(path, (status.st_ino, status.st_size, status.st_ctime_ns))
            with io.TextIOWrapper(open_bytes(path), encoding) as file:
                yield file
    except UnicodeError:
        raise ExampleIteratorError(
            f"{path} is damaged, or is not {encoding} text. Save it as UTF-8, or add ?encoding=NAME to its name."
        ) from None
