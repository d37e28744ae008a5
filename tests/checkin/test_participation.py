"""A server's limits on participation, and what `forget` leaves of them and of every other rule."""

import json
import sqlite3
import time

import pytest

from fl_client import Outcome, UploadPolicy
from fl_client.consent.ledger import Ledger
from fl_client.opstats.records import Event, EventKind, RunLabels, RunRecord
from fl_client.opstats.store import OpStatsStore
from tests.support import wire
from tests.support.cli import in_process
from tests.support.fcp_server import POPULATION, Task, weights_in
from tests.support.plans import Store, numbers, succeeded, summing

DAY = 24 * 3600
ONCE_A_ROUND = {2: 1, 6: {}}


@pytest.fixture
def server(serve):
    return serve(Task(summing() + wire.encode({6: {2: 0}}), policies=[0]))


def limits(round, *, run="run", separation=0, most=0):
    return {2: 1, 1001: {1: run, 2: round, 3: separation, 4: most}}


def takes_part(server, device, policy):
    server.policies = [policy]
    server.seen.clear()
    device.check_in(server, numbers(1))
    return bool(weights_in(server.calls("assignment")[0])[server.tasks[0].name])


def forget(device, capsys, *flags):
    return in_process(capsys, "forget", "--state-dir", device.state_dir, *flags)


@pytest.mark.parametrize(
    ("terms", "offered", "taken"),
    [
        ({"most": 2}, [1, 1, 2, 3], [1, 2]),
        ({"separation": 2}, [5, 6, 7, 8, 3, 2], [5, 8, 2]),
        ({"separation": -1}, [1, 1], [1]),
    ],
)
def test_the_limits_hold(server, device, terms, offered, taken):
    assert [number for number in offered if takes_part(server, device, limits(number, **terms))] == taken
    assert len(server.updates) == len(taken)


def test_they_outlast_opstats_and_bind_one_run(server, device):
    assert takes_part(server, device, limits(1, most=1))
    (device.state_dir / "opstats.db").unlink()
    assert not takes_part(server, device, limits(2, most=1))
    assert takes_part(server, device, limits(2, most=1, run="another"))


def test_a_round_is_recorded_before_anything_is_sent_and_stays_after_an_abort(server, device):
    recorded = []
    server.faults["upload_start"] = [lambda: recorded.extend(Ledger(device.state_dir).read().rounds.values()) or 409]
    assert takes_part(server, device, limits(4, most=1))
    assert recorded == [[4]]
    assert not takes_part(server, device, limits(5, most=1))


def test_a_failed_computation_uses_up_nothing(server, device):
    server.policies = [limits(1, most=1)]
    device.check_in(server, Store([OSError("no")]))
    assert takes_part(server, device, limits(1, most=1))


def test_two_tasks_of_one_check_in_cannot_both_use_a_round(serve, device):
    server = serve(*(Task(summing(), name=name, mode=2, policies=[0]) for name in "ab"))
    server.policies = [limits(1, most=5)]
    assert [task.outcome.name for task in device.check_in(server, numbers(1)).tasks] == ["SUCCESS", "DECLINED"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "damaged"),
        ('{"version": 1, "times": [], "rounds": {"a": "1"}}', "damaged"),
        ('{"version": 3}', "newer fl-client"),
    ],
)
def test_a_record_that_cannot_be_read_makes_the_device_ineligible(server, device, caplog, capsys, content, words):
    path = Ledger(device.state_dir).path
    path.parent.mkdir(parents=True)
    path.write_text(content)
    assert not takes_part(server, device, limits(1, most=1))
    assert words in caplog.text
    assert takes_part(server, device, ONCE_A_ROUND), "a task without limits does not need it"
    assert forget(device, capsys).code == 0
    assert path.read_text() == content


def test_nothing_is_sent_if_the_round_cannot_be_recorded(server, device):
    def spoil_the_record():
        Ledger(device.state_dir).path.mkdir()
        return numbers(1)[0]

    server.policies = [limits(1, most=1)]
    assert device.check_in(server, Store([spoil_the_record])).outcome is Outcome.INVALID_ARGUMENT
    assert server.calls("upload_start") == []


def test_version_1_of_the_record_is_read(server, device):
    path = Ledger(device.state_dir).path
    path.parent.mkdir(parents=True)
    run = "acba25512100f80b56fc3ccd14c65be55d94800cda77585c5f41a887e398f9be"
    path.write_text(json.dumps({"version": 1, "times": [1.5], "rounds": {run: [7]}}))
    assert [takes_part(server, device, limits(number, separation=1)) for number in (8, 9)] == [False, True]


