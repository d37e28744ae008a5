"""run_plan's arguments, outcomes and output, on both engines."""

import gzip
import itertools
import threading
import time

import numpy as np
import pytest
import tensorflow as tf
import threadpoolctl

import fl_client
from fl_client import Outcome, run_plan
from fl_client.authoring.conversion import put_real_nodes
from fl_client.proto.plan_pb2 import ClientOnlyPlan, Plan
from fl_client.stores.formats.tfrecord import write_records
from fl_client.stores.tables.examples import example
from plans import graph_parts
from tests.support.paths import DIGITS, PLANS, assert_update_matches, files_of, shared_case
from tests.support.plans import URI, Feeds, Store, edited, numbers, plan_of, succeeded, summing, total

SECRET = 987654321


@pytest.mark.parametrize(
    ("name", "engine"),
    [
        *((f"android-{name}", "lite") for name in ("mlp-train", "mlp-eval", "cnn-train", "auc-train")),
        *(("android-auc-train", "tensorflow"), ("lstm-train", "lite"), ("mobile-convnet-train", "lite")),
    ],
)
def test_reference_case(name, engine):
    folder = shared_case(name)
    for _ in range(2):  # the second run starts from compiled programs
        result = succeeded(run_plan(**files_of(folder), engine=engine))
        assert_update_matches(result.update, dict(np.load(folder / "expected.npz")))


def test_the_reference_case_with_only_its_graph_def():
    folder = shared_case("android-auc-train")
    plan = Plan.FromString((folder / "plan.pb").read_bytes())
    plan.ClearField("client_tflite_graph_bytes")
    result = succeeded(run_plan(**files_of(folder) | {"plan": plan.SerializeToString()}, engine="lite"))
    assert_update_matches(result.update, dict(np.load(folder / "expected.npz")))


@pytest.mark.parametrize("name", ["appended-slices", "constant-inputs", "digits", "secure-aggregation"])
def test_a_graph_def_alone_gives_what_the_tflite_graph_gives(name):
    plan = edited(name, lambda plan: plan.ClearField("tflite_graph"))
    result = succeeded(run_plan(**files_of(PLANS / name) | {"plan": plan}, engine="lite"))
    assert_update_matches(result.update, succeeded(run_plan(**files_of(PLANS / name))).update)


@pytest.mark.needs("tensorflow")
def test_both_engines_train_the_digits_plan_alike():
    lite, tensorflow = (succeeded(run_plan(**files_of(DIGITS), engine=name)) for name in ("auto", "tensorflow"))
    assert (lite.engine, tensorflow.engine, lite.example_count) == ("lite", "tensorflow", 1797)
    assert lite.update["metrics/accuracy"] > 0.6
    assert_update_matches(lite.update, tensorflow.update)


def test_every_form_of_plan(tmp_path):
    want = succeeded(run_plan(**files_of(DIGITS))).update
    (tmp_path / "plan.gz").write_bytes(gzip.compress((DIGITS / "server_plan.pb").read_bytes()))
    client_only = (DIGITS / "plan.pb").read_bytes()
    for plan in (
        client_only,
        gzip.compress(client_only),
        fl_client.load_plan(client_only),
        str(DIGITS / "server_plan.pb"),
        tmp_path / "plan.gz",
    ):
        assert_update_matches(succeeded(run_plan(**{**files_of(DIGITS), "plan": plan})).update, want)


def test_auto_falls_back_to_the_graph_def():
    plan = edited(summing(), lambda plan: plan.ClearField("tflite_graph"))
    assert succeeded(run_plan(plan, examples=numbers(2))).engine == "lite"
    assert succeeded(run_plan(plan, examples=numbers(2), engine="lite", isolate=True)).update == {"sum": 2}
    assert (
        "no GraphDef" in run_plan(edited(summing(), lambda plan: plan.ClearField("graph")), engine="tensorflow").message
    )


def test_auto_leaves_to_tensorflow_what_our_runtime_cannot_run():
    with tf.Graph().as_default() as graph:
        feeds = Feeds()
        _, doubled = while_loop_v1(lambda i, _: i < 3, lambda i, x: (i + 1, 2 * x), (0, total(feeds.numbers())))
        save = graph_parts.save(feeds.output_path, {"sum": doubled}, "save")
    put_real_nodes(graph_def := graph.as_graph_def())
    plan = ClientOnlyPlan(graph=graph_def.SerializeToString(), phase=feeds.phase([save])).SerializeToString()
    result = succeeded(run_plan(plan, examples=numbers(2)))
    assert (result.engine, result.update) == ("tensorflow", {"sum": 16})
    assert "tensorflow" in run_plan(plan, examples=numbers(2), engine="lite").message


