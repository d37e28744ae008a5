"""Opens a text file, gzipped or not, in the encoding that it turns out to have."""

import codecs
import contextlib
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
_UTF8_SEQUENCE = re.compile(rb"[\xc2-\xc5][\x80-\xbf]|[\xe2-\xef][\x80-\xbf]{2}")


def open_bytes(path: Path) -> Any:
    with path.open("rb") as file:
        is_gzipped = file.read(2) == b"\x1f\x8b"
    return gzip.open(path) if is_gzipped else path.open("rb")


def encoding_of(path: Path) -> str:
    """Text that is not Unicode is taken for Windows-1252, unless part of it is UTF-8: then it is damaged."""
    with reading(path), open_bytes(path) as file:
        encoding = json.detect_encoding(file.read(4).ljust(4))
        if encoding != "utf-8":
            return encoding
        file.seek(0)
        decoder, is_valid, has_utf8 = codecs.getincrementaldecoder(encoding)(), True, False
        while chunk := file.read(_CHUNK):
            has_utf8 = has_utf8 or (not chunk.isascii() and bool(_UTF8_SEQUENCE.search(chunk)))
            try:
                decoder.decode(chunk)
            except UnicodeError:
                is_valid = False
    return encoding if has_utf8 or (is_valid and not decoder.getstate()[0]) else "cp1252"


@contextlib.contextmanager
def open_text(path: Path, encoding: str) -> Iterator[IO[str]]:
    """Every kind of line end reads as a line feed, inside quotes too."""
    try:
        with reading(path), io.TextIOWrapper(open_bytes(path), encoding) as file:
            yield file
    except UnicodeError:
        raise ExampleIteratorError(
            f"{path} is damaged, or is not {encoding} text. Save it as UTF-8, or add ?encoding=NAME to its name."
        ) from None
