"""Noise, adaptive clipping and withheld metrics, with and without secure aggregation."""

import functools

import keras
import numpy as np
import pytest
from keras import layers

from fl_client import InvalidArgumentError, build_plan, checkpoints, export_model, read_checkpoint, run_plan
from fl_client.server.server_plan import load_server_plan
from tests.support import models
from tests.support.cli import in_process
from tests.support.keras_oracle import SPARSE
from tests.support.one_round import one_round, relative_error
from tests.support.plans import succeeded

SIZE, QUANTILE, RATE = 2000, 0.3, 0.2
NOISY = {"noise_multiplier": 2.0, "adaptive_clip": QUANTILE}
BARELY_NOISY = {"noise_multiplier": 1e-6}

either_way = pytest.mark.parametrize("secure", [False, True], ids=["plain", "secure"])


def linear():
    """One step takes its weights from 0 to the mean of x * y."""
    return keras.Sequential([keras.Input([SIZE]), layers.Dense(1, use_bias=False, kernel_initializer="zeros")])


@pytest.fixture(scope="module")
def plan_for(tmp_path_factory):
    @functools.cache
    def build(secure, **options):
        folder = tmp_path_factory.mktemp("plan")
        build_plan(
            linear(), loss="mse", learning_rate=0.5, clip_norm=1.0, secure_aggregation=secure, output=folder, **options
        )
        return folder

    return build


def client(norm, examples=1):
    """Its delta has that norm, spread evenly."""
    return [{"x": np.full(SIZE, norm / SIZE**0.5, np.float32), "y": [1.0]}] * examples


def result_of(folder, rows):
    return succeeded(
        run_plan(folder / "plan.pb", checkpoint=folder / "checkpoint.ckp", examples=models.serialized(rows))
    )


@either_way
def test_the_norm_follows_the_papers_rule(plan_for, secure):
    norms, sizes = np.array([0.1, 0.5, 0.9, 0.97, 3.0]), [1, 2, 3, 4, 5]
    clients, bound = [*map(client, norms, sizes), []], 1.0
    for _ in range(4):
        finished = one_round(plan_for(secure, adaptive_clip=QUANTILE), clients, state={"clip_norm": np.float32(bound)})
        assert finished.result.metrics["server/clip_norm"] == pytest.approx(bound)
        mean = np.average(np.minimum(norms, bound), weights=sizes)
        assert np.linalg.norm(finished.change) == pytest.approx(mean, rel=1e-4)
        bound *= np.exp(-RATE * (np.mean(norms <= bound) - QUANTILE))
        assert finished.state["clip_norm"] == pytest.approx(bound, rel=1e-5)


@pytest.mark.parametrize("options", [{"adaptive_clip": QUANTILE}, NOISY])
@pytest.mark.parametrize(("name", "factor"), [("delta/model/0", 1.5), ("unclipped", 1.01)])
def test_the_server_holds_updates_to_the_rounds_norm_and_the_bit_to_a_half(plan_for, options, name, factor):
    arguments = (plan_for(False, **options), [client(3)])
    state = {"clip_norm": np.float32(0.25)}
    assert one_round(*arguments, state=state).result.outcomes == {"SUCCESS": 1}
    finished = one_round(*arguments, state=state, tamper=lambda x: x | {name: x[name] * np.float32(factor)})
    assert finished.result.outcomes == {"SUCCESS": 0, "BAD_UPDATE": 1}


def test_with_noise_the_server_holds_the_weight_to_one(plan_for):
    finished = one_round(plan_for(False, **NOISY), [client(1)], tamper=lambda x: x | {"weight": np.float32(1e6)})
    assert "weight is not 1" in finished.result.message


@either_way
@pytest.mark.parametrize(("clients", "bit_deviation"), [(1, 4), (200, 10)])
def test_the_noise_of_the_sum_and_the_bit_add_up_to_the_multiplier(plan_for, secure, clients, bit_deviation):
    """Clients without examples add nothing, so what comes out is the noise."""
    folder, norm = plan_for(secure, **NOISY), 0.25
    state = checkpoints.encode(read_checkpoint(folder / "server_state.ckp") | {"clip_norm": np.float32(norm)})
    plan, empty, noise, bit_noise = load_server_plan(folder / "server_plan.pb"), result_of(folder, []), [], []
    with plan.open_phase() as phase:
        phase.start_round(state)
        if secure:
            phase.add_sum(
                {name: x.values.astype(np.uint64) * clients for name, x in empty.secure_tensors.items()}, clients
            )
        else:
            for _ in range(clients):
                phase.add(empty.update)
        for _ in range(500):
            after = read_checkpoint(phase.finish_round().state)
            noise.append(after["model/0"] * clients / norm)
            bit_noise.append((np.log(after["clip_norm"] / norm) / -RATE + QUANTILE - 0.5) * clients)
    assert plan.privacy.noise_multiplier == 2
    # Each tolerance is over six standard errors.
    assert np.std(bit_noise) == pytest.approx(bit_deviation, rel=0.2)
    assert np.mean(bit_noise) == pytest.approx(0, abs=0.3 * bit_deviation)
    assert np.std(noise, dtype=float) == pytest.approx((2**-2 - (2 * bit_deviation) ** -2) ** -0.5, rel=0.0045)


