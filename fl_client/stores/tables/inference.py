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
from fl_client.common.tensors import FLOAT32, INT64, STRING, DType
from fl_client.datasets.features import FeatureSpec
from fl_client.stores.tables import cells
from fl_client.stores.tables.columns import Wanted, numbered_groups
from fl_client.stores.tables.notation import BadCellError, Notation
from fl_client.stores.tables.typed_rows import TEXT_FIX, Table

_Kind: TypeAlias = Literal["integer", "float", "code", "text", "symbol"]
_CODE = re.compile(r"\s*(0\d|\+\d{7,}\s*$|\d{19})")
"""Digits that are no quantity, such as 007, a phone number or a long id."""
_AMOUNT = re.compile(r"[+-]?[$€£¥(]?-?\d+([., ]\d{3})?([.,]\d+)? ?[%€)-]?")
"""A number that we may fail to read, such as 1,234 or (5%). It should stop the conversion, not pass as text."""


@attrs.define
class _Column:
    counts: collections.Counter[_Kind] = attrs.Factory(collections.Counter)
    has_lists: bool = False
    first_places: dict[_Kind, str] = attrs.Factory(dict)

    def dtype(self) -> DType:
        """The column's dtype. Raises where a few odd cells would turn numbers into text."""
        counts = self.counts
        odd: list[_Kind] = ["text", "symbol", "code"] if counts["float"] else ["text", "symbol"]
        places = [place for kind, place in self.first_places.items() if kind in odd]
        if places and counts["integer"] + counts["float"] >= max(counts["text"] + counts["code"], 1):
            raise ExampleIteratorError(
                f"{places[0]} is not a number, unlike others in its column. Is it in a row of units? {TEXT_FIX}"
            )
        if places or counts["code"]:
            return STRING
        return FLOAT32 if counts["float"] else INT64


def infer_features(table: Table, text_columns: Sequence[str], limits: Limits) -> list[FeatureSpec]:
    """A feature for each column. It reads the whole table, since any row can change a column's type."""
    columns: dict[str, _Column] = collections.defaultdict(_Column)
    with contextlib.closing(table(Wanted(None, limits))) as rows:
        for header, number, row in rows:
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
    if columns and (absent := [name for name in text_columns if name not in columns]):
        raise ExampleIteratorError(f"{header.origin} has no column {absent[0]!r}. Correct the option text.")
    dtypes = {name: STRING if name in text_columns else column.dtype() for name, column in columns.items()}
    lists, names = {name for name, column in columns.items() if column.has_lists}, list(columns)
    for stem, group in numbered_groups(names).items():
        members = [names[position] for _, position in group]
        is_vector = len(group) > 1 and [number for number, _ in group] == list(range(len(group)))
        if is_vector and stem not in columns and lists.isdisjoint(members):
            dtypes[stem] = max((dtypes.pop(name) for name in members), key=(INT64, FLOAT32, STRING).index)
            lists.add(stem)
    return [
        FeatureSpec(
            name=name,
            dtype=dtype,
            shape=(-1,) if name in lists else (),
            layout="variable" if name in lists else "fixed",
            required=False,
            is_inferred=True,
        )
        for name, dtype in dtypes.items()
    ]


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
