"""Merging many devices' opstats."""

import re
import shutil
import sqlite3
import time
from contextlib import closing

import pytest

from fl_client.opstats.records import Event, EventKind, RunLabels, RunRecord, Transfer
from fl_client.opstats.store import OpStatsStore
from fl_client.reports import words
from tests.support.cli import in_process

HOSTILE = "<script>alert(1)</script>'; DROP TABLE runs"


def record(seconds, *, error="", transfers=(), task=HOSTILE):
    start = float(int(time.time()))
    kinds = [
        EventKind.CHECKIN_STARTED,
        EventKind.CHECKIN_FINISHED,
        EventKind.COMPUTATION_STARTED,
        EventKind.COMPUTATION_FINISHED,
    ]
    times = [start, start + 1, start + 1, *([] if seconds is None else [start + 1 + seconds])]
    outcome = None if seconds is None else "EXAMPLE_ITERATOR_ERROR" if error else "SUCCESS"
    labels = RunLabels(population="p", task=task, round="1")
    return RunRecord(
        labels=labels, events=tuple(map(Event, kinds, times)), outcome=outcome, error=error, transfers=transfers
    )


@pytest.fixture
def devices(tmp_path):
    runs = {
        "a": record(1, transfers=(Transfer("eu", 300, 100, 2.0), Transfer("eu", 50, 0))),
        "b": record(2, error="row 17 is bad", transfers=(Transfer("us", 10, 0),)),
        "c": record(3, error="row 4 is bad"),
        "d": record(30),
        "e": record(None),
    }
    for name, run in runs.items():
        OpStatsStore(tmp_path / "devices" / name).save(run)
    return tmp_path / "devices"


def query(path, sql):
    with closing(sqlite3.connect(path)) as database:
        return database.execute(sql).fetchall()


def test_the_analysis(devices, tmp_path, capsys):
    assert in_process(capsys, "fleet", devices, "--output", out := tmp_path / "fleet.db", "--json").json["devices"] == 5
    assert query(out, 'SELECT task, round, name FROM "groups" ORDER BY name') == [
        (HOSTILE, "1", name) for name in "abcde"
    ]
    assert query(out, "SELECT phase, runs, p50, slowest FROM phase_times") == [
        ("checkin", 5, 1, 1),
        ("computation", 4, 2.5, 30),
    ]
    assert query(out, "SELECT name, phase, times_median FROM stragglers") == [("d", "computation", 12)]
    traffic = "SELECT * FROM traffic_matrix ORDER BY name"
    assert [row[1:] for row in query(out, traffic)] == [("a", "eu", 350, 100, 2, 200), ("b", "us", 10, 0, None, None)]
    assert query(out, "SELECT bytes_downloaded, bytes_per_second FROM bandwidth") == [(360, 200)]
    assert query(out, "SELECT outcome, cause, runs FROM outcomes") == [
        (None, None, 1),
        ("EXAMPLE_ITERATOR_ERROR", "row N is bad", 2),
        ("SUCCESS", None, 2),
    ]
    page = (tmp_path / "fleet.html").read_text()
    assert ("<script" in page, "&lt;script" in page, "http://" in page) == (False, True, False)
    assert all(f">{cell}<" in page for cell in ("a", "Computing", "2.5 s", "30 s", "350 bytes", "200 bytes/s"))


def test_the_summary_names_the_failing_devices(devices, tmp_path, capsys):
    lines = in_process(capsys, "fleet", devices, tmp_path / "typo", "--output", tmp_path / "f.db").out.splitlines()
    assert lines[:3] == [
        "2 of 5 runs on 5 devices succeeded (40%); 1 did not finish and 2 failed.",
        "2 devices failed their last run: b and c (could not read the examples).",
        "1 store could not be read.",
    ]
    assert "1 device did not finish its last run: e (killed, or still running)." in lines
    assert "The devices downloaded 360 bytes and uploaded 100 bytes." in lines
    assert all(line in (tmp_path / "f.html").read_text() for line in lines[:3])


