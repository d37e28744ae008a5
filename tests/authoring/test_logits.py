"""Whether a model gives logits or probabilities, for its loss and for its metrics."""

import attrs
import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, metrics, ops

from fl_client import InvalidArgumentError, build_plan
from fl_client.authoring.keras.logits import OutputAnalysis
from tests.support import models
from tests.support.cli import in_process
from tests.support.keras_oracle import SPARSE, assert_trains_like_keras, client_update, logits_loss, parse_like


def dense(x, activation=None, **options):
    return layers.Dense(3, activation, **options)(x)


def deep(x):
    for _ in range(300):
        x = x + ops.tanh(x)
    return dense(x)


def normalized(x):
    return x / ops.sum(x, axis=-1, keepdims=True)


LOGITS = {
    "dense": dense,
    "no bias after a softmax": lambda x: dense(dense(x, "softmax"), use_bias=False),
    "reshaped and cast": lambda x: ops.cast(layers.Flatten()(dense(x)), "float64"),
    "dropout": lambda x: layers.Dropout(0.5)(dense(x)),
    "batch norm": lambda x: layers.BatchNormalization()(dense(x, "relu")),
    "layer norm": lambda x: layers.LayerNormalization()(dense(x)),
    "pooled convolution": lambda x: layers.GlobalAveragePooling1D()(layers.Conv1D(3, 2, dilation_rate=2)(x)),
    "transposed convolution": lambda x: layers.Conv1DTranspose(3, 2, use_bias=False)(x),
    "embedding": lambda x: layers.Embedding(5, 3)(ops.cast(x, "int32")),
    "sum of products": lambda x: ops.sum(dense(x) * dense(x), axis=-1),
    "temperature": lambda x: dense(x) / 0.1,
    "gated": lambda x: dense(x, "sigmoid") * dense(x),
    "masked": lambda x: ops.where(x > 0, dense(x), -1e9),
    "log-softmax": lambda x: dense(x, "log_softmax"),
    "nested": lambda x: keras.Sequential([layers.Dense(3, "sigmoid"), layers.Dense(3)])(x),
    "time-distributed": lambda x: layers.TimeDistributed(layers.Dense(3))(x),
    "recurrent": lambda x: layers.SimpleRNN(3, None)(x),
    "deep": deep,
}
PROBABILITIES = {
    "softmax": lambda x: dense(x, "softmax"),
    "a linear activation after it": lambda x: layers.Activation("linear", dtype="float64")(dense(x, "softmax")),
    "reshaped": lambda x: layers.Flatten()(dense(x, "sigmoid")),
    "another axis": lambda x: layers.Softmax(axis=1)(dense(x)),
    "masked": lambda x: layers.Softmax()(dense(x), mask=x > 0),
    "dropout": lambda x: layers.Dropout(0.5)(dense(x, "sigmoid")),
    "ensemble": lambda x: layers.Average()([dense(x, "softmax"), dense(x, "softmax")]),
    "mixture": lambda x: ops.einsum("btk,btc->bkc", dense(x, "softmax"), dense(x, "softmax")),
    "merged classes": lambda x: ops.matmul(dense(x, "softmax"), np.ones((3, 100), np.float32)),
    "product": lambda x: dense(x, "sigmoid") * (1 - dense(x, "sigmoid")),
    "concatenated": lambda x: layers.Concatenate()([dense(x, "sigmoid"), dense(x, "sigmoid")]),
    "hard sigmoid": lambda x: dense(x, "hard_sigmoid"),
    "clipped": lambda x: layers.ReLU(max_value=1)(dense(x)),
    "shifted tanh": lambda x: (dense(x, "tanh") + 1) / 2,
    "written-out sigmoid": lambda x: 1 / (1 + ops.exp(-dense(x))),
    "written-out softmax": lambda x: normalized(ops.exp(dense(x))),
    "similarity": lambda x: ops.exp(-ops.abs(dense(x))),
    "function": lambda x: layers.Lambda(tf.function(tf.sigmoid), output_shape=(4, 3))(dense(x)),
    "time-distributed": lambda x: layers.TimeDistributed(layers.Dense(3, "softmax"))(x),
    "recurrent": lambda x: layers.SimpleRNN(3, "softmax", return_sequences=True)(x),
}
UNCLEAR = {
    "relu": lambda x: dense(x, "relu"),
    "tanh": lambda x: dense(x, "tanh"),
    "times an input": lambda x: dense(x, "softmax") * x,
    "a product with an input": lambda x: ops.matmul(dense(x, "softmax"), ops.transpose(x, [0, 2, 1])),
    "half of each": lambda x: layers.Concatenate()([dense(x), dense(x, "sigmoid")]),
    "a choice by the scores": lambda x: dense(x, "sparse_sigmoid"),
    "written-out softsign": lambda x: (scores := dense(x)) / (2 + 2 * ops.abs(scores)) + 0.5,
}


def bounds_of(head):
    model = keras.Model(inputs := keras.Input([4, 3]), head(inputs))
    analysis = OutputAnalysis()
    with tf.__internal__.FuncGraph("model").as_default():
        values = [tf.compat.v1.placeholder(variable.dtype, variable.shape) for variable in model.variables]
        analysis.mark_weights(values)
        with keras.StatelessScope(list(zip(model.variables, values, strict=True))):
            return analysis.bounds(model(tf.compat.v1.placeholder(tf.float32, inputs.shape), training=True))


