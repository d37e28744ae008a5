"""Reads a table as the features that a plan wants."""

import contextlib
import functools
import math
from collections.abc import Callable, Generator, Sequence
from typing import Any, TypeAlias

import numpy as np

from fl_client.common.errors import ExampleIteratorError
from fl_client.common.limits import Limits
from fl_client.common.tensors import STRING, describe
from fl_client.datasets.features import FeatureSpec
from fl_client.stores.tables import cells
from fl_client.stores.tables.columns import Feed, Wanted, expectations, missing_columns, size_of
from fl_client.stores.tables.notation import BadCellError, Notation
from fl_client.stores.tables.rows import Header, Rows

Table: TypeAlias = Callable[[Wanted], Rows]
"""Starts a pass over some rows."""
TypedRow: TypeAlias = list[tuple[FeatureSpec, Any]]
"""The features that have a value. It is flat, except that a sequence has a list of steps."""
TEXT_FIX = "Correct it or, if the column is text, add ?text=COLUMN_NAME to the file's name."
_ALWAYS_FITS = 2**31


def typed_rows(table: Table, features: Sequence[FeatureSpec], limits: Limits) -> Generator[TypedRow, None, None]:
    wanted = Wanted(features, limits)
    feeds_of = functools.lru_cache(64)(wanted.feeds)
    header, matched = None, not features
    with contextlib.closing(table(wanted)) as rows:
        for header, number, row in rows:
            typed = []
            for feed in feeds_of(header):
                matched = True
                try:
                    if (values := _values(feed, row, header.notation)) is not None:
                        typed.append((feed.feature, values))
                except BadCellError as error:
                    raise _located(error, feed, header, number) from None
            yield typed
    if header and not matched:
        raise missing_columns(header, features)


def _located(error: BadCellError, feed: Feed, header: Header, number: int) -> ExampleIteratorError:
    place = f"{header.place(number)}, column {feed.positions[error.position if feed.is_spread else 0] + 1}"
    if feed.feature.is_inferred:
        return ExampleIteratorError(f"{place} is read as {describe(feed.feature.dtype, None)}, but {error}. {TEXT_FIX}")
    fix = "" if ". " in str(error) else " Correct the cell, or use a plan that reads such data."
    return ExampleIteratorError(f"{place}: the plan reads {expectations([feed.feature])}, but {error}.{fix}")


def _values(feed: Feed, row: Sequence[Any], notation: Notation) -> Any:
    """A feature's values in a row. None leaves it out, so that the graph uses its default."""
    feature, size = feed.feature, feed.size
    # Most cells of a query's result are small integers, which need none of the checks below.
    first, kind = row[feed.positions[0]], feature.dtype.kind
    if type(first) is int and kind in "if" and not feature.shape and abs(first) < _ALWAYS_FITS:
        return [first if kind == "i" else float(first)]
    if feed.is_spread:
        items: Any = [row[position] for position in feed.positions]
        while size is None and items and cells.is_missing(items[-1], feature.dtype):
            items.pop()
    elif cells.is_missing(cell := row[feed.positions[0]], feature.dtype):
        return _absent(feature, cell)
    elif feature.shape == (-1, -1):
        return [_complete(step, feature, notation) for step in _ragged_steps(cell, feature)]
    else:
        items = cells.items_of(cell, feature.dtype, size)
    step = size or math.prod(feature.shape[1:])
    if len(items) != size and (size is not None or len(items) % max(step, 1)):
        raise BadCellError(f"the cell has {len(items)} value(s)")
    values = _complete(items, feature, notation)
    if feature.layout == "sequence":
        return [values[start : start + abs(step)] for start in range(0, len(values), max(step, 1))]
    return values


def _absent(feature: FeatureSpec, cell: Any) -> Any:
    if not feature.required:
        return None
    if feature.dtype == STRING and isinstance(cell, str) and size_of(feature) == 1:
        return [b""]
    raise BadCellError("the cell has no value and the plan has no default. Fill it in, or drop the row")


def _ragged_steps(cell: Any, feature: FeatureSpec) -> list[Any]:
    steps = cells.spelled_list(cell) if isinstance(cell, str) else cell
    if steps is None or not cells.is_list(steps):
        raise BadCellError("the cell is not a list of steps")
    return [cells.items_of(step, feature.dtype, None if cells.is_list(step) else 1) for step in steps]


def _complete(items: Any, feature: FeatureSpec, notation: Notation) -> Any:
    """The items, converted, with the default in each gap."""
    values = cells.convert(items, feature.dtype, notation)
    if isinstance(values, np.ndarray) or None not in values:
        return values
    for position, value in enumerate(values):
        if value is not None:
            continue
        if feature.default:
            values[position] = feature.default[position % len(feature.default)]
        elif feature.dtype == STRING and isinstance(items[position], str):
            values[position] = b""
        else:
            error = BadCellError("a value is missing and the plan has no default. Fill it in, or drop the row")
            error.position = position
            raise error
    return values
