"""Reads a table as the features that a plan wants."""

import contextlib
import functools
import math
from collections.abc import Callable, Generator, Sequence
from typing import Any, TypeAlias

import numpy as np

from fl_client.common.errors import ExampleIteratorError
from fl_client.common.limits import Limits
from fl_client.common.tensors import FLOAT32, STRING, describe
from fl_client.datasets.features import FeatureSpec
from fl_client.stores.tables import cells
from fl_client.stores.tables.bad_rows import STRICT, BadRowPolicy, Tally, screened
from fl_client.stores.tables.columns import Feed, Wanted, expectations, missing_columns, size_of
from fl_client.stores.tables.notation import AmbiguousCellError, BadCellError, Notation
from fl_client.stores.tables.rows import Header, Rows
from fl_client.stores.tables.times import Seconds

Table: TypeAlias = Callable[[Wanted], Rows]
"""Starts a pass over some rows."""
TypedRow: TypeAlias = list[tuple[FeatureSpec, Any]]
"""The features that have a value. It is flat, except that a sequence has a list of steps."""
TEXT_FIX = "Correct it or, if the column is text, add ?text=COLUMN_NAME to the file's name."
_ALWAYS_FITS = 2**31
_EXACT_IN_FLOAT32 = 2**24
_RECENT_TIMES = (2**30, 2**31)
"""From 2004 to 2038, for times that an app has stored as seconds."""


def typed_rows(
    table: Table, features: Sequence[FeatureSpec], limits: Limits, policy: BadRowPolicy = STRICT
) -> Generator[TypedRow, None, None]:
    return screened(lambda tally: _good_rows(table, Wanted(features, limits, tally)), policy)


def _good_rows(table: Table, wanted: Wanted) -> Generator[TypedRow, None, None]:
    feeds_of = functools.lru_cache(64)(wanted.feeds)
    header, matched = None, False
    with contextlib.closing(table(wanted)) as rows:
        for header, number, row in rows:
            try:
                feeds = feeds_of(header)
            except ExampleIteratorError as error:
                if header.first_row is None:
                    raise
                wanted.tally.reject(str(error))  # only this row's own columns are at fault
                continue
            matched = matched or bool(feeds)
            if (typed := _typed(feeds, header, number, row, wanted.tally)) is not None:
                yield typed
    if header and wanted.features and not matched and not wanted.tally.bad:
        raise missing_columns(header, wanted.features)


def _typed(feeds: Sequence[Feed], header: Header, number: int, row: Sequence[Any], tally: Tally) -> TypedRow | None:
    """None for a row that is skipped."""
    typed = []
    for feed in feeds:
        try:
            values = _values(feed, row, header.notation, takes_empty_text=not tally.skips)
        except BadCellError as error:
            problem, fix = _explained(error, feed.feature, _place(feed, error.position, header, number))
            if isinstance(error, AmbiguousCellError):
                raise ExampleIteratorError(f"{problem} {fix}") from None
            tally.reject(problem, fix)
            return None
        if values is None:
            continue
        # An array has only finite numbers and no times, and most other cells hold one small number.
        is_listed = type(values) is list and feed.feature.dtype.kind == "f"
        if is_listed and (feed.size != 1 or abs(values[0]) > _EXACT_IN_FLOAT32):
            for position, value in _large(values, feed.feature):
                if not _is_kept(value, feed.feature, _place(feed, position, header, number), tally):
                    return None
        typed.append((feed.feature, values))
    return typed


def _large(values: list[Any], feature: FeatureSpec) -> list[tuple[int, float]]:
    """The numbers that are infinite or may be times, with their positions. The plan's own default is neither."""
    if feature.layout == "sequence":
        values = [value for step in values if type(step) is list for value in step]
    return [(at, x) for at, x in enumerate(values) if abs(x) > _EXACT_IN_FLOAT32 and x not in feature.default]


def _is_kept(value: float, feature: FeatureSpec, place: str, tally: Tally) -> bool:
    if math.isinf(value):
        return tally.meet_infinity(place)
    is_time = isinstance(value, Seconds) or (size_of(feature) == 1 and _RECENT_TIMES[0] <= value < _RECENT_TIMES[1])
    if is_time and feature.dtype == FLOAT32 and float(np.float32(value)) != value:
        tally.warn_once(
            feature,
            f"{place} looks like a time, and is read for {expectations([feature])}, which rounds a time of these years "
            "to a multiple of 128 seconds. Have a plan parse it as int64, or store the time since a recent date.",
        )
    return True


def _place(feed: Feed, position: int, header: Header, number: int) -> str:
    return f"{header.place(number)}, column {feed.positions[position if feed.is_spread else 0] + 1}"


def _explained(error: BadCellError, feature: FeatureSpec, place: str) -> tuple[str, str]:
    """The problem, and the fix."""
    problem, _, fix = str(error).partition(". ")
    fix = fix and f"{fix}."
    if feature.is_inferred:
        return f"{place} is read as {describe(feature.dtype, None)}, but {problem}.", f"{fix} {TEXT_FIX}".lstrip()
    problem = f"{place}: the plan reads {expectations([feature])}, but {problem}."
    return problem, fix or "Correct the cell, or use a plan that reads such data."


def _values(feed: Feed, row: Sequence[Any], notation: Notation, *, takes_empty_text: bool) -> Any:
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
        return _absent(feature, cell if takes_empty_text else None)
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
