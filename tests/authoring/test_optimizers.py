"""Every optimizer that Keras has, with its options, against `fit`."""

import keras
import numpy as np
import pytest
from keras import layers, optimizers
from keras.optimizers import schedules

from fl_client import InvalidArgumentError, build_plan
from tests.support import models
from tests.support.keras_oracle import client_update
from tests.support.paths import assert_update_matches

BATCH, IDS = 2, 4
WRAPPERS = {"Optimizer", "LossScaleOptimizer", "MultiOptimizer"}
REFUSED = {"ScheduleFreeAdamW"}
KINDS = [
    name
    for name, kind in sorted(vars(optimizers).items())
    if isinstance(kind, type) and issubclass(kind, keras.Optimizer) and name not in WRAPPERS | REFUSED
]
OWN_OPTIONS = {
    "Adadelta": {"rho": 0.5, "epsilon": 1e-3},
    "Adafactor": {"relative_step": False, "clip_threshold": 0.5},
    "Adagrad": {"initial_accumulator_value": 0.5},
    "Adam": {"amsgrad": True, "beta_2": 0.5},
    "Ftrl": {"l1_regularization_strength": 0.01, "l2_shrinkage_regularization_strength": 0.1, "beta": 0.5},
    "Muon": {"nesterov": False, "ns_steps": 2},
    "RMSprop": {"centered": True, "momentum": 0.5},
    "SGD": {"momentum": 0.5, "nesterov": True},
}


def branches(names):
    """A sum of small networks, so that one plan can give each an optimizer of its own. Ids repeat within a batch."""
    ids = keras.Input([3], dtype="int32")
    embedded = [layers.Embedding(IDS, 2, "normal", name=f"{name}_embedding")(ids) for name in names]
    outputs = [
        layers.Dense(2, name=f"{name}_dense")(layers.Flatten()(x)) for name, x in zip(names, embedded, strict=True)
    ]
    return keras.Model(ids, keras.ops.sum(keras.ops.stack(outputs), axis=0))


def assert_trains_like_fit(model, optimizer, folder, *, label_scale=1.0):
    rng = np.random.default_rng(0)
    x = rng.integers(IDS, size=(13, 3)).astype(model.inputs[0].dtype)
    y = rng.normal(scale=label_scale, size=(13, 2)).astype(np.float32)
    built = build_plan(model, loss="mse", optimizer=optimizer, batch_size=BATCH, output=folder)
    assert (built.unsupported_ops, built.has_tflite, built.checked) == ((), True, True)
    update, before = client_update(built, [{"x": a, "y": b} for a, b in zip(x, y, strict=True)]), model.get_weights()
    model.compile(optimizer, "mse", run_eagerly=True)
    model.fit(x, y, batch_size=BATCH, shuffle=False, verbose=0)
    got = {weight.path: update[f"delta/model/{index}"] for index, weight in enumerate(model.weights)}
    want = {weight.path: weight.numpy() - old for weight, old in zip(model.weights, before, strict=True)}
    assert all(delta.any() for delta in want.values())
    assert_update_matches(got, want)


def plainly(name):
    return getattr(optimizers, name)(0.02)


def with_everything(name):
    rate = schedules.ExponentialDecay(0.02, 2, 0.5)
    shared = {"weight_decay": 2.0, "gradient_accumulation_steps": 2, "use_ema": True, "ema_momentum": 0.5}
    optimizer = getattr(optimizers, name)(rate, clipnorm=0.3, **shared, **OWN_OPTIONS.get(name, {}))
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    return optimizer


@pytest.mark.parametrize("make", [plainly, with_everything])
def test_every_kind(make, tmp_path):
    by_name = {name: make(name) for name in KINDS}
    optimizer = optimizers.MultiOptimizer(lambda weight: by_name[weight.path.partition("_")[0]])
    assert_trains_like_fit(branches(KINDS), optimizer, tmp_path)


def test_options_that_every_kind_shares(tmp_path):
    """The gradients of the embeddings stay sparse here, which accumulation would not let them."""
    by_name = {
        "clipvalue": optimizers.Adam(0.02, clipvalue=0.05),
        "clipnorm": optimizers.RMSprop(0.02, clipnorm=0.1),
        "global": optimizers.Adagrad(0.1, global_clipnorm=0.1),
        "overwritten": optimizers.SGD(0.05, use_ema=True, ema_momentum=0.5, ema_overwrite_frequency=3),
        "excluding": optimizers.AdamW(schedules.PiecewiseConstantDecay([2], [0.02, 0.01]), weight_decay=2.0),
    }
    model = branches(list(by_name))
    by_name["excluding"].exclude_from_weight_decay([model.get_layer("excluding_dense").kernel])
    by_path = optimizers.OptimizerMap(optimizers.SGD(), {f"{name}_.*": each for name, each in by_name.items()})
    assert_trains_like_fit(model, optimizers.MultiOptimizer(by_path), tmp_path)


def test_a_fixed_loss_scale(tmp_path):
    model = keras.Sequential([keras.Input([3]), layers.Dense(2)])
    assert_trains_like_fit(model, optimizers.SGD(0.02, loss_scale_factor=128), tmp_path)


def test_a_fixed_loss_scale_is_refused_for_an_embedding_which_fit_fails_on(tmp_path):
    with pytest.raises(InvalidArgumentError, match=r"only_embedding.*LossScaleOptimizer"):
        build_plan(branches(["only"]), loss="mse", optimizer=optimizers.SGD(loss_scale_factor=128), output=tmp_path)


def test_a_dynamic_loss_scale_skips_the_steps_that_overflow(tmp_path):
    inner = optimizers.SGD(0.001, momentum=0.5)
    optimizer = optimizers.LossScaleOptimizer(inner, initial_scale=2.0**123, dynamic_growth_steps=1)
    assert_trains_like_fit(branches(["only"]), optimizer, tmp_path, label_scale=10)
    assert int(inner.iterations) < 7


def test_a_device_without_examples_has_no_average_to_send(tmp_path):
    model = models.stack([3])
    built = build_plan(model, loss="mse", optimizer=optimizers.SGD(use_ema=True), output=tmp_path)
    assert not client_update(built, [])["delta/model/0"].any()


@pytest.mark.parametrize("name", sorted(REFUSED))
def test_a_kind_is_refused_by_name(name, tmp_path):
    with pytest.raises(InvalidArgumentError, match=name):
        build_plan(models.stack([3]), loss="mse", optimizer=plainly(name), output=tmp_path)


def test_exclusions_of_another_models_weights_are_refused(tmp_path):
    optimizer = optimizers.AdamW()
    optimizer.exclude_from_weight_decay(models.stack([3]).weights)
    with pytest.raises(InvalidArgumentError, match="excludes from decay"):
        build_plan(models.stack([3]), loss="mse", optimizer=optimizer, output=tmp_path)
