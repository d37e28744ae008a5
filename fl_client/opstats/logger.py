"""Keeps one run's record up to date in the store."""

import logging
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import attrs

from fl_client.common.files import PathLike
from fl_client.opstats.records import CollectionStats, Event, EventKind, History, RunLabels, RunRecord
from fl_client.opstats.store import LOCK_TIMEOUT_SECONDS, LockedError, OpStatsError, OpStatsStore

_BRIEF_WAIT_SECONDS = 0.02
_RECORDED_BEFORE_SENDING = (EventKind.ELIGIBILITY_CHECKIN_STARTED, EventKind.RESULT_UPLOAD_STARTED)
_Result = TypeVar("_Result")
_log = logging.getLogger(__name__)


class OpStatsLogger:
    """Saves at every event, so that a killed run still leaves a trace.

    Statistics are never worth a failed or a stalled run. Without a state directory, or once the store has failed, the
    logger writes nothing. If the store is locked, an event is left to the next save, and a run that has ended goes to a
    pending file. Only `earlier_runs` and the events that precede sending wait for a lock, until `should_stop` is true.
    """

    def __init__(
        self, state_dir: PathLike | None, labels: RunLabels, should_stop: Callable[[], bool] = lambda: False
    ) -> None:
        self._store = None if state_dir is None else OpStatsStore(state_dir, lock_timeout=_BRIEF_WAIT_SECONDS)
        self._should_stop = should_stop
        self._record = RunRecord(labels=labels)
        self._run_id: int | None = None
        self.failure: OpStatsError | None = None
        """Why the latest event is not in the store."""

    def add_event(self, kind: EventKind, when: float | None = None) -> None:
        event = Event(kind, time.time() if when is None else when)
        self._record = attrs.evolve(self._record, events=(*self._record.events, event))
        self._save(wait=kind in _RECORDED_BEFORE_SENDING)

    def update(self, **fields: Any) -> None:
        """Changes fields of the record. An outcome is saved at once, and the others with the next event."""
        self._record = attrs.evolve(self._record, **fields)
        if self._record.outcome and self._record.events:
            self._save()

    def _save(self, *, wait: bool = False) -> None:
        if (store := self._store) is None:
            return
        try:
            try:
                self._run_id = self._attempt(lambda: store.save(self._record, self._run_id), wait=wait)
                self.failure = None
            except LockedError as error:
                self.failure = error
                if self._record.outcome is not None:
                    store.save_pending(self._record, self._run_id)
        except OpStatsError as error:
            _log.warning("%s This run goes unrecorded.", error)
            self._store, self.failure = None, error

    def _attempt(self, action: Callable[[], _Result], *, wait: bool) -> _Result:
        """Waits in short steps, since SQLite's own wait for a lock cannot be interrupted."""
        deadline = time.monotonic() + LOCK_TIMEOUT_SECONDS
        while True:
            try:
                return action()
            except LockedError:
                if not wait or time.monotonic() >= deadline or self._should_stop():
                    raise
            time.sleep(_BRIEF_WAIT_SECONDS)

    @property
    def labels(self) -> RunLabels:
        return self._record.labels

    def earlier_runs(self) -> History:
        """Without a store, nothing is known of the time before now."""
        store = self._store
        history = self._attempt(lambda: store.read(without=self._run_id), wait=True) if store else History([], None)
        return attrs.evolve(history, complete_since=history.complete_since or time.time())

    def end_computation(
        self, kind: EventKind, *, outcome: str, error: str, collections: Mapping[str, CollectionStats]
    ) -> None:
        self._record = attrs.evolve(self._record, outcome=outcome, error=error, collections=dict(collections))
        self.add_event(kind)
