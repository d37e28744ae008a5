"""Splits, faults, back ends, resuming and the history."""

import collections
import contextlib
import json
import os
import signal
import sqlite3
import tempfile

import adios2
import keras
import numpy as np
import psutil
import pytest
import ray

import fl_client
from fl_client import FlClientError, InvalidArgumentError, Outcome, read_checkpoint, run_plan, testing
from fl_client.engines.options import RunOptions
from fl_client.simulation.backends import open_backend
from fl_client.simulation.population import split_examples
from fl_client.stores.formats.tfrecord import read_records
from fl_client.stores.needs import Needs
from tests.support.cli import finish, in_process, start_command
from tests.support.paths import DIGITS
from tests.support.plans import summing
from tests.support.processes import children_of, is_running
from tests.support.tables import read, spec
from tests.support.waiting import wait_until

EXAMPLES = list(read_records(DIGITS / "examples.tfrecord"))
TRAINING = EXAMPLES[:400]


def digits(**options):
    return testing.simulate_rounds(DIGITS, TRAINING, **options)


def test_a_built_plan_learns_and_is_evaluated(tmp_path):
    model = keras.Sequential([keras.Input([64]), keras.layers.Dense(32, "relu"), keras.layers.Dense(10)])
    built = fl_client.build_plan(
        model, loss="sparse_categorical_crossentropy", metrics=["accuracy"], kind="eval", output=tmp_path
    )
    by_server, by_client = (
        digits(rounds=8, clients=2, eval_plan=plan, eval_examples=EXAMPLES[400:], eval_every=3).rounds
        for plan in (built.server_plan, built.plan)
    )
    assert [each.round for each in by_server if each.evaluation] == [3, 6, 8]
    assert by_server[-1].evaluation["metrics/accuracy"] == pytest.approx(by_client[-1].evaluation["metrics/accuracy"])
    assert by_server[-1].evaluation["metrics/accuracy"] > max(by_server[2].evaluation["metrics/accuracy"], 0.7)


def shares(source, split, clients=None, seed=0):
    with tempfile.TemporaryFile() as spool:
        needs = Needs(features=[spec("n", "int64"), spec("y", "int64")])
        population = split_examples(source, needs, spool, split=split, label="y", clients=clients, seed=seed)
        return [read(population.examples_of(client)) for client in range(len(population))]


TABLE = {"n": np.arange(300), "y": np.arange(300) // 100, "User": np.array(["a", "b", "a", "c"] * 75)}


@pytest.mark.parametrize(
    ("split", "purity"), [("even", (0.3, 0.6)), ("dirichlet:100", (0.3, 0.6)), ("dirichlet:0.01", (0.9, 1))]
)
def test_random_splits_give_each_example_to_one_client(split, purity):
    clients = shares(TABLE, split, 7)
    assert sorted(row["n"][0] for rows in clients for row in rows) == list(range(300))
    assert clients == shares(TABLE, split, 7) != shares(TABLE, split, 7, seed=1)
    commonest = [max(collections.Counter(row["y"][0] for row in rows).values()) / len(rows) for rows in clients]
    assert purity[0] < np.mean(commonest) <= purity[1]
    assert split != "even" or set(map(len, clients)) == {42, 43}


def test_examples_may_name_their_collection(tmp_path):
    (tmp_path / "a.csv").write_text("n\n1\n2\n")
    needs = Needs(collections=["app:/a"], features=[spec("n", "int64")])
    options = {"split": "files", "label": "y", "clients": None, "seed": 0}
    population = split_examples({"app:/a": [tmp_path], None: "elsewhere"}, needs, None, **options)
    assert read(population.examples_of(0)) == [{"n": [1]}, {"n": [2]}]
    with pytest.raises(InvalidArgumentError, match="reads the collection 'app:/a'"):
        split_examples({"app:/b": "b"}, needs, None, **options)
    with pytest.raises(InvalidArgumentError, match="one store for all collections"):
        split_examples({"app:/a": "a", "app:/b": "b"}, Needs(collections=["app:/a", "app:/b"]), None, **options)


def test_a_clients_file_may_have_a_name_that_looks_like_options(tmp_path):
    (path := tmp_path / "export?query=a.csv").write_text("n\n1\n")
    needs = Needs(features=[spec("n", "int64")])
    population = split_examples([path], needs, None, split="files", label="y", clients=None, seed=0)
    assert read(population.examples_of(0)) == [{"n": [1]}]


def test_splits_by_column_and_by_file(tmp_path):
    clients = shares(TABLE, "column:user")
    assert (list(map(len, clients)), clients[1][0]) == ([150, 75, 75], {"n": [1], "y": [0]})
    assert list(map(len, shares(TABLE, "column:y", 2))) == [100, 100]
    for name, rows in (("10", "1;0\n2;0"), ("9", "3;1")):
        (tmp_path / f"{name}.csv").write_text(f"n;y\n{rows}")
    assert list(map(len, shares(tmp_path, "files"))) == [1, 2]


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"split": "fair"}, "must be even, dirichlet"),
        ({"split": "dirichlet:0"}, "positive number"),
        ({"split": "dirichlet", "label": "z"}, "no feature 'z'"),
        ({"split": "column:y", "clients": 11}, "only 10 different values"),
        ({"split": "files"}, "needs a folder"),
        ({"clients": 401}, "too few for 401 devices"),
        ({"clients_per_round": 5}, "cannot have 5 of 4"),
        ({"rounds": 0}, "`rounds=` must be"),
        ({"dropout": 0.7, "interruption": 0.7}, "add up to at most 1"),
        ({"eval_plan": DIGITS / "plan.pb"}, "both a plan and examples"),
        ({"backend": "cloud"}, "`backend=` must be"),
        ({"state": {"other": 1}}, r"has no tensor '[\w/]+'\. Check that the state was built with this plan"),
    ],
)
def test_mistakes_are_named(options, problem):
    with pytest.raises(FlClientError, match=problem):
        digits(**options)


