"""A success that is of no use says why."""

from unittest import mock

import numpy as np
import pytest

from fl_client import run_plan, testing
from fl_client.engines.options import RunOptions
from fl_client.server.evaluation import Evaluation, open_held_out
from tests.support.cli import in_process
from tests.support.paths import DIGITS, files_of, shared_case
from tests.support.plans import succeeded
from tests.support.tables import sql_plan, words_database


def test_a_good_run_has_none():
    assert succeeded(run_plan(**files_of(DIGITS))).warnings == ()


def test_no_examples(engine):
    (warning,) = succeeded(run_plan(**files_of(DIGITS) | {"examples": []}, engine=engine)).warnings
    assert "no examples" in warning


@pytest.mark.parametrize("value", [np.nan, 3e38])
def test_training_that_diverged(value, engine):
    examples = [testing.example(x=[value] * 64, y=1)] * 40
    (warning,) = succeeded(run_plan(**files_of(DIGITS) | {"examples": examples}, engine=engine)).warnings
    assert "diverged" in warning


def test_androids_plan_that_diverged():
    case = files_of(shared_case("android-cnn-train"))
    examples = [testing.example(x=[np.nan] * 784, y=1)] * 3
    (warning,) = succeeded(run_plan(**case | {"examples": examples})).warnings
    assert "diverged" in warning


def test_a_querys_zeros_are_no_divergence(tmp_path):
    plan = sql_plan("SELECT 0.0 AS weight FROM words", vectors={"weight": "FLOAT"})
    result = run_plan(plan, examples=f"{words_database(tmp_path)}?expose=words")
    assert succeeded(result).warnings == ()


def test_those_of_an_evaluation_are_logged(caplog):
    training = mock.Mock(start_round=lambda state: state)
    held_out = Evaluation(DIGITS / "plan.pb", [testing.example(x=[np.nan] * 64, y=1)] * 40)
    with open_held_out(held_out, training, RunOptions()) as evaluate:
        evaluate((DIGITS / "checkpoint.ckp").read_bytes())
    assert "diverged" in caplog.text


def test_the_command_shows_them(tmp_path, capsys):
    (tmp_path / "empty.tfrecord").touch()
    flags = ["--examples", tmp_path / "empty.tfrecord", "--output", tmp_path / "update", "--json"]
    output = in_process(capsys, "run-plan", DIGITS / "plan.pb", *flags)
    (warning,) = output.json["warnings"]
    assert f"Warning: {warning}" in output.err
