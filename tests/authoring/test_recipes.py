"""Server optimizers, FedProx, schedules, caps and shuffling, each against its formula in NumPy."""

import keras
import numpy as np
import pytest
from keras import layers, ops

from fl_client import InvalidArgumentError, build_plan, read_checkpoint, simulate
from fl_client.server.accounting import gaussian_epsilon
from tests.support import models
from tests.support.keras_oracle import client_update
from tests.support.one_round import one_round, relative_error

COUNTER, STATISTIC, KERNEL = "model/0", "model/1", "model/2"
TAU = 1e-3


class RunningMean(layers.Layer):
    def build(self, shape):
        self.mean = self.add_weight(shape=shape[1:], initializer="zeros", trainable=False)

    def call(self, x, training=False):
        if training:
            self.mean.assign((self.mean + ops.mean(x, axis=0)) / 2)
        return x


def linear(*first):
    return keras.Sequential([keras.Input([3]), *first, layers.Dense(1, use_bias=False)])


def with_statistics():
    return linear(models.StepCounter(), RunningMean())


def rows(count, seed=0):
    rng = np.random.default_rng(seed)
    return [{"x": rng.normal(size=3).astype(np.float32), "y": [rng.normal()]} for _ in range(count)]


def trained(w, examples, rate, mu=0.0):
    """SGD on the squared error, with batches of one."""
    start = w = w.astype(float)
    for row in examples:
        w = w - rate * (2 * row["x"][:, None] * (row["x"] @ w - row["y"]) + mu * (w - start))
    return w


def build(model, folder, **options):
    return build_plan(model, output=folder, **{"loss": "mse", "batch_size": 1, "learning_rate": 0.05} | options)


SECOND_MOMENTS = {
    "adagrad": lambda v, d: v + d**2,
    "adam": lambda v, d: 0.99 * v + 0.01 * d**2,
    "yogi": lambda v, d: v - 0.01 * d**2 * np.sign(v - d**2),
}


@pytest.mark.parametrize(
    ("kind", "options", "rates"),
    [
        ("sgd", {"server_learning_rate": 2, "server_learning_rate_schedule": "cosine:2"}, [2, 1, 0, 0]),
        ("momentum", {"server_learning_rate_schedule": "linear:4"}, [1, 0.75, 0.5, 0.25]),
        ("adagrad", {"server_learning_rate_schedule": "exponential:0.5"}, [0.1, 0.05, 0.025, 0.0125]),
        (
            "adam",
            {"server_learning_rate": keras.optimizers.schedules.PiecewiseConstantDecay([1], [0.3, 0.1])},
            [0.3, 0.3, 0.1, 0.1],
        ),
        ("yogi", {"server_learning_rate": 0.2}, [0.2] * 4),
    ],
)
def test_a_server_optimizer(kind, options, rates, tmp_path):
    built = build(with_statistics(), tmp_path, server_optimizer=kind, **options)
    state, clients = read_checkpoint(built.server_state), [rows(1, seed=1), rows(5, seed=2)]
    w, m, v, statistic = state[KERNEL], 0, TAU**2, 0
    for rate in rates:
        delta = np.average([trained(w, each, 0.05) - w for each in clients], axis=0, weights=[1, 5])
        if kind in SECOND_MOMENTS:
            m, v = 0.9 * m + 0.1 * delta, SECOND_MOMENTS[kind](v, delta)
            w = w + rate * m / (np.sqrt(v) + TAU)
        else:
            m = 0.9 * m + delta if kind == "momentum" else delta
            w = w + rate * m
        ends = [
            statistic / 2 ** len(each) + sum(row["x"] / 2 ** (len(each) - i) for i, row in enumerate(each))
            for each in clients
        ]
        statistic = np.average(ends, axis=0, weights=[1, 5])
        state = one_round(tmp_path, clients, state=state).state
    np.testing.assert_allclose(state[KERNEL], w, rtol=1e-4)
    np.testing.assert_allclose(state[STATISTIC], statistic, rtol=1e-4)
    assert state[COUNTER] == 4 * round((1 * 1 + 5 * 5) / 6)
    assert set(read_checkpoint(built.checkpoint)) == {COUNTER, STATISTIC, KERNEL}


