"""What users add to Keras's training: a plan does the same, or building refuses it by name."""

import keras
import numpy as np
import pytest
from keras import layers, ops

from fl_client import InvalidArgumentError, build_plan
from tests.support import models
from tests.support.keras_oracle import SPARSE, assert_trains_like_keras, client_update, logits_loss, parse_like


def functional(kind=keras.Model, *body, activation="softmax"):
    x = inputs = keras.Input([5])
    for layer in body:
        x = layer(x)
    return kind(inputs, layers.Dense(models.CLASSES, activation)(x))


class Penalized(keras.Model):
    def compute_loss(self, x, y, y_pred, sample_weight=None, training=True):
        penalty = ops.sum(self.trainable_weights[0] ** 2) * ops.mean(x**2)
        return super().compute_loss(x, y, y_pred, sample_weight) + (penalty if training else 7.0)


class WithoutTrainingArgument(keras.Model):
    def compute_loss(self, x, y, y_pred, sample_weight):
        return 3 * super().compute_loss(x, y, y_pred, sample_weight)


class WarmingUp(keras.Model):
    def compute_loss(self, *arguments, **keywords):
        return super().compute_loss(*arguments, **keywords) * ops.cast(self.optimizer.iterations, "float32")


class SoftmaxInTheLoss(keras.Model):
    def compute_loss(self, x, y, y_pred, sample_weight=None):
        return super().compute_loss(x, y, ops.softmax(y_pred), sample_weight)


class OwnDunderCall(keras.Model):
    def __call__(self, x, **keywords):
        return super().__call__(x * 2, **keywords)


class Tracked(layers.Layer):
    def __init__(self):
        super().__init__()
        self.size = keras.metrics.Mean(name="size")

    def call(self, x):
        self.size.update_state(ops.abs(x))
        self.add_loss(ops.mean(x**2))
        return x


class RunningCenter(layers.Layer):
    """Reads what it has just assigned."""

    def build(self, shape):
        self.center = self.add_weight(shape=shape[1:], initializer="zeros", trainable=False)

    def call(self, x):
        self.center.assign((self.center + ops.mean(x, axis=0)) / 2)
        return x - self.center


def with_activity_regularizer():
    model = keras.Sequential([keras.Input([5]), layers.Dense(models.CLASSES, "softmax")])
    model.activity_regularizer = keras.regularizers.L2(0.5)
    return model


