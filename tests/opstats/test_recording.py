"""What opstats records, and how the store copes."""

import contextlib
import sqlite3
import time

import pytest

from fl_client import RunLabels, run_plan
from fl_client.opstats.records import CollectionStats, Contribution, Event, EventKind, RunRecord, Transfer
from fl_client.opstats.store import OpStatsError, OpStatsStore
from tests.support.cli import finish, python
from tests.support.paths import PLANS, TESTDATA, files_of
from tests.support.plans import URI, Store, numbers, succeeded, summing

LABELS = RunLabels(population="p'; DROP TABLE runs; --", session="s", task="t")


def record(task, age=0.0, error=""):
    return RunRecord(
        labels=RunLabels(task=task), events=(Event(EventKind.COMPUTATION_STARTED, time.time() - age),), error=error
    )


def tasks(store):
    return [run.labels.task for run in store.read().runs]


def test_a_run_is_recorded(engine, tmp_path):
    before = time.time()
    result = succeeded(
        run_plan(summing(), examples=numbers(1, 2), state_dir=tmp_path / "new", labels=LABELS, engine=engine)
    )
    (run,) = OpStatsStore(tmp_path / "new").read().runs
    assert (run.labels, run.outcome, run.error, run.collections) == (LABELS, "SUCCESS", "", result.collections)
    assert [event.kind for event in run.events] == [EventKind.COMPUTATION_STARTED, EventKind.COMPUTATION_FINISHED]
    assert before <= run.events[0].time <= run.collections[URI].first_access <= run.events[1].time <= time.time()


@pytest.mark.parametrize(
    ("sample", "arguments", "event"),
    [
        ("digits", {"plan": b"\xff"}, "COMPUTATION_ERROR_INVALID_ARGUMENT"),
        ("digits", {"threads": 0}, "COMPUTATION_ERROR_INVALID_ARGUMENT"),
        ("digits", {"examples": None}, "COMPUTATION_ERROR_EXAMPLE_ITERATOR"),
        ("digits", {"examples": [b"\xff"]}, "COMPUTATION_ERROR_TENSORFLOW"),
        ("digits", {"timeout": 0}, "COMPUTATION_INTERRUPTED"),
        ("direct-query", {"examples": []}, "COMPUTATION_INSUFFICIENT_DATA"),
        ("eligibility", {}, "ELIGIBILITY_COMPUTATION_FINISHED"),
        ("eligibility", {"examples": None}, "ELIGIBILITY_COMPUTATION_ERROR_EXAMPLE_ITERATOR"),
    ],
)
def test_each_ending_has_its_event(tmp_path, sample, arguments, event):
    result = run_plan(**files_of(PLANS / sample) | arguments, state_dir=tmp_path)
    (run,) = OpStatsStore(tmp_path).read().runs
    assert (len(run.events), run.events[-1].kind.name, run.outcome, run.error) == (
        2,
        event,
        result.outcome.name,
        result.message,
    )


def test_a_run_is_visible_while_it_goes(tmp_path):
    seen = []
    examples = Store([lambda: seen.extend(OpStatsStore(tmp_path).read().runs) or numbers(1)[0]])
    succeeded(run_plan(summing(), examples=examples, state_dir=tmp_path))
    assert [run.outcome for run in seen] == [None]


def test_network_use_adds_up(tmp_path):
    transfer = Transfer("a", bytes_downloaded=10, bytes_uploaded=3, seconds=0.25)
    OpStatsStore(tmp_path).save(RunRecord(labels=LABELS, transfers=(transfer, transfer)))
    assert OpStatsStore(tmp_path).read().runs[0].network == Transfer("", 20, 6, 0.5)


def test_the_library_writes_nothing_unasked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    succeeded(run_plan(summing(), examples=[]))
    assert list(tmp_path.iterdir()) == []


def test_old_runs_expire(tmp_path):
    store = OpStatsStore(tmp_path, time_to_live=100)
    for task, age in (("old", 200), ("recent", 50), ("new", 0)):
        store.save(record(task, age))
    assert tasks(store) == ["recent", "new"]


def test_the_oldest_runs_make_room(tmp_path):
    store = OpStatsStore(tmp_path, size_limit=72 * 1024)
    store.save(record("first"))
    complete_since = store.read().complete_since
    for number in range(60):
        store.save(record(str(number), error="x" * 3000))
    kept = tasks(store)
    assert kept == [str(number) for number in range(60 - len(kept), 60)]
    assert 5 < len(kept) < 20
    assert store.path.stat().st_size <= 80 * 1024
    assert store.read().complete_since > complete_since


@pytest.mark.slow
def test_several_processes_lose_nothing(tmp_path):
    code = "import sys, fl_client; [fl_client.run_plan(b'', state_dir=sys.argv[1]) for _ in range(15)]"
    outputs = [finish(process) for process in [python(code, tmp_path / "new") for _ in range(4)]]
    assert [(output.code, output.err) for output in outputs] == [(0, "")] * 4
    assert [len(run.events) for run in OpStatsStore(tmp_path / "new").read().runs] == [2] * 60


def corrupt(folder):
    (folder / "opstats.db").write_bytes(b"not a database" * 100)
    return folder


def newer(folder):
    with contextlib.closing(sqlite3.connect(folder / "opstats.db")) as database:
        database.execute("PRAGMA user_version = 99")
    return folder


def under_a_file(folder):
    return corrupt(folder) / "opstats.db" / "state"


@pytest.mark.parametrize("spoil", [newer, under_a_file])
def test_an_unusable_store_is_one_warning_and_stays_as_it_is(tmp_path, spoil, caplog):
    state_dir = spoil(tmp_path)
    before = (tmp_path / "opstats.db").read_bytes()
    succeeded(run_plan(summing(), examples=[], state_dir=state_dir))
    assert [entry.levelname for entry in caplog.records if entry.name.startswith("fl_client")] == ["WARNING"]
    assert (tmp_path / "opstats.db").read_bytes() == before


def test_a_newer_store_says_to_upgrade(tmp_path):
    with pytest.raises(OpStatsError, match=r"version 99.*Upgrade"):
        OpStatsStore(newer(tmp_path)).read()


def test_a_version_1_store_opens_whole(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "opstats.db")) as database:
        database.executescript((TESTDATA / "opstats-v1.sql").read_text())
    assert OpStatsStore(tmp_path).read().runs == [
        RunRecord(
            labels=RunLabels(population="keyboards", session="s-1", task="next-word", round="7"),
            events=(Event(EventKind.COMPUTATION_STARTED, 1000.0), Event(EventKind.COMPUTATION_INTERRUPTED, 1002.5)),
            outcome="INTERRUPTED",
            error="The run was aborted on request.",
            collections={"app:/train": CollectionStats(12, 3400, 1000.5)},
            transfers=(Transfer("https://example.org", 900, 70, 0.25, "checkin"),),
            separation_index=4,
        )
    ]
    history = OpStatsStore(tmp_path).read()
    assert (history.complete_since, history.contributions_since) == (1000, 900)
    assert history.last_contributions("keyboards") == {"emoji": Contribution("keyboards", "emoji", 950, 3)}
