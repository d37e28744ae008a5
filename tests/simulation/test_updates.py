"""The server trusts no update."""

import keras
import numpy as np
import pytest

import fl_client
from fl_client import checkpoints, read_checkpoint, run_plan, testing
from fl_client.proto import plan_pb2
from fl_client.server.coordinator import RoundPolicy, open_coordinator
from fl_client.server.rounds import Report
from fl_client.server.server_plan import load_server_plan
from tests.support.paths import DIGITS, shared_case
from tests.support.plans import succeeded
from tests.support.server_plans import counting_plan

ROWS = [{"x": [1.0, 0.0], "y": 0}, {"x": [0.0, 1.0], "y": 1}] * 4
CLIP_NORM = 1e-4


class Replaying:
    """A transport whose clients each send a function of the honest update."""

    def __init__(self, plan, examples, changes):
        self.plan, self.examples, self.changes, self.reports = plan, examples, changes, []

    def carry(self, current):
        honest = succeeded(run_plan(self.plan.client, checkpoint=current.checkpoint, examples=self.examples)).update
        for change in self.changes:
            self.reports.append(current.receive(Report("SUCCESS", update=checkpoints.encode(change(honest)))))


def one_round(plan, state, examples, *changes):
    plan = load_server_plan(plan)
    transport = Replaying(plan, examples, changes)
    with open_coordinator(plan, state, RoundPolicy(rounds=1), output=None, settings={}) as coordinator:
        coordinator.run(transport)
        return coordinator.journal, transport.reports


def round_of(folder, examples, *changes):
    return one_round(folder / "server_plan.pb", (folder / "server_state.ckp").read_bytes(), examples, *changes)


def honest(update):
    return update


def changing(name, change):
    return lambda update: update | {name: change(update[name])}


def scaling(prefix, factor):
    return lambda update: {name: x * np.float32(factor) if name.startswith(prefix) else x for name, x in update.items()}


@pytest.fixture(scope="module")
def clipped(tmp_path_factory):
    model = keras.Sequential([keras.Input([2]), keras.layers.Dense(2)])
    folder = tmp_path_factory.mktemp("clipped")
    fl_client.build_plan(model, loss="sparse_categorical_crossentropy", clip_norm=CLIP_NORM, output=folder)
    return folder


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (changing("delta/model/0", lambda x: x * np.nan), "'delta/model/0' is NaN or infinite"),
        (changing("totals/loss", lambda x: x * np.inf), "'totals/loss' is NaN or infinite"),
        (changing("delta/model/1", lambda x: x[:1]), "'delta/model/1' is not float32[2]"),
        (changing("delta/model/1", np.float64), "'delta/model/1' is not float32[2]"),
        (changing("weight", np.negative), "not one positive number"),
        (changing("weight", np.zeros_like), "no examples, or its training diverged"),
        (scaling("delta/", 1.01), "exceeds the plan's clipping norm of 0.0001"),
        (lambda update: {}, "has no tensor"),
    ],
)
def test_a_bad_update_is_named_and_leaves_no_trace(clipped, change, cause):
    journal, (bad, _) = round_of(clipped, ROWS, change, honest)
    assert journal.rounds[0].outcomes == {"SUCCESS": 1, "BAD_UPDATE": 1}
    assert cause in bad.message
    assert journal.state == round_of(clipped, ROWS, honest)[0].state


def test_the_norm_is_found_in_the_graph_def_too(clipped):
    proto = plan_pb2.Plan.FromString((clipped / "server_plan.pb").read_bytes())
    proto.ClearField("client_tflite_graph_bytes")
    (clipping,) = load_server_plan(proto.SerializeToString()).clipping()
    assert sorted(clipping.names) == ["delta/model/0", "delta/model/1"]
    assert clipping.bound == pytest.approx(CLIP_NORM)


def test_a_plan_that_does_not_clip_has_no_norm():
    assert load_server_plan(DIGITS / "server_plan.pb").clipping() == []


def test_finite_updates_whose_sum_overflows_change_nothing():
    state = {name: np.full_like(x, 3e38) for name, x in read_checkpoint(DIGITS / "server_state.ckp").items()}
    huge = {f"delta/{name}": x for name, x in state.items()}
    scalars = dict.fromkeys(["weight", "totals/loss", "totals/examples", "totals/accuracy/0", "totals/accuracy/1"], 1)
    update = huge | {name: np.float32(x) for name, x in scalars.items()}
    journal, _ = one_round(DIGITS / "server_plan.pb", checkpoints.encode(state), [], lambda _: update)
    assert not journal.rounds[0].applied
    assert journal.state == checkpoints.encode(state)


def test_a_phase_of_the_first_kind_takes_no_shape_that_would_broadcast():
    state = checkpoints.encode({"total": np.int64(0)})
    journal, _ = one_round(counting_plan(), state, {"n": [3]}, changing("sum", lambda x: np.stack([x, x])), honest)
    assert journal.rounds[0].outcomes == {"SUCCESS": 1, "BAD_UPDATE": 1}
    assert read_checkpoint(journal.state) == {"total": 3}


def test_androids_norm_is_read_from_the_checkpoint():
    case = shared_case("android-mlp-train")
    journal, _ = round_of(case, case / "examples.tfrecord", scaling("update/1", 50), honest)
    assert journal.rounds[0].outcomes == {"SUCCESS": 1, "BAD_UPDATE": 1}


def test_the_simulator_names_a_divergence():
    rows = [{"x": [np.inf] * 64, "y": 1}]
    (result,) = testing.simulate_rounds(DIGITS, [testing.example(**row) for row in rows], clients=1, rounds=1).rounds
    assert "diverged" in result.message
