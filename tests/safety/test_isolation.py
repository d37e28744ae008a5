"""isolate=True: the same results, and what would end the host ends only the child."""

import os
import signal
import time
from pathlib import Path

import pytest
import tensorflow as tf

from fl_client import CancelledError, Limits, Outcome, run_plan
from tests.support.cli import finish, python, start_command
from tests.support.paths import DIGITS, PLANS, ROOT, files_of
from tests.support.plans import Store, numbers, plan_of, succeeded, summing, total
from tests.support.processes import children_of, is_running
from tests.support.waiting import wait_until


def test_the_result_is_the_same(engine):
    plain, isolated = (succeeded(run_plan(**files_of(DIGITS), engine=engine, isolate=flag)) for flag in (False, True))
    assert (isolated.update_bytes, isolated.example_count) == (plain.update_bytes, 1797)


@pytest.mark.parametrize("kind", ["eligibility", "secure-aggregation", "constant-inputs", "direct-query"])
def test_every_kind_of_plan(kind):
    plain, isolated = (succeeded(run_plan(**files_of(PLANS / kind), isolate=flag)) for flag in (False, True))
    assert (isolated.update_bytes, isolated.eligibility) == (plain.update_bytes, plain.eligibility)
    assert [x.values.tolist() for x in isolated.secure_tensors.values()] == [
        x.values.tolist() for x in plain.secure_tensors.values()
    ]


def test_the_command(tmp_path):
    output = finish(start_command("run-plan", PLANS / "local-compute/plan.pb", "--isolate", cwd=tmp_path))
    assert (output.code, (tmp_path / "output/count.txt").read_text()) == (0, "3")


def test_stores_stay_in_the_host_and_are_read_lazily():
    plan = plan_of(lambda feeds: {"sum": total(feeds.numbers().take(2))})()
    store = Store([lambda: numbers(os.getpid())[0]] * 9)
    assert succeeded(run_plan(plan, examples=store, isolate=True)).update == {"sum": 2 * os.getpid()}
    assert (store.reads, store.closes) == (2, 1)


def test_failures_keep_their_outcomes():
    error = OSError("gone")
    result = run_plan(summing(), examples=Store([*numbers(1), error]), isolate=True)
    assert (result.outcome, result.cause, result.example_count) == (Outcome.EXAMPLE_ITERATOR_ERROR, error, 1)
    assert run_plan(summing(), examples=Store([CancelledError()]), isolate=True).outcome is Outcome.INTERRUPTED
    plain, isolated = (run_plan(summing(), examples=[b"\xff"], isolate=flag) for flag in (False, True))
    assert (isolated.outcome, isolated.message) == (Outcome.TENSORFLOW_ERROR, plain.message)


@pytest.mark.parametrize("number", [signal.SIGSEGV, signal.SIGABRT, signal.SIGKILL])
def test_a_crash_is_an_outcome(number, tmp_path):
    before = children_of(os.getpid())

    def crash():
        (child,) = children_of(os.getpid()) - before
        os.kill(child, number)
        return numbers(1)[0]

    (output := tmp_path / "update").write_text("older")
    result = run_plan(summing(), examples=(store := Store([crash, *numbers(2)])), output=output, isolate=True)
    assert (result.outcome, number.name in result.message) == (Outcome.TENSORFLOW_ERROR, True)
    assert (output.read_text(), store.closes, children_of(os.getpid())) == ("older", 1, before)


@plan_of
def hoarding(feeds):
    """Each tensor is small enough; all of them are not."""
    blocks = feeds.numbers().map(lambda n: tf.fill([1 << 20], n)).cache()
    return {"sum": total(blocks.map(tf.reduce_max))}


def test_the_memory_cap(engine):
    arguments = {"engine": engine, "isolate": True, "limits": Limits(memory_bytes=400 << 20)}
    succeeded(run_plan(hoarding(), examples=numbers(*range(5)), **arguments))
    result = run_plan(hoarding(), examples=numbers(*range(200)), **arguments)
    assert (result.outcome, result.example_count < 60) == (Outcome.TENSORFLOW_ERROR, True)
    assert "memory_bytes" in result.message


@plan_of
def spinning(feeds):
    return {"n": tf.while_loop(lambda n: n > 0, lambda n: n % 5 + 1, [total(feeds.numbers())])[0]}


def test_an_abort_ends_the_child():
    before, store = children_of(os.getpid()), Store(numbers(1))
    assert (
        run_plan(spinning(), examples=store, should_abort=lambda: store.closes, isolate=True).outcome
        is Outcome.INTERRUPTED
    )
    assert children_of(os.getpid()) == before


def test_the_child_ends_with_its_host(tmp_path):
    (plan := tmp_path / "plan.pb").write_bytes(spinning())
    code = "import sys, fl_client; examples = lambda: print(flush=True) or [{'n': 1}]\n"
    code += "fl_client.run_plan(sys.argv[1], examples=examples, isolate=True)"
    with python(code, plan, cwd=ROOT) as host:
        host.stdout.readline()
        (child,) = children_of(host.pid)
        assert "Max core file size        0 " in Path(f"/proc/{child}/limits").read_text()
        time.sleep(0.2)
        host.kill()
    wait_until(lambda: not is_running(child))


def test_a_missing_interpreter_is_named(monkeypatch):
    plan = summing()
    monkeypatch.setattr("sys.executable", "/no/python")
    assert "Point sys.executable" in run_plan(plan, examples=[], isolate=True).message
