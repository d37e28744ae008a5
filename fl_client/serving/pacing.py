"""Retry windows, which spread a fleet's check-ins over time."""

import time

import attrs
from google.protobuf.duration_pb2 import Duration

from fl_client.common import validators
from fl_client.proto import checkin_pb2 as fcp

SHORTEST_SECONDS = 0.5
LONGEST_SECONDS = 6 * 3600
_LONGEST_DURATION_SECONDS = 315_576_000_000
"""The most that a protobuf `Duration` holds."""


@attrs.define
class Pacer:
    """Each check-in books the next free moment for the device's return, so no device needs a name.

    A small fleet comes straight back. A large one arrives at the set rate, however many came at once.
    """

    check_ins_per_second: float = attrs.field(validator=validators.positive)
    _booked_until: float = 0.0

    def book(self) -> float:
        """The seconds until the moment that is booked."""
        now = time.monotonic()
        self._booked_until = min(max(self._booked_until, now) + 1 / self.check_ins_per_second, now + LONGEST_SECONDS)
        return self._booked_until - now


def duration(seconds: float) -> Duration:
    whole, fraction = divmod(min(seconds, _LONGEST_DURATION_SECONDS), 1)
    return Duration(seconds=int(whole), nanos=int(fraction * 1e9))


def window(seconds: float, *, longest: float = LONGEST_SECONDS) -> fcp.RetryWindow:
    """A device draws its delay from it."""
    least = max(seconds, SHORTEST_SECONDS)
    return fcp.RetryWindow(delay_min=duration(min(least, longest)), delay_max=duration(min(1.5 * least, longest)))
