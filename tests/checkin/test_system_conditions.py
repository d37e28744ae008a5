"""idle, charging and unmetered, as psutil and NetworkManager report them."""

import contextlib
import shutil
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from fl_client import InvalidArgumentError, Outcome
from fl_client.checkin.conditions import system
from fl_client.common.extras import install_command
from tests.support import network_manager as nm
from tests.support.cli import finish, in_process, python, start_command
from tests.support.fcp_server import POPULATION
from tests.support.plans import succeeded


@pytest.fixture
def bus(monkeypatch):
    # pytest's folders can be too deep for a socket's name.
    with tempfile.TemporaryDirectory() as folder, nm.private_bus(Path(folder)) as address:
        monkeypatch.setenv("DBUS_SYSTEM_BUS_ADDRESS", address)
        yield address


@pytest.fixture
def network(bus):
    with contextlib.closing(nm.NetworkManager(bus)) as manager:
        yield manager


@pytest.mark.parametrize(
    ("metered", "words"),
    [(nm.NO, ""), (nm.GUESS_NO, ""), (nm.YES, "is metered"), (nm.GUESS_YES, "be metered"), (nm.UNKNOWN, "not know")],
)
def test_unmetered(server, device, network, metered, words):
    network.metered = metered
    result = device.check_in(server, when="unmetered")
    assert (result.outcome, words in result.message) == (Outcome.TOO_EARLY if words else Outcome.SUCCESS, True)
    assert bool(server.seen) == (not words)


@pytest.mark.parametrize(("step", "withheld"), [("assignment", "download"), ("upload_start", "upload")])
def test_no_transfer_starts_on_a_metered_network(server, device, network, step, withheld):
    server.faults[step] = [lambda: setattr(network, "metered", nm.YES)]
    result = device.check_in(server, when="unmetered", longest_pause=0.1)
    assert (result.outcome, result.unmet_conditions) == (Outcome.INTERRUPTED, ("unmetered",))
    assert server.calls(withheld) == []


def test_without_a_bus(server, command, capsys):
    output = in_process(capsys, *command, "--when", "unmetered", "--forever")
    assert (output.code, server.seen) == (3, [])
    assert "The condition unmetered cannot be read: the system's D-Bus cannot be reached" in output.err


@pytest.mark.parametrize(("answer", "words"), [("AccessDenied", "answers with AccessDenied"), (None, "not answer")])
def test_a_network_manager_that_does_not_tell(server, device, network, answer, words, monkeypatch):
    monkeypatch.setattr(system, "_DBUS_SECONDS", 2 if answer else 0.2)
    network.metered = answer
    with pytest.raises(InvalidArgumentError, match=words):
        device.client(server, when="unmetered")


def test_network_manager_comes_and_goes(server, device, bus):
    with pytest.raises(InvalidArgumentError, match="NetworkManager is not running"):
        device.client(server, when="unmetered")
    with contextlib.closing(nm.NetworkManager(bus)):
        client = device.client(server, when="unmetered")
    with client:
        assert client.check_in(POPULATION, if_early="go").unmet_conditions == ("unmetered",)
        assert server.seen == []
        with contextlib.closing(nm.NetworkManager(bus)):
            succeeded(client.check_in(POPULATION, examples=[]))


def test_a_plain_command_ends_at_once(server, command, capsys, network):
    network.metered = nm.YES
    output = in_process(capsys, *command, "--when", " Unmetered, ", "--when", "unmetered", "--now", "--json")
    assert (output.code, output.json["outcome"], output.json["unmet_conditions"]) == (0, "TOO_EARLY", ["unmetered"])
    assert output.err == "The condition unmetered does not hold: the network is metered. Wait with --rounds 1.\n"