def test_data_that_fails_every_client_stops_the_simulation():
    with pytest.raises(FlClientError, match=r"Every device of round 1 failed.*feature 'x'"):
        testing.simulate_rounds(DIGITS, [testing.example(y=1)] * 4)


def test_faults():
    rounds = digits(clients=20, dropout=0.2, store_failure=0.2, interruption=0.2).rounds
    counts = sum((collections.Counter(each.outcomes) for each in rounds), collections.Counter())
    assert (set(counts), counts.total()) == ({"SUCCESS", "DROPPED", "EXAMPLE_ITERATOR_ERROR", "INTERRUPTED"}, 60)
    result = digits(dropout=0.9, min_results=4)
    assert [(each.applied, each.metrics, "state is unchanged" in each.message) for each in result.rounds] == [
        (False, {}, True)
    ] * 3
    assert result.state_bytes == (DIGITS / "server_state.ckp").read_bytes()


def test_the_test_stores():
    memory, slow = testing.MemoryStore({"n": [1, 2]}), testing.SlowStore([testing.example(n=1)] * 999, delay=0.01)
    assert (run_plan(summing(), examples=memory).update, memory.reads, len(memory.selectors)) == ({"sum": 3}, 2, 1)
    assert run_plan(summing(), examples=slow, timeout=0.1).outcome is Outcome.INTERRUPTED
    result = run_plan(summing(), examples=testing.FailingStore([{"n": 1}] * 9, after=4, error=KeyError("mine")))
    assert (result.example_count, type(result.cause)) == (4, KeyError)


OPTIONS = {"clients": 8, "clients_per_round": 6, "seed": 3, "dropout": 0.2}


@pytest.mark.needs("ray")
def test_every_back_end_gives_the_same_result():
    def listen_only_on_loopback(_):
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        sockets = [each for process in processes for each in process.net_connections("tcp") if each.status == "LISTEN"]
        addresses.update(each.laddr.ip.removeprefix("::ffff:") for each in sockets)

    addresses = set()
    alone, shared = digits(**OPTIONS), digits(**OPTIONS, workers=2)
    on_ray = digits(**OPTIONS, backend="ray", workers=2, on_round=listen_only_on_loopback)
    assert alone.state_bytes == shared.state_bytes == on_ray.state_bytes != digits(**OPTIONS | {"seed": 4}).state_bytes
    assert (addresses - {"::1"}, ray.is_initialized()) == ({"127.0.0.1"}, False)


