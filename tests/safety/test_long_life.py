"""A host runs plans for months, and several at once."""

import concurrent.futures
import gc
import itertools
import sys
import tracemalloc

import pytest

from fl_client import CancelledError, Limits, Outcome, run_plan
from fl_client.stores.formats.tfrecord import read_records
from tests.support.cli import finish, python
from tests.support.paths import DIGITS, PLANS, files_of
from tests.support.plans import Store, numbers, succeeded, summing
from tests.support.processes import count_of, resident_bytes

EXAMPLES = list(read_records(DIGITS / "examples.tfrecord"))


def every_kind_of_run(folder, engine):
    digits = files_of(DIGITS) | {"examples": EXAMPLES[:40], "output": folder / "update", "engine": engine}
    (folder / "a.csv").write_text("n\n1\nx\n")
    for number in itertools.count():
        reads = itertools.count()
        yield digits | {"state_dir": folder} if number % 10 == 0 else digits, Outcome.SUCCESS
        yield digits | {"timeout": 60, "threads": 2}, Outcome.SUCCESS
        yield digits | {"examples": Store([*EXAMPLES[:20], OSError()])}, Outcome.EXAMPLE_ITERATOR_ERROR
        yield digits | {"examples": Store([*EXAMPLES[:20], CancelledError()])}, Outcome.INTERRUPTED
        yield digits | {"examples": [*EXAMPLES[:20], b"\xff"]}, Outcome.TENSORFLOW_ERROR
        yield digits | {"checkpoint": b"junk"}, Outcome.INVALID_ARGUMENT
        yield digits | {"limits": Limits(output_bytes=9)}, Outcome.TENSORFLOW_ERROR
        yield digits | {"should_abort": lambda reads=reads: next(reads)}, Outcome.INTERRUPTED
        yield {"plan": summing(), "examples": folder / "a.csv", "engine": engine}, Outcome.EXAMPLE_ITERATOR_ERROR
        # A plan that is new each time, by a field that nobody knows.
        yield (
            {"plan": summing() + b"\xf8\x07" + bytes([number % 128]), "examples": [], "engine": engine},
            Outcome.SUCCESS,
        )


@pytest.mark.parametrize(("engine", "count"), [("lite", 1000), ("tensorflow", 60)])
@pytest.mark.slow
def test_many_runs_leak_nothing(engine, count, tmp_path, monkeypatch):
    summing()  # building it leaves TensorFlow's own temporary files
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    runs = every_kind_of_run(tmp_path, engine)

    def state_after(count):
        for arguments, outcome in itertools.islice(runs, count):
            assert run_plan(**arguments).outcome is outcome
        gc.collect()
        return count_of("task"), count_of("fd"), sys.getallocatedblocks(), resident_bytes()

    before, after = state_after(count // 5 + 60), state_after(count)
    threads, descriptors, blocks, memory = (new - old for old, new in zip(before, after, strict=True))
    assert (threads <= 0, descriptors <= 0, list(scratch.iterdir())) == (True, True, [])
    assert blocks < (1000 if engine == "lite" else 20 * count)
    assert memory < (8 if engine == "lite" else 30) << 20


@pytest.mark.parametrize("setting", ["pass", "gc.disable()", "gc.freeze()"])
def test_importing_leaves_the_hosts_collector_as_it_was(setting):
    state = "(gc.isenabled(), gc.get_threshold(), gc.get_freeze_count() > 0)"
    program = f"import gc; {setting}; before = {state}; import fl_client; print(before == {state})"
    assert finish(python(program)).out == "True\n"


@pytest.mark.slow
def test_a_run_leaves_its_arrays_to_no_garbage_collector():
    def held_after_a_run():
        succeeded(run_plan(**files_of(DIGITS)))
        return tracemalloc.get_traced_memory()[0]

    held_after_a_run()
    gc.disable()
    tracemalloc.start()
    try:
        held = [held_after_a_run() for _ in range(11)]
    finally:
        tracemalloc.stop()
        gc.enable()
    assert held[-1] - held[0] < 10 * 4000


def test_ten_times_the_examples_need_no_more_memory(engine):
    def peak(count):
        arguments = files_of(DIGITS) | {"examples": lambda: itertools.islice(itertools.cycle(EXAMPLES[:16]), count)}
        tracemalloc.start()
        try:
            assert succeeded(run_plan(**arguments, engine=engine)).example_count == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    _, few, many = map(peak, (800, 800, 8000))
    assert many < 1.1 * few


def test_eight_threads_run_different_plans(engine):
    jobs = [files_of(PLANS / name) for name in ("constant-inputs", "appended-slices", "secure-aggregation")]
    jobs += [files_of(DIGITS) | {"examples": EXAMPLES[start::9]} for start in range(3)]
    jobs += [{"plan": summing(), "examples": numbers(*range(count))} for count in (50, 70)]

    def update(job):
        return succeeded(run_plan(**job, engine=engine)).update_bytes

    alone = list(map(update, jobs))
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert list(pool.map(update, jobs * 4)) == alone * 4
    assert len(set(alone)) == 8
