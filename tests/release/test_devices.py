"""The release's devices join today's server, and keep their state when they are upgraded."""

import json
import shlex
from pathlib import Path

import pytest

import fl_client
from tests.release import user_script
from tests.support.fcp_server import POPULATION
from tests.support.paths import assert_update_matches


def check_in_before(release, flags):
    return json.loads(release.python("-m", "fl_client", "check-in", *shlex.split(flags), "--json"))


def check_in_now(flags):
    _, (line,) = user_script.run(f"check-in {flags}")
    return line


@pytest.mark.parametrize("builder", ["release", "today"])
def test_it_trains_beside_todays_device_as_the_simulator_would(release, left_by_release, enter, serve, builder):
    enter(left_by_release)
    if builder == "today":
        assert user_script.run(f"{user_script.BUILD} --output train")[0] == 0
    server = serve(server_plan="train/server_plan.pb", rounds=3)
    flags = f"--server {server.url} --population app/pop --examples data.csv --now --state-dir"
    for number in (1, 2):
        assert check_in_before(release, f"{flags} old")["outcome"] == "SUCCESS"
        assert check_in_now(f"{flags} old")["outcome"] == "REJECTED", "upgraded, it knows that it has contributed"
        assert check_in_now(f"{flags} new")["outcome"] == "SUCCESS"
        assert server.round(number).outcomes == {"SUCCESS": 2}
    state = "train/server_state.ckp"
    simulated = fl_client.simulate(
        "train/server_plan.pb",
        state=state,
        examples="data.csv",
        split="files",
        clients_per_round=1,
        rounds=2,
        workers=1,
    )
    assert_update_matches(server.close().state, simulated.state)


def test_an_upgraded_device_keeps_its_window_cache_and_history(release, inputs, enter, server):
    enter(inputs)
    server.cache_seconds, server.windows["accepted"] = 3600, (3600, 3600)
    flags = f"--server {server.url} --population {POPULATION} --examples plans/digits/examples.tfrecord"
    flags += " --api-key-file key.txt --state-dir device"
    before = check_in_before(release, flags)
    assert (before["outcome"], len(server.calls("download")), len(list(Path("device/cache").iterdir()))) == (
        ("SUCCESS", 2, 2)
    )

    early = check_in_now(flags)
    assert (early["outcome"], early["next_check_in"]) == ("TOO_EARLY", before["next_check_in"])

    now = check_in_now(f"{flags} --now")
    assert (now["outcome"], len(server.calls("download"))) == ("SUCCESS", 2)
    assert_update_matches(*(fl_client.read_checkpoint(update) for _, update in server.updates))
    assert {key for key in user_script.keys(before) - user_script.keys(now) if ".download" not in key} == set()
    _, (opstats,) = user_script.run("opstats --state-dir device")
    assert [run["outcome"] for run in opstats["runs"] if run["task"] == "train"] == ["SUCCESS", "SUCCESS"]
