"""Whatever another connection holds, a run does not wait for it, and is recorded."""

import sqlite3
from contextlib import closing, contextmanager

import pytest

from fl_client import Outcome, RunLabels, run_plan
from fl_client.common.files import locked
from fl_client.opstats import logger, pending
from fl_client.opstats.logger import OpStatsLogger
from fl_client.opstats.records import EventKind
from fl_client.opstats.store import LockedError, OpStatsStore
from tests.support.plans import summing


@pytest.fixture(autouse=True)
def endless_waits(monkeypatch):
    """So that a wait hangs the test, which then needs no stopwatch."""
    monkeypatch.setattr(logger, "LOCK_TIMEOUT_SECONDS", float("inf"))


@contextmanager
def transaction(folder, begin="BEGIN"):
    with closing(sqlite3.connect(folder / "opstats.db", isolation_level=None)) as database:
        database.execute(begin)
        database.execute("SELECT * FROM runs").fetchall()
        yield database


def started(folder, **options):
    opstats = OpStatsLogger(folder, RunLabels(), **options)
    opstats.add_event(EventKind.COMPUTATION_STARTED)
    return opstats


def finish(opstats):
    opstats.end_computation(EventKind.COMPUTATION_FINISHED, outcome="SUCCESS", error="", collections={})


def outcomes(folder):
    return [run.outcome for run in OpStatsStore(folder).read().runs]


@pytest.mark.parametrize("begin", ["BEGIN", "BEGIN IMMEDIATE", "BEGIN EXCLUSIVE"])
def test_an_aborted_run_is_recorded(tmp_path, begin):
    finish(started(tmp_path))
    with transaction(tmp_path, begin):
        result = run_plan(summing(), examples=[], should_abort=lambda: True, state_dir=tmp_path)
    assert result.outcome is Outcome.INTERRUPTED
    assert outcomes(tmp_path) == ["SUCCESS", "INTERRUPTED"]
    runs = OpStatsStore(tmp_path).read().runs
    started(tmp_path)
    assert OpStatsStore(tmp_path).read().runs[:-1] == runs
    assert pending.paths(tmp_path) == []


def test_a_pending_run_replaces_its_start(tmp_path):
    opstats = started(tmp_path)
    with transaction(tmp_path):
        finish(opstats)
    assert outcomes(tmp_path) == ["SUCCESS"]
    started(tmp_path)
    assert outcomes(tmp_path) == ["SUCCESS", None]


def test_a_corrupt_store_in_a_locked_folder(tmp_path):
    (tmp_path / "opstats.db").write_bytes(b"junk" * 999)
    with locked(tmp_path):
        finish(started(tmp_path))
    started(tmp_path)
    assert outcomes(tmp_path) == ["SUCCESS", None]


def test_pending_runs_are_bounded(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(pending, "MOST_RUNS", 1)
    started(tmp_path)
    with transaction(tmp_path):
        finish(started(tmp_path))
        finish(started(tmp_path))
    assert outcomes(tmp_path) == [None, "SUCCESS"]
    assert "unrecorded" in caplog.text


def test_a_damaged_pending_run_is_dropped(tmp_path):
    opstats = started(tmp_path)
    with transaction(tmp_path):
        finish(opstats)
    (path,) = pending.paths(tmp_path)
    path.write_bytes(path.read_bytes()[:-1])
    started(tmp_path)
    assert outcomes(tmp_path) == [None, None]


@pytest.mark.parametrize("kind", [EventKind.ELIGIBILITY_CHECKIN_STARTED, EventKind.RESULT_UPLOAD_STARTED])
def test_an_event_that_precedes_sending_waits_for_the_store(tmp_path, kind):
    """The lock is released at the first poll."""
    opstats = started(tmp_path, should_stop=lambda: database.rollback())
    with transaction(tmp_path) as database:
        opstats.add_event(kind)
    assert opstats.failure is None
    assert OpStatsStore(tmp_path).read().runs[0].events[-1].kind is kind


def test_a_stop_ends_the_wait_with_a_failure(tmp_path):
    opstats = started(tmp_path, should_stop=lambda: True)
    with transaction(tmp_path, "BEGIN EXCLUSIVE"):
        opstats.add_event(EventKind.RESULT_UPLOAD_STARTED)
        with pytest.raises(LockedError):
            opstats.earlier_runs()
    assert isinstance(opstats.failure, LockedError)
