"""Starting, collecting, awaiting and cancelling a round."""

import asyncio
import contextlib
import gc
import random
import sqlite3
import subprocess
import sys
import threading
import time

import pytest

from fl_client import InvalidArgumentError, Outcome
from tests.support import processes
from tests.support.fcp_server import POPULATION, Task
from tests.support.paths import DIGITS
from tests.support.plans import URI, Store, numbers, succeeded, summing
from tests.support.waiting import wait_until

EXAMPLES = DIGITS / "examples.tfrecord"


@pytest.mark.parametrize(
    ("step", "phase", "last_call"),
    [
        ("eligibility", "ELIGIBILITY_CHECKIN", None),
        ("assignment", "CHECKIN", None),
        ("poll", "CHECKIN", "cancel"),
        ("download", "CHECKIN", "report"),
        ("upload_start", "RESULT_UPLOAD", None),
        ("upload", "RESULT_UPLOAD", "abort"),
        ("submit", "RESULT_UPLOAD", None),
    ],
)
def test_a_round_can_be_cancelled_at_every_step(server, device, step, phase, last_call):
    server.polls, server.faults[step] = 1, ["stall"]
    with device.client(server, network_timeout=600) as client:
        pending = client.start(POPULATION, examples=EXAMPLES)
        assert server.stalled.wait(30)
        with pytest.raises(TimeoutError):
            pending.result(0)
        assert not pending.done()
        pending.cancel()
        assert pending.result(30).outcome is Outcome.INTERRUPTED
        assert f"{phase}_INTERRUPTED" in device.events
        assert (device.runs[0].outcome, server.updates) == ("INTERRUPTED", [])
        assert last_call is None or server.seen[-1].kind == last_call
        succeeded(client.check_in(POPULATION, examples=EXAMPLES, if_early="go"))


@pytest.mark.parametrize("phase", ["ELIGIBILITY_COMPUTATION", "COMPUTATION"])
def test_a_store_that_blocks_does_not_hold_up_an_abort(serve, device, phase):
    server, reached, release = serve(Task(summing(), policies=[0])), threading.Event(), threading.Event()
    server.policies = [{3: {1: {2: URI}, 2: int(phase != "COMPUTATION")}}]
    store = Store([lambda: reached.set() or (release.wait(60) and numbers(1)[0])])
    assert device.check_in(server, store, should_abort=reached.is_set).outcome is Outcome.INTERRUPTED
    release.set()
    assert f"{phase}_INTERRUPTED" in device.events
    assert server.seen[-1].fields[3] == [1]


def test_waits_can_be_cancelled(server, device):
    server.faults["eligibility"] = [503]
    in_back_off = device.check_in(server, retry_delay=600, should_abort=lambda: bool(server.seen))
    server.windows["accepted"] = (3600, 3600)
    opens = device.check_in(server).next_check_in
    in_window = device.check_in(server, if_early="wait", should_abort=iter([False, False, True]).__next__)
    assert (in_back_off.outcome, in_window.outcome, in_window.next_check_in) == (Outcome.INTERRUPTED,) * 2 + (opens,)


def test_cancelling_at_any_moment_costs_no_connection(serve, device):
    server, moments = serve(Task(summing())), random.Random(0)
    with device.client(server, connections=1) as client:
        for _ in range(100):
            pending = client.start(POPULATION, examples=numbers(1), if_early="go")
            time.sleep(moments.uniform(0, 0.08))
            pending.cancel()
            assert pending.result(30).outcome in (Outcome.SUCCESS, Outcome.INTERRUPTED)
        succeeded(client.start(POPULATION, examples=numbers(1), if_early="go").result(30))


def test_an_abort_before_the_start_contacts_nobody(server, device):
    assert (device.check_in(server, should_abort=lambda: True).outcome, server.seen) == (Outcome.INTERRUPTED, [])


def test_a_round_can_be_awaited(server, device):
    async def app(client):
        first = await client.start(POPULATION, examples=EXAMPLES)
        server.faults["eligibility"] = ["stall"]
        second = client.start(POPULATION, examples=EXAMPLES)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(second, 0.05)
        return first, await second

    with device.client(server) as client:
        assert [result.outcome for result in asyncio.run(app(client))] == [Outcome.SUCCESS, Outcome.INTERRUPTED]


def test_closing_cancels(server, device):
    server.faults["download"] = ["stall"]
    with device.client(server) as client:
        going, queued = (client.start(POPULATION, examples=EXAMPLES) for _ in range(2))
        assert server.stalled.wait(30)
    assert {going.result(0).outcome, queued.result(0).outcome} == {Outcome.INTERRUPTED}
    with pytest.raises(InvalidArgumentError, match="closed"):
        client.start(POPULATION)


def test_a_program_exits_without_closing_its_client(server, device):
    program = "import sys, fl_client; client = fl_client.CheckInClient(sys.argv[1], state_dir=sys.argv[2])"
    assert subprocess.run([sys.executable, "-c", program, server.url, device.state_dir], timeout=100).returncode == 0


def test_a_locked_opstats_store_does_not_change_the_outcome_of_an_abort(server, device):
    device.check_in(server)
    with contextlib.closing(sqlite3.connect(device.state_dir / "opstats.db")) as other:
        other.execute("BEGIN EXCLUSIVE")
        result = device.check_in(server, should_abort=iter([False, False, False, True]).__next__)
    assert result.outcome is Outcome.INTERRUPTED


def test_rounds_leave_nothing_behind(serve, device):
    def in_use():
        gc.collect()
        return processes.count_of("fd"), threading.active_count()

    server = serve(Task(summing()))
    before = in_use()
    for fault in [None, "reset", 500, "truncate"] * 3:
        server.faults["download"] = [fault]
        device.check_in(server, numbers(1))
    wait_until(lambda: all(now <= then for now, then in zip(in_use(), before, strict=True)))
