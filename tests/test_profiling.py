"""The profiler. Hatchet itself reads what it writes."""

import json
import threading

import hatchet
import pytest

from fl_client import InvalidArgumentError, profiling, run_plan
from fl_client.engines import graphs
from tests.support.cli import in_process
from tests.support.paths import DIGITS, files_of
from tests.support.plans import Store, numbers, succeeded, summing


@pytest.fixture(autouse=True)
def _none_left_open():
    yield
    profiling.finalize()


def table(path):
    """Each node's metrics by its path, as Hatchet sees them."""
    frame = hatchet.GraphFrame.from_literal(json.loads(path.read_text()))
    return {"/".join(step.frame["name"] for step in node.path()[1:]): row for node, row in frame.dataframe.iterrows()}


def test_a_run_is_a_tree_of_phases_functions_and_ops(tmp_path):
    graphs.load.cache_clear()
    plain = succeeded(run_plan(**files_of(DIGITS)))
    graphs.load.cache_clear()
    profile = profiling.start(tmp_path / "p.json")
    result = succeeded(run_plan(**files_of(DIGITS), output=tmp_path / "u", timeout=60))
    profiling.finalize(profile)
    assert result.update_bytes == plain.update_bytes
    nodes = table(tmp_path / "p.json")
    assert {f"run_plan/{phase}" for phase in ("load plan", "read graph", "compute", "compute/SaveSlices")} <= set(nodes)
    assert nodes["run_plan/write output"]["bytes"] == len(result.update_bytes)
    assert nodes["run_plan/read checkpoint"]["bytes"] == 4 * (64 * 32 + 32 + 32 * 10 + 10)
    reads = nodes["run_plan/compute/ReduceDataset/read app:/train"]
    assert (reads["count"], reads["bytes"]) == (result.example_count, result.example_bytes)
    (step,) = (path for path in nodes if path.count("/") == 3 and "/reduce_" in path)
    assert nodes[step]["count"] == nodes[f"{step}/ReluGrad+MUL"]["count"] == 113
    assert nodes[f"{step}/ReluGrad+MUL"]["bytes"] == 1797 * 32 * 4
    assert f"{step}/compile" in nodes
    assert sum(node["time"] for node in nodes.values()) == pytest.approx(nodes[""]["time (inc)"])


def test_tensorflow_contributes_its_step_statistics(tmp_path):
    profiling.start(tmp_path / "p.json")
    succeeded(run_plan(summing(), examples=numbers(1, 2), engine="tensorflow"))
    profiling.finalize()
    nodes = table(tmp_path / "p.json")
    assert nodes["run_plan/compute/ReduceDataset"]["time"] > 0
    assert nodes["run_plan/read app:/numbers"]["count"] == 2


def test_several_profiles_pause_and_resume(tmp_path):
    def mark(name):
        with profiling.scope(name):
            pass

    first, second = profiling.start(tmp_path / "a"), profiling.start(tmp_path / "b")
    mark("both")
    profiling.deactivate(first)
    mark("second")
    profiling.deactivate()
    mark("neither")
    assert profiling.start(tmp_path / "." / "a") == first
    mark("first")
    profiling.activate()
    mark("both")
    profiling.finalize(second)
    mark("first")
    assert not (tmp_path / "a").exists()
    profiling.finalize()
    counts = [{path: node["count"] for path, node in table(tmp_path / name).items() if path} for name in "ab"]
    assert counts == [{"both": 2, "first": 2}, {"both": 2, "second": 1}]
    for call in (profiling.activate, profiling.deactivate, profiling.finalize):
        with pytest.raises(InvalidArgumentError, match=f"no open profile with id {first}"):
            call(first)


def test_mistakes_are_named(tmp_path):
    profiling.start(tmp_path / "a")
    for call, problem in (
        (lambda: profiling.start(tmp_path / "a", format="chrome"), "another format"),
        (lambda: profiling.start(tmp_path / "b", context="c++"), "context is one of"),
        (lambda: profiling.start(tmp_path / "no" / "b"), "Cannot write"),
        (lambda: profiling.scope("s", {"time": 1}), "cannot be called 'time'"),
        (lambda: profiling.add_metrics({"loss": "low"}), "finite number"),
    ):
        with pytest.raises(InvalidArgumentError, match=problem):
            call()


