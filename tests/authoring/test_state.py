"""Variables that are no plain weights: recurrent states, seeds, bfloat16, and those that a model does not list."""

import keras
import numpy as np
import pytest
from keras import layers

from fl_client import InvalidArgumentError, build_plan, export_model, read_checkpoint
from tests.support.keras_oracle import BATCH, assert_matches_fit, client_update, rows_of

X, Y = (np.random.default_rng(0).normal(size=(10, *shape)).astype(np.float32) for shape in ([2, 3], [2]))
ROWS = rows_of({"x": X, "y": Y})


def plan_for(model, folder, loss="mse", **arguments):
    """The model is then compiled alike."""
    built = build_plan(model, loss=loss, learning_rate=0.1, batch_size=BATCH, output=folder, **arguments)
    assert built.checked
    model.compile(keras.optimizers.SGD(0.1), loss, run_eagerly=True)
    return built


def stateful():
    recurrent = layers.LSTM(2, stateful=True, unroll=True, name="memory")
    return keras.Sequential([keras.Input(batch_shape=[BATCH, 2, 3]), recurrent])


def test_a_recurrent_state_starts_from_zero_and_a_short_batch_is_dropped(tmp_path):
    (model := stateful())(X[:BATCH])
    left_over = model.layers[0].states[0].numpy()
    update = client_update(plan_for(model, tmp_path), ROWS)
    np.testing.assert_array_equal(model.layers[0].states[0].numpy(), left_over)
    model.layers[0].reset_state()
    assert_matches_fit(update, model, X[:8], Y[:8])


def test_a_stateful_layer_needs_its_own_batch_size(tmp_path):
    with pytest.raises(InvalidArgumentError, match=f"memory is stateful.*`batch_size={BATCH}`"):
        build_plan(stateful(), loss="mse", output=tmp_path)


class Sampling(layers.Layer):
    """As in a variational autoencoder: it draws from Keras's global generator, and brings the model's only loss."""

    def call(self, x):
        sample = x + keras.random.normal(keras.ops.shape(x))
        self.add_loss(keras.ops.mean(sample**2))
        return sample


def test_the_global_seed_and_a_model_without_labels(tmp_path):
    model = keras.Sequential([keras.Input([2, 3]), layers.Dense(2), Sampling()])
    built = plan_for(model, tmp_path, loss=None)
    assert "seed/0" in read_checkpoint(built.checkpoint)
    assert_matches_fit(client_update(built, rows_of({"x": X})), model, X)


def test_another_model_inside_the_loss_is_a_constant(tmp_path):
    critic = keras.Sequential([keras.Input([2]), layers.Dense(3, "tanh")])
    model = keras.Sequential([keras.Input([2, 3]), layers.Flatten(), layers.Dense(2)])
    built = plan_for(model, tmp_path, loss=lambda y, p: (critic(y) - critic(p)) ** 2)
    assert_matches_fit(client_update(built, ROWS), model, X, Y)


def test_a_variable_that_changes_outside_the_model_is_refused(tmp_path):
    calls = keras.Variable(0.0, name="calls", trainable=False)

    def loss(y, p):
        calls.assign_add(1.0)
        return (y - p) * calls

    with pytest.raises(InvalidArgumentError, match="changes calls, which is not among its weights"):
        build_plan(keras.Sequential([keras.Input([2]), layers.Dense(1)]), loss=loss, output=tmp_path)


def test_bfloat16_weights_travel_as_float32(tmp_path):
    body = [layers.Dense(3, "tanh", dtype="mixed_bfloat16"), layers.Flatten(), layers.Dense(2, dtype="bfloat16")]
    model = keras.Sequential([keras.Input([2, 3]), *body])
    built, before = plan_for(model, tmp_path), model.get_weights()
    assert built.unsupported_ops == ()
    assert_matches_fit(client_update(built, ROWS), model, X, Y, tolerance=0.1)
    np.testing.assert_equal(export_model(model, built.server_state).get_weights(), before)
