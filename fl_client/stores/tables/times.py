"""Dates and times as seconds since 1970-01-01 UTC."""

import datetime
import re
from typing import Any

import numpy as np

from fl_client.stores.tables.notation import BadCellError

_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_YEAR_FIRST = re.compile(r"\s*(\d{4})([-/])(\d\d?)\2(\d\d?)(?:[T ]\s*(\d\d?)(:\d\d.*?))?\s*", re.ASCII | re.IGNORECASE)
_YEAR_LAST = re.compile(r"\s*\d\d?([-/.])\d\d?\1(\d\d|\d{4})([T ].*)?")
_UTC = re.compile(r"\s*(Z|UTC|GMT)$")
_SPACE_BEFORE_OFFSET = re.compile(r"\s+(?=[+-])")


class Seconds(float):
    """A number that was a time."""


def is_time(text: str) -> bool:
    return bool(_YEAR_FIRST.fullmatch(text))


def seconds_of(cell: Any) -> Seconds | None:
    """None unless the cell is a date or a time. One without a zone is in UTC, so that every device reads it alike."""
    if isinstance(cell, np.datetime64):
        cell = str(cell)
    if isinstance(cell, str):
        cell = _parsed(cell)
    if not isinstance(cell, datetime.date):
        return None
    time = cell if isinstance(cell, datetime.datetime) else datetime.datetime.combine(cell, datetime.time())
    if time.utcoffset() is None:
        time = time.replace(tzinfo=datetime.UTC)
    return Seconds((time - _EPOCH).total_seconds())


def _parsed(text: str) -> datetime.datetime | None:
    if not (match := _YEAR_FIRST.fullmatch(text)):
        if _YEAR_LAST.fullmatch(text):
            raise BadCellError("the date does not show which part is the month. Write it as YYYY-MM-DD")
        return None
    year, _, month, day, hour, rest = match.groups()
    rest = _SPACE_BEFORE_OFFSET.sub("", _UTC.sub("Z", (rest or ":00").upper()))
    try:
        return datetime.datetime.fromisoformat(f"{year}-{month:0>2}-{day:0>2}T{hour or '':0>2}{rest}")
    except ValueError:
        raise BadCellError("the cell is no valid time. Write it as YYYY-MM-DD HH:MM:SS+HH:MM") from None
