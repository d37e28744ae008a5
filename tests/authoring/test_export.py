"""From a server's state back to the app: a `.tflite` file in stock LiteRT's interpreter, against Keras."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from keras import layers

from fl_client import InvalidArgumentError, build_plan, export_model, read_checkpoint, write_checkpoint
from tests.support import models
from tests.support.keras_oracle import SPARSE


def exported(model, folder):
    """LiteRT's runner for the model, with other weights than it had: those of a server's state."""
    write_checkpoint(folder / "state.ckp", {f"model/{i}": 1.5 * x + 0.1 for i, x in enumerate(model.get_weights())})
    export_model(model, folder / "state.ckp", output=folder / "model.tflite")
    return Interpreter(str(folder / "model.tflite")).get_signature_runner()


def floats(*shape):
    return np.random.default_rng(1).normal(size=shape).astype(np.float32)


def test_named_inputs_and_outputs_for_any_batch_size(tmp_path):
    inputs = {"image": keras.Input([6, 6, 1], name="image"), "age": keras.Input([1], name="age")}
    seen = layers.Dropout(0.5)(layers.BatchNormalization()(layers.Conv2D(2, 3, activation="relu")(inputs["image"])))
    joined = layers.Concatenate()([layers.Flatten()(seen), inputs["age"]])
    model = keras.Model(inputs, {"size": layers.Dense(1)(joined), "kind": layers.Dense(3, "softmax")(joined)})
    batch = {"image": floats(5, 6, 6, 1), "age": floats(5, 1)}
    got = exported(model, tmp_path)(**batch)
    for name, want in model(batch).items():
        np.testing.assert_allclose(got[name], want, rtol=1e-4, atol=1e-5)


def test_recurrent_layers(tmp_path):
    body = [layers.Embedding(9, 3, mask_zero=True), layers.LSTM(3, return_sequences=True), layers.GRU(2)]
    model, ids = models.stack([4], *body, dtype="int32"), np.array([[3, 8, 1, 0]], np.int32)
    np.testing.assert_allclose(exported(model, tmp_path)(x=ids)["output_0"], model(ids), rtol=1e-4)


def test_a_stateful_layer_keeps_its_state_between_calls(tmp_path):
    model = keras.Sequential([keras.Input(batch_shape=[1, 2, 3]), layers.SimpleRNN(2, stateful=True)])
    run = exported(model, tmp_path)
    for x in floats(2, 1, 2, 3):
        np.testing.assert_allclose(run(x=x)["output_0"], model(x), rtol=1e-4)


def test_an_op_without_a_builtin_is_refused_with_its_layer(tmp_path):
    with pytest.raises(InvalidArgumentError, match="no builtin op for Digamma, in layer odd"):
        exported(models.stack([2], layers.Lambda(tf.math.digamma, name="odd")), tmp_path)
    assert not (tmp_path / "model.tflite").exists()


def test_embedded_weights_come_from_the_model_if_they_are_the_plan_s(tmp_path):
    model = models.stack([5], layers.Dense(4, trainable=False))
    state = read_checkpoint(build_plan(model, loss=SPARSE, embed_frozen=True, output=tmp_path).server_state)
    kernel, *_ = model.get_weights()
    write_checkpoint(tmp_path / "state.ckp", state | {"model/3": np.ones(3, np.float32)})
    weights = export_model(model, tmp_path / "state.ckp").get_weights()
    np.testing.assert_array_equal(weights[0], kernel)
    np.testing.assert_array_equal(weights[3], 1)
    model.weights[0].assign(kernel + 1)
    with pytest.raises(InvalidArgumentError, match="frozen weights are not those"):
        export_model(model, tmp_path / "state.ckp")
