"""A paused run sleeps, and then gives what it would have given."""

import itertools
import os
import threading
import time

import psutil
import pytest

from fl_client import Outcome, run_plan
from fl_client.engines.isolation import warm
from fl_client.stores.formats.tfrecord import read_records
from tests.support.paths import DIGITS, files_of
from tests.support.plans import Store, numbers, spinning, succeeded

EXAMPLES = list(read_records(DIGITS / "examples.tfrecord"))


@pytest.mark.parametrize(("engine", "isolate"), [("lite", False), ("lite", True), ("tensorflow", False)])
def test_the_result_is_the_same(engine, isolate):
    is_due, reads, reads_at_poll = threading.Event(), [], []

    def examples():
        for number, example in enumerate(EXAMPLES):
            if number == len(EXAMPLES) * 3 // 4:
                is_due.set()
                while len(reads_at_poll) < 2:
                    time.sleep(0.001)
            reads.append(number)
            yield example

    def should_pause():
        if is_due.is_set():
            reads_at_poll.append(len(reads))
        return 0 < len(reads_at_poll) < 6

    arguments = files_of(DIGITS) | {"engine": engine}
    paused = run_plan(**arguments | {"examples": examples}, isolate=isolate, should_pause=should_pause)
    assert succeeded(paused).update_bytes == run_plan(**arguments).update_bytes
    assert reads_at_poll[5] <= reads_at_poll[0] + 1 < len(EXAMPLES)


def cpu_seconds():
    """Of the computation: the thread that it has in this process, and any child."""
    own = psutil.Process(os.getpid())
    ids = {thread.native_id for thread in threading.enumerate() if thread.name == "fl-client-run"}
    in_threads = sum(thread.user_time for thread in own.threads() if thread.id in ids)
    return in_threads + sum(child.cpu_times().user for child in own.children())


@pytest.mark.parametrize("isolate", [False, True])
def test_a_loop_that_reads_nothing_sleeps_too_and_can_be_aborted(isolate):
    warm.end_all()
    store, readings = Store(numbers(1)), []

    def should_pause():
        if store.closes:
            readings.append(cpu_seconds())
        return store.closes

    result = run_plan(
        spinning(), examples=store, isolate=isolate, should_pause=should_pause, should_abort=lambda: len(readings) > 7
    )
    assert result.outcome is Outcome.INTERRUPTED
    assert readings[-1] - readings[-4] < 0.02


def test_a_pause_does_not_count_towards_the_timeout(monkeypatch):
    polls, skipped, now = itertools.count(), [0], time.monotonic

    def should_pause():
        poll = next(polls)
        skipped[0] += 1000 if poll == 1 else 0
        return poll < 3

    monkeypatch.setattr("fl_client.engines.interruption.time.monotonic", lambda: now() + skipped[0])
    assert succeeded(run_plan(**files_of(DIGITS), timeout=500, should_pause=should_pause)).example_count == 1797


def test_an_exception_from_the_callback_is_the_hosts():
    polls = itertools.count()
    with pytest.raises(ZeroDivisionError):
        run_plan(spinning(), examples=numbers(1), should_pause=lambda: 1 / (2 - next(polls)))
