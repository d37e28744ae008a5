"""The contributions that limits are counted from. Unlike opstats, it never drops one that a limit may need."""

import contextlib
import hashlib
import json
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import attrs
from attrs.validators import deep_iterable, deep_mapping, instance_of

from fl_client.common import files
from fl_client.common.errors import DeclinedError, InvalidArgumentError
from fl_client.consent.policy import breach
from fl_client.datasets.context import SelectorContext
from fl_client.proto.checkin_pb2 import ParticipationPolicy

FORMAT_VERSION = 2
"""Version 2 added `answers`, which version 1 reads as empty."""
_DAY_SECONDS = 24 * 3600


class LedgerError(InvalidArgumentError):
    """The record of contributions cannot be read or written."""


@attrs.define
class Contributions:
    times: list[float] = attrs.field(factory=list, validator=deep_iterable(instance_of(float), instance_of(list)))
    """Of those in the last 24 hours."""
    rounds: dict[str, list[int]] = attrs.field(
        factory=dict,
        validator=deep_mapping(instance_of(str), deep_iterable(instance_of(int), instance_of(list)), instance_of(dict)),
    )
    """Of the runs that limit participation, by the SHA-256 of the run's id."""
    answers: dict[str, int] = attrs.field(
        factory=dict, validator=deep_mapping(instance_of(str), instance_of(int), instance_of(dict))
    )
    """For each query, by the SHA-256 of its run's id or its task's name, the time up to which it has been answered."""

    def allow(self, limits: ParticipationPolicy) -> bool:
        """A round that the device has contributed to is never allowed again."""
        rounds, period = self.rounds.get(_key(limits), []), limits.period_seconds
        if period > 0 and self.answered_until(limits.run_id) // period >= time.time() // period:
            return False
        is_apart = all(abs(limits.round - each) > max(limits.min_separation, 0) for each in rounds)
        return is_apart and (not limits.max_participations or len(rounds) < limits.max_participations)

    def answered_until(self, query: str) -> int:
        return self.answers.get(_hashed(query), 0)

    def add_answer(self, query: str, context: SelectorContext) -> None:
        if self.answered_until(query) != context.since:
            raise DeclinedError("Another process has just answered this query, and its rows would count twice.")
        self.answers[_hashed(query)] = context.until

    def check(self, participation: Sequence[ParticipationPolicy], most_a_day: int | None) -> None:
        if most_a_day is not None and len(self.times) >= most_a_day:
            raise breach("max_contributions_per_day", f"the last 24 hours have had {len(self.times)} of {most_a_day}")
        for limits in participation:
            if not self.allow(limits):
                raise DeclinedError(
                    f"The server's limits on participation rule this device out of round {limits.round}."
                )

    def add(self, participation: Sequence[ParticipationPolicy]) -> None:
        self.times.append(time.time())
        for limits in participation:
            self.rounds[_key(limits)] = sorted({*self.rounds.get(_key(limits), []), limits.round})


def _key(limits: ParticipationPolicy) -> str:
    return _hashed(limits.run_id)


def _hashed(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()


@attrs.frozen
class Ledger:
    state_dir: Path

    @property
    def path(self) -> Path:
        return self.state_dir / "consent" / "contributions.json"

    @contextlib.contextmanager
    def opened(self) -> Iterator[Contributions]:
        """Locks out other threads and processes for the block. If that ends well, its changes are then on the disk."""
        try:
            for folder in (self.state_dir, self.path.parent):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with files.locked(self.path.parent):
                contributions, now = self._read(), time.time()
                stored = attrs.asdict(contributions)
                # A time in the future ages from now, so that setting the clock back costs a day at most.
                contributions.times = [min(when, now) for when in contributions.times if when > now - _DAY_SECONDS]
                yield contributions
                if (changed := attrs.asdict(contributions)) != stored:
                    files.write_atomically(self.path, json.dumps({"version": FORMAT_VERSION, **changed}).encode())
        except OSError as error:
            raise LedgerError(f"Cannot use {self.path}: {files.reason(error)}. Make it writable.") from error

    def read(self) -> Contributions:
        with self.opened() as contributions:
            return contributions

    def _read(self) -> Contributions:
        try:
            stored = json.loads(self.path.read_bytes())
            if stored["version"] > FORMAT_VERSION:
                raise LedgerError(f"{self.path} is from a newer fl-client. Upgrade fl-client.")
            return Contributions(stored["times"], stored["rounds"], stored["answers"] if stored["version"] > 1 else {})
        except FileNotFoundError:
            return Contributions()
        except (ValueError, LookupError, TypeError):
            raise LedgerError(
                f"{self.path} is damaged. Restore it, or remove it if the limits on contributions may start afresh."
            ) from None
