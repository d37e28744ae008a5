"""A success that is of no use says why."""

import numpy as np
import pytest

from fl_client import run_plan, testing
from tests.support.cli import in_process
from tests.support.paths import DIGITS, files_of, shared_case
from tests.support.plans import succeeded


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


def test_the_command_shows_them(tmp_path, capsys):
    (tmp_path / "empty.tfrecord").touch()
    flags = ["--examples", tmp_path / "empty.tfrecord", "--output", tmp_path / "update", "--json"]
    output = in_process(capsys, "run-plan", DIGITS / "plan.pb", *flags)
    (warning,) = output.json["warnings"]
    assert f"Warning: {warning}" in output.err
