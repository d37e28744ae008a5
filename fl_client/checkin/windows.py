"""From how a round went to when the next one is due, by FCP's rules."""

import enum
import random
import time

import attrs

from fl_client.checkin.schedule import LONGEST_SECONDS, Schedule
from fl_client.checkin.transport.codes import PERMANENT
from fl_client.common.errors import CallError, FlClientError, RejectedError
from fl_client.proto.checkin_pb2 import GreetingReply

_TRANSIENT_SECONDS, _PERMANENT_SECONDS, _JITTER = 15 * 60, 4 * 3600, 0.2
_SHORTEST_AFTER_FAILURE_SECONDS = 1.0
"""So that a server that gives no window is not asked in a tight loop."""


class Verdict(enum.Enum):
    ACCEPTED = enum.auto()
    REJECTED = enum.auto()
    """Or a passing error."""
    BROKEN = enum.auto()


def verdict_on(error: FlClientError) -> Verdict | None:
    """None if it says nothing about the server."""
    if isinstance(error, CallError) and error.code in PERMANENT:
        return Verdict.BROKEN
    return Verdict.REJECTED if isinstance(error, CallError | RejectedError) else None


@attrs.define
class Windows:
    schedule: Schedule
    _times: dict[Verdict, float] = attrs.Factory(dict)
    _verdicts: set[Verdict] = attrs.Factory(set)

    def offer(self, reply: GreetingReply) -> None:
        self._times = {Verdict.ACCEPTED: _draw(reply.if_accepted), Verdict.REJECTED: _draw(reply.if_rejected)}
        self.hold(Verdict.REJECTED)

    def hold(self, verdict: Verdict) -> None:
        """What counts if the process is killed before the round's end."""
        self.schedule.set(self._times[verdict])

    def add(self, verdict: Verdict | None) -> None:
        self._verdicts |= {verdict} if verdict else set()

    def settle(self, *, has_contributed: bool) -> None:
        """A round whose tasks went different ways counts as rejected. One that met no server changes nothing."""
        if not (self._verdicts or self._times):
            return
        verdict = next(iter(self._verdicts)) if len(self._verdicts) == 1 else Verdict.REJECTED
        delay = _PERMANENT_SECONDS if verdict is Verdict.BROKEN else _TRANSIENT_SECONDS
        when = self._times.get(verdict) or time.time() + delay * random.uniform(1 - _JITTER, 1 + _JITTER)
        self.schedule.set(when if has_contributed else max(when, time.time() + _SHORTEST_AFTER_FAILURE_SECONDS))


def _draw(window: GreetingReply.Window) -> float:
    shortest = max(window.shortest.ToNanoseconds() / 1e9, 0)
    longest = max(window.longest.ToNanoseconds() / 1e9, shortest)
    return time.time() + min(random.uniform(shortest, longest), LONGEST_SECONDS)
