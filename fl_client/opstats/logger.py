"""Keeps one run's record up to date in the store."""

import logging
import time
from collections.abc import Mapping

import attrs

from fl_client.common.files import PathLike
from fl_client.opstats.records import CollectionStats, Event, EventKind, History, RunLabels, RunRecord
from fl_client.opstats.store import OpStatsError, OpStatsStore

_log = logging.getLogger(__name__)


class OpStatsLogger:
    """Saves at every event, so that a killed run still leaves a trace.

    Statistics are never worth a failed run: without a state directory, or once the store has
    failed, the logger writes nothing.
    """

    def __init__(self, state_dir: PathLike | None, labels: RunLabels) -> None:
        self._store = None if state_dir is None else OpStatsStore(state_dir)
        self._record = RunRecord(labels=labels)
        self._run_id: int | None = None
        self.failure: OpStatsError | None = None

    def add_event(self, kind: EventKind, when: float | None = None) -> None:
        event = Event(kind, time.time() if when is None else when)
        self._record = attrs.evolve(self._record, events=(*self._record.events, event))
        self._save()

    def _save(self) -> None:
        if self._store is None:
            return
        try:
            self._run_id = self._store.save(self._record, self._run_id)
        except OpStatsError as error:
            _log.warning("%s This run goes unrecorded.", error)
            self._store, self.failure = None, error

    @property
    def labels(self) -> RunLabels:
        return self._record.labels

    def earlier_runs(self) -> History:
        """Without a store, nothing is known of the time before now."""
        history = self._store.read(without=self._run_id) if self._store else History([], None)
        return attrs.evolve(history, complete_since=history.complete_since or time.time())

    def finish(self, kind: EventKind, *, outcome: str, error: str, collections: Mapping[str, CollectionStats]) -> None:
        self._record = attrs.evolve(self._record, outcome=outcome, error=error, collections=dict(collections))
        self.add_event(kind)