def test_fedprox_with_a_keras_schedule_across_rounds(tmp_path):
    schedule = keras.optimizers.schedules.InverseTimeDecay(0.1, 1, 1.0)
    built = build(linear(), tmp_path, proximal_mu=3.0, learning_rate=schedule, epochs=2)
    state = read_checkpoint(built.server_state)
    w = state["model/0"]
    for rate in (0.1, 0.1 / 2, 0.1 / 3):
        w = trained(w, rows(4) * 2, rate, mu=3.0)
        state = one_round(tmp_path, [rows(4)], state=state).state
    np.testing.assert_allclose(state["model/0"], w, rtol=1e-4)


def test_a_cap_on_steps_and_a_named_schedule(tmp_path, engine):
    options = {"optimizer": "sgd", "learning_rate": None, "learning_rate_schedule": "linear:4"}
    built = build(linear(), tmp_path, max_examples=3, max_steps=5, epochs=2, **options)
    checkpoint = read_checkpoint(built.checkpoint) | {"round": np.array(3)}
    update, w = client_update(built, rows(9), checkpoint=checkpoint, engine=engine), checkpoint["model/0"]
    np.testing.assert_allclose(update["delta/model/0"], trained(w, (rows(3) * 2)[:5], 0.01 / 4) - w, rtol=1e-3)
    assert update["weight"] == 5 / 2


class Recorder(layers.Layer):
    """Keeps the first feature of the last 20 examples."""

    def build(self, shape):
        self.seen = self.add_weight(shape=(20,), initializer="zeros", trainable=False)

    def call(self, x):
        self.seen.assign(ops.concatenate([self.seen[1:], x[0, :1]]))
        return x


@pytest.fixture(scope="module")
def order(tmp_path_factory):
    """The numbers of the examples that a device with 100 takes in each of its two epochs."""
    options = {"shuffle": 30, "max_examples": 10, "epochs": 2, "learning_rate": 0}
    built = build(linear(Recorder()), tmp_path_factory.mktemp("shuffled"), **options)
    numbered = [{"x": np.float32([number, 0, 0]), "y": [0.0]} for number in range(100)]

    def in_round(number, **arguments):
        checkpoint = read_checkpoint(built.checkpoint) | {"round": np.array(number)}
        update = client_update(built, numbered, checkpoint=checkpoint, **arguments)
        return update["delta/model/0"].reshape(2, 10).tolist()

    return in_round


def test_epochs_take_the_same_examples_in_another_order(order):
    first, second = order(0)
    assert len(set(first)) == 10
    assert set(first) == set(second)
    assert first != second


def test_rounds_take_other_examples(order):
    assert set(order(0)[0]) != set(order(1)[0])


def test_a_round_can_be_repeated_on_any_engine(order, engine):
    assert order(5, engine=engine) == order(5)


def test_shuffling_reads_no_further_than_its_buffer(order):
    assert 10 < max(max(order(number)[0]) for number in range(10)) < 30 + 10


EVERYTHING = {
    "server_optimizer": "yogi",
    "learning_rate_schedule": "cosine:9",
    "proximal_mu": 0.1,
    "shuffle": True,
    "max_steps": 8,
    "clip_norm": 0.3,
    "adaptive_clip": 0.5,
}


@pytest.fixture(scope="module")
def clipped(tmp_path_factory):
    return build(with_statistics(), tmp_path_factory.mktemp("clipped"), **EVERYTHING)


