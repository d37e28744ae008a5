"""Whole plans' GraphDefs, the clients' and the servers', on our runtime and on TensorFlow."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import fl_client
from fl_client import checkpoints
from fl_client.cli.inspection import inspect_plan
from fl_client.proto import plan_pb2
from fl_client.runtime.resolver import Support
from tests.support import models
from tests.support.paths import DIGITS, PLANS, assert_update_matches, files_of, shared_case
from tests.support.plans import edited, succeeded
from tests.support.runtime import assert_same, run_context
from tests.support.sessions import OurSession, TensorFlowSession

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
    assert {op["kernel"] for op in inspect_plan(plan)["ops"]} == {Support.NATIVE.value}
    assert_update_matches(ours.update, theirs.update)


class _Server:
    """Goes through a round as Android's server does, and keeps every checkpoint that the graphs write."""

    def __init__(self, open_session, workspace):
        self._open_session, self._workspace = open_session, workspace
        self.written = {}

    def round(self, plan, state, update):
        """Returns the metrics."""
        is_v2 = plan.phase[0].HasField("server_phase_v2")
        return (self._round_v2 if is_v2 else self._round_v1)(plan, self._put("state", state), update)

    def _round_v1(self, plan, state, update):
        phase, session = plan.phase[0].server_phase, self._open_session(seeded(plan.server_graph_bytes.value))

        def run(*targets, feeds=None):
            for target in filter(None, targets):
                session.run(targets=[target], feeds=feeds)

        def restore(step, path):
            run(step.before_restore_op, step.saver.restore_op, feeds={step.saver.path_tensor: path})
            run(step.after_restore_op)

        def save(step, name):
            run(step.before_save_op, step.saver.save_tensor, feeds={step.saver.path_tensor: self._output(name)})
            run(step.after_save_op)
            return bytes(self.written[name])

        restore(plan.server_savepoint, state)
        save(phase.write_client_init, "checkpoint")
        run(phase.init_op)
        for _ in range(2):
            restore(phase.read_update, self._put("update", update))
            run(phase.aggregate_op)
        intermediate = save(phase.write_intermediate_update, "intermediate")
        run(phase.init_op)
        restore(phase.read_intermediate_update, intermediate)
        run(phase.intermediate_aggregate_op, phase.apply_op)
        save(plan.server_savepoint, "new state")
        return session.run([metric.tensor for metric in phase.metrics])

    def _round_v2(self, plan, state, update):
        phase = plan.phase[0].server_phase_v2
        router = phase.prepare_router
        feeds = {
            router.server_state_input: state,
            router.client_checkpoint_output: self._output("checkpoint"),
            router.intermediate_state_output: self._output("intermediate"),
        }
        prepare = self._open_session(plan.server_graph_prepare_bytes.value)
        prepare.run(targets=phase.tensorflow_spec_prepare.target_node_names, feeds=feeds)
        aggregate = {  # of one client
            each.output_tensors[0].name: update[each.intrinsic_args[0].input_tensor.name] for each in phase.aggregations
        }
        router, spec = phase.result_router, phase.tensorflow_spec_result
        feeds = {
            router.intermediate_state_input: bytes(self.written["intermediate"]),
            router.aggregate_input: self._put("aggregate", aggregate),
            router.server_state_output: self._output("new state"),
        }
        result = self._open_session(seeded(plan.server_graph_result_bytes.value))
        return result.run([output.name for output in spec.output_tensor_specs], spec.target_node_names, feeds)

    def _put(self, name, tensors):
        return bytes(self._workspace.put(name, checkpoints.encode(tensors)))

    def _output(self, name):
        self.written[name] = self._workspace.put(name, b"")
        return bytes(self.written[name])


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
    plan, state = (
        plan_pb2.Plan.FromString(plan_file.read_bytes()),
        fl_client.read_checkpoint(folder / "server_state.ckp"),
    )
    update = dict(succeeded(fl_client.run_plan(**files_of(folder))).update)
    if diverged:  # Android's graphs then take their other branch
        largest = max(update, key=lambda name: update[name].size)
        update[largest] = np.full_like(update[largest], np.nan)
    with run_context() as our_context, run_context() as their_context:
        ours = _Server(lambda content: OurSession(content, our_context), our_context.workspace)
        theirs = _Server(TensorFlowSession, their_context.workspace)
        for got, want in zip(ours.round(plan, state, update), theirs.round(plan, state, update), strict=True):
            assert_same(got, want, 1e-4)
        for written, path in theirs.written.items():
            assert_same_tensors(fl_client.read_checkpoint(ours.written[written]), fl_client.read_checkpoint(path))
