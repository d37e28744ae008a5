"""Killed at any moment, or out of disk, a run leaves whole files and a store that opens."""

import itertools
import os
import sqlite3
import stat
import time
from contextlib import closing

import pytest

from fl_client import Outcome, read_checkpoint, run_plan
from fl_client.common.files import scratch_directory, sweep
from fl_client.common.publishing import publish_files
from fl_client.opstats.store import OpStatsStore
from tests.support.cli import finish, python
from tests.support.paths import DIGITS, PLANS, files_of
from tests.support.plans import Store, numbers, succeeded, summing

# Forks for each call into C that touches a file, and kills the copy just before that call.
KILLING = """
import itertools, os, pathlib, shutil, sys, tempfile
os.environ["OPENBLAS_NUM_THREADS"] = "1"
from fl_client import run_plan
from fl_client.common.publishing import publish_files

root, digits = map(pathlib.Path, sys.argv[1:3])
tempfile.tempdir = str(root)
CALLS = {"write", "flush", "fsync", "link", "replace", "rename", "unlink", "rmdir", "execute", "executemany", "chmod"}

def work(home):
    checkpoint = digits / "checkpoint.ckp"
    run_plan(digits / "plan.pb", checkpoint=checkpoint, examples=[], output=home / "update", state_dir=home)
    publish_files(home / "folder", [("a", b"new"), ("b/c", b"new")])

def kill_at_the_moment(frame, event, function):
    if event == "c_call" and function.__name__ in CALLS and next(calls) == moment:
        os.kill(os.getpid(), 9)

work(shutil.copytree(root / "start", root / "warm"))
for moment in itertools.count():
    home, calls = shutil.copytree(root / "start", root / "killed" / str(moment)), itertools.count()
    if not os.fork():
        sys.setprofile(kill_at_the_moment)
        work(home)
        os._exit(0)
    if not os.wait()[1]:
        break
"""


@pytest.mark.slow
def test_killed_at_every_step(tmp_path):
    (start := tmp_path / "start").mkdir()
    succeeded(run_plan(**files_of(DIGITS), output=start / "update", state_dir=start))
    publish_files(start / "folder", [("a", b"old"), ("b/c", b"old")])
    assert finish(python(KILLING, tmp_path, DIGITS)).err == ""
    seen = set()
    for home in (tmp_path / "killed").iterdir():
        files = {(home / "folder" / name).read_bytes() for name in ("a", "b/c")}
        outcomes = tuple(run.outcome for run in OpStatsStore(home).read().runs)
        seen.add((read_checkpoint(home / "update")["weight"].item(), *files, outcomes[1:]))
        assert outcomes[0] == "SUCCESS"
    done = ("SUCCESS",)
    assert seen == {
        (1797, b"old", ()),
        (1797, b"old", (None,)),
        (0, b"old", (None,)),
        (0, b"old", done),
        (0, b"new", done),
    }


@pytest.mark.parametrize("room", [0, 5000, 12_000])
def test_a_full_disk(room, tmp_path):
    """A cap on the size of files stands in for it. The update has 10,500 bytes and the store more."""
    succeeded(run_plan(**files_of(DIGITS) | {"examples": []}, output=tmp_path / "update", state_dir=tmp_path))
    before, folder = (tmp_path / "update").read_bytes(), sorted(tmp_path.iterdir())
    code = f"from resource import *; from fl_client.cli import main; setrlimit(RLIMIT_FSIZE, ({room},) * 2); main()"
    output = finish(
        python(code, "run-plan", DIGITS / "plan.pb", "--output", tmp_path / "update", "--state-dir", tmp_path)
    )
    assert "Traceback" not in output.err
    assert "unrecorded" in output.err
    assert (output.code == 0) == ((tmp_path / "update").read_bytes() != before) == (room > 11_000)
    assert [run.outcome for run in OpStatsStore(tmp_path).read().runs] == ["SUCCESS"]
    assert sorted(tmp_path.iterdir()) == folder


def test_an_output_that_fails_half_way_leaves_the_old_one(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (output := tmp_path / "update").write_text("older")
    monkeypatch.setattr(os, "fsync", full)
    result = run_plan(summing(), examples=[], output=output)
    assert (result.outcome, "no space left" in result.message) == (Outcome.INVALID_ARGUMENT, True)
    assert (output.read_text(), list(tmp_path.iterdir())) == ("older", [output])


def without_a_table(path):
    with closing(sqlite3.connect(path)) as database:
        database.execute("DROP TABLE events")


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(b"not a database" * 99),
        lambda path: path.write_bytes(path.read_bytes()[:6000]),
        lambda path: path.write_bytes(path.read_bytes()[:4096] + b"\xff" * (path.stat().st_size - 4096)),
        without_a_table,
    ],
    ids=["other content", "cut", "overwritten", "a table is gone"],
)
def test_a_corrupt_store_is_moved_aside(damage, tmp_path, caplog):
    run_plan(summing(), examples=None, state_dir=tmp_path)
    damage(tmp_path / "opstats.db")
    content = (tmp_path / "opstats.db").read_bytes()
    succeeded(run_plan(summing(), examples=[], state_dir=tmp_path))
    (aside,) = tmp_path.glob("opstats.db.corrupt-*")
    assert (aside.read_bytes(), str(aside) in caplog.text) == (content, True)
    assert [run.outcome for run in OpStatsStore(tmp_path).read().runs] == ["SUCCESS"]


def test_files_are_private_whatever_the_umask(tmp_path, monkeypatch):
    def modes(paths):
        return {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in paths}

    (scratch := tmp_path / "scratch").mkdir()
    during = []
    store = Store([lambda: during.append(list(scratch.iterdir())) or numbers(1)[0]])
    plan, umask = summing(), os.umask(0)
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    try:
        succeeded(run_plan(plan, examples=store, output=tmp_path / "update", state_dir=tmp_path / "state"))
        local = files_of(PLANS / "local-compute")
        succeeded(run_plan(**local, inputs=PLANS / "local-compute/input", output=tmp_path / "out"))
    finally:
        os.umask(umask)
    assert during == [[]]
    assert modes(itertools.filterfalse(scratch.samefile, tmp_path.rglob("*"))) == {0}


def test_the_scratch_folders_of_killed_runs_are_removed(tmp_path):
    (tmp_path / "run-dead" / "deep").mkdir(parents=True)
    (tmp_path / "other").mkdir()
    with scratch_directory(tmp_path, "run-") as live:
        for folder in tmp_path.iterdir():
            os.utime(folder, (time.time() - 60,) * 2)
        (tmp_path / "run-young").mkdir()
        sweep(tmp_path, "run-")
        assert {path.name for path in tmp_path.iterdir()} == {live.name, "run-young", "other"}
