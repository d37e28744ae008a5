"""Plans for secure aggregation, against the same plans without it."""

import re

import keras
import numpy as np
import pytest
from keras import layers

from fl_client import Outcome, build_plan, read_checkpoint, run_plan
from fl_client.server.cohorts import LARGEST_COHORT
from fl_client.server.server_plan import load_server_plan
from tests.support import models
from tests.support.keras_oracle import SPARSE
from tests.support.one_round import one_round, relative_error
from tests.support.plans import succeeded

LINEAR_SIZE = 4000


def both(model, folder, **options):
    """The folders of a plain plan and a secure one."""
    build_plan(model, output=folder / "plain", **options)
    build_plan(model, output=folder / "secure", secure_aggregation=True, **options)
    return folder / "plain", folder / "secure"


def vectors(folder, rows, **options):
    options = {"checkpoint": folder / "checkpoint.ckp", **options}
    result = succeeded(run_plan(folder / "plan.pb", examples=models.serialized(rows), **options))
    return {name: tensor.values for name, tensor in result.secure_tensors.items()}


@pytest.fixture(scope="module")
def linear(tmp_path_factory):
    """One step takes its weights from 0 to the mean of x * y. Its metric's total is the sum of -y."""

    def negated(labels, _):
        return -labels

    model = keras.Sequential([keras.Input([LINEAR_SIZE]), layers.Dense(1, use_bias=False, kernel_initializer="zeros")])
    options = {"loss": "mse", "learning_rate": 0.5, "metrics": [negated], "clip_norm": 1.0, "batch_size": 1000}
    return both(model, tmp_path_factory.mktemp("linear"), **options)


def row(x, y):
    return {"x": np.full(LINEAR_SIZE, x, np.float32), "y": [float(y)]}


@pytest.mark.slow
@pytest.mark.parametrize("clip_norm", [0.05, 1000])
def test_a_million_weights_with_batch_norm_and_unequal_clients(clip_norm, tmp_path):
    model = models.stack([16], layers.Dense(1000, "relu"), layers.BatchNormalization(), layers.Dense(1000, "relu"))
    options = {"loss": SPARSE, "metrics": ["accuracy"], "batch_size": 256, "clip_norm": clip_norm}
    plain, secure = both(model, tmp_path, **options)
    for sizes in ([2, 40, 3000], [5, 20, 30]):
        clients = [models.random_rows(model, size, seed=size) for size in sizes]
        want, got = one_round(plain, clients), one_round(secure, clients)
        assert got.result.outcomes == {"SUCCESS": 3}
        assert relative_error(got.change, want.change) < 0.01
        assert got.result.metrics == pytest.approx(want.result.metrics, rel=1e-5)
    plan = load_server_plan(secure / "server_plan.pb")
    with plan.open_phase() as phase:
        phase.start_round((secure / "server_state.ckp").read_bytes())
        upload = sum(spec.packed_size for spec in phase.vector_specs(100).values())
    assert upload < 1.4 * 4 * model.count_params()


def test_nothing_goes_in_the_clear(linear, engine):
    _, secure = linear
    files = {"checkpoint": secure / "checkpoint.ckp", "examples": models.serialized([row(1, 1)])}
    result = succeeded(run_plan(secure / "plan.pb", engine=engine, **files))
    assert (result.update, result.warnings) == ({}, ())
    assert result.secure_tensors["update/weight:0"].values.tolist() == [1]


@pytest.mark.parametrize("steps", [0.3, -0.3, 7.9])
def test_rounding_has_no_bias_and_no_seed(linear, steps, engine):
    _, secure = linear
    step = 1 / load_server_plan(secure / "server_plan.pb").proto.quantization.steps_per_norm
    first, second = (
        vectors(secure, [row(steps * step, 1)], engine=engine)["update/delta/model/0:0"] - 2**35 for _ in range(2)
    )
    assert set(first) == {np.floor(steps), np.ceil(steps)}
    assert first.mean() == pytest.approx(steps, abs=0.05)  # seven standard errors
    assert (first != second).any()


@pytest.mark.parametrize("label", [3e-4, 2.5, -2.5, 1e6])
def test_totals_may_be_tiny_huge_or_negative(linear, label):
    want, got = (one_round(folder, [[row(1, label)] * 3, [row(1, label / 3)], []]) for folder in linear)
    assert got.result.metrics == pytest.approx(want.result.metrics, rel=1e-5)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [([row(0, 1e7)], "total_out_of_range"), ([row(np.inf, 1)], "total_out_of_range|training_diverged")],
)
def test_a_total_that_does_not_fit_fails_the_run(linear, rows, cause, engine):
    _, secure = linear
    files = {"checkpoint": secure / "checkpoint.ckp", "examples": models.serialized(rows)}
    result = run_plan(secure / "plan.pb", engine=engine, **files)
    assert result.outcome is Outcome.TENSORFLOW_ERROR
    assert re.search(cause, result.message)


def test_too_many_examples_fail_the_run(tmp_path):
    """All of the norm is in one of 2^18 weights, which leaves room for 2^11 examples."""
    embedding = layers.Embedding(2**18, 1, embeddings_initializer="zeros")
    model = keras.Sequential([keras.Input([1], dtype="int32"), embedding, layers.Flatten()])
    build_plan(model, loss="mse", batch_size=4096, clip_norm=1e-3, secure_aggregation=True, output=tmp_path)
    finished = one_round(tmp_path, [[{"x": [5], "y": [1.0]}] * count for count in (2047, 2049)])
    assert finished.result.outcomes == {"SUCCESS": 1, "TENSORFLOW_ERROR": 1}
    assert "Give the device fewer examples" in finished.result.message
    assert finished.change[5] == pytest.approx(1e-3)


def test_the_largest_cohort_cannot_overflow(linear):
    _, secure = linear
    inputs = vectors(secure, [row(1, 5e6)])
    with load_server_plan(secure / "server_plan.pb").open_phase() as phase:
        phase.start_round((secure / "server_state.ckp").read_bytes())
        specs = phase.vector_specs(LARGEST_COHORT)
        sums = {name: (LARGEST_COHORT * x % specs[name].modulus).astype(np.uint64) for name, x in inputs.items()}
        for _ in range(2):
            phase.add_sum(sums, LARGEST_COHORT)
        output = phase.finish_round()
    assert output.metrics["metrics/loss"] == pytest.approx(2.5e13)
    np.testing.assert_allclose(read_checkpoint(output.state)["model/0"], LINEAR_SIZE**-0.5, rtol=1e-4)


def test_a_norm_too_loose_to_round_by_is_named(linear):
    _, secure = linear
    assert "lower `clip_norm=`" in one_round(secure, [[row(1e-6, 1)]] * 3).result.message
    assert one_round(secure, [[row(1e-3, 1)]] * 3).result.message == ""


def test_an_evaluation_plan_needs_no_norm(tmp_path):
    model = models.stack([5], layers.Dense(3, "sigmoid"), layers.Activation("softmax"))
    clients = [models.random_rows(model, size, seed=size) for size in (3, 10, 50)]
    folders = both(model, tmp_path, loss=SPARSE, kind="eval", metrics=["accuracy"])
    want, got = (one_round(folder, clients).result.metrics for folder in folders)
    assert sorted(got) == ["metrics/accuracy", "metrics/loss"]
    assert got == pytest.approx(want)