@pytest.mark.parametrize("name", LOGITS)
def test_logits(name):
    assert bounds_of(LOGITS[name]).are_logits(binary=False)


@pytest.mark.parametrize("name", PROBABILITIES)
def test_probabilities(name):
    assert bounds_of(PROBABILITIES[name]).are_probabilities


@pytest.mark.parametrize("name", UNCLEAR)
def test_unclear(name):
    bounds = bounds_of(UNCLEAR[name])
    assert not bounds.are_probabilities
    assert not bounds.are_logits(binary=False)


def test_log_probabilities_are_not_the_logits_of_a_sigmoid():
    assert not bounds_of(LOGITS["log-softmax"]).are_logits(binary=True)


def binary_rows(model):
    return models.random_rows(model, 14, label=lambda rng: rng.integers(2, size=1).astype(np.float32))


@pytest.mark.parametrize("name", ["binary_crossentropy", "bce"])
def test_a_dot_product_trains_as_logits(name, tmp_path):
    inputs = keras.Input([5])
    model = keras.Model(inputs, layers.Dot(1)([dense(inputs), dense(inputs)]))
    in_keras = {"loss": keras.losses.BinaryCrossentropy(from_logits=True)}
    assert_trains_like_keras(model, binary_rows(model), tmp_path, loss=name, in_keras=in_keras)


class HeadListedFirst(keras.Model):
    def __init__(self, units, activation):
        super().__init__()
        self.head = layers.Dense(units, activation)
        self.body = layers.Dense(4, None if activation else "tanh")
        self(np.zeros((1, 5), np.float32))

    def call(self, x):
        return self.head(self.body(x))


@pytest.mark.parametrize("activation", [None, "softmax"])
def test_a_subclassed_model_with_accuracy(activation, tmp_path):
    rows = models.random_rows(models.stack([5]), 14)
    assert_trains_like_keras(
        HeadListedFirst(models.CLASSES, activation),
        rows,
        tmp_path,
        loss=SPARSE,
        metrics=["accuracy"],
        preprocess=parse_like({"x": rows[0]["x"], "y": np.int64(0)}),
        in_keras={"loss": SPARSE if activation else logits_loss()},
    )


def largest_logit(labels, logits):
    return ops.max(logits, axis=-1)


@pytest.mark.parametrize("loss", ["binary_crossentropy", keras.losses.BinaryCrossentropy(from_logits=True, name="own")])
def test_metrics_agree_with_the_loss_about_logits(loss, tmp_path):
    model, rows = HeadListedFirst(1, None), binary_rows(models.stack([5]))
    on_probabilities = {
        "accuracy": metrics.BinaryAccuracy(),
        **{name: metrics.get(name) for name in ("auc", "precision", "binary_crossentropy")},
    }
    strict = [metrics.BinaryAccuracy("strict", threshold=0.6), metrics.F1Score(threshold=0.6, name="f1")]
    on_logits = [
        metrics.BinaryAccuracy("at_zero", threshold=0.0),
        metrics.Recall(thresholds=0, name="recall_at_zero"),
        metrics.AUC(from_logits=True, name="logit_auc"),
        metrics.BinaryCrossentropy("logit_entropy", from_logits=True),
        metrics.MeanMetricWrapper(largest_logit, name="largest"),
    ]
    requested = [*on_probabilities, *strict, *on_logits]
    built = build_plan(
        model, loss=loss, kind="eval", metrics=requested, preprocess=parse_like(rows[0]), output=tmp_path
    )
    update = client_update(built, rows)
    inputs, labels = next(models.batches(rows, len(rows)))
    logits = model(inputs)
    on_probabilities |= {metric.name: metric for metric in strict}
    want = {name: metric(labels, tf.sigmoid(logits)) for name, metric in on_probabilities.items()}
    want |= {metric.name: metric(labels, logits) for metric in on_logits}
    got = {name: update[f"metrics/{name}"].item() for name in want}
    assert got == pytest.approx({name: value.numpy().item() for name, value in want.items()}, rel=1e-4)


def unclear_model():
    return keras.Sequential([keras.Input([5]), layers.Dense(models.CLASSES, "softplus")])


def test_an_unclear_model_is_asked_about(tmp_path):
    with pytest.raises(InvalidArgumentError, match=r"`from_logits=True`.*`from_logits=False`"):
        build_plan(unclear_model(), loss=SPARSE, output=tmp_path)


@pytest.mark.parametrize(("flag", "from_logits"), [("--from-logits", True), ("--no-from-logits", False)])
def test_the_answer_is_followed(flag, from_logits, tmp_path, capsys):
    (model := unclear_model()).save(tmp_path / "m.keras")
    arguments = ["--loss", SPARSE, flag, "--learning-rate", "0.05", "--batch-size", "4", "--output", tmp_path / "cli"]
    assert in_process(capsys, "build-plan", tmp_path / "m.keras", *arguments).code == 0
    rows = models.random_rows(model, 10)
    in_keras = {"loss": keras.losses.SparseCategoricalCrossentropy(from_logits=from_logits)}
    built, update = assert_trains_like_keras(
        model, rows, tmp_path / "python", loss=SPARSE, from_logits=from_logits, in_keras=in_keras
    )
    from_command = client_update(attrs.evolve(built, plan=tmp_path / "cli/plan.pb"), rows)
    assert from_command["metrics/loss"] == pytest.approx(update["metrics/loss"])