@pytest.mark.parametrize(
    "policy", [ONCE_A_ROUND, {4: {1: wire.duration(DAY)}}, limits(1, most=1)], ids=["once", "period", "limits"]
)
def test_forgetting_does_not_make_the_device_eligible(server, device, capsys, policy):
    device.check_in(server, Store([OSError("no")]))
    with sqlite3.connect(device.state_dir / "opstats.db") as database:
        database.execute("UPDATE history SET contributions_since = contributions_since - ?", (2 * DAY,))
    assert takes_part(server, device, policy)
    assert forget(device, capsys).code == 0
    assert device.runs == []
    assert not takes_part(server, device, policy)


def test_forgetting_keeps_the_retry_window_and_the_daily_count(serve, device, capsys):
    server, policy = serve(Task(summing())), UploadPolicy(max_contributions_per_day=1)
    server.windows["accepted"] = (1000, 1000)
    succeeded(device.check_in(server, numbers(1), policy=policy))
    forget(device, capsys)
    assert device.check_in(server, numbers(1), policy=policy, if_early="return").outcome is Outcome.TOO_EARLY
    assert device.check_in(server, numbers(1), policy=policy).outcome is Outcome.DECLINED


def test_an_eligibility_plan_still_sees_the_last_contribution(server, device, capsys):
    takes_part(server, device, ONCE_A_ROUND)
    before = device.runs[0].contributed_at
    forget(device, capsys)
    runs = OpStatsStore(device.state_dir).read().with_pruned_contributions().runs
    assert [(run.labels.task, run.contributed_at) for run in runs] == [("train", before)]


def test_forget_leaves_no_trace_in_the_files_and_says_what_it_kept(server, device, capsys):
    server.cache_seconds = 100
    takes_part(server, device, limits(1, most=1))
    ended = RunRecord(labels=RunLabels(session="session/2"), events=(Event(EventKind.CHECKIN_STARTED, time.time()),))
    OpStatsStore(device.state_dir).save_pending(ended, None)
    (device.state_dir / "opstats.db.corrupt-1").write_text("session/3")
    (device.state_dir / "cache" / "diary.txt").write_text("not ours")
    report = forget(device, capsys, "--json").json
    assert report["erased"] == {"runs": 2, "cache_files": 2}
    assert [each["count"] for each in report["kept"].values()] == [1, 1, 1, 0, 1]
    stored = b"".join(path.read_bytes() for path in device.state_dir.rglob("*") if path.is_file())
    assert [trace for trace in (b"session/", b"app:/numbers", b"round/train") if trace in stored] == []
    assert b"not ours" in stored
    assert "max_contributions_per_day counts them" in forget(device, capsys).out


def test_forget_creates_nothing(device, capsys):
    assert forget(device, capsys).code == 0
    assert not device.state_dir.exists()


def test_forget_erases_a_corrupt_store(device, capsys):
    device.state_dir.mkdir()
    (device.state_dir / "opstats.db").write_bytes(b"session/1" * 100)
    assert forget(device, capsys).code == 0
    assert [path.name for path in device.state_dir.iterdir() if b"session/" in path.read_bytes()] == []


def test_thousands_of_rounds_leave_the_store_small_and_the_latest_remembered(device):
    store = OpStatsStore(device.state_dir, is_durable=False)
    store.save(RunRecord(labels=RunLabels()))
    with sqlite3.connect(store.path) as database:
        rows = [(POPULATION, f"keyboard@{n}.1a2b3c", time.time() - 5000 + n, 0) for n in range(5000)]
        database.executemany("INSERT INTO contributions VALUES (?, ?, ?, ?)", rows)
    upload = Event(EventKind.RESULT_UPLOAD_STARTED, time.time())
    store.save(RunRecord(labels=RunLabels(population=POPULATION, task="keyboard@5000.1a2b3c"), events=(upload,)))
    remembered = store.read().last_contributions(POPULATION)
    assert set(remembered) == {f"keyboard@{n}.1a2b3c" for n in range(2001, 5001)}
    store.forget()
    store.save(RunRecord(labels=RunLabels()))
    assert store.read().last_contributions(POPULATION) == remembered
    assert store.path.stat().st_size < 300_000
