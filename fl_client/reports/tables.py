"""Tables that fold when they are long, and stack their cells on a narrow screen. All text is escaped here."""

from collections.abc import Sequence
from html import escape
from typing import TypeAlias

from fl_client.reports import pages, words

ROWS_IN_VIEW, MOST_ROWS = 10, 1000
_MOST_COLUMNS_WHEN_NARROW = 3
_LONGEST_UNBROKEN = 24


class Amount(str):
    """A number with its unit, which lines up as numbers do."""

    __slots__ = ()


Cell: TypeAlias = str | float | None


def table(title: str, headings: Sequence[str], rows: Sequence[Sequence[Cell]], rest_at: str = "") -> str:
    """Leaves out a column with nothing in it.

    A page that refreshes itself would close an opened fold, so it gives `rest_at`, the address of one that does not.
    """
    if not rows:
        return ""
    kept = rows[: ROWS_IN_VIEW if rest_at else MOST_ROWS]
    columns = [
        (heading, cells)
        for heading, cells in zip(headings, zip(*kept, strict=True), strict=True)
        if any(cell not in (None, "") for cell in cells)
    ]
    head = "".join(f'<th class="{_style(cells)}">{escape(heading)}</th>' for heading, cells in columns)
    lines = [f"<tr>{''.join(row)}</tr>" for row in zip(*(_column(*each) for each in columns), strict=True)]
    body = f"<tbody>{''.join(lines[:ROWS_IN_VIEW])}</tbody>"
    if folded := "".join(lines[ROWS_IN_VIEW:]):
        body += f'<tbody class="folded">{folded}</tbody>'
    caption = f"<caption>{escape(title)}</caption>" if title else ""
    style = "wide" if len(columns) > _MOST_COLUMNS_WHEN_NARROW else ""
    whole = f'<table class="{style}">{caption}<thead><tr>{head}</tr></thead>{body}</table>'
    return f'<div class="table">{whole}{_fold(len(rows), rest_at)}</div>'


def _fold(total: int, rest_at: str) -> str:
    if total <= ROWS_IN_VIEW:
        return ""
    text = f"All {total:,} rows" if total <= MOST_ROWS else f"The first {MOST_ROWS:,} of {total:,} rows"
    if rest_at:
        return f'<p class="note">{pages.link(text, rest_at)}</p>'
    return f"<details><summary>{text}</summary></details>"


def _style(cells: Sequence[Cell]) -> str:
    if any(isinstance(cell, int | float | Amount) for cell in cells):
        return "number"
    return "short" if all(len(str(cell)) <= _LONGEST_UNBROKEN for cell in cells) else "long"


def _column(heading: str, cells: Sequence[Cell]) -> list[str]:
    start = f'<td class="{_style(cells)}" data-name="{escape(heading)}">'
    return [f"{start}{words.number(x) if isinstance(x, int | float) else escape(x or '')}</td>" for x in cells]
