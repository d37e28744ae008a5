"""Long work shows progress on a terminal, and only there."""

import io
import logging
import sys

import pytest

import fl_client
from fl_client import cli
from fl_client.cli import progress
from fl_client.common.progress import step
from tests.support.paths import DIGITS
from tests.support.waiting import wait_until

EXAMPLES = DIGITS / "examples.tfrecord"


class Terminal(io.StringIO):
    def isatty(self):
        return True


def stderr_of(monkeypatch, screen, *arguments):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", screen)
        assert cli.run(list(map(str, arguments))) == 0
    return screen.getvalue()


@pytest.mark.parametrize(
    ("title", "arguments"),
    [
        ("Running", ["run-plan", DIGITS / "plan.pb", "--output", "update", "--state-dir", "state"]),
        ("Converting", ["convert", EXAMPLES, "--output", "copy.tfrecord"]),
        ("Predicting", ["predict", DIGITS, "--examples", EXAMPLES, "--output", "rows.csv"]),
        ("Looking for stores", ["fleet", "state", "--output", "fleet.db"]),
        ("Building the query", ["build-query", "SELECT count(*) AS n FROM t", "--sums=n", "--try-on=t.csv"]),
        (
            "Simulating",
            [
                *("simulate", DIGITS / "server_plan.pb", "--examples", EXAMPLES, "--output", "run"),
                *("--clients=2", "--clients-per-round=1", "--rounds=1", "--workers=1"),
            ],
        ),
    ],
)
def test_a_terminal_gets_a_line_that_is_erased_and_a_pipe_and_json_get_none(tmp_path, monkeypatch, title, arguments):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.csv").write_text("a\n1\n")
    fl_client.run_plan(b"", state_dir="state")
    shown = stderr_of(monkeypatch, Terminal(), *arguments)
    assert f"\r{title}" in shown
    assert shown.endswith(" \r")
    assert "\r" not in stderr_of(monkeypatch, io.StringIO(), *arguments)
    assert "\r" not in stderr_of(monkeypatch, Terminal(), *arguments, "--json")


def test_the_line_follows_the_steps_and_makes_way_for_a_warning(monkeypatch):
    monkeypatch.setattr(sys, "stderr", screen := Terminal())
    monkeypatch.setattr(logging.root, "handlers", [logging.StreamHandler(screen)])
    with progress.shown("Starting", quiet=False):
        step("Reading %s", "a\x1b")
        wait_until(lambda: "Reading a\\x1b [00:0" in screen.getvalue())
        logging.getLogger("fl_client").warning("Mind this.")
    assert " \rMind this.\n" in screen.getvalue()
    assert screen.getvalue().count("\n") == 1
