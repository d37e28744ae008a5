"""What the release stored and built opens whole, and gives the release's results."""

import contextlib
import json
import sqlite3
from pathlib import Path

import adios2
import keras
import numpy as np
import pytest

import fl_client
from tests.release.user_script import BUILT, SAMPLES, run, simulate
from tests.support.paths import assert_update_matches, files_of


@pytest.fixture
def printed(left_by_release, enter):
    """Enters a copy of the release's folder, and gives what it printed for a command."""
    enter(left_by_release)
    outputs = json.loads(Path("printed.json").read_text())
    return lambda command: outputs[command][1]


def assert_holds(now, before, path=""):
    """All that was there is there, with the same value. Keys may have been added."""
    if isinstance(before, dict):
        for key, value in before.items():
            assert_holds(now[key], value, f"{path}.{key}")
    elif isinstance(before, list):
        for index, pair in enumerate(zip(now, before, strict=True)):
            assert_holds(*pair, f"{path}[{index}]")
    else:
        assert now == (pytest.approx(before, rel=1e-4) if isinstance(before, float) else before), path


def rows(database, table):
    with contextlib.closing(sqlite3.connect(database)) as connection:
        connection.row_factory = sqlite3.Row
        return list(map(dict, connection.execute(f"SELECT * FROM {table}")))


def assert_rows_kept(now, before):
    assert before
    assert [row for row in before if not any(row.items() <= each.items() for each in now)] == []


def steps(history):
    with adios2.Stream(history, "r") as stream:
        return [{name: stream.read(name).tolist() for name in stream.available_variables()} for _ in stream.steps()]


@pytest.mark.usefixtures("printed")
@pytest.mark.parametrize("name", BUILT)
def test_a_plan_that_it_built_gives_the_same_update(name, engine):
    result = fl_client.run_plan(**files_of(Path(name)) | {"examples": "data.csv"}, engine=engine)
    assert_update_matches(result.update, fl_client.read_checkpoint(f"{name}.ckp"))


@pytest.mark.parametrize("name", SAMPLES)
def test_its_sample_plans_give_the_same_results(printed, name):
    command = f"run-plan plans/{name}/plan.pb --output {name}.out --state-dir device --task {name}"
    (before,) = printed(command)
    code, (now,) = run(command.replace(".out", ".again"))
    assert code == 0
    assert_holds(now, {key: value for key, value in before.items() if key not in ("seconds", "output")})


def test_its_simulation_resumes_as_it_would_have_gone_on(printed):
    runs = rows("begun/fleet.db", "runs")
    code, lines = run(simulate("begun", 4))
    assert (code, [line["round"] for line in lines]) == (0, [3, 4])
    now, whole = (json.loads(Path(folder, "rounds.json").read_text())["rounds"] for folder in ("begun", "whole"))
    assert_holds(now, [{key: value for key, value in each.items() if key != "seconds"} for each in whole])
    assert_update_matches(*(fl_client.read_checkpoint(f"{folder}/server_state.ckp") for folder in ("begun", "whole")))
    assert_holds(steps("begun/history.bp"), steps("whole/history.bp"))
    merged = rows("begun/fleet.db", "runs")
    assert_rows_kept(merged, runs)
    assert len(merged) == len(rows("whole/fleet.db", "runs"))


@pytest.mark.usefixtures("printed")
def test_its_simulation_with_noise_resumes():
    before = fl_client.read_checkpoint("noisy/checkpoint.ckp")
    flags = "--examples data.csv --clients 2 --clients-per-round 2 --rounds 2 --workers 1 --output noisy"
    code, lines = run(f"simulate tuned/server_plan.pb {flags}")
    assert (code, [(line["round"], line["applied"]) for line in lines]) == (0, [(2, True)])
    assert (fl_client.read_checkpoint("noisy/checkpoint.ckp")["model/0"] != before["model/0"]).all()


@pytest.mark.usefixtures("printed")
def test_its_server_state_exports_the_same_model():
    exported = fl_client.export_model("model.keras", "whole/server_state.ckp")
    np.testing.assert_equal(exported.get_weights(), keras.saving.load_model("trained.keras").get_weights())


def test_its_opstats_are_read_whole_and_added_to(printed):
    (before,) = printed("opstats --state-dir device")
    assert_holds(run("opstats --state-dir device"), [0, [before]])
    assert run("run-plan plans/digits/plan.pb --state-dir device")[0] == 0
    _, (now,) = run("opstats --state-dir device")
    assert_holds(now["runs"][:-1], before["runs"])


@pytest.mark.usefixtures("printed")
def test_its_fleet_database_is_added_to():
    before = {table: rows("fleet.db", table) for table in ("devices", "runs", "phases", "transfers")}
    assert run("fleet device profiled --output fleet.db")[0] == 0
    for table, kept in before.items():
        assert_rows_kept(rows("fleet.db", table), kept)
    assert len(rows("fleet.db", "runs")) == len(before["runs"]) + 1


def test_its_profile_reads_the_same(printed):
    assert_holds(run("profile profile.json"), [0, printed("profile profile.json")])
