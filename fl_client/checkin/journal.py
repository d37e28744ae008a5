"""A round's phases in opstats. Each task has a record, and the first also holds what came before it."""

import contextlib
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path

import attrs

from fl_client.checkin.transport.stats import Traffic
from fl_client.common import errors, progress
from fl_client.opstats.logger import OpStatsLogger
from fl_client.opstats.records import CollectionStats, EventKind, History, RunLabels, Transfer, phase_name
from fl_client.result import Outcome


class LateAbortError(errors.ServerAbortedError):
    """The server called the round off when the update may already have counted, so it stays a contribution."""


_ENDINGS: dict[type[errors.FlClientError], str] = {
    LateAbortError: "ERROR_IO",
    errors.RejectedError: "REJECTED",
    errors.CancelledError: "INTERRUPTED",
    errors.ServerAbortedError: "SERVER_ABORTED",
    errors.InvalidReplyError: "ERROR_INVALID_PAYLOAD",
    errors.InvalidArgumentError: "ERROR_INVALID_PAYLOAD",
    errors.DeclinedError: "ERROR_INVALID_PAYLOAD",
}


class Journal:
    """Holds the logger of the record that is open."""

    def __init__(self, state_dir: Path, population: str, traffic: Traffic, stop: threading.Event) -> None:
        self._state_dir, self._traffic, self._stop = state_dir, traffic, stop
        self._transfers: list[Transfer] = []
        self.logger = OpStatsLogger(state_dir, RunLabels(population=population), stop.is_set)
        self.ending = ""
        """How the current phase ends unless it fails. Its code may change that."""

    def label(self, **labels: str) -> None:
        self.logger.update(labels=attrs.evolve(self.logger.labels, **labels))

    def add_traffic(self, phase: str) -> None:
        self._transfers += self._traffic.take(phase_name(phase))
        self.logger.update(transfers=tuple(self._transfers))

    @contextlib.contextmanager
    def phase(self, name: str, *, must_be_recorded: bool = False) -> Iterator[None]:
        """Records the start of a phase of the protocol, its traffic, and how it ended."""
        progress.step("Sending the result" if name.endswith("UPLOAD") else "Asking the server for a task")
        self.logger.add_event(EventKind[f"{name}_STARTED"])
        if must_be_recorded and (failure := self.logger.failure):
            self.logger.update(sent=None)
            kind = errors.CancelledError if self._stop.is_set() else errors.InvalidArgumentError
            raise kind(f"Nothing is sent that the device could not record. {failure}")
        self.ending = "FINISHED"
        try:
            yield
        except errors.FlClientError as error:
            self._end(name, next((end for kind, end in _ENDINGS.items() if isinstance(error, kind)), "ERROR_IO"))
            raise
        self._end(name, self.ending)

    def _end(self, phase: str, ending: str) -> None:
        self.add_traffic(phase)
        self.logger.add_event(EventKind.__members__.get(f"{phase}_{ending}") or EventKind[f"{phase}_ERROR_IO"])

    def close_record(self, outcome: Outcome, message: str) -> None:
        """Stores the outcome. What follows goes into a new record of the same session."""
        self.logger.update(outcome=outcome.name, error="" if outcome is Outcome.SUCCESS else message)
        labels = attrs.evolve(self.logger.labels, task="", round="")
        self.logger, self._transfers = OpStatsLogger(self._state_dir, labels, self._stop.is_set), []


class ComputationRecorder:
    """The runner's `Recorder` within a round, where the end of a computation leaves the record open."""

    def __init__(self, journal: Journal) -> None:
        self._journal, logger = journal, journal.logger
        self.labels, self.add_event = logger.labels, logger.add_event

    def earlier_runs(self) -> History:
        return self._journal.logger.earlier_runs().with_pruned_contributions()

    def end_computation(
        self, kind: EventKind, *, outcome: str, error: str, collections: Mapping[str, CollectionStats]
    ) -> None:
        if not kind.name.startswith("ELIGIBILITY"):  # what deciding eligibility read was not trained on
            self._journal.logger.update(collections=dict(collections))
            self._journal.add_traffic("COMPUTATION")
        self.add_event(kind)
