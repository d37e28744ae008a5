"""Every Keras layer in a plan, against Keras's own `fit`.

To save time, the plans here skip the build's own check and, but for a few, the converter. With FL_CLIENT_THOROUGH=1
more options are tried, and every plan is built as a user's is and runs from both of its graphs.
"""

import functools
import inspect
import math
import os

import keras
import numpy as np
import pytest
import tensorflow as tf

from fl_client import InvalidArgumentError, build_plan, run_plan
from fl_client.authoring import checking, conversion, converter_process
from fl_client.proto import plan_pb2
from tests.support import models
from tests.support.layer_cases import GROUPS, IN_HALF_PRECISION
from tests.support.plans import succeeded

pytestmark = pytest.mark.filterwarnings("ignore:.*does not support masking")
IS_THOROUGH = bool(os.environ.get("FL_CLIENT_THOROUGH"))
BATCH, ROWS = 3, 6
ALWAYS_CONVERTED = ("convolutions", "features", "quantized")
BASE_CLASSES = {"InputLayer", "Layer", "Wrapper"}
REFUSED = {"FlaxLayer", "JaxLayer", "TFSMLayer", "TorchModuleWrapper"}


class SideBySide(keras.Layer):
    """Each case between two weights of its own, so that its result and its gradient both show in the update."""

    def __init__(self, cases, dtype):
        super().__init__(dtype=dtype, autocast=False)
        self.cases, self.tested = lambda: cases, [case.layer(dtype) for case in cases]  # Keras would copy the cases
        self.width = max(sum(case.sizes) for case in cases)
        spread = keras.initializers.RandomUniform(0.5, 1.5)
        self.before = [self.add_weight([sum(case.sizes)], spread, autocast=False) for case in cases]
        self.after = self.add_weight([len(cases)], "ones", autocast=False)

    def build(self, shape):
        self.call(tf.ones([BATCH, self.width]))

    def compute_output_shape(self, shape):
        return shape[0], len(self.tested)

    def call(self, x, training=None):
        columns = functools.cache(lambda count: x[:, :count])
        results = []
        for case, layer, weight in zip(self.cases(), self.tested, self.before, strict=True):
            scaled = tf.cast(columns(sum(case.sizes)) * weight, self.compute_dtype)
            parts = tf.split(scaled, case.sizes, 1) if len(case.sizes) > 1 else [scaled]
            inputs = [tf.reshape(part, (-1, *shape)) for part, shape in zip(parts, case.shapes, strict=True)]
            outputs = case.call(layer, inputs if len(inputs) > 1 else inputs[0])
            results.append(tf.add_n([projected(output) for output in tf.nest.flatten(outputs)]))
        return tf.concat(results, 1) * self.after


def projected(output):
    """One number for each example, to which each of its values adds in another measure."""
    count = math.prod(output.shape[1:])
    measures = np.sin(np.arange(1, count + 1, dtype=np.float32))[:, None] / count
    return tf.reshape(tf.cast(output, tf.float32), (-1, count)) @ measures


def whole_batches(inputs, labels, examples):
    features = {"x": tf.io.FixedLenFeature([inputs], tf.float32), "y": tf.io.FixedLenFeature([labels], tf.float32)}
    batches = examples.batch(BATCH, drop_remainder=True).map(lambda batch: tf.io.parse_example(batch, features))
    return batches.map(lambda batch: (batch["x"], batch["y"]))


def updates_by_graph(built, x, y):
    examples = models.serialized([{"x": each, "y": label} for each, label in zip(x, y, strict=True)])
    plan, updates = plan_pb2.ClientOnlyPlan.FromString(built.plan.read_bytes()), {}
    for graph in ["TFLite", "GraphDef"] if built.has_tflite else ["GraphDef"]:
        result = run_plan(plan.SerializeToString(), checkpoint=built.checkpoint, examples=examples, engine="lite")
        updates[graph] = succeeded(result).update
        plan.ClearField("tflite_graph")
    return updates


def changes_in_fit(model, x, y, rate, *, eagerly):
    start = model.get_weights()
    model.compile(keras.optimizers.SGD(rate), "mse", run_eagerly=eagerly, jit_compile=False, auto_scale_loss=False)
    model.fit(x, y, batch_size=BATCH, shuffle=False, verbose=0)
    return {f"delta/model/{index}": new - start[index] for index, new in enumerate(model.get_weights())}


