"""What opstats holds about a run. Times are seconds since the Unix epoch."""

import datetime
import enum
from collections.abc import Mapping
from typing import NamedTuple

import attrs


class EventKind(enum.Enum):
    """A step of a phase. The values are FCP's numbers for the same events, and are stored."""

    ELIGIBILITY_CHECKIN_STARTED = 1
    ELIGIBILITY_CHECKIN_REJECTED = 2
    ELIGIBILITY_CHECKIN_DISABLED = 3
    ELIGIBILITY_CHECKIN_FINISHED = 4
    ELIGIBILITY_CHECKIN_ERROR_IO = 20
    ELIGIBILITY_CHECKIN_ERROR_INVALID_PAYLOAD = 21
    ELIGIBILITY_CHECKIN_INTERRUPTED = 22
    ELIGIBILITY_CHECKIN_SERVER_ABORTED = 23

    ELIGIBILITY_COMPUTATION_STARTED = 5
    ELIGIBILITY_COMPUTATION_FINISHED = 6
    ELIGIBILITY_COMPUTATION_ERROR_TENSORFLOW = 28
    ELIGIBILITY_COMPUTATION_ERROR_INVALID_ARGUMENT = 30
    ELIGIBILITY_COMPUTATION_ERROR_EXAMPLE_ITERATOR = 31
    ELIGIBILITY_COMPUTATION_INTERRUPTED = 32

    MULTIPLE_ASSIGNMENT_STARTED = 52
    MULTIPLE_ASSIGNMENT_REJECTED = 58
    MULTIPLE_ASSIGNMENT_FINISHED = 62
    MULTIPLE_ASSIGNMENT_ERROR_IO = 53
    MULTIPLE_ASSIGNMENT_ERROR_INVALID_PAYLOAD = 55
    MULTIPLE_ASSIGNMENT_INTERRUPTED = 56
    MULTIPLE_ASSIGNMENT_SERVER_ABORTED = 57

    CHECKIN_STARTED = 7
    CHECKIN_REJECTED = 8
    CHECKIN_FINISHED = 9
    CHECKIN_ERROR_IO = 24
    CHECKIN_ERROR_INVALID_PAYLOAD = 25
    CHECKIN_INTERRUPTED = 26
    CHECKIN_SERVER_ABORTED = 27

    COMPUTATION_STARTED = 10
    COMPUTATION_FINISHED = 11
    COMPUTATION_ERROR_TENSORFLOW = 33
    COMPUTATION_ERROR_INVALID_ARGUMENT = 35
    COMPUTATION_ERROR_EXAMPLE_ITERATOR = 36
    COMPUTATION_INTERRUPTED = 37
    COMPUTATION_INSUFFICIENT_DATA = 63

    RESULT_UPLOAD_STARTED = 38
    RESULT_UPLOAD_ERROR_IO = 39
    RESULT_UPLOAD_INTERRUPTED = 40
    RESULT_UPLOAD_SERVER_ABORTED = 41
    RESULT_UPLOAD_FINISHED = 42

    FAILURE_UPLOAD_STARTED = 43
    FAILURE_UPLOAD_ERROR_IO = 44
    FAILURE_UPLOAD_INTERRUPTED = 45
    FAILURE_UPLOAD_SERVER_ABORTED = 46
    FAILURE_UPLOAD_FINISHED = 47


def local_time(seconds: float) -> str:
    return datetime.datetime.fromtimestamp(seconds).isoformat(" ", "seconds")


def phase_name(event_prefix: str) -> str:
    return event_prefix.replace("_", " ").strip().lower()


@attrs.frozen
class Event:
    kind: EventKind
    time: float


@attrs.frozen(kw_only=True)
class RunLabels:
    """The names under which a run appears in opstats."""

    population: str = ""
    session: str = ""
    task: str = ""
    round: str = ""
    """What the runs that contribute to one aggregate have in common."""


@attrs.frozen
class RecordedReads:
    """What a run read from one collection, over all its passes, as opstats keeps it."""

    example_count: int
    example_bytes: int
    first_access: float


@attrs.frozen(eq=False)
class CollectionStats(RecordedReads):
    """With what the store found, which goes to the host and is not recorded. It equals its record."""

    skipped_rows: int = 0
    """By the option `bad_rows=skip`. A row counts once, however many passes met it."""
    warnings: tuple[str, ...] = ()

    def __eq__(self, other: object) -> bool:
        return _recorded(self) == other

    def __hash__(self) -> int:
        return hash(_recorded(self))