def simulated(built, rounds, output):
    options = {"examples": models.serialized(rows(24)), "clients": 4, "clients_per_round": 3, "workers": 1}
    return simulate(built.server_plan, state=built.server_state, rounds=rounds, output=output, **options)


def test_a_resumed_run_goes_on_as_it_would_have(clipped, tmp_path):
    for rounds, folder in [(4, "whole"), (2, "resumed"), (4, "resumed")]:
        simulated(clipped, rounds, tmp_path / folder)
    whole, resumed = (read_checkpoint(tmp_path / name / "server_state.ckp") for name in ("whole", "resumed"))
    np.testing.assert_equal(resumed, whole)
    assert whole["round"] == 4
    assert set(read_checkpoint(tmp_path / "whole/checkpoint.ckp")) == {COUNTER, STATISTIC, KERNEL, "round", "clip_norm"}


def test_clipping_leaves_a_counter_whole(clipped):
    update = client_update(clipped, rows(6))
    assert update[f"delta/{COUNTER}"] == 6
    assert np.hypot(*(np.linalg.norm(update[f"delta/{name}"]) for name in (STATISTIC, KERNEL))) == pytest.approx(0.3)


def test_secure_aggregation_gives_the_same_state(clipped, tmp_path):
    build(with_statistics(), tmp_path, secure_aggregation=True, **EVERYTHING)
    clients, state = [rows(2, seed=1), rows(7, seed=2)], read_checkpoint(clipped.server_state)
    want, got = (one_round(folder, clients, state=state).state for folder in (clipped.plan.parent, tmp_path))
    assert got[COUNTER] == want[COUNTER] == round((2 * 2 + 7 * 7) / 9)
    assert max(relative_error(got[name], want[name]) for name in want) < 1e-3


@pytest.mark.parametrize("secure", [False, True])
def test_the_moments_are_of_the_noisy_mean_and_cost_no_more_privacy(secure, tmp_path):
    model = keras.Sequential([keras.Input([3]), layers.Dense(1000, use_bias=False), layers.Dense(1, use_bias=False)])
    options = EVERYTHING | {"adaptive_clip": None, "noise_multiplier": 2.0, "learning_rate": 0}
    build(model, tmp_path, secure_aggregation=secure, **options)
    finished = one_round(tmp_path, [rows(2)] * 3)
    m, v = (finished.state[f"server_optimizer/{moment}/model/0"] for moment in "mv")
    assert np.std(m / 0.1) == pytest.approx(2.0 * 0.3 / 3, rel=0.1)
    np.testing.assert_allclose(v, SECOND_MOMENTS["yogi"](TAU**2, m / 0.1), rtol=1e-3)
    assert finished.result.epsilon == gaussian_epsilon(2.0, 1, 1e-6)


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"server_optimizer": "lion"}, "`server_optimizer=` must be one of"),
        ({"server_learning_rate": -1}, "`server_learning_rate=` must be"),
        ({"server_learning_rate": lambda number: 1 if number else 2}, "schedule cannot be traced"),
        ({"learning_rate_schedule": "cosine"}, "cosine:ROUNDS"),
        ({"learning_rate_schedule": "exponential:2"}, "at most 1"),
        ({"proximal_mu": float("nan")}, "`proximal_mu=` must be"),
        ({"max_steps": 0}, "`max_steps=` must be"),
        ({"shuffle": "yes"}, "`shuffle=` must be"),
        ({"kind": "eval", "server_optimizer": "adam"}, "Leave `server_optimizer=`"),
        ({"clip_norm": 1, "noise_multiplier": 1}, "model/0, a weight of dtype int64.*`noise_multiplier=`"),
        ({"clip_norm": 1, "withhold_metrics": True}, "model/0, a weight of dtype int64.*`withhold_metrics=`"),
    ],
)
def test_what_cannot_be_honoured_is_refused(options, problem, tmp_path):
    with pytest.raises(InvalidArgumentError, match=problem):
        build(with_statistics(), tmp_path, **options)
