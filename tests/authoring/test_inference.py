"""A Keras plan's predictions and its applied updates, against Keras's own."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from fl_client import InvalidArgumentError, Predictor, apply_update, build_plan, load_plan, run_plan
from fl_client.authoring.keras.reference import KerasReference
from fl_client.engines.options import RunOptions
from fl_client.prediction.model import Model
from fl_client.prediction.weights import load_with_checkpoint
from tests.support.plans import succeeded

SPARSE = "sparse_categorical_crossentropy"
X = np.random.default_rng(0).normal(size=(11, 4)).astype(np.float32)
Y = np.arange(11) % 3
FEATURES = {"x": tf.io.FixedLenFeature([4], tf.float32), "y": tf.io.FixedLenFeature([], tf.string)}


def predictor_of(built):
    assert built.can_predict
    return Predictor(built.plan, checkpoint=built.checkpoint)


def dense():
    return keras.Sequential([keras.Input([4]), layers.Dense(3)])


def on_tensorflow(built, inputs):
    """The inference graph is an ordinary GraphDef, which a device with TensorFlow may have to run there."""
    options = RunOptions(engine="tensorflow")
    model = Model(*load_with_checkpoint(built.plan, built.checkpoint, options.limits), options)
    rows = [batch.outputs[0] for batch in model.batches(model.examples_in(inputs))]
    model.close()
    return np.concatenate(rows)


def test_inference_mode_and_the_trained_weights(tmp_path):
    middle = [layers.GaussianNoise(1.0), layers.Dense(5), layers.BatchNormalization(momentum=0.5), layers.Dropout(0.5)]
    model = keras.Sequential([keras.Input([4]), *middle, layers.Dense(3, "softmax")])
    model.layers[1].trainable = False
    options = {"batch_size": 4, "epochs": 2, "learning_rate": 0.1, "embed_frozen": True}
    built = build_plan(model, loss=SPARSE, output=tmp_path, **options)
    result = run_plan(built.plan, checkpoint=built.checkpoint, examples={"x": X, "y": Y})
    weights = apply_update(built.plan, result, checkpoint=built.checkpoint, output=built.checkpoint)
    model.compile(keras.optimizers.SGD(0.1), SPARSE, run_eagerly=True)
    for _ in range(2):
        for start in range(0, len(X), 4):
            model.train_on_batch(X[start : start + 4], Y[start : start + 4])
    for at, weight in list(enumerate(model.weights))[2:]:
        np.testing.assert_allclose(weights[f"model/{at}"], weight.numpy(), atol=1e-5)
    np.testing.assert_allclose(predictor_of(built).predict({"x": X}), model(X), atol=1e-5)
    np.testing.assert_allclose(on_tensorflow(built, X), model(X), atol=1e-5)


def test_int8_weights_are_stored_once_and_a_clipped_update_needs_consent(tmp_path):
    model = keras.Sequential([keras.Input([4]), layers.Dense(256), layers.Dense(256), layers.Dense(3)])
    model.layers[1].trainable = False
    private = {"clip_norm": 1e-4, "noise_multiplier": 1.0, "adaptive_clip": 0.5, "withhold_metrics": True}
    built = build_plan(model, loss=SPARSE, embed_frozen=True, frozen_dtype="int8", output=tmp_path, **private)
    assert load_plan(built.plan).phase.tensorflow_spec.model.ByteSize() < 4000
    np.testing.assert_allclose(predictor_of(built).predict(X), model(X), atol=0.02)
    result = run_plan(built.plan, checkpoint=built.checkpoint, examples={"x": X, "y": Y})
    with pytest.raises(InvalidArgumentError, match="clipped"):
        apply_update(built.plan, result, checkpoint=built.checkpoint)
    weights = apply_update(built.plan, result, checkpoint=built.checkpoint, allow_clipped=True)
    np.testing.assert_allclose(weights["model/5"], result.update["delta/model/5"])


def test_several_inputs_and_outputs_go_by_name(tmp_path):
    words, numbers = keras.Input([], dtype="string", name="word"), keras.Input([None], dtype="int32", name="numbers")
    embedded = layers.Embedding(3, 2)(layers.StringLookup(vocabulary=["a", "b"])(words))
    steps = layers.Embedding(5, 2, name="steps")(numbers)
    model = keras.Model([words, numbers], [layers.Dense(3, name="kind")(embedded), steps])
    built = build_plan(model, loss={"kind": SPARSE, "steps": "mse"}, batch_size=2, output=tmp_path)
    got = predictor_of(built).predict({"word": ["b", "a", "?"], "numbers": [[1], [2], [3, 4]]})
    kind, steps = model([tf.constant(["b", "a", "?"]), tf.constant([[1, 0], [2, 0], [3, 4]])])
    assert list(got) == ["kind", "steps"]
    np.testing.assert_allclose(got["kind"], kind, atol=1e-6)
    np.testing.assert_allclose(got["steps"], steps * np.array([[1, 0], [1, 0], [1, 1]])[..., None], atol=1e-6)


def number(text):
    """It fails on anything but a numeral, so no stand-in for a missing label would do."""
    return tf.strings.to_number(text, tf.int64)


def one_by_one(examples):
    @tf.function
    def parse(record):
        row = tf.io.parse_single_example(record, FEATURES | {"unused": tf.io.VarLenFeature(tf.int64)})
        tf.debugging.assert_less(number(row["y"]), np.int64(3))
        return row["x"] * 2, number(row["y"])

    rows = examples.shuffle(9, seed=1).map(parse, num_parallel_calls=2, deterministic=False)
    return rows.filter(lambda x, y: y < 9).cache().repeat(2).padded_batch(4, drop_remainder=True).prefetch(1)


def zipped(examples):
    parsed = examples.batch(16).map(lambda batch: tf.io.parse_example(batch, FEATURES)).unbatch()
    labels, inputs = parsed.map(lambda row: number(row["y"])), parsed.map(lambda row: row["x"] * 2)
    return tf.data.Dataset.zip(labels, inputs).take(5).batch(3).map(lambda y, x: (x, y))


def sequences(examples):
    def parse(record):
        steps = {"x": tf.io.FixedLenSequenceFeature([], tf.float32), "z": tf.io.FixedLenSequenceFeature([], tf.int64)}
        context, lists = tf.io.parse_single_sequence_example(record, {"y": FEATURES["y"]}, steps)
        return tf.pad(lists["x"], [[0, 4]])[:4] * 2, number(context["y"]) + 0 * tf.reduce_sum(lists["z"])

    return examples.map(parse).batch(4)


@pytest.mark.parametrize("preprocess", [one_by_one, zipped, sequences])
def test_preprocess_takes_each_example_once_in_order_and_without_its_label(tmp_path, preprocess):
    built = build_plan(model := dense(), loss=SPARSE, preprocess=preprocess, output=tmp_path)
    np.testing.assert_allclose(predictor_of(built).predict({"x": X}), model(X * 2), atol=1e-5)
    np.testing.assert_allclose(on_tensorflow(built, {"x": X}), model(X * 2), atol=1e-5)


def pairs(examples):
    return examples.map(lambda x: tf.io.parse_single_example(x, FEATURES)).map(lambda x: (x["x"], number(x["y"])))


@pytest.mark.parametrize(
    ("preprocess", "reason"),
    [
        (lambda x: pairs(x).map(lambda x, y: (x + tf.random.normal([4]), y)).batch(2), "RandomStandardNormal"),
        (lambda x: pairs(x).concatenate(pairs(x)).batch(2), "ConcatenateDataset"),
    ],
)
def test_a_plan_that_cannot_predict_is_built_and_says_why(tmp_path, caplog, preprocess, reason):
    built = build_plan(dense(), loss=SPARSE, preprocess=preprocess, output=tmp_path)
    assert not built.can_predict
    assert reason in caplog.text
    with pytest.raises(InvalidArgumentError, match=reason):
        Predictor(built.plan, checkpoint=built.checkpoint)
    result = succeeded(run_plan(built.plan, checkpoint=built.checkpoint, examples={"x": X, "y": Y}))
    assert apply_update(built.plan, result, checkpoint=built.checkpoint)["model/1"].any()


def test_the_check_takes_out_an_inference_graph_that_is_wrong(tmp_path, monkeypatch, caplog):
    own = KerasReference.predictions
    monkeypatch.setattr(KerasReference, "predictions", lambda *given, **more: {"": own(*given, **more)[""] * 1.01})
    built = build_plan(dense(), loss=SPARSE, output=tmp_path)
    assert (built.checked, built.can_predict) == (True, False)
    assert "is not what Keras computes" in caplog.text
    assert load_plan(built.plan).sha256 == load_plan(built.server_plan).sha256
    with pytest.raises(InvalidArgumentError, match="without an inference graph"):
        Predictor(built.plan, checkpoint=built.checkpoint)
