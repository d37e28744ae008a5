"""What opstats holds about a run. Times are seconds since the Unix epoch."""

import enum

import attrs


class EventKind(enum.Enum):
    """A step of a phase. The values are FCP's numbers for the same events, and are stored."""

    ELIGIBILITY_COMPUTATION_STARTED = 5
    ELIGIBILITY_COMPUTATION_FINISHED = 6
    ELIGIBILITY_COMPUTATION_ERROR_TENSORFLOW = 28
    ELIGIBILITY_COMPUTATION_ERROR_INVALID_ARGUMENT = 30
    ELIGIBILITY_COMPUTATION_ERROR_EXAMPLE_ITERATOR = 31
    ELIGIBILITY_COMPUTATION_INTERRUPTED = 32

    COMPUTATION_STARTED = 10
    COMPUTATION_FINISHED = 11
    COMPUTATION_ERROR_TENSORFLOW = 33
    COMPUTATION_ERROR_INVALID_ARGUMENT = 35
    COMPUTATION_ERROR_EXAMPLE_ITERATOR = 36
    COMPUTATION_INTERRUPTED = 37
    COMPUTATION_INSUFFICIENT_DATA = 63

    RESULT_UPLOAD_STARTED = 38
    RESULT_UPLOAD_SERVER_ABORTED = 41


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


@attrs.frozen
class CollectionStats:
    """What a run read from one collection, over all its passes."""

    example_count: int
    example_bytes: int
    first_access: float


@attrs.frozen
class NetworkStats:
    bytes_downloaded: int = 0
    bytes_uploaded: int = 0
    seconds: float = 0.0


@attrs.frozen(kw_only=True)
class RunRecord:
    labels: RunLabels
    events: tuple[Event, ...] = ()
    outcome: str | None = None
    """None while the run is going, and for good if its process was killed."""
    error: str = ""
    collections: dict[str, CollectionStats] = attrs.Factory(dict)
    network: NetworkStats = NetworkStats()

    @property
    def contributed_at(self) -> float | None:
        """An upload that was started counts, since it may have arrived, unless the server called it off."""
        times = {event.kind: event.time for event in self.events}
        return None if EventKind.RESULT_UPLOAD_SERVER_ABORTED in times else times.get(EventKind.RESULT_UPLOAD_STARTED)


@attrs.frozen
class History:
    runs: list[RunRecord]
    """Oldest first."""
    complete_since: float | None
    """No run after this time has been pruned. None if there is no store yet."""
