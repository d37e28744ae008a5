"""Bounds, noise, the threshold and the ledger. OpenDP takes no seed, so each test fails by chance under once in 1e6."""

import json
import math
import statistics
import sys

import numpy as np
import pytest

import fl_client
from fl_client import checkpoints
from fl_client.common.tensors import strings
from fl_client.plan.groups import MOST_GROUPS
from fl_client.server.coordinator import RoundPolicy, open_coordinator
from fl_client.server.phase import BadUpdateError
from fl_client.server.rounds import Report
from fl_client.server.server_plan import load_server_plan
from tests.support.queries import ask, build, cells, database

PRIVATE = {"epsilon": 1, "max_groups": 2, "max_values": {"n": 3, "v": 10}}
NORMAL = statistics.NormalDist()
needs_opendp = pytest.mark.needs("opendp")


def update(keys, value=1):
    """As a device would send it that keeps to no bound."""
    ones = np.ones(len(keys), np.int64)
    tensors = {"k": strings(keys), "k/kind": ones.astype(np.int32)}
    for name in ("n", "v"):
        tensors |= {name: ones * value, f"{name}/real": ones * 0.0, f"{name}/present": ones}
    return tensors


def one_round(built, updates):
    class Transport:
        def carry(self, current):
            for tensors in updates:
                current.receive(Report("SUCCESS", update=checkpoints.encode(tensors)))

    plan = load_server_plan(built.server_plan)
    with open_coordinator(plan, checkpoints.encode({}), RoundPolicy(rounds=1), output=None, settings={}) as coordinator:
        coordinator.run(Transport())
        return coordinator.journal.rounds[0]


def test_the_device_keeps_to_the_bounds(tmp_path):
    source = database(tmp_path / "a.db", [(key, -7.5) for key in "abcdef" * 4])
    sent = fl_client.run_plan(build(tmp_path, **PRIVATE).plan, examples=source).update
    assert [sent[name].tolist() for name in ("n", "v", "v/real")] == [[3, 3], [-10, -10], [0, 0]]


def test_the_server_keeps_a_device_to_the_bounds(tmp_path):
    built = build(tmp_path, **PRIVATE | {"epsilon": None})
    result = one_round(built, [update([b"a", b"b", b"c", b"d", b"x" * 2000] * 9, 2)])
    assert [row[1:] for row in cells(result.answer)] == [(3, 10, 1)] * 2


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: update([b"x" * 2000]), "more than 1,024 bytes"),
        (lambda: update([b"%1000d" % at for at in range(9000)]), "`max_groups=`"),
        (lambda: update([b"a", b"b"]) | {"n": np.ones(1, np.int64)}, "one length"),
        (lambda: update([b"a"]) | {"v/real": np.array([np.nan])}, "NaN"),
    ],
)
def test_a_bad_answer_leaves_no_trace(tmp_path, make, cause):
    result = one_round(build(tmp_path), [make(), update([b"a"])])
    assert cells(result.answer) == [("a", 1, 1, 1)]
    assert cause in result.message


def test_too_many_groups_are_refused(tmp_path):
    with (
        load_server_plan(build(tmp_path).server_plan).open_phase() as phase,
        pytest.raises(BadUpdateError, match="groups"),
    ):
        phase.add(update([b"%d" % at for at in range(MOST_GROUPS + 1)]))


def test_a_cohorts_sum_is_held_to_the_bounds(tmp_path):
    built = build(tmp_path, keys=["a"], max_values={"n": 3, "v": 10}, secure_aggregation=True)
    honest = fl_client.run_plan(built.plan, examples=database(tmp_path / "a.db", [("a", 10)])).secure_tensors
    sums = {name: tensor.values.astype(np.uint64) * 3 for name, tensor in honest.items()}
    with load_server_plan(built.server_plan).open_phase() as phase:
        phase.start_round(b"")
        phase.add_sum(sums, 3)
        with pytest.raises(BadUpdateError, match="within the bounds"):
            phase.add_sum(sums | {"v": sums["v"] + 1}, 3)
        assert cells(phase.finish_round().answer) == [("a", 3, 30, 3)]