def test_rounding_keeps_the_sensitivity(plan_for):
    folder = plan_for(True, **BARELY_NOISY)
    bound = load_server_plan(folder / "server_plan.pb").proto.quantization.steps_per_norm
    for norm in np.geomspace(1, 100, 20):
        steps = result_of(folder, client(norm)).secure_tensors["update/delta/model/0:0"].values - 2**31
        assert 0.9999 * bound < np.linalg.norm(steps) <= bound


@either_way
def test_with_noise_a_client_that_diverges_still_counts(plan_for, secure):
    finished = one_round(plan_for(secure, **BARELY_NOISY), [client(0.5, examples=9), client(np.inf)])
    assert finished.result.outcomes == {"SUCCESS": 2}
    assert np.linalg.norm(finished.change) == pytest.approx(0.25, rel=1e-3)
    assert finished.result.metrics == {"metrics/loss": 1, "server/left_out": 1}


@either_way
def test_a_client_that_diverges_is_warned_though_metrics_are_withheld(plan_for, secure):
    folder = plan_for(secure, **BARELY_NOISY, withhold_metrics=True)
    assert result_of(folder, client(0.5)).warnings == ()
    (warning,) = result_of(folder, client(np.inf)).warnings
    assert "diverged" in warning


def test_the_warning_allows_that_there_was_nothing_to_learn(plan_for):
    (warning,) = result_of(plan_for(False, **BARELY_NOISY), client(0.0)).warnings
    assert "nothing to learn" in warning


def test_with_noise_a_total_that_does_not_fit_is_left_out(plan_for):
    huge = [{"x": np.zeros(SIZE), "y": [1e7]}]
    finished = one_round(plan_for(True, **BARELY_NOISY), [client(0.5), huge])
    assert finished.result.metrics == {"metrics/loss": 1, "server/left_out": 1}


@either_way
def test_every_weight_that_training_changes_gets_noise_of_its_own(secure, tmp_path):
    model = models.stack([500], layers.BatchNormalization(), layers.Dropout(0.1))
    build_plan(model, loss=SPARSE, clip_norm=0.01, noise_multiplier=2, secure_aggregation=secure, output=tmp_path)
    first, second = (one_round(tmp_path, [[]]) for _ in range(2))
    noise = np.array(
        [each.state[f"model/{i}"] - each.before[f"model/{i}"] for each in (first, second) for i in range(4)]
    )
    np.testing.assert_allclose(noise.std(axis=1), 0.02, rtol=0.2)
    np.testing.assert_allclose(np.corrcoef(noise), np.eye(8), atol=0.3)


@either_way
def test_withheld_metrics_leave_no_exact_total(plan_for, secure):
    folder = plan_for(secure, withhold_metrics=True)
    result = result_of(folder, client(0.5, examples=7))
    sent = result.update | {name: tensor.values for name, tensor in result.secure_tensors.items()}
    assert {tensor.item() for name, tensor in sent.items() if "delta/" not in name} == {1}
    finished = one_round(folder, [client(0.2, examples=7), client(0.6), []])
    assert finished.result.metrics == {}
    assert relative_error(finished.change, np.full(SIZE, 0.4 / SIZE**0.5)) < 1e-4
    assert load_server_plan(folder / "server_plan.pb").privacy is None


@pytest.mark.parametrize(
    ("options", "fix"),
    [
        ({"secure_aggregation": True}, "Give `clip_norm=`"),
        ({"adaptive_clip": 0.5}, "Give `clip_norm=`"),
        ({"adaptive_clip": 1, "clip_norm": 1}, "above 0 and below 1"),
        ({"adaptive_clip": 0.5, "kind": "eval"}, "Leave `adaptive_clip=`"),
        ({"withhold_metrics": True, "kind": "eval"}, "Leave `withhold_metrics=`"),
    ],
)
def test_a_mistake_is_named(options, fix, tmp_path):
    with pytest.raises(InvalidArgumentError, match=fix):
        build_plan("unread.keras", loss="mse", output=tmp_path, **options)


def test_all_the_flags_together(tmp_path, capsys):
    linear().save(model := tmp_path / "m.keras")
    flags = (
        "--loss mse --clip-norm 1 --noise-multiplier 0.7 --adaptive-clip 0.5 --secure-aggregation --withhold-metrics"
    )
    output = in_process(capsys, "build-plan", model, *flags.split(), "--output", tmp_path, "--json")
    assert output.json["unsupported_ops"] == []
    privacy = load_server_plan(tmp_path / "server_plan.pb").privacy
    assert (privacy.noise_multiplier, privacy.withholds_metrics) == (0.7, True)
    finished = one_round(tmp_path, [client(1)] * 3)
    assert (finished.result.applied, finished.result.metrics) == (True, {})
    exported = export_model(model, checkpoints.encode(finished.state))
    np.testing.assert_equal(exported.get_weights(), [finished.state["model/0"]])
