"""`start_plan`: a run in the background."""

import asyncio
import itertools
import threading

import pytest

from fl_client import Outcome, run_plan, start_plan
from fl_client.stores.formats.tfrecord import read_records
from tests.support.paths import DIGITS, files_of

EXAMPLE = next(read_records(DIGITS / "examples.tfrecord"))


def endless(reading=None):
    def examples():
        if reading:
            reading.set()
        return itertools.repeat(EXAMPLE)

    return files_of(DIGITS) | {"examples": examples}


def test_runs_can_be_awaited_together():
    async def both():
        return await asyncio.gather(start_plan(**files_of(DIGITS)), start_plan(**files_of(DIGITS), isolate=True))

    assert {result.update_bytes for result in asyncio.run(both())} == {run_plan(**files_of(DIGITS)).update_bytes}


def test_cancelling_the_task_aborts_the_run(tmp_path):
    pending = start_plan(**endless(reading := threading.Event()), output=tmp_path / "update.ckp")

    async def impatient():
        await asyncio.to_thread(reading.wait)
        await asyncio.wait_for(pending, 0.01)

    with pytest.raises(TimeoutError):
        asyncio.run(impatient())
    assert pending.result(30).outcome is Outcome.INTERRUPTED
    assert not (tmp_path / "update.ckp").exists()


def test_the_hosts_own_abort_still_counts():
    reading = threading.Event()
    assert start_plan(**endless(reading), should_abort=reading.is_set).result(30).outcome is Outcome.INTERRUPTED


def test_a_mistyped_argument_is_refused_at_once():
    with pytest.raises(TypeError, match="exmples"):
        start_plan(DIGITS / "plan.pb", exmples=[])
