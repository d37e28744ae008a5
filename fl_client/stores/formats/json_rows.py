"""JSON Lines and JSON.

ijson would stream them too, but it rejects the NaN that Python writes, and turns half a surrogate pair into `?`.
"""

import json
import re
from collections.abc import Generator
from typing import IO, Any

from fl_client.common.errors import ExampleIteratorError
from fl_client.common.limits import Limits
from fl_client.stores.formats import memory
from fl_client.stores.formats.failures import check_size, damaged
from fl_client.stores.formats.stream import Readable
from fl_client.stores.formats.text import open_text
from fl_client.stores.options import Options
from fl_client.stores.tables.bad_rows import Tally
from fl_client.stores.tables.columns import Wanted
from fl_client.stores.tables.rows import Rows

_CHUNK = 1 << 16
_LONGEST_TOKEN = 16  # such as -Infinity, or an escaped surrogate pair
_SPACE = re.compile(r"[\s\ufeff]*")
_DECODER = json.JSONDecoder()


class _InvalidError(ExampleIteratorError):
    """The text is no JSON."""


class _Stream:
    """Reads one JSON value after another, holding little more than one of them."""

    def __init__(self, file: IO[str], path: Readable, limits: Limits) -> None:
        self._file, self.path, self._limits = file, path, limits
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
        """The next value. If there is none, the stream stays at the start of what is there."""
        self.peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                may_go_on = error.msg.startswith("Unterminated") or error.pos + _LONGEST_TOKEN > len(self._text)
                if not (may_go_on and self._read_more()):
                    lines = self._text.count("\n", self._at, min(error.pos, len(self._text.rstrip())))
                    raise self.invalid(lines) from None
            except (ValueError, RecursionError):
                raise self.invalid() from None
            else:
                self._advance(end)
                return value

    def skip_line(self) -> bool:
        """Moves past the next line end. False if the file ends first."""
        while (end := self._text.find("\n", self._at)) < 0:
            self._advance(len(self._text))
            if not self._read_more():
                return False
        self._advance(end + 1)
        return True

    def invalid(self, lines_ahead: int = 0) -> _InvalidError:
        return _InvalidError(*damaged(self.path, f"line {self.line + lines_ahead} is not valid JSON").args)

    def _advance(self, to: int) -> None:
        self.line += self._text.count("\n", self._at, to)
        self._at = to

    def _read_more(self) -> bool:
        check_size(len(self._text) - self._at, f"The JSON value at line {self.line} of {self.path}", self._limits)
        more = self._file.read(max(_CHUNK, len(self._text) - self._at))
        if more:
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)


def read_lines(path: Readable, options: Options, wanted: Wanted) -> Rows:
    with open_text(path, options.encoding, wanted.tally) as file:
        yield from memory.records(_records(_Stream(file, path, wanted.limits), wanted.tally), str(path), wanted)


def read_document(path: Readable, options: Options, wanted: Wanted) -> Rows:
    """Like `read_lines`, but a file that is one object may hold the rows, or the columns, in its members."""
    with open_text(path, options.encoding, wanted.tally) as file:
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
        rows = document[options.table if len(tables) > 1 else tables[0]]
        yield from memory.records(enumerate(rows, 1), str(path), wanted)
    elif all(isinstance(value, list | dict) for value in document.values()) and not _is_nested_row(document, wanted):
        yield from memory.columns(_aligned(document), str(path), wanted)
    else:
        yield from memory.records([(1, document)], str(path), wanted)


def _is_nested_row(document: dict[str, Any], wanted: Wanted) -> bool:
    """Whether a plan finds more in it as one row with dotted names than as columns."""
    names = list(document)
    return bool(wanted.features) and wanted.count_in(list(memory.opened(document, wanted)[0])) > wanted.count_in(names)


def _aligned(columns: dict[str, Any]) -> dict[str, Any]:
    """The columns as lists. pandas writes each as an object, with the rows' labels as its keys."""
    labels = dict.fromkeys(label for column in columns.values() if isinstance(column, dict) for label in column)
    return {name: list(map(cells.get, labels)) if isinstance(cells, dict) else cells for name, cells in columns.items()}


def _records(stream: _Stream, tally: Tally) -> Generator[tuple[int, Any], None, None]:
    """Numbered rows. They count by line in JSON Lines, and by position in an array."""
    count = 0
    while stream.peek():
        line = stream.line
        if not stream.skip("["):
            if (record := _line(stream, tally)) is not None:
                yield line, record
        elif tally.skips and stream.peek() not in ("{", "]", "") and stream.line == line:
            _reject_line(stream, tally, f"{stream.path}, line {line} is no JSON object.")  # such as [INFO] ...
        else:
            is_open = not stream.skip("]")
            while is_open:
                yield (count := count + 1), stream.value()
                is_open = stream.skip(",")
                if not (is_open or stream.skip("]")):
                    raise stream.invalid()


def _line(stream: _Stream, tally: Tally) -> dict[str, Any] | None:
    """A row of JSON Lines; None if it is skipped. Unlike in an array, the next line is a safe place to go on from."""
    if stream.peek() != "{":
        _reject_line(stream, tally, f"{stream.path}, line {stream.line} is no JSON object, or is truncated or corrupt.")
        return None
    line = stream.line
    try:
        return stream.value()
    except _InvalidError as error:
        _reject_line(stream, tally, f"{stream.path}, line {line} is not valid JSON." if tally.skips else str(error))
        return None


def _reject_line(stream: _Stream, tally: Tally, problem: str) -> None:
    if tally.skips and not stream.skip_line():
        tally.reject_unfinished(problem)
    else:
        tally.reject(problem)
