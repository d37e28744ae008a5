"""Examples on standard input, and the hosts in other languages that send them."""

import contextlib
import gzip
import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from fl_client import Limits, checkpoints, run_plan
from fl_client.stores.formats import stream
from tests.support.cli import finish, in_process, start_command
from tests.support.fcp_server import POPULATION, FcpServer, digits_task
from tests.support.paths import DIGITS, ROOT, assert_update_matches, files_of
from tests.support.plans import plan_of, succeeded, summing, total
from tests.support.tables import read, refusal, source_of, spec

N = spec("n", "int64")
HOSTS = ROOT / "examples" / "hosts"


@plan_of
def passes(feeds):
    side_by_side = feeds.numbers().zip((feeds.numbers(), feeds.numbers().skip(1)))
    return {"sum": total(feeds.numbers().repeat(2)), "steps": total(side_by_side.map(lambda a, b: b - a))}


@pytest.fixture
def piped(monkeypatch):
    """Makes standard input a real pipe, which a thread fills."""
    with contextlib.ExitStack() as stack:

        def pipe(content, *, ends=True):
            ours, theirs = os.pipe()
            writer = os.fdopen(theirs, "wb", 0)

            def write():
                with contextlib.suppress(BrokenPipeError):
                    writer.write(content)
                if ends:
                    writer.close()

            (thread := threading.Thread(target=write)).start()
            stack.callback(writer.close)
            stack.callback(thread.join)
            monkeypatch.setattr(sys, "stdin", stack.enter_context(os.fdopen(ours)))
            return "-"

        yield pipe


@pytest.mark.parametrize("kind", ["a.csv", "a.csv.gz", "a.jsonl", "a.json", "a.tfrecord", "a.tfrecord.gz"])
def test_each_format_over_several_passes(kind, tmp_path, piped, monkeypatch):
    monkeypatch.setattr(stream, "_BYTES_IN_MEMORY", 1000)
    content = source_of(kind, tmp_path, {"n": np.arange(2000), "more": np.array(["x" * 40] * 2000)}).read_bytes()
    result = succeeded(run_plan(passes(), examples=piped(content)))
    assert result.update == {"sum": 2000 * 1999, "steps": 1999}


@pytest.mark.parametrize("content", [b'[{"n": 1},\n{"n": 25}]', gzip.compress(b"n\n1\n25\n")], ids=["array", "gzip"])
def test_a_stream_with_an_end_mark_cannot_be_cut_anywhere(content, piped):
    for size in range(len(content)):
        assert "tandard input" in refusal(piped(content[:size]), N)
    assert read(piped(content), N) == [{"n": [1]}, {"n": [25]}]


@pytest.mark.parametrize("kind", ["a.csv", "a.jsonl", "a.tfrecord"])
def test_a_stream_that_is_cut_inside_a_row(kind, tmp_path, piped):
    content = source_of(kind, tmp_path, {"n": np.array([1, 125])}).read_bytes()[:-3]
    assert "truncated" in refusal(piped(content), N)
    assert read("-?bad_rows=skip", N) == [{"n": [1]}]


@pytest.mark.parametrize("kind", ["a.parquet", "a.npz", "a.db"])
def test_formats_that_need_a_file_are_refused(kind, tmp_path, piped):
    content = source_of(kind, tmp_path, {"n": np.arange(3)}).read_bytes()
    assert "must be JSON, CSV or TFRecord" in refusal(piped(content), N)


@pytest.mark.parametrize("content", [b"", b'{"n": 1}\n' * 20000], ids=["at the start", "later"])
def test_a_timeout_ends_the_read(content, piped):
    before = set(threading.enumerate())
    result = run_plan(summing(), examples=piped(content, ends=False), timeout=0.3)
    assert result.outcome.name == "INTERRUPTED"
    assert [thread for thread in set(threading.enumerate()) - before if thread.name.startswith("fl-client")] == []