def while_loop_v1(*arguments):
    tf.compat.v1.disable_control_flow_v2()
    try:
        return tf.while_loop(*arguments)
    finally:
        tf.compat.v1.enable_control_flow_v2()


def test_every_form_of_examples(tmp_path, engine):
    items, path = numbers(1, 2, 3), tmp_path / "numbers.tfrecord"
    write_records(path, items)
    plain = [path, str(path), [path], items, tuple(map(bytearray, items)), lambda: iter(items), Store(items)]
    for examples in [*plain, *({URI: source} for source in plain), [Store(items)], iter(items)]:
        assert succeeded(run_plan(summing(), examples=examples, engine=engine)).update == {"sum": 6}


@plan_of
def two_passes(feeds):
    return {"sum": total(feeds.numbers().repeat(2))}


def test_a_spent_iterator_does_not_pass_for_an_empty_store():
    result = run_plan(two_passes(), examples=iter(numbers(1)))
    assert (result.outcome, "only once" in result.message) == (Outcome.EXAMPLE_ITERATOR_ERROR, True)


@plan_of
def doubling(feeds):
    return {"w": feeds.restore(w=np.zeros((2, 3), np.float32))["w"] * 2}


def test_every_form_of_checkpoint(tmp_path, engine):
    weights = {"w": np.arange(6, dtype=np.float32).reshape(2, 3)}
    awkward, light = tmp_path / "in [1] ü.ckp", tmp_path / "fcv1.ckp"
    fl_client.write_checkpoint(awkward, weights)
    fl_client.write_checkpoint(light, weights, format="fcv1")
    for checkpoint in (weights, awkward, str(awkward), awkward.read_bytes(), light):
        result = succeeded(run_plan(doubling(), checkpoint=checkpoint, output=tmp_path / "out [2].ckp", engine=engine))
        np.testing.assert_array_equal(result.update["w"], weights["w"] * 2)
        assert (tmp_path / "out [2].ckp").read_bytes() == result.update_bytes


def test_the_callers_arrays_are_not_trained_in_place():
    checkpoint = fl_client.read_checkpoint(DIGITS / "checkpoint.ckp")
    succeeded(run_plan(**{**files_of(DIGITS), "checkpoint": checkpoint}))
    np.testing.assert_equal(checkpoint, fl_client.read_checkpoint(DIGITS / "checkpoint.ckp"))