@pytest.mark.parametrize("flags", [[], ["--now"]])
def test_a_command_with_rounds_waits(server, command, network, flags):
    network.metered = nm.YES
    process = start_command(*command, "--when", "unmetered", "--rounds", 1, *flags)
    try:
        assert "Waiting. The condition unmetered does not hold" in process.stderr.readline()
        assert server.seen == []
    finally:
        network.metered = nm.NO
    assert finish(process).out.startswith("round 1: SUCCESS")


@pytest.fixture
def supplies(tmp_path, monkeypatch):
    """A folder in the layout of Linux's power_supply class, for psutil to read."""
    (folder := tmp_path / "power_supply").mkdir()
    monkeypatch.setattr(psutil._pslinux, "POWER_SUPPLY_PATH", str(folder))
    return folder


def set_battery(supplies, status):
    (supplies / "BAT0").mkdir(exist_ok=True)
    (supplies / "BAT0" / "capacity").write_text("80\n")
    (supplies / "BAT0" / "status").write_text(f"{status}\n")


@pytest.mark.parametrize(
    ("status", "holds"), [(None, True), ("Charging", True), ("Full", True), ("Discharging", False)]
)
def test_charging(server, device, supplies, status, holds):
    if status:
        set_battery(supplies, status)
    result = device.check_in(server, when="charging")
    assert (result.outcome is Outcome.SUCCESS, "on battery" in result.message) == (holds, not holds)


def test_power_that_cannot_be_read(server, device, supplies):
    with device.client(server, when="charging") as client:
        set_battery(supplies, "Unknown")
        assert "cannot be read" in client.check_in(POPULATION, if_early="go").message
    with pytest.raises(InvalidArgumentError, match="does not say whether its battery is plugged in"):
        device.client(server, when="charging")
    shutil.rmtree(supplies)
    with pytest.raises(InvalidArgumentError, match="does not report its power supplies"):
        device.client(server, when="charging")


def burn(seconds):
    until = time.process_time() + seconds
    while time.process_time() < until:
        pass


@pytest.fixture
def machine(monkeypatch):
    """One that runs only this process and what a test adds, since the real one is busy with other tests."""
    machine = SimpleNamespace(other_seconds=lambda: 0)
    monkeypatch.setattr(system, "_SHORTEST_SAMPLE_SECONDS", 0.2)
    monkeypatch.setattr(system, "_LONGEST_SAMPLE_SECONDS", 1000)
    monkeypatch.setattr(system, "_BUSY_SHARE", 0)
    monkeypatch.setattr(
        psutil,
        "cpu_times",
        lambda: SimpleNamespace(user=time.process_time() + machine.other_seconds(), nice=0, system=0),
    )
    return machine


def test_idle(server, device, machine):
    succeeded(device.check_in(server, when="idle"))
    machine.other_seconds = time.monotonic  # a whole core
    assert "other programs are using the processor" in device.check_in(server, when="idle").message


@pytest.mark.parametrize("isolate", [False, True])
def test_idle_leaves_out_our_own_work(machine, monkeypatch, isolate):
    monkeypatch.setattr(system, "_BUSY_CORES", 0.2)
    read = system.Idle(has_children=isolate)
    burn(0.3)
    assert read() == ""
    child = python("import time\nwhile time.process_time() < 0.3: pass\nprint(flush=True); input()", stdin=-1)
    child.stdout.readline()
    machine.other_seconds = lambda: 0.3
    if not isolate:  # it is the host's child, and no run of ours
        monkeypatch.setattr(system, "_BUSY_CORES", 0.001)
    assert (read() == "") == isolate
    child.communicate("\n")


def test_idle_reads_the_real_machine():
    assert system.Idle(has_children=True)() in ("", "other programs are using the processor")


@pytest.mark.parametrize(("name", "module"), [("idle", "psutil"), ("charging", "psutil"), ("unmetered", "jeepney")])
def test_without_the_library(command, capsys, monkeypatch, name, module):
    monkeypatch.setitem(sys.modules, module, None)
    assert install_command("checkin") in in_process(capsys, *command, "--when", name).err
