"""The recipe's options, through a PyTorch module."""

import numpy as np
import pytest
import torch
from torch import nn

import fl_client
from fl_client import InvalidArgumentError, read_checkpoint
from tests.modules.training import RATE, assert_same, build, cross_entropy, normalised, own_round, pictures, update_of
from tests.support.one_round import one_round

CLIENTS = [pictures(6, seed=1), pictures(10, seed=2)]
ENGINES = ("lite", "tensorflow")
COUNTER = "1.num_batches_tracked"


def as_rows(clients):
    return [[{"x": x.numpy(), "y": y.item()} for x, y in zip(*rows.values(), strict=True)] for rows in clients]


def clipped(deltas, bound):
    floats = {name: x for name, x in deltas.items() if x.dtype.kind == "f"}
    norm = np.sqrt(sum(np.square(x).sum() for x in floats.values()))
    assert norm > bound
    return deltas | {name: x * bound / norm for name, x in floats.items()}


def mean_delta(shares, bound):
    each = [clipped(own_round(normalised(), rows)[0], bound) for rows in CLIENTS]
    return {name.removeprefix("delta/"): np.average([x[name] for x in each], 0, shares) for name in each[0]}


def test_a_secure_round_with_a_server_optimizer(tmp_path):
    options = {"clip_norm": 0.05, "secure_aggregation": True, "server_optimizer": "adam", "adaptive_clip": 0.5}
    build(normalised(), CLIENTS[0], tmp_path, **options)
    finished = one_round(tmp_path, as_rows(CLIENTS))
    for key, mean in mean_delta([6, 10], 0.05).items():
        expected = 0.01 * 0.1 * mean / (np.sqrt(0.99e-6 + 0.01 * mean**2) + 1e-3)
        if "running" in key or key == COUNTER:
            expected = mean.round() if key == COUNTER else mean
        np.testing.assert_allclose(finished.state[key] - finished.before[key], expected, atol=3e-6, err_msg=key)
    assert finished.state["clip_norm"] == pytest.approx(0.05 * np.exp(0.1))


@pytest.mark.parametrize("secure", [False, True])
def test_noise_reaches_each_weight_and_the_count_of_batches_stays_on_the_device(secure, tmp_path):
    options = {"clip_norm": 0.05, "noise_multiplier": 0.01, "secure_aggregation": secure, "withhold_metrics": secure}
    build(normalised(), CLIENTS[0], tmp_path, **options)
    finished, means = one_round(tmp_path, as_rows(CLIENTS)), mean_delta([1, 1], 0.05)
    noise = np.hstack([(finished.state[x] - finished.before[x] - means[x]).ravel() for x in means if x != COUNTER])
    assert noise.all()
    assert 0.5 < noise.std() / (0.01 * 0.05 / 2) < 1.6
    assert finished.state[COUNTER] == 0
    assert bool(finished.result.metrics) != secure


class Counting(nn.Linear):
    def forward(self, x):
        return super().forward(x) / self.steps.add_(1)


def test_a_count_of_the_module_s_own_is_refused_with_noise(tmp_path):
    (module := Counting(2, 2)).register_buffer("steps", torch.tensor(0))
    with pytest.raises(InvalidArgumentError, match="changes steps"):
        build(module, {"x": torch.rand(2, 2)}, tmp_path, clip_norm=1, noise_multiplier=1)


def test_fedprox_schedules_epochs_and_caps(tmp_path):
    schedules = {"learning_rate": lambda r: RATE * 0.5**r, "learning_rate_schedule": "linear:4"}
    built = build(normalised(), CLIENTS[0], tmp_path, proximal_mu=2, epochs=2, max_examples=7, **schedules)
    anchors, third = list(normalised().parameters()), read_checkpoint(built.checkpoint) | {"round": np.array(2)}

    def pulled(module, batch):
        pairs = zip(module.parameters(), anchors, strict=True)
        return cross_entropy(module, batch) + sum((x - anchor.detach()).square().sum() for x, anchor in pairs)

    used = {name: x[:7] for name, x in CLIENTS[1].items()}
    deltas, _ = own_round(normalised(), used, pulled, lambda x: torch.optim.SGD(x.parameters(), RATE / 8), epochs=2)
    for engine in ENGINES:
        assert_same(update_of(built, CLIENTS[1], checkpoint=third, engine=engine), deltas)


def test_shuffling_takes_other_examples_in_each_round(tmp_path):
    rows = {"x": torch.eye(12), "y": torch.ones(12, 1)}
    built = build(nn.Linear(12, 1, bias=False), rows, tmp_path, loss="mse", shuffle=True, max_steps=1)
    rounds = (read_checkpoint(built.checkpoint) | {"round": np.array(number)} for number in range(2))
    first, second = (set(np.flatnonzero(update_of(built, rows, checkpoint=x)["delta/weight"])) for x in rounds)
    assert len(first) == len(second) == 4
    assert first != second


def test_frozen_weights_as_int8_from_training_to_evaluation_and_export(tmp_path):
    options, rounded = {"embed_frozen": True, "frozen_dtype": "int8"}, normalised()
    built = build(normalised(), CLIENTS[0], tmp_path / "train", **options)
    scale = rounded[3].weight.abs().amax(1, keepdim=True) / 127
    rounded[3].weight.copy_((rounded[3].weight / scale).round() * scale)
    for engine in ENGINES:
        assert_same(update_of(built, CLIENTS[0], engine=engine), *own_round(rounded, CLIENTS[0]))
    assert normalised().state_dict().keys() - read_checkpoint(built.checkpoint).keys() == {"3.weight", "3.bias"}

    state = one_round(tmp_path / "train", as_rows(CLIENTS)).state
    fl_client.write_checkpoint(tmp_path / "state.ckp", state)
    trained = fl_client.export_model(normalised(), tmp_path / "state.ckp").eval()
    assert torch.equal(trained[3].weight, normalised()[3].weight)
    trained[3] = rounded[3]
    build(normalised(), CLIENTS[0], tmp_path / "eval", kind="eval", **options)
    score = one_round(tmp_path / "eval", as_rows(CLIENTS[:1]), state=state).result.metrics["metrics/loss"]
    assert score == pytest.approx(cross_entropy(trained, CLIENTS[0]).item(), rel=1e-5)
    with pytest.raises(InvalidArgumentError, match="frozen weights"):
        fl_client.export_model(trained, tmp_path / "state.ckp")
