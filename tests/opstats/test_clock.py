"""A wrong clock costs no history, and once it is put right, nothing looks older than it is."""

import random
import sqlite3
from contextlib import closing

import attrs
import pytest

from fl_client.opstats.records import Event, EventKind, RunLabels, RunRecord
from fl_client.opstats.store import OpStatsStore

DAY = 24 * 3600
START = 20_000 * DAY


@attrs.define
class Device:
    store: OpStatsStore
    now: float = START

    def run(self, task, day, error=""):
        self.now = START + day * DAY
        events = (Event(EventKind.RESULT_UPLOAD_STARTED, self.now),)
        self.store.save(RunRecord(labels=RunLabels(task=task), events=events, error=error))

    def days(self):
        """Of each task's last contribution."""
        return {task: (last.time - START) / DAY for task, last in self.store.read().last_contributions("").items()}

    def trustworthy_days(self):
        history = self.store.read()
        return {(since - START) / DAY for since in (history.complete_since, history.contributions_since)}


@pytest.fixture
def device(tmp_path, monkeypatch):
    device = Device(OpStatsStore(tmp_path, is_durable=False))
    monkeypatch.setattr("time.time", lambda: device.now)
    return device


@pytest.mark.parametrize("error", [400, 29, -29, -400])
@pytest.mark.parametrize("runs", [1, 20])
def test_a_clock_that_is_wrong_for_a_while(device, error, runs):
    device.run("first", 0)
    device.run("second", 10)
    for number in range(runs):
        device.run("wrong", 11 + number / 10 + error)
    device.run("third", 14)
    device.run("fourth", 20)
    assert device.days() == {"first": 0, "second": 10, "wrong": 14, "third": 14, "fourth": 20}
    assert device.trustworthy_days() == {0}


def test_time_passes_while_the_clock_stays_behind(device):
    device.run("first", 0)
    device.run("second", -400)
    device.run("third", -397)
    assert device.days() == {"first": -400, "second": -400, "third": -397}
    assert device.trustworthy_days() == {-400}


def test_trustworthy_times_that_an_earlier_release_left_in_the_future(device):
    device.run("first", 0)
    with closing(sqlite3.connect(device.store.path)) as database:
        database.executescript(
            f"""DROP TABLE clock; DROP TABLE checksum;
            UPDATE history SET complete_since = complete_since + {370 * DAY}, contributions_since = {START + 9 * DAY}"""
        )
    device.run("second", 1)
    device.run("third", 5)
    assert device.trustworthy_days() == {1}


@pytest.mark.parametrize("error", [400, -400])
@pytest.mark.parametrize("is_put_right", [True, False])
def test_everything_still_expires(device, error, is_put_right):
    device.run("first", 0)
    device.run("wrong", error)
    for day in range(1, 33):
        device.run("daily", day if is_put_right else day + error)
    assert list(device.days()) == ["daily"]
    assert len(device.store.read().runs) == 30


def test_runs_expire_on_a_device_that_is_seldom_used(device):
    for day in (0, 40, 80):
        device.run(str(day), day)
    assert list(device.days()) == ["40", "80"]


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.slow
def test_no_contribution_looks_older_than_it_is(device, seed):
    """The store is full. A clock that is only a little behind leaves no trace, so that is not drawn."""
    draw, day, error, true_days = random.Random(seed), 0, 0, {}
    device.store = attrs.evolve(device.store, size_limit=72 * 1024)
    device.run("first", 0)
    for _ in range(80):
        day += draw.choice([0.01, 0.5, 3])
        if draw.random() < 0.2:
            error = draw.choice([0, 0, 0, 0.1, 5, 400, -400]) if error == 0 else 0
        task = str(draw.randrange(12))
        true_days[task] = day
        device.run(task, day + error, error="x" * 2000)
        if error == 0:
            days, forgotten_until = device.days(), (device.store.read().contributions_since - START) / DAY
            assert [task for task, true in true_days.items() if days.get(task, forgotten_until) < true - 1e-3] == []
            assert max(device.trustworthy_days()) <= day + 1e-3
    assert device.store.path.stat().st_size <= 84 * 1024
