"""fl-client check-in."""

import json
import signal
import sys

import pytest

from fl_client.common.extras import install_command
from tests.support.cli import finish, in_process, start_command
from tests.support.fcp_server import Task
from tests.support.plans import summing
from tests.support.waiting import wait_until


def test_rounds_as_json_without_tensorflow(server, command):
    output = finish(start_command(*command, "--rounds", 2, "--json"))
    first, second = map(json.loads, output.out.splitlines())
    assert (output.code, first["round"], second["outcome"], len(server.updates)) == (0, 1, "SUCCESS", 2)
    assert second["tasks"][0]["example_count"] == 1797
    upload = second["calls"]["upload"]
    assert (upload["calls"], upload["failures"], upload["items"], upload["packages"]) == (2, 0, 1, 1)
    assert 0 < upload["p50_seconds"] <= upload["p99_seconds"]


def test_warnings_are_shown(server, command, capsys, tmp_path):
    server.tasks = [Task(summing())]
    (tmp_path / "none.tfrecord").touch()
    command[command.index("--examples") + 1] = tmp_path / "none.tfrecord"
    assert "task 'train': The plan got no examples" in in_process(capsys, *command).err
    (warning,) = in_process(capsys, *command, "--json").json["tasks"][0]["warnings"]
    assert "no examples" in warning


def test_too_early_and_now(server, command, capsys):
    server.windows["accepted"] = (3600, 3600)
    assert "train  SUCCESS  1,797 examples" in in_process(capsys, *command).out
    early = in_process(capsys, *command)
    assert (early.code, early.out, "--now" in early.err) == (0, "round 1: TOO_EARLY\n", True)
    assert (in_process(capsys, *command, "--now").code, len(server.updates)) == (0, 2)


def test_forever_outlasts_failures_and_ends_on_sigterm(server, command):
    server.faults["assignment"] = [500]
    process = start_command(*command, "--forever")
    wait_until(lambda: len(server.updates) >= 2, 100)
    process.send_signal(signal.SIGTERM)
    output = finish(process)
    assert (output.code, "Traceback" in output.err) == (0, False)
    assert output.out.startswith("round 1: SERVER_ERROR\nround 2: SUCCESS")


def test_a_killed_device_remembers_its_contribution_and_its_window(server, command, device, capsys):
    server.windows["accepted"], server.faults["upload"] = (3600, 3600), ["stall"]
    process = start_command(*command)
    assert server.stalled.wait(100)
    process.kill()
    finish(process)
    assert (device.runs[0].outcome, device.runs[0].contributed_at is not None) == (None, True)
    assert in_process(capsys, *command, "--json").json["outcome"] == "TOO_EARLY"


@pytest.mark.parametrize(
    ("step", "fault", "code"), [("upload", 409, 9), ("eligibility", "reset", 10), ("submit", 500, 11)]
)
def test_exit_codes(server, command, capsys, step, fault, code):
    server.faults[step] = [fault] * 4
    assert in_process(capsys, *command, "--retry-delay", 0).code == code


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_key_file_as_people_save_it(server, command, capsys, tmp_path, encoding):
    server.api_key = "s3cret"
    (tmp_path / "key").write_bytes("s3cret \r\n\r\n".encode(encoding))
    assert in_process(capsys, *command, "--api-key-file", tmp_path / "key").code == 0


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--api-key-file", "s3cret"], "Cannot read the key's file"),
        (["--examples", "absent.csv"], "absent.csv"),
        (["--tags", "eu"], "The tag 'eu'"),
    ],
)
def test_mistakes_are_named_before_the_server_is_asked(server, command, capsys, flags, words):
    output = in_process(capsys, *command, *flags)
    assert (output.code != 0, words in output.err, "s3cret" in output.err, server.seen) == (True, True, False, [])


def test_without_the_extra(command, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "httpx", None)
    assert install_command("checkin") in in_process(capsys, *command).err