def changes_by_case(update, model):
    deltas = {
        id(weight): np.broadcast_to(update.get(f"delta/model/{index}", 0), weight.shape).ravel()
        for index, weight in enumerate(model.weights)
    }
    layer = model.layers[-1]
    return [
        np.hstack([*(deltas[id(weight)] for weight in (before, *tested.weights)), after])
        for before, tested, after in zip(layer.before, layer.tested, deltas[id(layer.after)], strict=True)
    ]


def assert_train_as_in_fit(cases, folder, *, policy="float32", tolerance=2e-3, as_graph=False):
    keras.utils.set_random_seed(0)
    cases = [case for case in cases if IS_THOROUGH or not case.is_variant]
    layer, rng = SideBySide(cases, policy), np.random.default_rng(0)
    inputs = keras.Input([layer.width], name="x")
    model = keras.Model(inputs, layer(inputs))
    x, y = (np.float32(rng.normal(size=(ROWS, width))) for width in (layer.width, len(cases)))
    rate = 0.2 * len(cases)  # the loss is their mean
    preprocess = functools.partial(whole_batches, x.shape[1], y.shape[1]) if as_graph else None
    built = build_plan(model, output=folder, loss="mse", learning_rate=rate, batch_size=BATCH, preprocess=preprocess)
    assert built.unsupported_ops == ()
    wanted = changes_by_case(changes_in_fit(model, x, y, rate, eagerly=not as_graph), model)
    differing = [
        f"{case} from the {graph} is off by {np.abs(got - want).max():.2g} of {np.abs(want).max():.2g}"
        for graph, update in updates_by_graph(built, x, y).items()
        for case, got, want in zip(cases, changes_by_case(update, model), wanted, strict=True)
        if not np.abs(got - want).max() < tolerance * np.abs(want).max()
    ]
    assert not differing, "\n".join(differing)
    return built


def save_time(monkeypatch, *, converts):
    def refuse(*arguments):
        raise converter_process.ConverterError("it is left out of this test")

    if not IS_THOROUGH:
        monkeypatch.setattr(checking.Check, "verdict", lambda *arguments: checking.Verdict())
        if not converts:
            monkeypatch.setattr(conversion, "_convert", refuse)


@pytest.mark.parametrize("group", GROUPS)
def test_layers_train_as_in_fit(group, tmp_path, monkeypatch):
    save_time(monkeypatch, converts=group in ALWAYS_CONVERTED)
    assert_train_as_in_fit(GROUPS[group], tmp_path, as_graph=group == "graph_mode")


@pytest.mark.parametrize(("policy", "tolerance"), [("mixed_float16", 1e-2), ("mixed_bfloat16", 8e-2)])
def test_layers_train_in_half_precision(policy, tolerance, tmp_path, monkeypatch):
    save_time(monkeypatch, converts=False)
    assert_train_as_in_fit(IN_HALF_PRECISION, tmp_path, policy=policy, tolerance=tolerance)


def test_bfloat16_runs_from_a_tflite_graph(tmp_path):
    cases = IN_HALF_PRECISION[:1]
    assert assert_train_as_in_fit(cases, tmp_path, policy="mixed_bfloat16", tolerance=8e-2).has_tflite


def test_every_layer_of_keras_is_tested_or_refused():
    classes = (each for _, each in inspect.getmembers(keras.layers, inspect.isclass) if issubclass(each, keras.Layer))
    tested = {name for cases in GROUPS.values() for case in cases if not case.is_variant for name in case.names()}
    assert {each.__name__ for each in classes} == tested | BASE_CLASSES | REFUSED


@pytest.mark.parametrize("name", sorted(REFUSED))
def test_another_frameworks_layer_is_refused_by_name(name, tmp_path):
    class Foreign(getattr(keras.layers, name)):
        """Made without its framework, which is not installed."""

        def __init__(self):
            keras.Layer.__init__(self, name="foreign")

        def build(self, shape):
            pass

        def call(self, x):
            return x

        def compute_output_shape(self, shape):
            return shape

    model = keras.Sequential([keras.Input([2]), Foreign(), keras.layers.Dense(1)])
    with pytest.raises(InvalidArgumentError, match=r"foreign.*Keras layers"):
        build_plan(model, output=tmp_path, loss="mse")


def test_an_elastic_transform_is_refused_without_a_fixed_batch_size(tmp_path):
    warp = keras.layers.RandomElasticTransform(name="warp")
    model = keras.Sequential([keras.Input([4, 4, 1]), warp, keras.layers.Flatten(), keras.layers.Dense(1)])
    with pytest.raises(InvalidArgumentError, match=r"warp.*drop_remainder=True"):
        build_plan(model, output=tmp_path, loss="mse")
