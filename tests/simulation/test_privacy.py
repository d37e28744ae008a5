"""Epsilon in a run: the budget, the ledger through kills and damage, and the limits on participation."""

import contextlib
import itertools
import json
import sqlite3

import keras
import pytest

import fl_client
from fl_client import FlClientError, InvalidArgumentError, testing
from fl_client.common import files
from fl_client.server import report
from fl_client.server.accounting import gaussian_epsilon
from fl_client.server.results import RoundResult
from tests.support.cli import in_process
from tests.support.paths import DIGITS

ROWS = [{"x": [1.0, 0.0], "y": 0}, {"x": [0.0, 1.0], "y": 1}] * 8


def epsilon(compositions, delta=1e-6):
    return gaussian_epsilon(1.0, compositions, delta)


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    model, folder = keras.Sequential([keras.Input([2]), keras.layers.Dense(2)]), tmp_path_factory.mktemp("noisy")
    fl_client.build_plan(model, loss="sparse_categorical_crossentropy", clip_norm=1, noise_multiplier=1, output=folder)
    return folder


@pytest.fixture
def run(noisy, tmp_path):
    return lambda **options: testing.simulate_rounds(noisy, ROWS, **{"output": tmp_path, **options}).rounds


def released(folder):
    return json.loads((folder / "ledger.json").read_text())["released"]


def test_each_round_reports_epsilon(run):
    rounds = run(delta=1e-5, output=None)
    assert [(each.epsilon, each.delta) for each in rounds] == [(epsilon(count, 1e-5), 1e-5) for count in (1, 2, 3)]


def test_a_round_that_releases_nothing_costs_nothing(run):
    rounds = run(rounds=8, dropout=0.3, min_results=4)
    assert {each.applied for each in rounds} == {True, False}
    counts = itertools.accumulate(int(each.applied) for each in rounds)
    assert [each.epsilon for each in rounds] == list(map(epsilon, counts))


def test_the_budget_goes_further_when_rounds_release_nothing(run):
    rounds = run(rounds=99, dropout=0.3, min_results=4, max_epsilon=epsilon(2))
    assert sum(each.applied for each in rounds) == 2 < len(rounds)


def test_the_command_stops_at_the_budget(noisy, tmp_path, capsys):
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, ROWS)))
    command = ["simulate", noisy / "server_plan.pb", "--examples", tmp_path / "rows.jsonl", "--output", tmp_path / "a"]
    command += ["--clients", 2, "--clients-per-round", 2, "--rounds", 9, "--workers", 1]
    output = in_process(capsys, *command, "--max-epsilon", 8)
    assert output.code == 0
    assert "epsilon 7.287 at delta 1e-06" in output.out
    assert "Stopped before round 3 of 9, which would take epsilon to 9.255, past the --max-epsilon of 8" in output.err
    assert "epsilon is 7.287 at delta 1e-06" in (tmp_path / "a/report.html").read_text()
    assert in_process(capsys, *command, "--max-epsilon", 10, "--json").json["epsilon"] == epsilon(3)


@pytest.mark.parametrize("budget", [{"max_epsilon": 8}, {"max_epsilon": 1}, {}], ids=["same", "lower", "forgotten"])
def test_a_resume_stays_within_the_budget(run, caplog, budget):
    run(max_epsilon=8)
    assert len(run(**budget)) == 2
    assert "Stopped before round 3" in caplog.text


def test_another_delta_does_not_stretch_a_standing_budget(run):
    run(max_epsilon=8)
    with pytest.raises(InvalidArgumentError, match="`max_epsilon=` of 8 at delta 1e-06"):
        run(delta=0.1)


def test_a_budget_too_small_for_one_round(run, tmp_path, caplog):
    assert run(max_epsilon=1) == []
    assert "would take epsilon to 4.887" in caplog.text
    assert (tmp_path / "report.html").exists()


def test_the_last_round_within_the_budget_is_evaluated(run, noisy):
    rounds = run(max_epsilon=8, eval_plan=noisy / "plan.pb", eval_examples=ROWS, eval_every=5)
    assert [bool(each.evaluation) for each in rounds] == [False, True]


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"max_epsilon": 3}, "`max_epsilon=` needs a plan with noise"),
        ({"delta": 1e-5}, "`delta=` needs a plan with noise"),
        ({"delta": 0}, "`delta=` must be"),
        ({"delta": 1}, "`delta=` must be"),
        ({"max_epsilon": float("nan")}, "`max_epsilon=` must be"),
        ({"max_participations": 0}, "`max_participations=` must be"),
        ({"min_separation": -1}, "`min_separation=` must be"),
    ],
)
def test_mistakes_are_named(options, problem):
    with pytest.raises(InvalidArgumentError, match=problem):
        testing.simulate_rounds(DIGITS, DIGITS / "examples.tfrecord", **options)


def test_a_plan_without_noise_has_no_epsilon(tmp_path):
    result = testing.simulate_rounds(DIGITS, DIGITS / "examples.tfrecord", rounds=1, output=tmp_path)
    assert result.rounds[0].epsilon is None
    assert not (tmp_path / "ledger.json").exists()


class Killed(BaseException):
    pass


