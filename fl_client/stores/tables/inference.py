"""Works out a table's features from its cells, for when no plan says what they are."""

import collections
import contextlib
import re
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import attrs
import numpy as np

from fl_client.common.errors import ExampleIteratorError
from fl_client.common.limits import Limits
from fl_client.common.tensors import FLOAT32, INT64, STRING, DType, Shape
from fl_client.datasets.features import FeatureSpec
from fl_client.stores.tables import cells
from fl_client.stores.tables.bad_rows import BadRowPolicy, Tally
from fl_client.stores.tables.columns import Wanted, numbered_groups
from fl_client.stores.tables.notation import BadCellError, Notation
from fl_client.stores.tables.rows import Header
from fl_client.stores.tables.typed_rows import TEXT_FIX, Table

_Kind: TypeAlias = Literal["integer", "float", "code", "text", "symbol"]
_CODE = re.compile(r"\s*(0\d|\+\d{7,}\s*$|\d{19})")
"""Digits that are no quantity, such as 007, a phone number or a long id."""
_AMOUNT = re.compile(r"[+-]?[$€£¥(]?-?\d+([., ]\d{3})?([.,]\d+)? ?[%€)-]?")
"""A number that we may fail to read, such as 1,234 or (5%). It should stop the conversion, not pass as text."""
_SUMMARY = re.compile(r"\s*((grand |sub[ -]?)?totals?|sum|summe|gesamt|average|avg|mean):?\s*", re.IGNORECASE)


@attrs.define
class _Column:
    counts: collections.Counter[_Kind] = attrs.Factory(collections.Counter)
    has_lists: bool = False
    first_places: dict[_Kind, str] = attrs.Factory(dict)

    def dtype(self, tally: Tally) -> DType:
        """The column's dtype. A few odd cells do not turn numbers into text: their rows are bad."""
        counts = self.counts
        odd: list[_Kind] = ["text", "symbol", "code"] if counts["float"] else ["text", "symbol"]
        places = [place for kind, place in self.first_places.items() if kind in odd]
        if places and counts["integer"] + counts["float"] >= max(counts["text"] + counts["code"], 1):
            problem = f"{places[0]} is not a number, unlike others in its column."
            tally.reject(problem, f"Is it in a row of units? {TEXT_FIX}")
        elif places or counts["code"]:
            return STRING
        return FLOAT32 if counts["float"] else INT64


def _survey(table: Table, text_columns: Sequence[str] | None, wanted: Wanted) -> dict[str, _Column]:
    """It reads the whole table, since any row can change a column's type."""
    columns: dict[str, _Column] = collections.defaultdict(_Column)
    with contextlib.closing(table(wanted)) as rows:
        for header, number, row in rows:
            if text_columns is not None:
                _check_is_example(header, number, row, text_columns)
            for position, (name, cell) in enumerate(zip(header.names, row, strict=False), 1):
                column = columns[name.strip()]
                items = cells.spelled_list(cell) if isinstance(cell, str) else cell
                if is_list := cells.is_list(items):
                    column.has_lists = True
                for kind in _kinds(cells.items_of(items, STRING, None) if is_list else [cell], header.notation):
                    column.counts[kind] += 1
                    if kind not in column.first_places:
                        column.first_places[kind] = f"{header.place(number)}, column {position}"
    columns.pop("", None)
    if columns and (absent := [name for name in text_columns or () if name not in columns]):
        raise ExampleIteratorError(f"{header.origin} has no column {absent[0]!r}. Correct the option text.")
    return columns


def column_dtypes(table: Table, text_columns: Sequence[str], limits: Limits, policy: BadRowPolicy) -> dict[str, DType]:
    """For one value in each cell. A column without any number is text, since NA is also a country."""
    tally = Tally(policy)
    return {
        name: STRING if name in text_columns or column.has_lists or not column.counts else column.dtype(tally)
        for name, column in _survey(table, text_columns, Wanted(None, limits, tally)).items()
    }


def infer_features(
    table: Table, text_columns: Sequence[str] | None, limits: Limits, policy: BadRowPolicy
) -> list[FeatureSpec]:
    """A feature for each column.

    `text_columns` is None for a program's own objects. They have no such option, so all their rows are examples.
    """
    tally = Tally(policy)
    columns, text_columns = _survey(table, text_columns, Wanted(None, limits, tally)), text_columns or ()
    dtypes = {name: STRING if name in text_columns else column.dtype(tally) for name, column in columns.items()}
    lists, names = {name for name, column in columns.items() if column.has_lists}, list(columns)
    shapes: dict[str, Shape] = {name: () for name, column in columns.items() if column.counts and not column.has_lists}
    for stem, group in numbered_groups(names).items():
        members = [names[position] for _, position in group]
        is_vector = len(group) > 1 and [number for number, _ in group] == list(range(len(group)))
        if is_vector and stem not in columns and lists.isdisjoint(members):
            dtypes[stem] = max((dtypes.pop(name) for name in members), key=(INT64, FLOAT32, STRING).index)
            lists.add(stem)
            shapes[stem] = (len(members),)
    # Where bad rows are skipped, one that lacks a number is among them.
    needed = {name: shape for name, shape in shapes.items() if tally.skips and dtypes.get(name, STRING) != STRING}
    return [
        FeatureSpec(
            name=name,
            dtype=dtype,
            shape=needed.get(name, (-1,) if name in lists else ()),
            layout="variable" if name in lists and name not in needed else "fixed",
            required=name in needed,
            is_inferred=True,
        )
        for name, dtype in dtypes.items()
    ]


def _check_is_example(header: Header, number: int, row: Sequence[Any], text_columns: Sequence[str]) -> None:
    """Refuses a row that has only a word such as Total, and then numbers."""
    filled = (at for at, cell in enumerate(row[: len(header.names)]) if not cells.is_missing(cell, FLOAT32))
    first = next(filled, None)
    if first is None or not isinstance(row[first], str) or not _SUMMARY.fullmatch(row[first]):
        return
    kinds = {_kind(row[at], header.notation) for at in filled} - {"symbol"}
    if kinds and "text" not in kinds and header.names[first].strip() not in text_columns:
        raise ExampleIteratorError(
            f"{header.place(number)} looks like a row of totals or averages. Delete it or, if it is an example, "
            f"add ?text=COLUMN_NAME to the file's name, with the name of column {first + 1}."
        )


def _kinds(items: Any, notation: Notation) -> list[_Kind]:
    if isinstance(items, np.ndarray):
        return ["integer" if items.dtype.kind in "biu" else "float" if items.dtype.kind == "f" else "text"]
    return [_kind(item, notation) for item in items if not cells.is_missing(item, FLOAT32)]


def _kind(item: Any, notation: Notation) -> _Kind:
    if isinstance(item, str) and _CODE.match(item):
        return "code"
    try:
        number = cells.as_number(item, notation)
    except BadCellError:
        if isinstance(item, str) and not any(map(str.isalnum, item)):
            return "symbol"  # such as - or ?, which may stand for a missing number in any number of rows
        return "float" if isinstance(item, str) and _AMOUNT.fullmatch(item.strip()) else "text"
    return "integer" if isinstance(number, int) or str(number).lstrip("-").isdigit() else "float"
