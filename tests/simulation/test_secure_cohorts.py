"""Plans with secure aggregation in the simulator, with and without the real protocol."""

import json

import attrs
import keras
import numpy as np
import pytest

import fl_client
from fl_client import InvalidArgumentError, testing
from fl_client.runtime.kernels.philox import Philox
from fl_client.server.rounds import Round
from tests.support.cli import finish, python
from tests.support.paths import DIGITS

ROWS = [{"x": [1.0, index / 9], "y": index % 2} for index in range(36)]
FAULTY = {"clients": 12, "cohort_size": 4, "rounds": 4, "dropout": 0.25, "store_failure": 0.1}


@pytest.fixture(scope="module")
def plans(tmp_path_factory):
    model, folder = keras.Sequential([keras.Input([2]), keras.layers.Dense(2)]), tmp_path_factory.mktemp("plans")
    options = {"loss": "sparse_categorical_crossentropy", "clip_norm": 0.1, "learning_rate": 0.1}
    fl_client.build_plan(model, **options, output=folder / "plain")
    fl_client.build_plan(model, **options, output=folder / "secure", secure_aggregation=True)
    return folder


@pytest.fixture
def run(plans):
    return lambda **options: testing.simulate_rounds(plans / "secure", ROWS, **options)


def test_a_round_changes_the_model_as_a_plain_one_does(plans, run):
    options = {"clients": 12, "rounds": 1, "dropout": 0.1}
    plain, secure = testing.simulate_rounds(plans / "plain", ROWS, **options), run(**options, cohort_size=6, workers=2)
    assert secure.rounds[0].outcomes == plain.rounds[0].outcomes
    change = plain.state["model/0"] - fl_client.read_checkpoint(plans / "plain/server_state.ckp")["model/0"]
    assert np.linalg.norm(secure.state["model/0"] - plain.state["model/0"]) < 0.01 * np.linalg.norm(change)


def test_the_real_protocol_gives_the_same_state(run, monkeypatch):
    from_op_seeds = Philox.from_op_seeds
    monkeypatch.setattr(Philox, "from_op_seeds", lambda *_: from_op_seeds(1, 2))  # clients round at random
    summed, real = run(**FAULTY), run(**FAULTY, secure_protocol=True)
    assert {"SUCCESS", "DROPPED", "SERVER_ABORTED"} <= {name for each in real.rounds for name in each.outcomes}
    assert [(each.outcomes, each.message) for each in real.rounds] == [(x.outcomes, x.message) for x in summed.rounds]
    assert real.state_bytes == summed.state_bytes


@pytest.mark.parametrize("secure_protocol", [False, True])
def test_a_cohort_below_its_threshold_is_lost(run, secure_protocol):
    (result,) = run(clients=6, min_cohort=6, dropout=0.3, rounds=1, secure_protocol=secure_protocol).rounds
    assert set(result.outcomes) == {"SUCCESS", "DROPPED", "SERVER_ABORTED"}
    assert not result.applied
    assert "1 of 1 cohorts fell below the threshold" in result.message


def test_clients_that_fit_no_cohort_are_turned_away(run):
    assert run(clients=7, cohort_size=3, rounds=1).rounds[0].outcomes == {"SUCCESS": 6, "REJECTED": 1}


@pytest.mark.parametrize("secure_protocol", [False, True])
def test_values_are_held_to_their_moduli(run, monkeypatch, secure_protocol):
    def narrow(self, size):
        return {name: attrs.evolve(spec, modulus=2) for name, spec in vector_specs(self, size).items()}

    vector_specs = Round.vector_specs
    monkeypatch.setattr(Round, "vector_specs", narrow)
    (result,) = run(rounds=1, secure_protocol=secure_protocol).rounds
    assert result.outcomes == {"SUCCESS": 0, "BAD_UPDATE": 4}
    assert "outside its range" in result.message


def test_data_that_fails_every_client_stops_the_simulation(plans):
    with pytest.raises(fl_client.FlClientError, match="Every device of round 1 failed"):
        testing.simulate_rounds(plans / "secure", [testing.example(y=1)] * 4)


def test_why_a_client_failed_reaches_the_round(plans):
    rows = [testing.example(x=[value, 0.0], y=1) for value in (0.0, 1.0, 2.0, float("nan"))]
    assert "is NaN" in testing.simulate_rounds(plans / "secure", rows, rounds=1).rounds[0].message


def test_a_resume_keeps_its_cohorts(run, tmp_path):
    run(output=tmp_path, rounds=1)
    with pytest.raises(InvalidArgumentError, match="differs in: cohorts"):
        run(output=tmp_path, cohort_size=3)


def test_a_round_too_small_for_a_cohort(run):
    with pytest.raises(InvalidArgumentError, match="cohorts of at least 3"):
        run(clients=2)


@pytest.mark.parametrize("option", [{"cohort_size": 5}, {"min_cohort": 3}, {"secure_protocol": True}])
def test_a_plain_plan_refuses_the_options(option):
    with pytest.raises(InvalidArgumentError, match="need a plan with secure aggregation"):
        testing.simulate_rounds(DIGITS, ROWS, **option)


@pytest.mark.parametrize("name", ["server_plan.pb", "plan.pb"])
def test_a_secure_plan_cannot_score_held_out_examples(plans, run, name):
    with pytest.raises(InvalidArgumentError, match="secure aggregation cannot score held-out examples"):
        run(eval_plan=plans / "secure" / name, eval_examples=ROWS)


def test_only_the_real_protocol_needs_an_extra(plans):
    script = f"""
import sys
sys.modules["cryptography"] = None
from fl_client import testing
arguments = {str(plans / "secure")!r}, {json.dumps(ROWS)}
print(testing.simulate_rounds(*arguments, rounds=1).rounds[0].applied)
testing.simulate_rounds(*arguments, secure_protocol=True)
"""
    output = finish(python(script))
    assert output.out == "True\n"
    assert "needs the serve extra" in output.err
