"""Whole plans' GraphDefs, the clients' and the servers', on our runtime and on TensorFlow."""

import attrs
import keras
import numpy as np
import pytest
import tensorflow as tf

import fl_client
from fl_client.cli.inspection import inspect_plan
from fl_client.engines.options import RunOptions
from fl_client.proto import plan_pb2
from fl_client.runtime.resolver import Support
from fl_client.server.server_plan import load_server_plan
from tests.support import models
from tests.support.paths import DIGITS, PLANS, assert_update_matches, files_of, shared_case
from tests.support.plans import edited, succeeded
from tests.support.runtime import assert_same

pytestmark = pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask")


def on_both_engines(plan, **arguments):
    """The results of a plan that has lost its TFLite graph: ours, then TensorFlow's."""
    return [succeeded(fl_client.run_plan(plan, engine=engine, **arguments)) for engine in ("lite", "tensorflow")]


def without_tflite(plan):
    return edited(plan, lambda message: message.ClearField("tflite_graph"))


def tensors_of(result):
    return {**result.update, **{name: secure.values for name, secure in result.secure_tensors.items()}}


def assert_same_tensors(got, want):
    assert sorted(got) == sorted(want)
    for name in want:
        assert_same(got[name], want[name], 1e-4)


@pytest.mark.parametrize("name", ["appended-slices", "constant-inputs", "digits", "secure-aggregation"])
def test_federated_plans(name):
    ours, theirs = on_both_engines(**files_of(PLANS / name) | {"plan": without_tflite(name)})
    assert_same_tensors(tensors_of(ours), tensors_of(theirs))


def test_the_eligibility_plan():
    ours, theirs = on_both_engines(**files_of(PLANS / "eligibility") | {"plan": without_tflite("eligibility")})
    assert ours.eligibility == theirs.eligibility is not None


def test_the_local_plan(tmp_path):
    folder = PLANS / "local-compute"
    for engine in ("lite", "tensorflow"):
        arguments = {"examples": folder / "examples.tfrecord", "inputs": folder / "input", "output": tmp_path / engine}
        succeeded(fl_client.run_plan(without_tflite("local-compute"), engine=engine, **arguments))
    ours, theirs = ({f.name: f.read_bytes() for f in (tmp_path / each).iterdir()} for each in ("lite", "tensorflow"))
    assert ours == theirs != {}


def test_androids_client_graph():
    folder = shared_case("android-auc-train")
    plan = plan_pb2.Plan.FromString((folder / "plan.pb").read_bytes())
    plan.ClearField("client_tflite_graph_bytes")
    ours, theirs = on_both_engines(**files_of(folder) | {"plan": plan.SerializeToString()})
    assert_update_matches(ours.update, theirs.update)


@pytest.mark.parametrize("family", models.FAMILIES)
def test_keras_models(family, tmp_path):
    keras.utils.set_random_seed(1)
    model = family()
    loss, optimizer = keras.losses.SparseCategoricalCrossentropy(from_logits=True), keras.optimizers.Adam(epsilon=0.1)
    built = fl_client.build_plan(model, loss=loss, output=tmp_path, optimizer=optimizer, batch_size=4)
    examples = models.serialized(models.random_rows(model, 14))
    plan = fl_client.load_plan(without_tflite(built.plan.read_bytes()))
    ours, theirs = on_both_engines(plan, examples=examples, checkpoint=built.checkpoint)
    assert {op["kernel"] for op in inspect_plan(plan, fl_client.Limits())["ops"]} == {Support.NATIVE.value}
    assert_update_matches(ours.update, theirs.update)


def seeded(content):
    """With seeds for its noise, so that both runtimes draw the same."""
    graph_def = tf.compat.v1.GraphDef.FromString(content)
    for number, node in enumerate(graph_def.node, 1):
        if node.op == "RandomStandardNormal":
            node.attr["seed"].i = number
    return graph_def.SerializeToString()


@pytest.mark.parametrize("diverged", [False, True])
@pytest.mark.parametrize("name", ["digits", "android-mlp-train", "android-cnn-train", "android-auc-train"])
def test_a_round_on_the_server(name, diverged):
    folder = DIGITS if name == "digits" else shared_case(name)
    plan_file = next(path for path in (folder / "server_plan.pb", folder / "plan.pb") if path.exists())
    proto, state = plan_pb2.Plan.FromString(plan_file.read_bytes()), (folder / "server_state.ckp").read_bytes()
    for graph in (proto.server_graph_bytes, proto.server_graph_result_bytes):
        graph.value = seeded(graph.value)
    plan = load_server_plan(proto.SerializeToString())
    update = dict(succeeded(fl_client.run_plan(**files_of(folder))).update)
    if diverged:  # Android's graphs then take their other branch
        largest = max(update, key=lambda name: update[name].size)
        update[largest] = np.full_like(update[largest], np.nan)

    def round_on(engine):
        with attrs.evolve(plan, options=RunOptions(engine=engine)).open_phase() as phase:
            checkpoint = phase.start_round(state)
            phase.add(update)
            phase.add(update)
            output = phase.finish_round()
        return fl_client.read_checkpoint(checkpoint), fl_client.read_checkpoint(output.state), output.metrics

    for ours, theirs in zip(round_on("lite"), round_on("tensorflow"), strict=True):
        assert_same_tensors(ours, theirs)