@pytest.mark.parametrize("loses_ledger", [False, True])
@pytest.mark.parametrize("writes", range(1, 12))
def test_a_kill_after_any_write_leaves_every_model_charged(run, noisy, tmp_path, monkeypatch, writes, loses_ledger):
    def write(path, content):
        write_atomically(path, content)
        if path.name.startswith("server_state"):
            states.add(content)
            assert len(released(tmp_path)) >= len(states) - 1
        if next(count) == writes:
            raise Killed

    write_atomically, count, states = files.write_atomically, itertools.count(1), set()
    states.add((noisy / "server_state.ckp").read_bytes())
    monkeypatch.setattr(files, "write_atomically", write)
    with pytest.raises(Killed):
        run(clients=1)
    if loses_ledger:
        (tmp_path / "ledger.json").unlink()
    last, models = run(clients=1)[-1], len(states) - 1
    assert last.epsilon in (epsilon(models), epsilon(models + 1))  # one may be charged and then never written


def test_a_model_that_only_an_evaluation_saw_is_charged(run, noisy, tmp_path):
    for _ in range(2):
        with pytest.raises(FlClientError, match="evaluation failed"):
            run(eval_plan=noisy / "plan.pb", eval_examples=[{"y": 1}])
    assert [each.epsilon for each in run(max_epsilon=epsilon(3))] == [epsilon(3)]
    assert released(tmp_path) == [1, 1, 1]


EMPTIED = '{"version": 1, "run_id": "a", "released": [], "max_epsilon": null, "delta": null}'


@pytest.mark.parametrize("content", [None, "", "[]", '{"version": 1}', EMPTIED, EMPTIED.replace("[]", '"123"')])
def test_losing_the_ledger_does_not_reset_the_budget(run, tmp_path, content):
    run(max_epsilon=8)
    before = (tmp_path / "ledger.json").read_text()
    (tmp_path / "ledger.json").unlink()
    if content is not None:
        (tmp_path / "ledger.json").write_text(content)
    assert len(run()) == 2
    assert (tmp_path / "ledger.json").read_text() == before


def test_going_back_to_an_earlier_round_keeps_the_later_charges(run, tmp_path):
    run(rounds=1)
    backup = {path: path.read_bytes() for path in (tmp_path / "rounds.json", tmp_path / "server_state.ckp")}
    run(rounds=3)
    for path, content in backup.items():
        path.write_bytes(content)
    assert run(rounds=2)[-1].epsilon == epsilon(4)


def test_a_ledger_without_its_run_is_not_overwritten(run, tmp_path):
    run()
    for name in ("rounds.json", "server_state.ckp"):
        (tmp_path / name).unlink()
    with pytest.raises(InvalidArgumentError, match=r"rounds\.json is gone"):
        run()


def test_a_newer_ledger_is_left_alone(run, tmp_path):
    run(rounds=1)
    (tmp_path / "ledger.json").write_text('{"version": 2}')
    with pytest.raises(InvalidArgumentError, match="newer fl-client"):
        run()
    assert (tmp_path / "ledger.json").read_text() == '{"version": 2}'


def test_a_run_from_before_ledgers_is_charged_for_its_applied_rounds(run, tmp_path):
    options = {"dropout": 0.3, "min_results": 4, "rounds": 8}
    epsilons = [each.epsilon for each in run(**options)]
    stored = json.loads((tmp_path / "rounds.json").read_text())
    fields = ("round", "metrics", "outcomes", "applied")
    rounds = [{name: each[name] for name in fields} for each in stored["rounds"][:7]]
    settings = {name: value for name, value in stored["settings"].items() if value is not None}
    old = {"version": 1, "settings": settings, "state": stored["state"], "rounds": rounds}
    (tmp_path / "rounds.json").write_text(json.dumps(old))
    (tmp_path / "ledger.json").unlink()
    assert [each.epsilon for each in run(**options)] == epsilons


def rounds_by_client(folder):
    with contextlib.closing(sqlite3.connect(folder / "fleet.db")) as fleet:
        rows = fleet.execute("SELECT name, round FROM runs JOIN devices ON id = device").fetchall()
    return {client: sorted(int(number) for name, number in rows if name == client) for client, _ in rows}


LIMITED = {"clients": 8, "clients_per_round": 2, "max_participations": 2, "min_separation": 2}


def test_the_limits_bind_the_clients_and_lower_epsilon(run, tmp_path):
    rounds = run(**LIMITED, rounds=12)
    taken = rounds_by_client(tmp_path).values()
    assert set(map(len, taken)) == {2}
    assert min(second - first for first, second in taken) == 3
    assert [each.epsilon for each in rounds] == [epsilon(1)] * 3 + [epsilon(2)] * 9
    assert "The limits on participation left 0 of 2 devices" in rounds[-1].message


def test_a_resumed_run_draws_the_same_clients(run, tmp_path):
    run(**LIMITED, rounds=7, dropout=0.3, output=tmp_path / "whole")
    for rounds in (2, 5, 7):
        run(**LIMITED, rounds=rounds, dropout=0.3, output=tmp_path / "resumed")
    assert rounds_by_client(tmp_path / "resumed") == rounds_by_client(tmp_path / "whole")


@pytest.mark.parametrize("change", [{"max_participations": 3}, {"max_participations": None}, {"min_separation": 0}])
def test_a_resume_cannot_loosen_the_limits(run, change):
    run(**LIMITED, rounds=1)
    with pytest.raises(InvalidArgumentError, match=f"differs in: {next(iter(change))}"):
        run(**LIMITED | change)


@pytest.mark.parametrize(
    ("withheld", "words"), [(False, "can be built to withhold them"), (True, "The plan withholds")]
)
def test_the_report_says_what_epsilon_does_not_cover(withheld, words):
    result = RoundResult(
        round=1, metrics={}, outcomes={}, applied=True, epsilon=2, delta=0.1, metrics_withheld=withheld
    )
    section = report.sections([result])["Privacy"]
    assert words in section
    assert "Who took part" in section