@pytest.mark.parametrize(
    ("checkpoint", "problem"),
    [
        ({}, "no tensor 'w'"),
        ({"w": np.zeros((2, 3))}, "'w' is float64[2,3]"),
        ({"w": np.zeros((2, 4), np.float32)}, "'w' is float32[2,4]"),
        ({"w": np.zeros((3, 2), np.float32)}, "'w' is float32[3,2]"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_named(engine, checkpoint, problem):
    result = run_plan(doubling(), checkpoint=checkpoint, engine=engine)
    assert (result.outcome, problem in result.message, "float32[2,3]" in result.message) == (
        Outcome.TENSORFLOW_ERROR,
        True,
        True,
    )


def test_a_bias_that_would_broadcast_is_refused():
    arguments = files_of(shared_case("android-mlp-train"))
    checkpoint = fl_client.read_checkpoint(arguments["checkpoint"]) | {"client/0/trainable/1": np.zeros(1, np.float32)}
    assert "'client/0/trainable/1' is float32[1]" in run_plan(**{**arguments, "checkpoint": checkpoint}).message


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({"plan": "nowhere.pb"}, "nowhere.pb: no such file"),
        ({"plan": b""}, "it is empty"),
        ({"plan": DIGITS / "checkpoint.ckp"}, "it is a checkpoint"),
        ({"plan": gzip.compress(b"x" * 99)[:-5]}, "gzip"),
        ({"plan": 7}, "not int"),
        ({"checkpoint": None}, "`checkpoint=FILE`"),
        ({"checkpoint": "nowhere.ckp"}, "nowhere.ckp: no such file"),
        ({"checkpoint": DIGITS / "plan.pb"}, "not a TF v1 or FCv1 checkpoint"),
        ({"checkpoint": {"w": [[1], [2, 3]]}}, "'w' is not a rectangular array"),
        ({"checkpoint": 7}, "not int"),
        ({"examples": 7}, "it is int"),
        ({"examples": b"one example"}, "it is bytes"),
        ({"output": "no/such/folder/update.ckp"}, "no folder"),
        ({"output": DIGITS}, "output is a file"),
        ({"inputs": DIGITS}, "local-compute"),
        ({"engine": "gpu"}, "'gpu'"),
        ({"threads": 0}, "threads"),
        ({"timeout": -1}, "timeout"),
        ({"timeout": "soon"}, "timeout"),
    ],
)
def test_a_bad_argument_is_an_outcome(arguments, problem):
    result = run_plan(**files_of(DIGITS) | arguments)
    assert result.outcome is Outcome.INVALID_ARGUMENT
    assert problem in result.message


@pytest.mark.parametrize(("field", "engine"), [("tflite_graph", "lite"), ("graph", "tensorflow")])
def test_a_damaged_graph_is_a_computation_error(field, engine):
    plan = edited(summing(), lambda plan: setattr(plan, field, getattr(plan, field)[:300]))
    result = run_plan(plan, examples=numbers(1), engine=engine)
    assert (result.outcome, "cannot be read" in result.message) == (Outcome.TENSORFLOW_ERROR, True)


def test_a_damaged_session_config_is_a_computation_error():
    plan = edited(summing(), lambda plan: setattr(plan.tensorflow_config_proto, "value", b"\xff"))
    assert run_plan(plan, examples=numbers(1), engine="tensorflow").outcome is Outcome.TENSORFLOW_ERROR


@plan_of
def looking_up(feeds):
    return {"sum": total(feeds.numbers().map(lambda n: tf.gather(tf.range(3, dtype=tf.int64), n, name="lookup")))}


@pytest.mark.parametrize("good_examples", [0, 5])
def test_a_failure_names_node_op_dtypes_and_shapes_but_no_value(engine, good_examples, capfd):
    result = run_plan(looking_up(), examples=numbers(*[1] * good_examples, SECRET), engine=engine)
    assert result.outcome is Outcome.TENSORFLOW_ERROR
    for part in ("lookup", "gather", "int64[3], int64[]", "[0, 3)"):
        assert part in result.message.lower()
    assert str(SECRET) not in result.message + "".join(capfd.readouterr())


@plan_of
def parsing_text(feeds):
    return {"sum": total(feeds.examples().map(lambda text: tf.strings.to_number(text, tf.int64)))}


@pytest.mark.parametrize(
    ("plan", "item", "problem"),
    [
        (summing, b"\xffsecret", "example"),
        (summing, example(other="secret"), "n"),
        (summing, example(n="secret"), "n"),
        (summing, example(n=[SECRET, SECRET]), "n"),
        (parsing_text, b"secret", "number"),
    ],
)
def test_a_bad_example_is_not_quoted(engine, plan, item, problem, tmp_path, capfd):
    result = run_plan(plan(), examples=[item], engine=engine, state_dir=tmp_path)
    assert result.outcome is Outcome.TENSORFLOW_ERROR
    assert problem in result.message.lower().rpartition("): ")[2]
    said = (result.message + "".join(capfd.readouterr())).encode() + (tmp_path / "opstats.db").read_bytes()
    assert b"secret" not in said.replace(str(tmp_path).encode(), b"")
    assert b"%d" % SECRET not in said


@plan_of
def reading_past_the_end(feeds):
    return {"first": tf.function(lambda: next(iter(feeds.numbers())))()}


def test_a_graph_def_may_end_by_running_out_of_examples():
    result = succeeded(run_plan(reading_past_the_end(), examples=[], engine="tensorflow"))
    assert (result.update, result.message) == ({}, "The plan saved no tensors.")
    assert run_plan(reading_past_the_end(), examples=[], engine="lite").outcome is Outcome.TENSORFLOW_ERROR


@plan_of
def saving_then_reading(feeds):
    early = tf.raw_ops.SaveSlices(filename=feeds.output_path, tensor_names=["early"], shapes_and_slices=[""], data=[1])
    with tf.control_dependencies([early]):
        return {"sum": total(feeds.numbers())}


@pytest.mark.parametrize("failure", [OSError(), fl_client.CancelledError(), b"\xff"])
def test_only_success_touches_the_output(engine, failure, tmp_path):
    (existing := tmp_path / "old.ckp").write_bytes(b"old")
    for output in (existing, tmp_path / "new.ckp"):
        assert (
            run_plan(saving_then_reading(), examples=Store([failure]), output=output, engine=engine).outcome
            is not Outcome.SUCCESS
        )
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"old.ckp": b"old"}


