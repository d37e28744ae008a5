"""Real processes, killed and started again."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.cli import finish, start_command
from tests.support.paths import DIGITS, ROOT
from tests.support.raw_device import RawDevice


def test_a_fleet_survives_kills_and_gives_the_simulators_model(tmp_path):
    command, environment = [sys.executable, ROOT / "examples/fleet_demo.py", tmp_path], {"PYTHONPATH": str(ROOT)}
    demo = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=400)
    assert demo.returncode == 0, demo.stdout + demo.stderr
    rounds = json.loads((tmp_path / "run/rounds.json").read_text())["rounds"]
    assert [(each["round"], each["outcomes"]["SUCCESS"]) for each in rounds] == [(n, 5) for n in range(1, 15)]


def test_sigterm_ends_it_cleanly_without_tensorflow(tmp_path):
    flags = ["--population", "app/pop", "--clients-per-round", 1, "--rounds", 5, "--output", tmp_path, "--port", 0]
    server = start_command("serve", DIGITS / "server_plan.pb", *flags, "--json")
    try:
        url = json.loads(server.stdout.readline())["url"]
        RawDevice(url).join().contribute()
        assert json.loads(server.stdout.readline())["outcomes"] == {"SUCCESS": 1}
    finally:
        server.terminate()
    output = finish(server)
    assert (output.code, output.err) == (0, "Stopped. The same command resumes after the last whole round.\n")
    assert (tmp_path / "report.html").is_file()


FIRST_RELEASE = "62250eb"


def test_a_device_of_the_first_release_joins_and_gives_one_update_a_round(serve, tmp_path):
    archive = subprocess.run(["git", "-C", ROOT, "archive", FIRST_RELEASE, "fl_client"], capture_output=True)
    if archive.returncode:
        pytest.skip("this checkout does not have the release in its history")
    subprocess.run(["tar", "-x", "-C", tmp_path], input=archive.stdout, check=True)
    server = serve()

    def check_in(device):
        flags = ["--server", server.url, "--population", "app/pop", "--examples", DIGITS / "examples.tfrecord"]
        command = [sys.executable, "-m", "fl_client", "check-in", *flags, "--state-dir", device, "--now", "--json"]
        line = json.loads(subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=100).stdout)
        assert all("warnings" not in task for task in line["tasks"]), "this is not the release"
        return line["outcome"]

    assert list(map(check_in, "aaba")) == ["SUCCESS", "REJECTED", "SUCCESS", "SUCCESS"]
    assert server.round(1).outcomes == {"SUCCESS": 2}
