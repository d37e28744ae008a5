"""isolate=True: the same results, and what would end the host ends only the child."""

import os
import signal
import time
from pathlib import Path

import pytest
import tensorflow as tf

from fl_client import CancelledError, Limits, Outcome, RunLabels, run_plan
from fl_client.engines.isolation import warm
from tests.support.cli import finish, python, start_command
from tests.support.paths import DIGITS, PLANS, ROOT, files_of
from tests.support.plans import Store, numbers, plan_of, spinning, succeeded, summing, total
from tests.support.processes import children_of, is_running
from tests.support.waiting import wait_until


@pytest.fixture(autouse=True)
def no_warm_children():
    warm.end_all()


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
    assert isolated.outcome is Outcome.TENSORFLOW_ERROR
    # A compiled parser lists fewer inputs, and this process may have compiled it.
    assert isolated.message.partition("): ")[2] == plain.message.partition("): ")[2] != ""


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


def test_an_abort_ends_the_child():
    before, store = children_of(os.getpid()), Store(numbers(1))
    assert (
        run_plan(spinning(), examples=store, should_abort=lambda: store.closes, isolate=True).outcome
        is Outcome.INTERRUPTED
    )
    assert children_of(os.getpid()) == before


@pytest.mark.parametrize("is_paused", [False, True])
def test_the_child_ends_with_its_host(tmp_path, is_paused):
    (plan := tmp_path / "plan.pb").write_bytes(spinning())
    code = "import sys, fl_client; read = []; examples = lambda: print(flush=True) or read.append(1) or [{'n': 1}]\n"
    code += (
        f"fl_client.run_plan(sys.argv[1], examples=examples, isolate=True, should_pause=lambda: {is_paused} and read)"
    )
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


def test_a_program_that_is_no_python_is_not_blamed_on_memory(monkeypatch, tmp_path):
    plan = summing()
    (program := tmp_path / "app").write_text("#!/bin/sh\necho unknown option >&2; exit 2")
    program.chmod(0o700)
    monkeypatch.setattr("sys.executable", str(program))
    result = run_plan(plan, examples=[], isolate=True)
    assert result.outcome is Outcome.INVALID_ARGUMENT
    assert "isolate the run: unknown option. Point sys.executable" in result.message


def children_after(plan, **arguments):
    run_plan(plan, **{"examples": numbers(1), "isolate": True} | arguments)
    return children_of(os.getpid())


def test_a_later_run_has_the_same_child_and_its_own_result(engine):
    children = children_after(summing(), engine=engine)
    later = succeeded(run_plan(summing(), examples=numbers(2, 3), engine=engine, isolate=True, timeout=99))
    assert (later.update, later.example_count) == ({"sum": 5}, 2)
    assert children_of(os.getpid()) == children


@pytest.mark.parametrize(
    "change", [{"plan": hoarding}, {"labels": RunLabels(population="other")}, {"limits": Limits(memory_bytes=1 << 30)}]
)
def test_no_child_serves_two_purposes(change):
    first = children_after(summing())
    plan = change.get("plan", summing)()
    assert len(children_after(plan, **{k: v for k, v in change.items() if k != "plan"}) - first) == 1


def test_a_child_whose_run_has_failed_is_not_kept():
    before = children_of(os.getpid())
    children_after(summing())
    assert children_after(summing(), examples=[b"\xff"]) == before


def test_a_warm_child_that_was_killed_is_replaced():
    before = children_of(os.getpid())
    (child,) = children_after(summing()) - before
    os.kill(child, signal.SIGKILL)
    os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
    assert succeeded(run_plan(summing(), examples=numbers(4), isolate=True)).update == {"sum": 4}


def test_warm_children_are_few_and_end(monkeypatch):
    before = children_of(os.getpid())
    for name in "abc":
        children = children_after(summing(), labels=RunLabels(population=name))
    assert len(children - before) == warm.MOST_CHILDREN
    warm.end_all()
    monkeypatch.setattr(warm, "IDLE_SECONDS", 0.01)
    children_after(summing())
    wait_until(lambda: children_of(os.getpid()) == before)


def test_a_fork_leaves_the_warm_child_to_its_parent(tmp_path):
    (plan := tmp_path / "plan.pb").write_bytes(summing())
    code = """
import os, sys, fl_client
def total(n):
    return fl_client.run_plan(sys.argv[1], examples=[{"n": n}], isolate=True, timeout=60).update["sum"]
total(1)
if not os.fork():
    sys.exit(int(total(2)))
print(os.waitstatus_to_exitcode(os.wait()[1]), total(3))
"""
    assert finish(python(code, plan, cwd=ROOT)).out.split() == ["2", "3"]


@plan_of
def borrowing(feeds):
    """Ops that run on libraries which are imported only on demand, so inside the sandbox."""
    number = total(feeds.numbers())
    text = tf.strings.as_string(number)
    return {
        "TensorFlow": tf.math.zeta(tf.cast(number, tf.float32), 1.0),
        "re2": tf.strings.regex_replace(text, "3", "three"),
        "siphash": tf.strings.to_hash_bucket_strong(text, 1000, [1, 2]),
    }


def test_libraries_that_are_imported_late():
    plain, isolated = (run_plan(borrowing(), examples=numbers(3), isolate=flag, threads=1) for flag in (False, True))
    assert succeeded(isolated).update == succeeded(plain).update


@pytest.mark.parametrize(
    ("pipeline", "reads"),
    [
        (lambda examples: examples.batch(4).take(2), 8),
        (lambda examples: examples.take(7).shuffle(3, seed=1).batch(4).repeat(2), 14),
        (lambda examples: examples.filter(lambda x: x != "").batch(3).repeat().take(9), 26),
        (lambda examples: examples.take_while(lambda x: x == "").batch(4), 1),
    ],
)
def test_fetching_many_at_once_reads_no_example_more(pipeline, reads):
    plan = plan_of(lambda feeds: {"n": total(pipeline(feeds.examples()).map(lambda x: tf.size(x, tf.int64)))})()
    plain, isolated = (succeeded(run_plan(plan, examples=numbers(*range(20)), isolate=flag)) for flag in (False, True))
    assert (isolated.update, isolated.example_count, plain.example_count) == (plain.update, reads, reads)


def test_a_memory_cap_without_isolation_brings_a_warning(caplog):
    succeeded(run_plan(summing(), examples=numbers(1), limits=Limits(memory_bytes=1)))
    assert "memory_bytes has no effect" in caplog.text
