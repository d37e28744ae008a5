"""The dataset layer's rules, on its own and through both engines."""

import contextlib
import errno
import itertools
import os
import threading
from concurrent import futures

import numpy as np
import pytest
import tensorflow as tf

import fl_client
from fl_client import Outcome, run_plan
from fl_client.authoring.custom_ops import external_dataset
from fl_client.common.errors import ExampleIteratorError, KernelError
from fl_client.common.limits import Limits
from fl_client.common.tensors import string_scalar, tensor_to_proto
from fl_client.datasets import registry
from fl_client.datasets.provider import DatasetProvider
from tests.support.plans import URI, Store, edited, numbers, plan_of, succeeded, summing, total
from tests.support.tables import runner_data

SELECTOR = fl_client.ExampleSelector(collection_uri=URI)


def provider_of(*factories):
    provider = DatasetProvider(threading.Event(), Limits())
    provider.serve(factories)
    return provider


def test_tokens_are_fresh_and_expire_on_every_way_out():
    provider = provider_of()
    with (
        contextlib.suppress(ZeroDivisionError),
        registry.registered(provider) as first,
        registry.registered(provider_of()) as second,
    ):
        assert (len(first), first != second, registry.resolve(first)) == (16, True, provider)
        raise ZeroDivisionError
    for token in (first, second):
        with pytest.raises(KernelError, match="its run has ended"):
            registry.resolve(token)


def test_an_iterator_stays_at_its_end_even_if_its_source_revives():
    items = [b"a"]
    store = Store(items)
    iterator = provider_of(store).open(SELECTOR)
    assert list(iterator) == [b"a"]
    items.append(b"b")
    assert list(iterator) == []
    iterator.close()
    assert store.closes == 1


def test_threads_share_an_iterator_without_loss_or_repeats():
    items = [b"%d" % number for number in range(5000)]
    provider = provider_of(Store(items))
    iterator = provider.open(SELECTOR)
    with futures.ThreadPoolExecutor(8) as pool:
        parts = list(pool.map(list, [iterator] * 8))
    assert sorted(itertools.chain(*parts)) == sorted(items)
    assert provider.collections()[URI].example_count == len(items)


def test_the_first_error_outlives_later_successes_ends_and_errors():
    provider = provider_of(Store([TimeoutError(), b"x"], uri=URI), Store([b"y"], uri="ok"))
    failing = provider.open(SELECTOR)
    for _ in range(2):
        with pytest.raises(ExampleIteratorError, match="TimeoutError"):
            next(failing)
    assert list(provider.open(fl_client.ExampleSelector(collection_uri="ok"))) == [b"y"]
    provider.open(fl_client.ExampleSelector(collection_uri="nowhere"))
    assert "TimeoutError" in str(provider.error)


def test_a_failing_close_is_only_a_warning(caplog):
    def examples():
        try:
            yield b"a"
        finally:
            raise OSError("private")

    store = Store([])
    store.create_iterator = lambda selector: examples()
    iterator = provider_of(store).open(SELECTOR)
    next(iterator)
    iterator.close()
    assert "OSError" in caplog.text
    assert "private" not in caplog.text


@pytest.mark.parametrize(("token", "problem"), [(bytes(16), "unknown"), (b"short", "has 16 bytes, but this one has 5")])
def test_a_bad_token_fails_the_computation(engine, token, problem):
    def feed_constant(plan):
        spec = plan.phase.tensorflow_spec
        spec.constant_inputs[spec.dataset_token_tensor_name].CopyFrom(tensor_to_proto(string_scalar(token)))
        spec.dataset_token_tensor_name = ""

    result = run_plan(edited(summing(), feed_constant), examples=numbers(1), engine=engine)
    assert result.outcome is Outcome.TENSORFLOW_ERROR
    assert problem in result.message
    assert "ExternalDataset" in result.message


@plan_of
def bad_selector(feeds):
    return {"count": external_dataset(feeds.token, b"\xff\xff").reduce(0, lambda count, _: count + 1)}


def test_a_malformed_selector_fails_the_computation(engine):
    result = run_plan(bad_selector(), examples=numbers(1), engine=engine)
    assert (result.outcome, "ExampleSelector" in result.message) == (Outcome.TENSORFLOW_ERROR, True)


def test_concurrent_runs_see_only_their_own_data(engine):
    plan, barrier = fl_client.load_plan(summing()), threading.Barrier(4, timeout=60)

    def run(value):
        def examples():
            barrier.wait()
            yield from numbers(*[value] * 50)

        return succeeded(run_plan(plan, examples=examples, engine=engine, threads=2)).update["sum"]

    with futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run, [1, 2, 3, 4])) == [50, 100, 150, 200]


@plan_of
def two_collections(feeds):
    return {"twice": total(feeds.numbers().repeat(2)), "other": total(feeds.numbers("app:/other"))}


def test_each_pass_asks_the_first_fitting_factory_and_is_counted_by_uri(engine):
    other, first, shadowed = Store(numbers(7), uri="app:/other"), Store(numbers(1, 2, 3)), Store([])
    result = succeeded(run_plan(two_collections(), examples=[other, first, shadowed], engine=engine))
    size = len(numbers(1)[0])
    assert result.update == {"twice": 12, "other": 7}
    assert (first.selectors, first.closes, shadowed.selectors) == ([SELECTOR] * 2, 2, [])
    assert (result.example_count, result.example_bytes) == (7, 7 * size)
    counts = {uri: (stats.example_count, stats.example_bytes) for uri, stats in result.collections.items()}
    assert counts == {URI: (6, 6 * size), "app:/other": (1, size)}


