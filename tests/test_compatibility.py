"""What a release offered keeps working, and what it stored keeps opening.

The files that these tests read were written by a release. Add to them; never change or regenerate them.
"""

import contextlib
import importlib
import json
import shutil
import sqlite3
import time

import adios2
import pytest

import fl_client
from fl_client import testing
from fl_client.checkin.schedule import Schedule
from fl_client.fleet import merging
from fl_client.server import journal
from fl_client.simulation import history
from tests.support import surface
from tests.support.paths import DIGITS, ROOT, TESTDATA


def test_the_public_surface_is_the_listed_one():
    listed, found = set((TESTDATA / "public-surface.txt").read_text().splitlines()), set(surface.lines())
    assert sorted(listed - found) == [], "users' programs rely on these"
    assert sorted(found - listed) == [], "if these are to be supported for good, list them"


@pytest.mark.parametrize("module", surface.MODULES[:3])
def test_public_names_are_explained(module):
    module = importlib.import_module(module)
    assert [name for name in module.__all__ if not getattr(module, name).__doc__] in ([], ["ExampleSelector"])


def test_the_package_shows_only_its_public_names_and_its_types():
    assert dir(fl_client) == sorted([*fl_client.__all__, "__version__"])
    assert (ROOT / "fl_client" / "py.typed").exists()


@pytest.mark.parametrize("days_later", [0, 400])
def test_a_version_1_simulation_resumes_with_its_history_and_fleet(tmp_path, monkeypatch, days_later):
    folder = shutil.copytree(TESTDATA / "simulation-v1", tmp_path / "copy")
    output, clock = folder / "output", time.time
    monkeypatch.setattr(time, "time", lambda: clock() + days_later * 24 * 3600)
    result = fl_client.simulate(
        folder / "plan/server_plan.pb",
        state=folder / "plan/server_state.ckp",
        examples=folder / "data.csv",
        clients=2,
        clients_per_round=2,
        rounds=3,
        workers=1,
        output=output,
        history=output / "history.bp",
    )
    losses = [each.metrics["metrics/loss"] for each in result.rounds]
    assert losses[:2] == [1.174073338508606, 1.1689271926879883]
    assert losses[2] == pytest.approx(1.1638, abs=1e-4)
    with adios2.Stream(str(output / "history.bp"), "r") as stream:
        assert [float(stream.read("metrics/loss")) for _ in stream.steps()] == losses
    with contextlib.closing(sqlite3.connect(output / "fleet.db")) as fleet:
        assert fleet.execute("SELECT round, count(*) FROM runs GROUP BY 1").fetchall() == [("1", 2), ("2", 2), ("3", 2)]


def test_a_version_1_window_is_kept_to(tmp_path):
    now, path = time.time(), tmp_path / "windows/3693efb5a03a46fd3d14cccd4b47f0ff/window.json"
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps({"version": 1, "written": now, "opens": {"https://example.org": now + 60}}))
    assert Schedule(tmp_path, "keyboards", ["https://example.org"]).next_time() == now + 60


@pytest.mark.parametrize("module", [history, journal, merging], ids=lambda module: module.__name__)
def test_what_a_newer_release_stored_is_refused_and_kept(tmp_path, monkeypatch, module):
    def simulate(rounds):
        rows = [{"x": [0.0] * 64, "y": 1}]
        testing.simulate_rounds(DIGITS, rows, clients=1, rounds=rounds, output=tmp_path, history=tmp_path / "h.bp")

    stored = tmp_path / {history: "h.bp/md.0", journal: "rounds.json", merging: "fleet.db"}[module]
    simulate(1)
    before = stored.read_bytes()
    monkeypatch.setattr(module, "FORMAT_VERSION", 0)
    with pytest.raises(fl_client.InvalidArgumentError, match="newer fl-client"):
        simulate(2)
    assert stored.read_bytes() == before
