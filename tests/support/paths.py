"""Where the tests find their files."""

from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
PLANS = ROOT / "plans"
TESTDATA = ROOT / "testdata"
DIGITS = PLANS / "digits"


def shared_case(name):
    folder = ROOT.parent / "shared" / "cases" / name
    if not folder.is_dir():
        pytest.skip("the reference cases are not beside this checkout")
    return folder


def files_of(folder):
    """run_plan's arguments for the files in a plan's folder."""
    checkpoint = folder / "checkpoint.ckp"
    return {
        "plan": folder / "plan.pb",
        "examples": folder / "examples.tfrecord",
        "checkpoint": checkpoint if checkpoint.exists() else None,
    }


def assert_update_matches(got, want):
    assert sorted(got) == sorted(want)
    for name, expected in want.items():
        assert (got[name].dtype, got[name].shape) == (expected.dtype, expected.shape), name
        assert np.abs(got[name] - expected).max() <= 2e-3 * np.abs(expected).max() + 1e-6, name
