"""The server's side of secure plans, and of the noisy plans of the last release."""

import numpy as np
import pytest

from fl_client import InvalidArgumentError, testing
from fl_client.proto import graph_pb2, plan_pb2
from fl_client.server.phase import BadUpdateError
from fl_client.server.secure_aggregation import SecureAggregation
from fl_client.server.server_plan import load_server_plan
from tests.support.one_round import one_round
from tests.support.paths import DIGITS, PLANS, TESTDATA

PRIVATE = PLANS / "digits-private"
OLD_NOISY = TESTDATA / "noisy-plan-v1"
"""Built by the last release after `set_random_seed`, with a clipping norm of 0.5 and a noise multiplier of 3."""
ROWS = [{"x": np.linspace(0, 1, 64), "y": 3}] * 5
INT32 = 3


def aggregation(intrinsic, parameter):
    spec = {"name": "x", "dtype": INT32, "shape": {"dimensions": [{"size": 2}]}}
    arguments = [{"input_tensor": spec}, {"state_tensor": {"name": "range"}}]
    config = plan_pb2.ServerAggregationConfig(intrinsic_uri=intrinsic, intrinsic_args=arguments, output_tensors=[spec])
    return SecureAggregation([config], ["x:0"], {"range": np.array(parameter)})


def proto_of(folder):
    return plan_pb2.Plan.FromString((folder / "server_plan.pb").read_bytes())


@pytest.mark.parametrize(
    ("intrinsic", "parameter", "modulus", "total"),
    [
        ("federated_secure_sum_bitwidth", 3, 32, [2, 18]),
        ("federated_secure_sum", 8, 64, [2, 18]),
        ("federated_secure_modular_sum", 10, 10, [2, 8]),
    ],
)
def test_the_intrinsics_over_two_cohorts_of_four(intrinsic, parameter, modulus, total):
    totals, sums = aggregation(intrinsic, parameter), {"x:0": np.uint64([1, 9])}
    assert totals.vector_specs(4)["x:0"].modulus == modulus
    for _ in range(2):
        totals.check(sums, 4)
        totals.add(sums)
    assert totals.result()["x"].tolist() == total


def test_a_round_cannot_overflow_its_dtype():
    totals, sums = aggregation("federated_secure_sum_bitwidth", 30), {"x:0": np.uint64([0, 2**30])}
    totals.add(sums)
    with pytest.raises(BadUpdateError, match="would overflow int32"):
        totals.check(sums, 3)


def test_a_range_that_the_protocol_cannot_hold_is_refused():
    with pytest.raises(InvalidArgumentError, match="more than 62 bits"):
        aggregation("federated_secure_sum_bitwidth", 60).vector_specs(5)
    with pytest.raises(InvalidArgumentError, match="from 1 to 62"):
        aggregation("federated_secure_sum_bitwidth", 63)


@pytest.mark.parametrize(
    ("intrinsic", "cause"),
    [
        ("federated_sum", "mixes secure aggregation with federated_sum"),
        ("federated_secure_max", "'federated_secure_max'"),
    ],
)
def test_another_intrinsic_is_refused_by_name(intrinsic, cause):
    plan = proto_of(PRIVATE)
    plan.phase[0].server_phase_v2.aggregations[0].intrinsic_uri = intrinsic
    with pytest.raises(InvalidArgumentError, match=cause):
        load_server_plan(plan.SerializeToString())


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("weight", 0, "weight 0"),
        ("clients", 4, "not that of its 3 devices"),
        ("totals/loss", 3 * 2**46, "more than its 3 devices can have sent"),
        ("delta/model/1", 0, "greater norm than the plan's clipping allows"),
    ],
)
def test_a_sum_that_cannot_be_honest_changes_nothing(name, value, cause):
    key = f"update/{name}:0"
    finished = one_round(PRIVATE, [ROWS] * 3, tamper=lambda sums: sums | {key: np.full_like(sums[key], value)})
    assert finished.result.outcomes == {"SUCCESS": 0, "BAD_UPDATE": 3}
    assert cause in finished.result.message
    assert not finished.change.any()


def test_a_secure_plan_takes_no_single_update():
    with load_server_plan(PRIVATE / "server_plan.pb").open_phase() as phase, pytest.raises(BadUpdateError):
        phase.add({})


def test_digits_learn_as_well():
    plain, secure = (
        testing.simulate_rounds(folder, DIGITS / "examples.tfrecord", rounds=6, clients=10).rounds[-1].metrics
        for folder in (DIGITS, PRIVATE)
    )
    assert secure["metrics/accuracy"] > 0.8
    assert secure == pytest.approx(plain, rel=0.01)


def test_an_old_plans_noise_is_read_from_its_graphs():
    assert load_server_plan(OLD_NOISY / "server_plan.pb").privacy.noise_multiplier == pytest.approx(3)
    assert load_server_plan(DIGITS / "server_plan.pb").privacy is None


def test_an_old_plans_seeds_are_ignored():
    graph = graph_pb2.GraphDef.FromString(proto_of(OLD_NOISY).server_graph_result_bytes.value)
    assert any(node.attributes["seed"].integer for node in graph.nodes if node.op == "RandomStandardNormal")
    first, second = (one_round(OLD_NOISY, [[]]).change for _ in range(2))
    assert np.abs(first - second).max() > 0.01


def test_a_client_of_an_old_noisy_plan_that_diverges_still_counts():
    finished = one_round(OLD_NOISY, [[{"x": [np.inf, 0.0], "y": 1}], [{"x": [0.0, 0.0], "y": 1}]])
    assert finished.result.outcomes == {"SUCCESS": 2}
    assert finished.result.metrics["metrics/loss"] == pytest.approx(np.log(2))


def test_noise_without_clipping_is_refused():
    plan = proto_of(DIGITS)
    plan.privacy.noise_multiplier = 1
    with pytest.raises(InvalidArgumentError, match="does not clip 'delta/model/0'"):
        load_server_plan(plan.SerializeToString())
