"""A query's answer for a terminal, a spreadsheet and a page. Its keys come from devices, and must stay text in each."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from fl_client.common.text import printable
from fl_client.reports import charts, tables, words

MOST_LINES = 50
_MOST_BARS = 10
_LONGEST_IN_A_SENTENCE = 80
_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_NOT_TAKEN_FOR_TEXT = re.compile(rf"[\W\d_]|(true|false)\s*$|({_MONTHS})[a-z]*\W*\d", re.IGNORECASE)
"""What a spreadsheet may read as a formula, a number, a truth value or a date."""


def label(cell: Any) -> str:
    """Text is quoted where it could be taken for NULL, or could not be seen."""
    if isinstance(cell, str):
        return repr(cell) if cell in ("", "NULL") or cell != cell.strip() else cell
    return "NULL" if cell is None else str(cell)


def as_lines(rows: Sequence[Mapping[str, Any]], most: int | None = MOST_LINES) -> list[str]:
    """Aligned, and with nothing that could drive a terminal. Of too many rows, those with the most devices."""
    if not rows:
        return []
    listed = rows if most is None or len(rows) <= most else sorted(rows, key=lambda row: -row["devices"])[:most]
    cells = [[printable(label(cell)) for cell in row] for row in (rows[0], *(each.values() for each in listed))]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    pads = [str.ljust if any(isinstance(row[name], str) for row in listed) else str.rjust for name in rows[0]]
    lines = [
        "  ".join(pad(x, width) for pad, x, width in zip(pads, row, widths, strict=True)).rstrip() for row in cells
    ]
    return lines + ([f"and {len(rows) - len(listed):,} more, in results.csv"] if listed is not rows else [])


def as_csv(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> bytes:
    """Python 3.11's csv module cannot tell NULL from empty text. Excel needs the byte order mark to read UTF-8."""
    return "".join(",".join(map(_csv_cell, row)) + "\r\n" for row in (headings, *rows)).encode("utf-8-sig")


def _csv_cell(cell: Any) -> str:
    if not isinstance(cell, str):
        return "" if cell is None else repr(cell)
    guard = "'" if _NOT_TAKEN_FOR_TEXT.match(cell) else ""
    return '"' + guard + cell.replace('"', '""') + '"'


def in_words(rows: Sequence[Mapping[str, Any]], keys: Sequence[str], errors: Mapping[str, str]) -> str:
    """What follows "Round 3". `errors` names each sum's column of errors."""
    if not rows:
        return "found no group that it may show"

    def amount(row: Mapping[str, Any], name: str) -> str:
        error = f" ± {words.number(row[errors[name]])}" if errors[name] in row else ""
        return ("NULL" if row[name] is None else words.number(row[name])) + error

    if len(rows) == 1:
        found = words.listed([f"{name} = {amount(rows[0], name)}" for name in errors])
        return f"found one group, {_group(rows[0], keys)}, with {found}" if keys else f"found {found}"
    name = next(iter(errors))
    top = max(rows, key=lambda row: -math.inf if row[name] is None else row[name])
    return f"found {len(rows):,} groups. The highest value of {name} is {amount(top, name)}, for {_group(top, keys)}"


def _group(row: Mapping[str, Any], keys: Sequence[str]) -> str:
    text = ", ".join(f"{key} = {label(row[key])}" for key in keys)
    return text if len(text) <= _LONGEST_IN_A_SENTENCE else f"{text[:_LONGEST_IN_A_SENTENCE]}…"


def as_html(rows: Sequence[Mapping[str, Any]], keys: Sequence[str], errors: Mapping[str, str], rest_at: str) -> str:
    """A chart of each sum's largest groups, and the table. Of too many rows, those with the most devices come first."""
    figures = []
    for name, error in errors.items() if len(rows) > 1 else ():
        largest = sorted(rows, key=lambda row: -abs(row[name] or 0))[:_MOST_BARS]
        values = [(", ".join(label(row[key]) for key in keys), row[name] or 0) for row in largest]
        title = name if len(rows) <= _MOST_BARS else f"{name}: the {_MOST_BARS} largest of {len(rows):,}"
        figures.append(charts.bars(title, values, error=rows[0].get(error, 0)))
    listed = rows if len(rows) <= tables.MOST_ROWS else sorted(rows, key=lambda row: -row["devices"])
    cells = [[label(cell) if name in keys or cell is None else cell for name, cell in row.items()] for row in listed]
    plain = {error: f"Error of {name} (±)" for name, error in errors.items()}
    headings = [name if name in keys or name in errors else plain.get(name, name) for name in rows[0]]
    return charts.side_by_side(figures) + tables.table("", headings, cells, rest_at)
