"""Numbers, units, dates and lists as a person would write them. All of it is plain text."""

import datetime
import math
from collections.abc import Sequence

_MOST_NAMED = 3


def number(value: float) -> str:
    if isinstance(value, int):
        return f"{value:,d}"
    if not math.isfinite(value):
        return "not a number" if math.isnan(value) else f"{'minus ' if value < 0 else ''}infinity"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def short_number(value: float) -> str:
    """For an axis, which has little room."""
    for unit, factor in (("bn", 1e9), ("M", 1e6)):
        if factor <= abs(value) < 1000 * factor:
            return f"{value / factor:.4g} {unit}"
    return number(float(value))


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def percent(fraction: float) -> str:
    """Only none is 0%, and only all is 100%."""
    if 0 < fraction < 0.001:
        return "under 0.1%"
    return "over 99.9%" if 0.999 < fraction < 1 else f"{round(fraction * 100, 1):g}%"


def size(amount: float) -> str:
    for unit, factor in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if amount >= 0.9995 * factor:
            return f"{number(float(f'{amount / factor:.3g}'))} {unit}"
    return count(round(amount), "byte")


def duration(seconds: float) -> str:
    for unit, factor, least in (("days", 86400, 2), ("h", 3600, 2), ("min", 60, 2), ("s", 1, 0.9995)):
        if seconds >= least * factor:
            return f"{number(round(seconds / factor, 1))} {unit}"
    return f"{number(round(seconds * 1000, 1 if seconds < 0.01 else None))} ms" if seconds > 0 else "0 s"


def date(seconds: float | None) -> str:
    """In this machine's time zone, which it names, since a page is also read elsewhere."""
    if seconds is None:
        return "never"
    try:
        moment = datetime.datetime.fromtimestamp(seconds).astimezone()
    except (OverflowError, OSError, ValueError):  # a stored time may be anything
        return "no valid date"
    return f"{moment.day} {moment:%b %Y, %H:%M %Z}"


def listed(items: Sequence[str]) -> str:
    """Such as "a, b, c and 7 more"."""
    named = items
    if len(items) > _MOST_NAMED + 1:
        named = [*items[:_MOST_NAMED], f"{len(items) - _MOST_NAMED:,} more"]
    return f"{', '.join(named[:-1])} and {named[-1]}" if len(named) > 1 else "".join(named)


def rounds(numbers: Sequence[int]) -> str:
    return f"round{'' if len(numbers) == 1 else 's'} {listed(list(map(str, numbers)))}"