def _recorded(stats: RecordedReads) -> RecordedReads:
    return RecordedReads(stats.example_count, stats.example_bytes, stats.first_access)


def _all_recorded(collections: Mapping[str, RecordedReads]) -> dict[str, RecordedReads]:
    return {uri: _recorded(stats) for uri, stats in collections.items()}


@attrs.frozen
class Transfer:
    """One phase's traffic with one endpoint."""

    endpoint: str
    bytes_downloaded: int = 0
    bytes_uploaded: int = 0
    seconds: float | None = None
    """None if it was not measured."""
    phase: str = ""


@attrs.frozen
class Sent:
    """What a run gave up for upload. If that then failed, less may have left the device, but no more."""

    plan_sha256: str
    clear_bytes: int
    """What the server can read, before compression."""
    masked_values: int
    has_raw_rows: bool = attrs.field(converter=bool)


class PhaseDuration(NamedTuple):
    phase: str
    seconds: float | None
    """None for a phase that never ended."""


@attrs.frozen(kw_only=True)
class RunRecord:
    labels: RunLabels
    events: tuple[Event, ...] = ()
    outcome: str | None = None
    """None while the run is going, and for good if its process was killed."""
    error: str = ""
    collections: dict[str, RecordedReads] = attrs.field(factory=dict, converter=_all_recorded)
    transfers: tuple[Transfer, ...] = ()
    separation_index: int | None = None
    """The plan's, for minimum-separation policies."""
    sent: Sent | None = None
    """None if nothing was, and in the records of earlier releases."""
    id: int | None = attrs.field(default=None, eq=False)
    """In the store that it was read from."""

    @property
    def network(self) -> Transfer:
        """The totals of the transfers."""
        downloaded = sum(each.bytes_downloaded for each in self.transfers)
        uploaded = sum(each.bytes_uploaded for each in self.transfers)
        times = [each.seconds for each in self.transfers if each.seconds is not None]
        return Transfer("", downloaded, uploaded, sum(times) if times else None)

    @property
    def phase_seconds(self) -> list[PhaseDuration]:
        phases = []
        for position, event in enumerate(self.events):
            if event.kind.name.endswith("STARTED"):
                prefix = event.kind.name.removesuffix("STARTED")
                end = next((later for later in self.events[position + 1 :] if later.kind.name.startswith(prefix)), None)
                phases.append(PhaseDuration(phase_name(prefix), end.time - event.time if end else None))
        return phases

    @property
    def contributed_at(self) -> float | None:
        """When the upload started. It may have arrived, so it counts unless the server called it off."""
        times = {event.kind: event.time for event in self.events}
        return None if EventKind.RESULT_UPLOAD_SERVER_ABORTED in times else times.get(EventKind.RESULT_UPLOAD_STARTED)


@attrs.frozen
class Contribution:
    population: str
    task: str
    time: float
    separation_index: int | None


@attrs.frozen
class History:
    runs: list[RunRecord]
    """Oldest first."""
    complete_since: float | None
    """No run after this time has been pruned. None if there is no store yet."""
    device: str = ""
    """A random id, which tells a copy of the store from another device's."""
    pruned_contributions: tuple[Contribution, ...] = ()
    """Each task's last one among the runs that had to make room."""
    contributions_since: float | None = None
    """From this time on, no task's last contribution has been forgotten."""

    def with_pruned_contributions(self) -> "History":
        """For eligibility plans, which see only runs: each pruned contribution is a run of one event."""
        stubs = [
            RunRecord(
                labels=RunLabels(population=each.population, task=each.task),
                events=(Event(EventKind.RESULT_UPLOAD_STARTED, each.time),),
            )
            for each in sorted(self.pruned_contributions, key=lambda each: each.time)
        ]
        return attrs.evolve(self, runs=[*stubs, *self.runs])

    def last_contributions(self, population: str) -> dict[str, Contribution]:
        """Each task's last contribution, by the order of the runs: their times are only as good as the clock."""
        recent = (
            Contribution(run.labels.population, run.labels.task, when, run.separation_index)
            for run in self.runs
            if (when := run.contributed_at) is not None
        )
        return {each.task: each for each in (*self.pruned_contributions, *recent) if each.population == population}