def test_an_abort_before_the_run_opens_nothing(engine):
    store = Store([])
    assert run_plan(summing(), examples=store, should_abort=lambda: True, engine=engine).outcome is Outcome.INTERRUPTED
    assert store.selectors == []


def test_an_abort_stops_an_endless_store_and_closes_it(engine):
    store = Store(itertools.cycle(numbers(1)))
    result = run_plan(summing(), examples=store, should_abort=lambda: store.reads > 20, engine=engine)
    assert (result.outcome, store.closes, result.example_count > 20) == (Outcome.INTERRUPTED, 1, True)


def test_an_abort_during_a_short_run_still_withholds_the_update(engine):
    store = Store(numbers(1, 2))
    result = run_plan(summing(), examples=store, should_abort=lambda: store.reads > 0, engine=engine)
    assert (result.outcome, result.update) == (Outcome.INTERRUPTED, {})


@plan_of
def endless_loop(feeds):
    return {"never": tf.while_loop(lambda n: n > -1, lambda n: [n + 1], [total(feeds.numbers())])[0]}


@plan_of
def endless_dataset(feeds):
    return {"never": total(feeds.numbers().cache().repeat().filter(lambda n: n < 0))}


@pytest.mark.parametrize("plan", [endless_loop, endless_dataset])
def test_a_timeout_stops_an_endless_computation(engine, plan):
    result = run_plan(plan(), examples=numbers(1), timeout=0.5, engine=engine)
    assert (result.outcome, "timeout of 0.5 s" in result.message) == (Outcome.INTERRUPTED, True)
    wait_for_workers()


def wait_for_workers():
    for thread in threading.enumerate():
        if thread.name == "fl-client-run":
            thread.join(30)
            assert not thread.is_alive()


def test_a_blocked_store_cannot_hold_up_an_abort(engine):
    release = threading.Event()
    store = Store([lambda: release.wait(60) and numbers(1)[0]])
    result = run_plan(summing(), examples=store, should_abort=lambda: store.reads > 0, engine=engine)
    assert (result.outcome, store.closes) == (Outcome.INTERRUPTED, 0)
    release.set()
    wait_for_workers()
    assert store.closes == 1


@pytest.mark.parametrize("error", [KeyboardInterrupt, LookupError])
def test_the_hosts_own_exception_stops_the_run_and_reaches_the_host(engine, error):
    store = Store(itertools.cycle(numbers(1)))

    def should_abort():
        if store.reads:
            raise error

    with pytest.raises(error):
        run_plan(summing(), examples=store, should_abort=should_abort, engine=engine)
    wait_for_workers()
    assert store.closes == 1


def test_progress_is_reported_on_the_calling_thread(engine):
    seen = []

    def examples():
        while not any(count for count, _ in seen):
            yield numbers(1)[0]
            time.sleep(0.001)

    succeeded(
        run_plan(
            summing(),
            examples=examples,
            engine=engine,
            on_progress=lambda n: seen.append((n, threading.current_thread())),
        )
    )
    assert {thread for _, thread in seen} == {threading.current_thread()}


def test_the_thread_limit_holds_for_the_run_alone():
    def blas_threads():
        pools = threadpoolctl.threadpool_info()
        return [pool["num_threads"] for pool in pools if pool["user_api"] == "blas" and "numpy" in pool["filepath"]]

    before, during = blas_threads(), []
    succeeded(run_plan(summing(), examples=lambda: during.extend(blas_threads()) or [], threads=1))
    assert (during, blas_threads()) == ([1] * len(before), before)


@plan_of
def taking_logarithms(feeds):
    logarithms = feeds.numbers().map(lambda n: tf.sqrt(tf.math.log(tf.cast(n, tf.float32), "culprit") + 1))
    return {"sum": logarithms.reduce(0.0, lambda so_far, x: so_far + x)}


def test_check_numerics_names_the_first_op(engine):
    arguments = {"plan": taking_logarithms(), "engine": engine}
    assert np.isnan(succeeded(run_plan(**arguments, examples=numbers(1, 2, 3, 0))).update["sum"])
    succeeded(run_plan(**arguments, examples=numbers(1, 2), check_numerics=True))
    result = run_plan(**arguments, examples=numbers(1, 2, 3, 0), check_numerics=True)
    assert result.outcome is Outcome.TENSORFLOW_ERROR
    assert all(part in result.message.lower() for part in ("culprit", "(log)", "nan or infinity"))