def test_a_signal_ends_the_command_while_the_host_is_silent(tmp_path):
    flags = ["--examples", "-", "--isolate", "--json"]
    ours, theirs = os.pipe()
    process = start_command("run-plan", DIGITS / "plan.pb", *flags, cwd=tmp_path, stdin=ours)
    os.close(ours)
    with os.fdopen(theirs, "wb", 0) as pipe:
        pipe.write(b"[" + b" " * (1 << 20))  # returns once the run is reading
        process.send_signal(signal.SIGTERM)
        output = finish(process)
    assert (output.code, output.json["outcome"]) == (7, "INTERRUPTED")


def test_the_commands_that_take_it(piped, tmp_path, capsys):
    piped((DIGITS / "examples.tfrecord").read_bytes()[:-1])
    source, output = "-?bad_rows=skip", ["--output", tmp_path / "out", "--json"]
    assert in_process(capsys, "convert", source, *output).json["example_count"] == 1796
    for examples in (source, f"app:/train={source}"):
        report = in_process(capsys, "run-plan", DIGITS / "plan.pb", "--examples", examples, *output).json
        assert report["example_count"] == 1796
    flags = ["--clients", 50, "--clients-per-round", 1, "--rounds", 1, "--workers", 1, "--output", tmp_path / "sim"]
    assert in_process(capsys, "simulate", DIGITS / "server_plan.pb", "--examples", source, *flags).code == 0
    with contextlib.closing(FcpServer(digits_task())) as server:
        flags = ["--server", server.url, "--population", POPULATION, "--examples", source, "--json"]
        (task,) = in_process(capsys, "check-in", *flags).json["tasks"]
    assert (task["outcome"], task["example_count"], len(task["warnings"])) == ("SUCCESS", 1796, 1)


def test_the_commands_that_refuse_it(tmp_path, capsys):
    simulate = ["simulate", DIGITS / "server_plan.pb", "--clients-per-round", 1, "--rounds", 1, "--output", tmp_path]
    assert "cannot take standard input" in in_process(capsys, *simulate, "--examples", "-", "--split", "files").err
    assert "--eval-examples: cannot be -" in in_process(capsys, *simulate, "--eval-examples", "-").err
    assert "--output cannot be -" in in_process(capsys, "convert", "a.csv", "--output", "-").err


def test_a_file_named_with_a_dash(piped, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("-").write_text("n\n1\n")
    Path("plan.pb").write_bytes(summing())
    piped(b"n\n2\n")
    assert read(Path("-"), N) == [{"n": [1]}]
    for source, expected in (("./-", 1), ("-", 2)):
        assert (
            in_process(capsys, "run-plan", "plan.pb", "--examples", source, "--json").json["scalars"]["sum"] == expected
        )


@pytest.fixture(params=["cc", "node"])
def host(request, tmp_path):
    """Runs an example host, with this checkout's command on its path."""
    if not shutil.which(request.param):
        pytest.skip(f"needs {request.param}")
    command = ["node", HOSTS / "host.mjs"]
    if request.param == "cc":
        command = [tmp_path / "host"]
        subprocess.run(["cc", "-Wall", "-Wextra", "-Werror", HOSTS / "host.c", "-o", *command], check=True)
    (tmp_path / "fl-client").write_text(f'#!/bin/sh\nexec "{sys.executable}" -m fl_client "$@"\n')
    (tmp_path / "fl-client").chmod(0o755)
    environment = os.environ | {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}", "PYTHONPATH": str(ROOT)}
    return lambda *more: subprocess.run([*command, *more], env=environment, capture_output=True, text=True, timeout=120)


def test_the_example_hosts(host, tmp_path):
    done = host(DIGITS / "plan.pb", tmp_path / "update.ckp")
    assert (done.returncode, done.stdout) == (0, "SUCCESS after 500 examples\n"), done.stderr
    y = np.arange(500) % 10
    examples = {"y": y, "x": np.where(np.arange(64) % 10 == y[:, None], 1, 0.125)}
    expected = run_plan(**files_of(DIGITS) | {"examples": examples}).update
    assert_update_matches(dict(checkpoints.load(tmp_path / "update.ckp", Limits())), expected)
    failed = host(tmp_path / "no plan", tmp_path / "update.ckp")  # it reads nothing, so the host's writes fail
    assert (failed.returncode, failed.stdout) == (3, "INVALID_ARGUMENT after 0 examples\n"), failed.stderr