@pytest.mark.parametrize(("keys", "min_devices", "share"), [(None, 1, 0.5), (["a", "b"], 20, 0.5), (["a", "b"], 1, 0)])
def test_the_calibration_meets_the_definition(tmp_path, keys, min_devices, share):
    built = build(tmp_path, **PRIVATE, delta=1e-5, keys=keys, min_devices=min_devices)
    noise = load_server_plan(built.server_plan).query.noise
    mu = math.sqrt(2 * 3) / noise.deviation  # two groups, each with two sums and a count
    delta = NORMAL.cdf(mu / 2 - 1 / mu) - math.e * NORMAL.cdf(-mu / 2 - 1 / mu)
    assert delta == pytest.approx(1e-5 * (1 - share), rel=1e-5)
    escape = 2 * NORMAL.cdf((min_devices - (noise.threshold or math.inf)) / noise.deviation)
    assert escape == pytest.approx(1e-5 * share, rel=1e-5)


@needs_opendp
def test_the_noise_is_gaussian_and_as_wide_as_the_error_says(tmp_path):
    built = build(tmp_path, **PRIVATE, keys=[str(at) for at in range(2000)])
    answer, deviation = one_round(built, [update([])]).answer, load_server_plan(built.server_plan).query.noise.deviation
    scores = {}
    for name, bound in {"n": 3, "v": 10, "devices": 1}.items():
        assert answer[0][f"{name}_error"] == pytest.approx(1.96 * deviation * bound, rel=5e-3)
        scores[name] = [row[name] / (deviation * bound) for row in answer]
        assert statistics.pstdev(scores[name]) == pytest.approx(1, abs=0.09)
    quantiles = np.sort([NORMAL.cdf(score) for column in scores.values() for score in column])
    assert np.abs(quantiles - np.linspace(0, 1, len(quantiles))).max() < 0.04  # Kolmogorov and Smirnov's distance
    assert abs(statistics.correlation(scores["n"], scores["v"])) < 0.13


@needs_opendp
def test_one_devices_own_key_does_not_appear(tmp_path):
    updates = [update([b"common", b"own %d" % at], 1000) for at in range(400)]
    (row,) = one_round(build(tmp_path, **PRIVATE, delta=1e-10), updates).answer
    assert row["k"] == "common"
    assert abs(row["v"] - 4000) < 3 * row["v_error"]


@needs_opendp
def test_min_devices_holds_for_the_true_count_too(tmp_path, monkeypatch):
    monkeypatch.setattr("fl_client.server.grouped.noise.with_noise", lambda values, _: [x + 1e6 for x in values])
    result = one_round(build(tmp_path, **PRIVATE, min_devices=2), [update([b"a", b"b"]), update([b"a"])])
    assert [row["k"] for row in result.answer] == ["a"]


@needs_opendp
def test_rounds_of_different_devices_cost_one_epsilon(tmp_path):
    sources = [database(tmp_path / f"{at}.db", [("a", 1)]) for at in range(2)]
    rounds = ask(build(tmp_path, **PRIVATE), sources, clients_per_round=1, rounds=2, max_epsilon=1)
    assert [(each.epsilon, each.delta) for each in rounds] == [(pytest.approx(1), 1e-6)] * 2
    assert "noisy count of devices reaches" in rounds[0].message


@needs_opendp
def test_periods_compose_in_the_ledger(tmp_path):
    built, sources = build(tmp_path, **PRIVATE, period="1d"), [database(tmp_path / "a.db", [("a", 1)])]
    rounds = ask(built, sources, rounds=9, max_epsilon=1.9, output=tmp_path / "answer")
    assert [each.delta for each in rounds] == pytest.approx([1e-6, 1.5e-6, 2e-6])
    assert 1.7 < rounds[-1].epsilon < 1.9
    assert json.loads((tmp_path / "answer" / "ledger.json").read_text())["released"] == [1, 2, 3]


def test_the_missing_extra_is_named_before_any_device_works(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "opendp.prelude", None)
    with pytest.raises(fl_client.InvalidArgumentError, match=r"\[privacy\]"):
        one_round(build(tmp_path, **PRIVATE), None)