LONG_URI = "app:///numbers"


@plan_of
def both_spellings(feeds):
    return {"sum": total(feeds.numbers(LONG_URI)), "again": total(feeds.numbers(URI))}


@pytest.mark.parametrize("uri", [URI, LONG_URI])
@pytest.mark.parametrize("kind", ["table", "factory", "file"])
def test_two_spellings_name_one_collection(tmp_path, kind, uri):
    (path := tmp_path / "a.pb").write_bytes(runner_data(**{uri.removeprefix("app:/"): numbers(1, 2)}))
    examples = {"table": {uri: {"n": ["1", "2.0"]}}, "factory": Store(numbers(1, 2), uri=uri), "file": path}[kind]
    result = succeeded(run_plan(both_spellings(), examples=examples))
    assert result.update == {"sum": 3, "again": 3}
    assert [stats.example_count for stats in result.collections.values()] == [4]


@pytest.mark.parametrize("uri", ["app://numbers", "app://other.app/numbers", "app:////numbers", "simulation:/numbers"])
def test_other_uris_name_other_collections(uri):
    assert "no source serves" in run_plan(summing(), examples={uri: numbers(1)}).message


def test_a_collection_cannot_be_given_twice():
    assert "twice" in run_plan(summing(), examples={URI: numbers(1), LONG_URI: numbers(2)}).message


def test_a_factory_can_stay_out_of_the_stats(engine):
    stores = [Store(numbers(7), uri="app:/other", counted=False), Store(numbers(1))]
    result = succeeded(run_plan(two_collections(), examples=stores, engine=engine))
    assert (result.update["other"], result.example_count, list(result.collections)) == (7, 2, [URI])


@plan_of
def first_four(feeds):
    return {"count": feeds.examples().batch(2).take(2).reduce(0, lambda count, batch: count + tf.size(batch))}


@plan_of
def first_by_iterator(feeds):
    return {"first": tf.function(lambda: next(iter(feeds.numbers())))()}


@pytest.mark.parametrize(("plan", "reads"), [(first_four, 4), (first_by_iterator, 1)])
def test_nothing_is_read_ahead_and_an_unfinished_source_is_closed_once(engine, plan, reads):
    store = Store(itertools.cycle(numbers(5)))
    result = succeeded(run_plan(plan(), examples=store, engine=engine))
    assert (store.reads, store.closes, result.example_count) == (reads, 1, reads)


@plan_of
def nested_dataset(feeds):
    return {"sum": total(tf.data.Dataset.range(3).flat_map(lambda _: feeds.numbers()))}


def test_a_dataset_inside_a_function(engine):
    assert succeeded(run_plan(nested_dataset(), examples=numbers(1, 2), engine=engine)).update == {"sum": 9}


def test_a_store_error_is_the_outcome_with_its_cause(engine):
    error = OSError(errno.EIO, "the disk is gone")
    store = Store([*numbers(1, 2), error])
    result = run_plan(summing(), examples=store, engine=engine)
    assert (result.outcome, result.cause, result.update) == (Outcome.EXAMPLE_ITERATOR_ERROR, error, {})
    assert f"OSError ({os.strerror(errno.EIO).lower()})" in result.message
    assert (store.closes, result.example_count) == (1, 2)


def test_a_cancelled_store_interrupts(engine):
    store = Store([*numbers(1), fl_client.CancelledError("the user is back")])
    result = run_plan(summing(), examples=store, engine=engine)
    assert (result.outcome, result.message, store.closes) == (Outcome.INTERRUPTED, "A store cancelled the run.", 1)


def test_a_failing_computation_closes_its_source(engine):
    store = Store([b"\xff not an example", *numbers(1)])
    assert run_plan(summing(), examples=store, engine=engine).outcome is Outcome.TENSORFLOW_ERROR
    assert store.closes == 1


def failing_creation():
    raise PermissionError("locked")


@pytest.mark.parametrize(
    ("examples", "problem"),
    [
        ({"app:/else": []}, f"`examples={{{URI!r}: FILE}}`"),
        (None, "no source"),
        (failing_creation, "PermissionError"),
        ([7], "must be bytes"),
    ],
)
def test_a_source_that_cannot_start_is_an_iterator_error(engine, examples, problem):
    result = run_plan(summing(), examples=examples, engine=engine)
    assert (result.outcome, problem in result.message) == (Outcome.EXAMPLE_ITERATOR_ERROR, True)


@plan_of
def never_reads(feeds):
    return {"sum": total(feeds.numbers().take(0))}


def test_a_source_that_is_never_read_cannot_fail_the_run(engine):
    assert succeeded(run_plan(never_reads(), examples=failing_creation, engine=engine)).update == {"sum": np.int64(0)}


@plan_of
def ignoring_errors(feeds):
    return {"sum": total(feeds.numbers().ignore_errors())}


def test_a_graph_that_swallows_a_store_error_does_not_succeed():
    result = run_plan(
        ignoring_errors(), examples=Store([*numbers(1), OSError("gone")]), engine="tensorflow", timeout=60
    )
    assert result.outcome is Outcome.EXAMPLE_ITERATOR_ERROR
