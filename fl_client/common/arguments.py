"""Checks of the numbers that callers pass. None always passes."""

import numbers

from fl_client.common.errors import InvalidArgumentError


def check_counts(**counts: object) -> None:
    for name, count in counts.items():
        if count is not None and not (isinstance(count, numbers.Integral) and int(count) >= 1):
            raise InvalidArgumentError(f"{name} must be a whole number from 1 up, not {count!r}.")


def check_seconds(**durations: object) -> None:
    for name, seconds in durations.items():
        if seconds is not None and not (isinstance(seconds, numbers.Real) and float(seconds) >= 0):
            raise InvalidArgumentError(f"{name} must be a number of seconds, not {seconds!r}.")
