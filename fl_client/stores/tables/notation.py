"""Numbers as people write them: with a decimal point or comma, and perhaps in groups of three."""

import functools
import re
from collections.abc import Callable, Iterable, Sequence

_MARKS = ".,"
_GROUPING = " '\u2019\u00a0\u202f"
_PLAIN = re.compile(r"[+-]?(\d+([eE][+-]?\d+)?|inf|infinity)", re.ASCII | re.IGNORECASE)


def _pattern(decimal: str, other: str) -> re.Pattern[str]:
    whole = rf"(\d*|[1-9]\d{{0,2}}([{other}{_GROUPING}]\d{{3}})+)"
    return re.compile(rf"[+-]?(?=[{decimal}]?\d){whole}([{decimal}]\d*)?([eE][+-]?\d+)?", re.ASCII)


_WITH_DECIMAL = {".": _pattern(".", ","), ",": _pattern(",", ".")}


class BadCellError(Exception):
    """Says what is wrong with a cell, never what it holds."""

    position = 0
    """Among the cells that were converted together."""


class AmbiguousCellError(BadCellError):
    """The cell is sound, and an option would say how to read it. Skipping such rows would bias the data."""


def decimal_mark_in(cells: Iterable[str]) -> str | None:
    """The mark of the first number that can be read in only one way. `1,234` can be read in two."""
    for cell in cells:
        for word in cell.split() if "." in cell or "," in cell else ():
            marks = [mark for mark in _MARKS if word[-1].isdigit() and _WITH_DECIMAL[mark].fullmatch(word)]
            if len(marks) == 1:
                return marks[0]
    return None


class Notation:
    """One table's way of writing numbers."""

    def __init__(self, find_mark: Callable[[], str | None] = lambda: None, customary: str | None = ".") -> None:
        """`find_mark` searches the table, so it is called only on need. Failing that, `customary` holds."""
        self._mark = functools.cache(find_mark)
        self._customary = customary

    def plain(self, text: str) -> str:
        """`text` as Python writes that number."""
        text = text.strip().replace("\u2212", "-")
        if _PLAIN.fullmatch(text):
            return text
        marks = [mark for mark in _MARKS if _WITH_DECIMAL[mark].fullmatch(text)]
        if not marks:
            raise BadCellError("the cell is not a number")
        decimal = (self._mark() or self._customary) if "." in text or "," in text else "."
        if decimal is None or ("," in text and self._mark() is None):
            raise AmbiguousCellError(
                "its '.' or ',' could mark decimals or thousands. Write the numbers plainly, or for a CSV file "
                "add ?decimal=. or ?decimal=, to its name"
            )
        if decimal not in marks:
            raise BadCellError(f"the cell does not use {decimal!r} as its decimal mark, as the other numbers do")
        return text.translate(dict.fromkeys(map(ord, _GROUPING + _MARKS)) | {ord(decimal): "."})

    def all_plain(self, texts: Sequence[str]) -> Sequence[str] | None:
        """A fast way through a row of numbers; None if some need `plain`. They may still be no numbers."""
        joined = "\0".join(texts)
        if "_" in joined or not joined.isascii():
            return None
        if "," not in joined:
            return texts if "." not in joined or (self._mark() or self._customary) == "." else None
        if "." in joined or self._mark() != "," or joined.count("\0") != len(texts) - 1:
            return None
        return joined.replace(",", ".").split("\0")