def test_a_profile_that_cannot_be_written_is_not_lost(tmp_path):
    (folder := tmp_path / "gone").mkdir()
    profile = profiling.start(folder / "a")
    profiling.start(tmp_path / "b")
    folder.rmdir()
    with pytest.raises(InvalidArgumentError, match="Cannot write"):
        profiling.finalize()
    folder.mkdir()
    profiling.finalize(profile)
    assert list(table(folder / "a")) == list(table(tmp_path / "b")) == [""]


def test_scopes_metrics_and_states(tmp_path):
    def charge():
        profiling.set_state("charging")
        return numbers(3)[0]

    profiling.start(tmp_path / "p")
    for _ in range(2):
        with profiling.scope("round", {"clients": 1}):
            update = succeeded(run_plan(summing(), examples=Store([*numbers(1, 2), charge]), timeout=60)).update
            profiling.add_metrics({"sum": update["sum"]})
            profiling.set_state(None)
    profiling.finalize()
    nodes = table(tmp_path / "p")
    assert (nodes["round"]["count"], nodes["round"]["clients"], nodes["round"]["sum"]) == (2, 2, 12)
    assert nodes["round/run_plan/compute/charging/SaveSlices"]["count"] == 2
    for is_charging, count in ((False, 4), (True, 2)):
        parsers = (
            node
            for path, node in nodes.items()
            if "ParseEx" in path and "compile" not in path and ("charging" in path) == is_charging
        )
        assert sum(node["count"] for node in parsers) == count


def test_the_python_stack_as_context(tmp_path):
    def train():
        succeeded(run_plan(summing(), examples=numbers(1), timeout=60))

    profiling.start(tmp_path / "p", context="python")
    train()
    profiling.finalize()
    (path,) = (path for path in table(tmp_path / "p") if path.endswith("/SaveSlices"))
    callers = [step.partition(" (")[0] for step in path.split("/")[-5:]]
    assert callers == ["test_the_python_stack_as_context", "train", "run_plan", "compute", "SaveSlices"]


def test_threads_keep_their_own_scopes(tmp_path):
    def work(name):
        for _ in range(20):
            with profiling.scope(name):
                succeeded(run_plan(plan, examples=numbers(1, 2)))

    plan, threads = summing(), [threading.Thread(target=work, args=[name]) for name in "abcd"]
    profiling.start(tmp_path / "p")
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    profiling.finalize()
    nodes = table(tmp_path / "p")
    assert [nodes[f"{name}/run_plan/compute/ReduceDataset/read app:/numbers"]["count"] for name in "abcd"] == [40] * 4


@pytest.mark.parametrize("format", ["hatchet", "chrome"])
def test_the_commands(format, tmp_path, capsys):
    flags = ["--output", tmp_path / "u", "--profile", path := tmp_path / "p.json", "--profile-format", format]
    assert in_process(capsys, "run-plan", DIGITS / "plan.pb", *flags).code == 0
    printed = in_process(capsys, "profile", path, "--top", 2).out
    assert "      ReduceDataset\n" in printed
    assert len(printed.partition("top ops")[2].splitlines()) == 3
    counts = {op["name"]: op["count"] for op in in_process(capsys, "profile", path, "--json").json["ops"]}
    assert (counts["ReduceDataset"], counts["ReluGrad+MUL"]) == (1, 113)
    if format == "chrome":
        *inner, whole = json.loads(path.read_text())["traceEvents"]
        assert (whole["name"], whole["ph"]) == ("run_plan", "X")
        assert all(
            whole["ts"] <= event["ts"] <= event["ts"] + event["dur"] <= whole["ts"] + whole["dur"] for event in inner
        )
    for content in ("", "[]", "{}", '[{"frame": 1}]'):
        path.write_text(content)
        assert "not a profile" in in_process(capsys, "profile", path).err