def test_idle_check_ins_silence_and_wrong_clocks(tmp_path, capsys):
    now = time.time()
    histories = {
        "back": [("NETWORK_ERROR", now - 9), ("REJECTED", now - 5)],
        "broken": [("TENSORFLOW_ERROR", now - 9), ("REJECTED", now - 5)],
        "gone": [("SUCCESS", old := now - 3 * 86400)],
        "ahead": [("SUCCESS", now + 1e8)],
        "idle": [("REJECTED", now - 5)],
    }
    for number, (name, runs) in enumerate(histories.items()):
        for outcome, when in runs:
            labels, events = RunLabels(task=f"t@{number}.0a1b2c"), (Event(EventKind.CHECKIN_STARTED, when),)
            OpStatsStore(tmp_path / name).save(RunRecord(labels=labels, events=events, outcome=outcome))
    out = in_process(capsys, "fleet", tmp_path, "--output", tmp_path / "f.db").out
    for sentence in (
        "2 of 4 runs on 4 devices succeeded (50%); 2 failed.",
        "1 device failed its last run: broken (failed while computing).",
        f"before the newest run: gone. gone was last seen on {words.date(old)}.",
        "3 check-ins found no task",
        "1 device never ran a task: idle.",
        "1 device failed earlier: back (1 of 1 runs).",
    ):
        assert sentence in out
    assert re.findall('"(?:Task|Rounds)">(.*?)<', (tmp_path / "f.html").read_text()) == ["t", "4"]


@pytest.mark.parametrize(("mode", "tables"), [("time", {"phase_times"}), ("matrix", {"traffic_matrix"})])
def test_modes(mode, tables, devices, tmp_path, capsys):
    for chosen in ("all", mode):
        assert in_process(capsys, "fleet", devices, "--output", tmp_path / "f.db", "--mode", chosen).code == 0
    assert {name for (name,) in query(tmp_path / "f.db", "SELECT name FROM sqlite_master")} & {
        "phase_times",
        "traffic_matrix",
    } == tables


def test_merging_again_adds_only_what_is_new(devices, tmp_path, capsys):
    def merged(*places):
        assert in_process(capsys, "fleet", *places, "--output", tmp_path / "f.db").code == 0
        return query(tmp_path / "f.db", "SELECT count(*), count(outcome), (SELECT count(*) FROM transfers) FROM runs")

    older = shutil.copytree(devices, tmp_path / "copy")
    assert merged(devices) == merged(devices, devices / "a", older) == [(5, 4, 3)]
    OpStatsStore(devices / "e").save(record(5), run_id=1)
    OpStatsStore(devices / "e").save(record(5))
    assert merged(devices, older) == [(6, 6, 3)]


def test_bad_stores_are_named_and_skipped_and_none_is_changed(devices, tmp_path, capsys, caplog):
    (devices / "a/opstats.db").write_bytes(b"junk" * 999)
    (devices / "b/opstats.db").write_bytes(b"")
    query(devices / "c/opstats.db", "PRAGMA user_version = 99")
    before = {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in devices.rglob("*")}
    summary = in_process(capsys, "fleet", devices, tmp_path / "nowhere", "--output", tmp_path / "f.db", "--json").json
    assert (summary["stores"], len(summary["skipped"])) == (2, 4)
    assert all(str(path) in caplog.text for path in (devices / "a", devices / "b", devices / "c", tmp_path / "nowhere"))
    for output in (devices / "d/opstats.db", devices / "a/opstats.db"):
        assert in_process(capsys, "fleet", devices / "e", "--output", output).code == 3
    assert {
        path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in devices.rglob("*")
    } == before
    assert in_process(capsys, "fleet", tmp_path / "nowhere", "--output", tmp_path / "new.db").code == 3
    assert not (tmp_path / "new.db").exists()
