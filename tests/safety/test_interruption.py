"""Whatever a plan is doing, an abort stops it. benchmarks/abort_latency.py measures how soon."""

import threading

import pytest

from benchmarks.abort_latency import ENDLESS, endless_plan
from fl_client import Outcome, run_plan
from fl_client.engines.interruption import WORKER_NAME
from tests.support.plans import Store, numbers


@pytest.mark.parametrize("name", ENDLESS)
def test_the_computation_itself_ends(name):
    plan, store, before = endless_plan(name), Store(numbers(3)), set(threading.enumerate())
    polls = iter(range(10**9))
    result = run_plan(plan, examples=store, should_abort=lambda: store.reads and next(polls) > 20)
    assert (result.outcome, store.closes) == (Outcome.INTERRUPTED, len(store.selectors))
    for thread in set(threading.enumerate()) - before:
        thread.join(20)
        assert (thread.name, thread.is_alive()) == (WORKER_NAME, False)


@pytest.mark.parametrize("isolate", [False, True])
@pytest.mark.parametrize("where", ["opening", "reading", "closing"])
def test_a_store_that_blocks_for_ever(where, isolate):
    stuck, released = threading.Event(), threading.Event()

    def block(step):
        if step == where:
            stuck.set()
            released.wait()

    class Examples:
        def __init__(self):
            block("opening")

        def __iter__(self):
            block("reading")
            yield from numbers(3)

        def close(self):
            block("closing")

    try:
        result = run_plan(endless_plan("a loop"), examples=Examples, should_abort=stuck.is_set, isolate=isolate)
        assert result.outcome is Outcome.INTERRUPTED
    finally:
        released.set()
        for thread in threading.enumerate():
            if thread.name == WORKER_NAME:
                thread.join(20)