@pytest.mark.needs("ray")
def test_a_cluster_that_is_already_running(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", "shared-with-the-command")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # which joins on loopback too
    flags = ["--examples", DIGITS / "examples.tfrecord", "--clients", 4, "--clients-per-round", 4, "--rounds", 1]
    with open_backend("ray", RunOptions(), workers=2, busiest=2, ray_address=None):
        joined = testing.simulate_rounds(DIGITS, EXAMPLES, rounds=1, backend="ray")
        flags += ["--backend", "ray", "--ray-address", ray.get_runtime_context().gcs_address, "--output", tmp_path]
        assert finish(start_command("simulate", DIGITS / "server_plan.pb", *flags)).code == 0
    assert (tmp_path / "server_state.ckp").read_bytes() == joined.state_bytes


def steps_of(path, name):
    with adios2.Stream(str(path), "r") as stream:
        return [stream.read(name) for _ in stream.steps()]


@pytest.mark.needs("adios2")
def test_resuming_and_the_history(tmp_path):
    whole = digits(**OPTIONS, rounds=5)
    history = {"output": tmp_path / "out", "history": tmp_path / "h.bp", "history_weights": True}
    digits(**OPTIONS, **history, rounds=2)
    committed = {name: (tmp_path / "out" / name).read_bytes() for name in ("rounds.json", "server_state.ckp")}
    digits(**OPTIONS, **history, rounds=3)
    for name, content in committed.items():  # as if killed after the third step was written
        (tmp_path / "out" / name).write_bytes(content)
    seen = []
    resumed = digits(**OPTIONS, **history, rounds=5, on_round=seen.append, history_parameters={"StatsLevel": "0"})
    assert ([each.round for each in seen], resumed.state_bytes) == ([3, 4, 5], whole.state_bytes)
    assert [each.metrics for each in resumed.rounds] == [each.metrics for each in whole.rounds]
    assert np.ravel(steps_of(tmp_path / "h.bp", "round")).tolist() == [1, 2, 3, 4, 5]
    losses, weights = (steps_of(tmp_path / "h.bp", name) for name in ("metrics/loss", "weights/model/0"))
    assert [(x.dtype, x.item()) for x in losses] == [("float32", each.metrics["metrics/loss"]) for each in whole.rounds]
    np.testing.assert_array_equal(weights[-1], whole.state["model/0"], strict=True)
    assert (tmp_path / "h.bp" / "profiling.json").is_file()
    with pytest.raises(InvalidArgumentError, match="ADIOS2 cannot write"):
        digits(history=tmp_path / "other.bp", history_parameters={"AggregationType": "nonsense"})


@pytest.mark.needs("adios2")
def test_nothing_is_overwritten(tmp_path):
    digits(output=tmp_path / "out", history=tmp_path / "h.bp")
    (tmp_path / "server_state.ckp").write_text("mine")
    for options, problem in (
        ({"output": tmp_path / "out", "seed": 1, "clients": 5}, "differs in: clients, clients_per_round, seed"),
        ({"output": tmp_path}, "would be lost"),
        ({"history": tmp_path / "h.bp"}, "would be lost"),
        ({"output": tmp_path / "busy", "on_round": lambda _: digits(output=tmp_path / "busy")}, "Another run"),
    ):
        with pytest.raises(InvalidArgumentError, match=problem):
            digits(**options)


def test_a_state_that_was_committed_but_not_yet_renamed(tmp_path):
    digits(output=tmp_path, rounds=2)
    (tmp_path / "server_state.ckp").rename(tmp_path / "server_state.next.ckp")
    (tmp_path / "server_state.ckp").write_bytes((DIGITS / "server_state.ckp").read_bytes())
    assert digits(output=tmp_path).state_bytes == digits().state_bytes


@pytest.mark.needs("adios2")
def test_the_command_is_killed_and_resumes(tmp_path, capsys):
    command = ["simulate", DIGITS / "server_plan.pb", "--examples", DIGITS / "examples.tfrecord", "--json"]
    command += ["--clients", 9, "--clients-per-round", 3, "--history"]
    with start_command(*command, tmp_path / "a.bp", "--output", tmp_path / "a", "--rounds", 999) as process:
        assert json.loads(process.stdout.readline())["round"] == 1
        workers = children_of(process.pid)
        os.kill(process.pid, signal.SIGKILL)
    done = len(json.loads((tmp_path / "a/rounds.json").read_text())["rounds"])
    lines = {}
    for name in "ab":
        output = in_process(
            capsys, *command, tmp_path / f"{name}.bp", "--output", tmp_path / name, "--rounds", done + 2, "--workers", 1
        )
        lines[name] = list(map(json.loads, output.out.splitlines()))
    assert [(line["round"], line["metrics"]) for line in lines["a"]] == [
        (line["round"], line["metrics"]) for line in lines["b"][-2:]
    ]
    assert lines["a"][0]["outcomes"] == {"SUCCESS": 3}
    np.testing.assert_equal(*(read_checkpoint(tmp_path / name / "server_state.ckp") for name in "ab"))
    assert np.ravel(steps_of(tmp_path / "a.bp", "round")).tolist() == list(range(1, done + 3))
    assert all(part in (tmp_path / "a/report.html").read_text() for part in ("Loss", "Computing", "simulated server"))
    wait_until(lambda: not any(map(is_running, workers)))


def test_it_needs_no_tensorflow(tmp_path):
    flags = ["--examples", DIGITS / "examples.tfrecord", "--clients", 2, "--clients-per-round", 2, "--rounds", 1]
    output = finish(start_command("simulate", DIGITS / "server_plan.pb", *flags, "--output", tmp_path, "--json"))
    assert output.json["outcomes"] == {"SUCCESS": 2}


def test_each_round_has_the_clients_that_the_first_release_drew(tmp_path):
    digits(clients=9, clients_per_round=3, rounds=2, seed=5, dropout=0.3, output=tmp_path)
    with contextlib.closing(sqlite3.connect(tmp_path / "fleet.db")) as fleet:
        runs = fleet.execute("SELECT round, name, outcome FROM runs JOIN devices ON id = device ORDER BY 1, 2")
        assert runs.fetchall() == [
            *[("1", f"client-{number}", "SUCCESS") for number in (0, 6, 7)],
            *[("2", "client-1", "SUCCESS"), ("2", "client-5", "DROPPED"), ("2", "client-6", "SUCCESS")],
        ]
