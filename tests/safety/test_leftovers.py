"""An aborted run leaves no file, whenever it is aborted and however long its computation outlives it."""

import random
import threading

import pytest

from fl_client import Outcome, run_plan
from fl_client.engines.interruption import WORKER_NAME
from fl_client.stores.formats.tfrecord import read_records
from tests.support.paths import DIGITS, files_of
from tests.support.plans import succeeded

EXAMPLES = list(read_records(DIGITS / "examples.tfrecord"))[:40]


def aborted_run(reads, stalls, **arguments):
    """Asks for an abort after so many reads. A store that stalls then holds the computation until the run is over."""
    due, returned = threading.Event(), threading.Event()

    def examples():
        yield from EXAMPLES[:reads]
        due.set()
        if stalls:
            returned.wait()
        yield from EXAMPLES[reads:]

    try:
        return run_plan(**files_of(DIGITS) | {"examples": examples}, should_abort=due.is_set, **arguments)
    finally:
        returned.set()


def wait_for_abandoned_computations():
    for thread in threading.enumerate():
        if thread.name == WORKER_NAME:
            thread.join(30)
            assert not thread.is_alive()


@pytest.mark.parametrize(
    ("engine", "isolate", "count"),
    [("lite", False, 150), ("tensorflow", False, 20), pytest.param("lite", True, 10, marks=pytest.mark.slow)],
)
def test_aborts_at_any_moment(engine, isolate, count, tmp_path, monkeypatch):
    seconds = succeeded(run_plan(**files_of(DIGITS) | {"examples": EXAMPLES}, engine=engine, isolate=isolate)).seconds
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "temporary"))
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    monkeypatch.chdir(tmp_path)
    # So that a stalled computation is abandoned at once, as one is on a busy machine.
    monkeypatch.setattr("fl_client.runner.SECONDS_FOR_A_STORE", 0)
    draw = random.Random(0)
    for _ in range(count):
        result = aborted_run(
            # After the last read, all that remains is to save.
            reads=draw.choice([draw.randrange(len(EXAMPLES)), len(EXAMPLES)]),
            stalls=draw.choice([False, True]),
            # A timeout also strikes before the first read, and while a child starts.
            timeout=draw.choice([None, None, draw.uniform(0, seconds)]),
            engine=engine,
            isolate=isolate,
            output=tmp_path / "update.ckp",
        )
        assert result.outcome is Outcome.INTERRUPTED
    wait_for_abandoned_computations()
    assert list(tmp_path.rglob("*")) == [tmp_path / "temporary"]
