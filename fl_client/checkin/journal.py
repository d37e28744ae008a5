"""A round's phases in opstats. Each task has a record, and the first also holds what came before it."""

import contextlib
from collections.abc import Iterator, Mapping

import attrs

from fl_client.checkin.transport.traffic import Traffic
from fl_client.common import errors
from fl_client.common.files import PathLike
from fl_client.opstats.logger import OpStatsLogger
from fl_client.opstats.records import CollectionStats, EventKind, RunLabels, RunRecord, phase_name
from fl_client.result import Outcome

_ENDINGS: dict[type[errors.FlClientError], str] = {
    errors.RejectedError: "REJECTED",
    errors.CancelledError: "INTERRUPTED",
    errors.ServerAbortedError: "SERVER_ABORTED",
    errors.InvalidReplyError: "ERROR_INVALID_PAYLOAD",
    errors.InvalidArgumentError: "ERROR_INVALID_PAYLOAD",
    errors.DeclinedError: "ERROR_INVALID_PAYLOAD",
}


@attrs.define
class Phase:
    ending: str = "FINISHED"


class Journal(OpStatsLogger):
    def __init__(self, state_dir: PathLike, population: str, traffic: Traffic) -> None:
        super().__init__(state_dir, RunLabels(population=population))
        self._traffic = traffic

    def label(self, **labels: str) -> None:
        self._record = attrs.evolve(self._record, labels=attrs.evolve(self.labels, **labels))

    def remember(self, separation_index: int | None) -> None:
        self._record = attrs.evolve(self._record, separation_index=separation_index)

    @contextlib.contextmanager
    def phase(self, name: str, *, must_be_recorded: bool = False) -> Iterator[Phase]:
        self.add_event(EventKind[f"{name}_STARTED"])
        if must_be_recorded and self.failure:
            raise errors.InvalidArgumentError(f"Nothing is sent that the device could not record. {self.failure}")
        phase = Phase()
        try:
            yield phase
        except errors.FlClientError as error:
            phase.ending = next((ending for kind, ending in _ENDINGS.items() if isinstance(error, kind)), "ERROR_IO")
            self._end(name, phase)
            raise
        self._end(name, phase)

    def _end(self, name: str, phase: Phase) -> None:
        self.add_traffic(name)
        self.add_event(EventKind.__members__.get(f"{name}_{phase.ending}") or EventKind[f"{name}_ERROR_IO"])

    def finish(self, kind: EventKind, *, outcome: str, error: str, collections: Mapping[str, CollectionStats]) -> None:
        """The end of a computation is not the record's. What deciding eligibility read was not trained on."""
        if kind.name.startswith("COMPUTATION"):
            self._record = attrs.evolve(self._record, collections=dict(collections))
            self.add_traffic("COMPUTATION")
        self.add_event(kind)

    def add_traffic(self, name: str) -> None:
        transfers = (*self._record.transfers, *self._traffic.take(phase_name(name)))
        self._record = attrs.evolve(self._record, transfers=transfers)

    def close_record(self, outcome: Outcome, message: str) -> None:
        """What follows goes into a new record of the same session."""
        if self._record.events:
            self._record = attrs.evolve(self._record, outcome=outcome.name, error=message)
            self._save()
        self._record, self._run_id = RunRecord(labels=attrs.evolve(self.labels, task="", round="")), None
