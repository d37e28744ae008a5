"""Works out a table's features from its cells, for when no plan says what they are."""

import contextlib
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from fl_client.common.tensors import FLOAT32, INT64, STRING
from fl_client.datasets.features import FeatureSpec
from fl_client.stores.tables import cells
from fl_client.stores.tables.columns import Wanted, numbered_groups
from fl_client.stores.tables.notation import BadCellError, Notation
from fl_client.stores.tables.typed_rows import Table

_DTYPES = (INT64, FLOAT32, STRING)
"""Each can hold what those before it do. A column's rank is its position here."""
_INTEGER, _FLOAT, _TEXT = range(3)
_CODE = re.compile(r"\s*(0\d|\+\d+\s*$|\d{19})")
"""Digits that are no quantity, such as 007, a phone number or a long id."""


def infer_features(table: Table) -> list[FeatureSpec]:
    """Reads the whole table, since any row can show that a column is not what it seemed."""
    ranks: dict[str, int] = {}
    lists: set[str] = set()
    with contextlib.closing(table(Wanted(None))) as rows:
        for header, _, row in rows:
            for name, cell in zip(header.names, row, strict=False):
                items = cells.spelled_list(cell) if isinstance(cell, str) else cell
                if is_list := cells.is_list(items):
                    lists.add(name)
                if ranks.get(name) != _TEXT:
                    found = _rank(cells.items_of(items, STRING, None) if is_list else [cell], header.notation)
                    ranks[name] = max(ranks.get(name, _INTEGER), found)
    names = [name for name in ranks if name.strip()]
    for stem, group in numbered_groups(names[:]).items():
        if stem not in ranks and len(group) > 1 and [number for number, _ in group] == list(range(len(group))):
            members = [name for name in names if name.rpartition("_")[0] == stem and name.rpartition("_")[2].isdigit()]
            if lists.isdisjoint(members):
                ranks[stem] = max(ranks.pop(name) for name in members)
                lists.add(stem)
    return [
        FeatureSpec(
            name=name.strip(),
            dtype=_DTYPES[rank],
            shape=(-1,) if name in lists else (),
            layout="variable" if name in lists else "fixed",
            required=False,
        )
        for name, rank in ranks.items()
        if name.strip()
    ]


def _rank(items: Iterable[Any], notation: Notation) -> int:
    if isinstance(items, np.ndarray):
        return {"b": _INTEGER, "i": _INTEGER, "u": _INTEGER, "f": _FLOAT}.get(items.dtype.kind, _TEXT)
    return max((_rank_of(item, notation) for item in items if not cells.is_missing(item, FLOAT32)), default=_INTEGER)


def _rank_of(item: Any, notation: Notation) -> int:
    if isinstance(item, str) and _CODE.match(item):
        return _TEXT
    try:
        number = cells.as_number(item, notation)
    except BadCellError:
        # A number that is only ambiguous should stop the conversion, not pass as text.
        return _FLOAT if isinstance(item, str) and re.fullmatch(r"[+-]?\d{1,3}[.,]\d{3}", item.strip()) else _TEXT
    return _INTEGER if isinstance(number, int) or str(number).lstrip("-").isdigit() else _FLOAT