MODELS = {
    "compute_loss": lambda: functional(Penalized, layers.Dense(4, kernel_regularizer="l2")),
    "compute_loss without training": lambda: functional(WithoutTrainingArgument),
    "compute_loss that reads the optimizer": lambda: functional(WarmingUp),
    "compute_loss that makes probabilities": lambda: functional(SoftmaxInTheLoss, activation=None),
    "__call__": lambda: functional(OwnDunderCall),
    "the model's activity regularizer": with_activity_regularizer,
    "a layer's metric and loss": lambda: functional(keras.Model, layers.Dense(4), Tracked()),
    "an assigned trainable weight": lambda: functional(keras.Model, layers.SpectralNormalization(layers.Dense(4))),
    "an assigned statistic": lambda: functional(keras.Model, layers.Dense(4), RunningCenter()),
    "an integer weight": lambda: functional(keras.Model, models.StepCounter()),
    "a constraint": lambda: functional(keras.Model, layers.Dense(4, kernel_constraint="non_neg")),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_model_trains_like_keras(name, tmp_path):
    model = MODELS[name]()
    assert_trains_like_keras(model, models.random_rows(model, 10), tmp_path, loss=SPARSE, metrics=["accuracy"])


def test_an_evaluation_plan_uses_compute_loss(tmp_path):
    rows = models.random_rows(model := functional(Penalized), 10)
    update = client_update(build_plan(model, loss=SPARSE, kind="eval", output=tmp_path), rows)
    model.compile(loss=SPARSE, run_eagerly=True)
    assert update["metrics/loss"] == pytest.approx(model.test_on_batch(*next(models.batches(rows, 10))), rel=1e-5)


class SelfContained(keras.Model):
    """Has its own loss and tracker. Keras leaves its dropout off, since `call` takes no `training`."""

    def __init__(self):
        super().__init__()
        self.dropout, self.dense = layers.Dropout(0.5), layers.Dense(1)
        self.tracker = keras.metrics.Mean(name="loss")
        self(np.zeros((1, 5), np.float32))

    @property
    def metrics(self):
        return [self.tracker]

    def call(self, x):
        return self.dense(self.dropout(x))

    def compute_loss(self, x, y, y_pred, sample_weight=None, training=True):
        loss = ops.mean((y_pred - y) ** 2)
        self.tracker.update_state(loss)
        return loss


def numeric_rows():
    return models.random_rows(models.stack([5]), 10, label=lambda rng: rng.normal(size=1).astype(np.float32))


def test_a_model_with_its_own_loss_needs_no_other(tmp_path):
    rows = numeric_rows()
    assert_trains_like_keras(SelfContained(), rows, tmp_path, loss=None, preprocess=parse_like(rows[0]))


class Doubled(keras.losses.SparseCategoricalCrossentropy):
    def __call__(self, y_true, y_pred, sample_weight=None):
        return 2 * super().__call__(y_true, y_pred, sample_weight)


@pytest.mark.parametrize(
    "loss", [Doubled(), keras.losses.SparseCategoricalCrossentropy(reduction=None, name="each")], ids=["own", "vector"]
)
def test_a_loss_object(loss, tmp_path):
    assert_trains_like_keras(model := functional(), models.random_rows(model, 10), tmp_path, loss=loss)


def test_a_loss_function_gets_labels_of_the_output_s_rank(tmp_path):
    rows = [{"x": row["x"], "y": row["y"][0]} for row in numeric_rows()]
    model = keras.Sequential([keras.Input([5]), layers.Dense(1)])
    assert_trains_like_keras(model, rows, tmp_path, loss=lambda y, p: (y - p) ** 2, preprocess=parse_like(rows[0]))


def test_accuracy_is_chosen_by_shapes(tmp_path):
    model = functional(activation="sigmoid")
    rows = models.random_rows(model, 10, label=lambda rng: rng.integers(2, size=3).astype(np.float32))
    assert_trains_like_keras(model, rows, tmp_path, loss="binary_crossentropy", metrics=["accuracy"])


class Constant(keras.optimizers.schedules.LearningRateSchedule):
    def __init__(self, rate=1.0):
        self.rate = rate

    def __call__(self, step):
        return self.rate

    def get_config(self):
        return {}


class Scaled(keras.metrics.Mean):
    def __init__(self, scale=1.0, **keywords):
        super().__init__(**keywords)
        self.scale = scale

    def update_state(self, y_true, y_pred, sample_weight=None):
        super().update_state(y_pred[:, 0] * self.scale)


def test_settings_that_a_config_leaves_out_are_kept(tmp_path):
    rows = models.random_rows(model := functional(), 10)
    optimizer = keras.optimizers.SGD(Constant(0.01))
    assert_trains_like_keras(model, rows, tmp_path, loss=SPARSE, optimizer=optimizer, metrics=[Scaled(5.0)])


def test_what_the_model_was_compiled_with_is_left_alone(tmp_path):
    rows = models.random_rows(model := functional(activation=None), 10)
    model.compile("adam", logits_loss(), loss_weights=9.0, metrics=["accuracy"], run_eagerly=True)
    batch = next(models.batches(rows, 10))
    before = model.test_on_batch(*batch, return_dict=True)
    update = client_update(build_plan(model, loss=SPARSE, kind="eval", output=tmp_path), rows)
    assert update["metrics/loss"] == pytest.approx(before["loss"] / 9)
    assert model.test_on_batch(*batch, return_dict=True) == pytest.approx(before)


def overriding(method):
    return functional(type("Mine", (keras.Model,), {method: lambda self, *arguments, **keywords: None}))


@pytest.mark.parametrize(
    ("kind", "method"),
    [
        *(("train", name) for name in ("train_step", "make_train_function", "fit", "compile", "compute_metrics")),
        *(("eval", name) for name in ("test_step", "make_test_function", "evaluate", "get_metrics_result")),
    ],
)
def test_an_override_is_refused_by_name(kind, method, tmp_path):
    with pytest.raises(InvalidArgumentError, match=f"Mine overrides {method},"):
        build_plan(overriding(method), loss=SPARSE, kind=kind, output=tmp_path)


@pytest.mark.parametrize(("kind", "method"), [("train", "test_step"), ("eval", "train_step")])
def test_an_override_that_the_plan_has_no_use_for_is_allowed(kind, method, tmp_path):
    assert build_plan(overriding(method), loss=SPARSE, kind=kind, output=tmp_path).plan.exists()


def patched(target, method):
    setattr(target, method, lambda *arguments: None)
    return target


class Largest(keras.metrics.Sum):
    def update_state(self, y_true, y_pred, sample_weight=None):
        self.total.assign(ops.maximum(self.total, ops.max(y_pred)))


def float8():
    (model := functional()).quantize("float8")
    return model


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        (lambda: {"model": patched(functional(), "train_step")}, "overrides train_step"),
        (lambda: {"model": float8()}, "overwrite_with_gradient"),
        (lambda: {"optimizer": patched(keras.optimizers.SGD(), "update_step")}, "overrides update_step"),
        (lambda: {"optimizer": type("Mine", (keras.optimizers.SGD,), {})()}, "not the class Mine"),
        (lambda: {"metrics": [Largest(name="largest")]}, "'largest' are not sums"),
        (lambda: {"loss": lambda y, p: ops.stop_gradient(p - y)}, "no gradient"),
    ],
)
def test_what_a_plan_cannot_do_is_refused(arguments, problem, tmp_path):
    with pytest.raises(InvalidArgumentError, match=problem):
        build_plan(**{"model": functional(), "loss": SPARSE, "output": tmp_path, **arguments()})


def test_a_mixed_float16_model_is_told_that_its_loss_is_not_scaled(tmp_path, caplog):
    model = functional()
    model.dtype_policy = "mixed_float16"
    build_plan(model, loss=SPARSE, output=tmp_path)
    assert "auto_scale_loss=False" in caplog.text
