"""Both kinds of server phase, and their aggregation."""

import numpy as np
import pytest
import tensorflow as tf

from fl_client import InvalidArgumentError, checkpoints, read_checkpoint, simulate, testing
from fl_client.proto import plan_pb2
from fl_client.server.aggregation import Aggregation
from fl_client.server.phase import BadUpdateError
from fl_client.server.server_plan import load_server_plan
from plans.graph_parts import tensor_spec
from tests.support.paths import DIGITS, PLANS, shared_case
from tests.support.server_plans import counting_plan, with_phase


def aggregator(intrinsic, *names, dtype=tf.float32):
    specs = [tensor_spec(name, tf.TensorSpec(None, dtype)) for name in names]
    arguments = [{"input_tensor": spec} for spec in specs]
    return plan_pb2.ServerAggregationConfig(
        intrinsic_uri=intrinsic, intrinsic_args=arguments, output_tensors=[{"name": intrinsic}]
    )


def update(x, w=1.0):
    return {"x": np.float32(x), "w": np.float32(w), "n": np.int64(2**53 + 1)}


def test_the_intrinsics_take_all_of_an_update_or_none():
    means = [aggregator("federated_mean", "x"), aggregator("federated_weighted_mean", "x", "w")]
    aggregation = Aggregation([aggregator("federated_sum", "n", dtype=tf.int64), *means])
    aggregation.add(update([1, 2], 1))
    for bad in (update([9, 9], 0), update([9, 9], -1), update([9])):
        with pytest.raises(BadUpdateError):
            aggregation.add(bad)
    aggregation.add(update([5, 6], 3))
    result = {name: (x.tolist(), x.dtype) for name, x in aggregation.result().items()}
    assert result == {
        "federated_sum": (2**54 + 2, "int64"),
        "federated_mean": ([3, 4], "float32"),
        "federated_weighted_mean": ([4, 5], "float32"),
    }


def test_what_is_not_supported_is_refused():
    with pytest.raises(InvalidArgumentError, match="'fedsql_group_by'. Only federated_sum"):  # noqa: RUF043
        Aggregation([aggregator("fedsql_group_by", "x")])
    with pytest.raises(InvalidArgumentError, match="must take 2"):
        Aggregation([aggregator("federated_weighted_mean", "x")])
    with pytest.raises(InvalidArgumentError, match="no server phase"):
        load_server_plan(DIGITS / "plan.pb")
    secure = plan_pb2.ClientOnlyPlan.FromString((PLANS / "secure-aggregation/plan.pb").read_bytes())
    with pytest.raises(InvalidArgumentError, match="secure aggregation"):
        load_server_plan(with_phase(secure, server_phase_v2={}).SerializeToString())


def test_a_round_of_a_built_plan_is_the_weighted_mean():
    state = read_checkpoint(DIGITS / "server_state.ckp")
    with load_server_plan(DIGITS / "server_plan.pb").open_phase() as server:
        for _ in range(2):  # the first round is left unfinished
            np.testing.assert_equal(read_checkpoint(server.start_round(checkpoints.encode(state))), state)
            for step, weight in ((1, 1), (5, 3)):
                tensors = {f"delta/{name}": np.full_like(x, step) for name, x in state.items()}
                scalars = dict.fromkeys(["weight", "totals/examples", "totals/accuracy/0", "totals/accuracy/1"], weight)
                scalars |= {"totals/loss": 2 * weight, "metrics/loss": 2, "metrics/accuracy": 1}
                server.add(tensors | {name: np.float32(x) for name, x in scalars.items()})
        output = server.finish_round()
    np.testing.assert_allclose(read_checkpoint(output.state)["model/0"], state["model/0"] + 4, rtol=1e-6)
    assert output.metrics == {"metrics/loss": 2, "metrics/accuracy": 1}


def test_a_server_phase_of_the_first_kind():
    sizes = {"clients": 4, "clients_per_round": 4, "rounds": 3, "workers": 1}
    result = simulate(counting_plan(), state={"total": np.int64(100)}, examples={"n": np.arange(10)}, **sizes)
    assert ([each.metrics for each in result.rounds], result.state) == ([{"this round": 45}] * 3, {"total": 235})


def test_a_phase_without_graphs_on_each_clients_own_table(tmp_path):
    query = plan_pb2.ClientOnlyPlan.FromString((PLANS / "example-query/plan.pb").read_bytes())
    plan = with_phase(query, server_phase_v2={"aggregations": [aggregator("federated_sum", "uses", dtype=tf.int64)]})
    for number, rows in enumerate(["a,1\nb,2\nc,3", "a,10\nb,20\nc,30", "a,5"]):
        (tmp_path / f"{number}.csv").write_text(f"word,uses\n{rows}")
    result = simulate(
        plan.SerializeToString(), state=None, examples=tmp_path, split="files", clients_per_round=3, rounds=1, workers=1
    )
    assert result.state["federated_sum"].tolist() == [11, 22, 33]
    assert result.rounds[0].outcomes == {"SUCCESS": 2, "INSUFFICIENT_DATA": 1}


@pytest.mark.slow
def test_androids_cnn_learns():
    case = shared_case("android-cnn-train")
    rounds = testing.simulate_rounds(
        case, case / "../../mnist/train.tfrecord.gz", rounds=5, clients=40, clients_per_round=10
    ).rounds
    assert rounds[-1].metrics["server/client_work/train/sparse_categorical_accuracy"] > 0.7


def test_androids_plan_with_a_phase_of_the_second_kind_learns():
    case = shared_case("android-auc-train")
    sizes = {"clients": 2, "clients_per_round": 2, "rounds": 8, "workers": 1}
    first, *_, last = simulate(
        case / "plan.pb", state=case / "server_state.ckp", examples=case / "examples.tfrecord", **sizes
    ).rounds
    assert last.metrics["server/client_work/train/loss"] < first.metrics["server/client_work/train/loss"]
