"""JSON Lines and JSON.

ijson would stream them too, but it rejects the NaN that Python writes, and turns half a surrogate pair into `?`.
"""

import json
import re
from collections.abc import Generator
from pathlib import Path
from typing import IO, Any

from fl_client.common.errors import ExampleIteratorError
from fl_client.common.limits import Limits
from fl_client.stores.formats import memory
from fl_client.stores.formats.failures import check_size, damaged
from fl_client.stores.formats.text import open_text
from fl_client.stores.options import Options
from fl_client.stores.tables.columns import Wanted
from fl_client.stores.tables.rows import Rows

_CHUNK = 1 << 16
_LONGEST_TOKEN = 16  # such as -Infinity, or an escaped surrogate pair
_SPACE = re.compile(r"[\s\ufeff]*")
_DECODER = json.JSONDecoder()


class _Stream:
    """Reads one JSON value after another, holding little more than one of them."""

    def __init__(self, file: IO[str], path: Path, limits: Limits) -> None:
        self._file, self._path, self._limits = file, path, limits
        self._text, self._at = "", 0
        self.line = 1

    def peek(self) -> str:
        """The next character that is not a space; empty at the end."""
        while True:
            space = _SPACE.match(self._text, self._at)
            assert space is not None
            self._advance(space.end())
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def skip(self, character: str) -> bool:
        found = self.peek() == character
        if found:
            self._at += 1
        return found

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                may_go_on = error.msg.startswith("Unterminated") or error.pos + _LONGEST_TOKEN > len(self._text)
                if not (may_go_on and self._read_more()):
                    self._advance(min(error.pos, len(self._text.rstrip())))
                    raise self.invalid() from None
            except (ValueError, RecursionError):
                raise self.invalid() from None
            else:
                self._advance(end)
                return value

    def invalid(self) -> ExampleIteratorError:
        return damaged(self._path, f"line {self.line} is not valid JSON")

    def _advance(self, to: int) -> None:
        self.line += self._text.count("\n", self._at, to)
        self._at = to

    def _read_more(self) -> bool:
        check_size(len(self._text) - self._at, f"The JSON value at line {self.line} of {self._path}", self._limits)
        more = self._file.read(max(_CHUNK, len(self._text) - self._at))
        if more:
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)


def read_lines(path: Path, options: Options, wanted: Wanted) -> Rows:
    with open_text(path, options.encoding) as file:
        yield from memory.records(_records(_Stream(file, path, wanted.limits)), str(path))


def read_document(path: Path, options: Options, wanted: Wanted) -> Rows:
    """Like `read_lines`, but a file that is one object may hold the rows, or the columns, in its members."""
    with open_text(path, options.encoding) as file:
        stream = _Stream(file, path, wanted.limits)
        if not stream.peek():
            raise damaged(path, "it is empty")
        document = stream.value() if stream.peek() == "{" else None
        is_one_object = not stream.peek()
    if document is None or not is_one_object:
        yield from read_lines(path, options, wanted)
        return
    tables = [
        name for name, value in document.items() if isinstance(value, list) and value and isinstance(value[0], dict)
    ]
    if len(tables) > 1 and options.table not in tables:
        raise ExampleIteratorError(f"{path} has {len(tables)} lists of rows. Add ?table=NAME to its name.")
    if tables:
        yield from memory.records(enumerate(document[options.table if len(tables) > 1 else tables[0]], 1), str(path))
    elif all(isinstance(value, list | dict) for value in document.values()):
        yield from memory.columns(_aligned(document), str(path), wanted)
    else:
        yield from memory.records([(1, document)], str(path))


def _aligned(columns: dict[str, Any]) -> dict[str, Any]:
    """The columns as lists. pandas writes each as an object, with the rows' labels as its keys."""
    labels = dict.fromkeys(label for column in columns.values() if isinstance(column, dict) for label in column)
    return {name: list(map(cells.get, labels)) if isinstance(cells, dict) else cells for name, cells in columns.items()}


def _records(stream: _Stream) -> Generator[tuple[int, Any], None, None]:
    """Numbered rows. They count by line in JSON Lines, and by position in an array."""
    count = 0
    while stream.peek():
        if not stream.skip("["):
            yield stream.line, stream.value()
            continue
        is_open = not stream.skip("]")
        while is_open:
            yield (count := count + 1), stream.value()
            is_open = stream.skip(",")
            if not (is_open or stream.skip("]")):
                raise stream.invalid()
