"""A device's round on a built plan, and Keras doing the same."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from fl_client import build_plan, run_plan
from tests.support import models
from tests.support.paths import assert_update_matches
from tests.support.plans import succeeded

BATCH = 4
SPARSE = "sparse_categorical_crossentropy"


def client_update(built, rows, **arguments):
    arguments = {"examples": models.serialized(rows), "checkpoint": built.checkpoint, **arguments}
    return succeeded(run_plan(built.plan, **arguments)).update


def logits_loss():
    return keras.losses.SparseCategoricalCrossentropy(from_logits=True)


def parse_like(row):
    """A `preprocess` for rows of x and y, which a subclassed model needs."""
    features = {
        name: tf.io.FixedLenFeature(np.shape(value), tf.as_dtype(np.asarray(value).dtype))
        for name, value in row.items()
    }

    def parse(serialized):
        parsed = tf.io.parse_example(serialized, features)
        return parsed["x"], parsed["y"]

    return lambda examples: examples.batch(BATCH).map(parse)


def assert_trains_like_keras(
    model, rows, folder, *, loss, optimizer=None, metrics=(), epochs=1, in_keras=None, **options
):
    """The rows do not fill the last batch. `in_keras` holds the arguments of `compile` that differ from the plan's."""
    arguments = {"loss": loss, "optimizer": optimizer or keras.optimizers.SGD(0.05), "metrics": list(metrics)}
    built = build_plan(model, output=folder, batch_size=BATCH, epochs=epochs, **arguments, **options)
    assert built.unsupported_ops == ()
    assert built.checked
    update, before = client_update(built, rows), model.get_weights()
    model.compile(**arguments | (in_keras or {}), run_eagerly=True)
    model.reset_metrics = lambda: None  # so that they cover all batches, as a client's do
    for inputs, labels in [*models.batches(rows, BATCH)] * epochs:
        logs = model.train_on_batch(inputs, labels, return_dict=True)
    want = {
        f"delta/model/{index}": np.asarray(new - old, np.float32)
        for index, (old, new) in enumerate(zip(before, model.get_weights(), strict=True))
    }
    assert_update_matches({name: update.get(name, np.zeros_like(delta)) for name, delta in want.items()}, want)
    assert any(delta.any() for delta in want.values())
    got = [update[name] for name in update if name.startswith("metrics/")]
    assert sorted(np.hstack(got)) == pytest.approx(sorted(np.hstack(list(logs.values()))), rel=1e-3, abs=1e-5)
    return built, update


def rows_of(columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def assert_matches_fit(update, model, x, y=None, *, tolerance=1e-3, **arguments):
    """`update` holds the weights' changes and the logs of one epoch of the compiled model, under Keras's names."""
    before = [np.asarray(weight, np.float32) for weight in model.get_weights()]
    logs = model.fit(x, y, batch_size=BATCH, shuffle=False, verbose=0, **arguments).history
    for index, (old, new) in enumerate(zip(before, model.get_weights(), strict=True)):
        want = np.asarray(new, np.float32) - old
        error = np.abs(update.get(f"delta/model/{index}", 0) - want).max()
        assert error <= tolerance * np.abs(want).max() + 1e-6, model.weights[index].path
    got = {name.removeprefix("metrics/"): value for name, value in update.items() if name.startswith("metrics/")}
    assert sorted(got) == sorted(logs)
    for name, (value,) in logs.items():
        np.testing.assert_allclose(got[name], value, rtol=tolerance, atol=1e-6, err_msg=name)
