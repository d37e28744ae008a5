"""Tables that are Python objects: dicts of arrays, data frames, and iterables of dicts."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fl_client.common.errors import ExampleIteratorError
from fl_client.common.tensors import STRING
from fl_client.stores.tables.bad_rows import Tally
from fl_client.stores.tables.cells import is_missing
from fl_client.stores.tables.columns import Wanted
from fl_client.stores.tables.rows import Header, Rows

_CHUNK_ROWS = 256


def column_names(table: Any) -> Sequence[Any] | None:
    """The columns' names; None unless `table` is a pandas, Polars or Arrow table, or a structured array."""
    if isinstance(table, np.ndarray):
        return table.dtype.names
    is_frame = hasattr(table, "columns") and hasattr(table, "shape")
    return list(getattr(table, "column_names", None) or table.columns) if is_frame else None


def columns(table: Any, origin: str, wanted: Wanted) -> Rows:
    keys = list(table) if isinstance(table, Mapping) else column_names(table) or []
    header = Header(origin, list(map(str, keys)))
    is_nested = any(
        wanted.opens(name) and _has_objects(table[key]) for name, key in zip(header.names, keys, strict=True)
    )
    positions = range(len(keys)) if is_nested else wanted.positions(header) or range(len(keys))[:1]
    used = {position: table[keys[position]] for position in positions}
    count = row_count(header, {position: _length(column) for position, column in used.items()})
    rows = zipped(header, {position: cells_of(column) for position, column in used.items()}, count)
    if is_nested:
        rows = records(((number, dict(zip(keys, row, strict=True))) for _, number, row in rows), origin, wanted)
    yield from rows


def _has_objects(column: Any) -> bool:
    present = (cell for cell in cells_of(column) if not is_missing(cell, STRING)) if _length(column) else iter(())
    return isinstance(next(present, None), dict)


def _length(column: Any) -> int | None:
    return None if isinstance(column, str | bytes) or getattr(column, "ndim", 1) == 0 else len(column)


def row_count(header: Header, lengths: Mapping[int, int | None]) -> int:
    """The length that all columns share. `lengths` has None for a column that is a single value."""
    if None in lengths.values() or len(set(lengths.values())) > 1:
        positions = {length or 0: position for position, length in lengths.items()}
        found = ", ".join(f"column {position + 1} has {length} rows" for length, position in positions.items())
        raise ExampleIteratorError(f"{header.origin} needs one row for each example in every column, but {found}.")
    return next(iter(lengths.values()), 0) or 0


def zipped(header: Header, cells: Mapping[int, Iterable[Any]], count: int, first: int = 1) -> Rows:
    """Rows from the cells of some of the header's columns."""
    filled = [cells.get(position) or itertools.repeat(None, count) for position in range(len(header.names))]
    for number, row in enumerate(zip(*filled, strict=True), first):
        yield header, number, row


def cells_of(column: Any) -> Iterator[Any]:
    """Plain Python values, or an array for each row. A slice at a time, so that the column is never copied."""
    if isinstance(column, list | tuple):
        yield from column
        return
    for start in range(0, len(column), _CHUNK_ROWS):
        part = getattr(column, "iloc", column)[start : start + _CHUNK_ROWS]
        if hasattr(part, "to_pylist"):
            is_list = "List" in type(part.type).__name__ and not part.null_count
            yield from part.to_numpy(zero_copy_only=False) if is_list else part.to_pylist()
        elif hasattr(part, "to_list"):
            yield from part.to_list()
        else:
            part = np.asanyarray(part)
            part = part.astype(str) if part.dtype.kind == "M" else part  # or times would pass for integers
            yield from part if part.ndim > 1 else part.tolist()


def records(numbered: Iterable[tuple[int, Any]], origin: str, wanted: Wanted | None = None) -> Rows:
    """Rows that each name their own columns."""
    number, tally = 0, wanted.tally if wanted else Tally()

    @functools.lru_cache(64)
    def header_of(keys: tuple[Any, ...]) -> Header:
        return Header(origin, list(map(str, keys)), first_row=number)

    for number, record in numbered:
        if not is_record(record):
            tally.reject(f"{origin}, row {number} is a {type(record).__name__}.", "Each row must map names to values.")
        elif wanted and wanted.has_dotted_names:
            keys, cells = opened(record, wanted)
            yield header_of(keys), number, cells
        else:
            keys = tuple(record.keys())
            yield header_of(keys), number, [record[key] for key in keys]


def opened(record: Any, wanted: Wanted, prefix: str = "") -> tuple[tuple[Any, ...], list[Any]]:
    """The record's names and cells, with the members of its objects under dotted names."""
    names: list[str] = []
    cells = []
    for key in record.keys():  # noqa: SIM118 - an sqlite3.Row iterates over its cells
        name, cell = f"{prefix}{key}", record[key]
        if isinstance(cell, dict) and wanted.opens(name):
            inner_names, inner_cells = opened(cell, wanted, f"{name}.")
            names += inner_names
            cells += inner_cells
        else:
            names.append(name)
            cells.append(cell)
    return tuple(names), cells


def is_record(item: Any) -> bool:
    """A dict, or anything like one, such as an sqlite3.Row."""
    return hasattr(item, "keys")
