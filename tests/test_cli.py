"""The command as a user meets it."""

import contextlib
import os
import pty
import signal
import termios

import pytest
import tensorflow as tf

import fl_client
from fl_client.stores.formats.tfrecord import write_records
from tests.support.cli import finish, in_process, python, start_command
from tests.support.paths import DIGITS, PLANS
from tests.support.plans import URI, edited, numbers, plan_of, summing, total

PLAN = DIGITS / "plan.pb"


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: in_process(capsys, *arguments)


def written(path, content):
    path.write_bytes(content)
    return path


def test_with_no_flags_and_no_tensorflow(tmp_path):
    output = finish(start_command("run-plan", PLAN, cwd=tmp_path))
    assert output.code == 0
    assert all(f"{name} from beside the plan" in output.err for name in ("checkpoint.ckp", "examples.tfrecord"))
    assert all(part in output.out for part in ("SUCCESS", "1,797", "metrics/loss", "update.ckp"))
    assert "delta/model/0" in fl_client.read_checkpoint(tmp_path / "update.ckp")
    assert (tmp_path / "platform-state" / "fl-client" / "opstats.db").exists()


def test_the_lite_engine_imports_neither_tensorflow_nor_litert_itself(tmp_path):
    code = "import sys; from fl_client import cli; cli.run(sys.argv[1:]); print(*sys.modules, file=sys.stderr)"
    modules = finish(python(code, "run-plan", PLAN, cwd=tmp_path)).err.split()
    assert "fl_client.runtime.executor" in modules
    assert {"tensorflow", "keras", "ai_edge_litert.interpreter"}.isdisjoint(modules)


def test_json_is_one_object(command, engine):
    report = command("run-plan", PLAN, "--json", "--engine", engine, "--threads", "1", "--output", "out.ckp").json
    assert (report["outcome"], report["engine"], report["example_count"], report["output"]) == (
        "SUCCESS",
        engine,
        1797,
        "out.ckp",
    )
    assert report["scalars"]["weight"] == report["collections"]["app:/train"]["example_count"]


@plan_of
def awkward_scalars(feeds):
    return {
        "nan\x1b[2J": tf.constant(0.0) / tf.cast(total(feeds.numbers()), tf.float32),
        "text": tf.constant("private"),
    }


def test_scalars_are_safe_to_print(command, tmp_path):
    arguments = "run-plan", written(tmp_path / "p", awkward_scalars()), "--examples", written(tmp_path / "none", b"")
    assert command(*arguments, "--json").json["scalars"] == {"nan\x1b[2J": "nan"}
    assert r"nan\x1b[2J" in command(*arguments).out


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (["nowhere.pb"], 3),
        ([PLAN, "--checkpoint", PLAN], 3),
        ([PLAN, "--examples", "nowhere"], 4),
        ([PLAN, "--examples", PLAN], 4),
        ([PLAN, "--examples", PLANS / "direct-query/examples.tfrecord"], 5),
        ([PLANS / "direct-query/plan.pb", "--examples", os.devnull], 6),
        ([PLAN, "--timeout", "0"], 7),
    ],
)
def test_a_failure_has_its_exit_code_and_keeps_the_old_output(command, tmp_path, arguments, code):
    old = written(tmp_path / "update.ckp", b"old")
    output = command("run-plan", *arguments, "--json")
    assert (output.code, output.json["output"], old.read_bytes()) == (code, None, b"old")
    assert output.json["message"] in output.err


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["dance"],
        ["run-plan"],
        *(
            ["run-plan", PLAN, *flag.split()]
            for flag in ("--threads 0", "--timeout nan", "--engine x", "--examples a=", "--nope")
        ),
    ],
)
def test_usage_errors(command, arguments):
    assert command(*arguments).code == 2


@pytest.mark.parametrize("name", ["run-plan", "inspect", "opstats", "build-plan", "export-model"])
def test_help_has_an_example(command, name):
    assert f"  fl-client {name}" in command(name, "--help").out


def test_named_sources_win_and_repeats_are_joined(command, tmp_path):
    for name, value in (("any", 100), ("a=b", 1), ("c", 2)):
        write_records(tmp_path / name, numbers(value))
    plan = written(tmp_path / "p", summing())

    def summed(*sources):
        return command("run-plan", plan, "--json", *(f"--examples={source}" for source in sources)).json["scalars"][
            "sum"
        ]

    assert summed("any", f"{URI}=a=b", f"{URI}=c") == 3
    assert summed("a=b", "app:/else?x=1=any") == 1


@pytest.mark.parametrize("folder", sorted(path.parent.name for path in PLANS.glob("*/plan.pb")))
def test_every_sample_runs_and_is_explained(command, folder):
    assert command("run-plan", PLANS / folder / "plan.pb").code == 0
    assert "runs here    yes" in command("inspect", PLANS / folder / "plan.pb").out


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_interrupts_even_a_blocked_read(tmp_path, engine, number):
    os.mkfifo(pipe := tmp_path / "pipe")
    process = start_command(
        "run-plan", PLAN, "--examples", pipe, "--engine", engine, "--json", cwd=tmp_path, tensorflow=True
    )
    with pipe.open("wb"):  # returns once the run is reading
        process.send_signal(number)
        output = finish(process)
    assert (output.code, output.json["outcome"], "Traceback" in output.err) == (7, "INTERRUPTED", False)
    assert not (tmp_path / "update.ckp").exists()


def test_a_terminal_shows_progress(tmp_path):
    ours, its = pty.openpty()
    termios.tcsetwinsize(its, (24, 80)) if hasattr(termios, "tcsetwinsize") else pytest.skip("needs Python 3.11")
    assert finish(start_command("run-plan", PLAN, cwd=tmp_path, stderr=its)).code == 0
    with contextlib.closing(os.fdopen(its)), os.fdopen(ours, "rb", 0) as screen:
        assert b" examples/s" in screen.read(65536)


@pytest.mark.parametrize(
    "arguments",
    [["run-plan", PLAN, "--engine", "tensorflow"], ["build-plan", "m.keras", "--loss", "mse", "--output", "o"]],
)
def test_a_missing_extra_prints_its_install_command(tmp_path, arguments):
    output = finish(start_command(*arguments, cwd=tmp_path))
    assert (output.code, 'pip install ".[tensorflow]"' in output.err, "Traceback" in output.err) == (3, True, False)


@pytest.mark.parametrize("keep", ["tflite_graph", "graph"])
def test_inspect_explains_a_plan_from_either_graph(command, tmp_path, keep):
    plan = edited("digits", lambda plan: plan.ClearField("graph" if keep == "tflite_graph" else "tflite_graph"))
    report = command("inspect", written(tmp_path / "p", plan), "--json").json
    assert (report["kind"], report["collections"], report["can_run"]) == ("federated", ["app:/train"], True)
    assert [(f["name"], f["dtype"], f["shape"], f["required"]) for f in report["features"]] == [
        ("x", "float32", [64], True),
        ("y", "int64", [], True),
    ]
    assert {"name": "model/0", "dtype": "float32", "shape": [64, 32]} in report["restores"]
    assert "delta/model/3" in [tensor["name"] for tensor in report["saves"]]
    assert "ExternalDataset" in [op["name"] for op in report["ops"] if op["can_run"]]


@plan_of
def unusual_ops(feeds):
    x = tf.cast(total(feeds.numbers()), tf.float32)
    return {"a": tf.math.digamma(x), "b": tf.math.zeta(x, x), "files": tf.size(tf.io.matching_files(feeds.input_path))}


def test_all_missing_ops_are_listed_before_any_example_is_read(tmp_path):
    plan = written(tmp_path / "p", unusual_ops())
    report = finish(start_command("inspect", plan, "--json")).json
    assert not report["can_run"]
    assert {op["name"]: op["kernel"] for op in report["ops"] if not op["can_run"]} == {
        "Digamma": "needs the tensorflow extra",
        "MatchingFiles": "not on the allow-list",
        "Zeta": "needs the tensorflow extra",
    }
    output = finish(start_command("run-plan", plan, "--examples", "nowhere", cwd=tmp_path))
    assert output.code == 5
    assert all(part in output.err for part in ("Digamma, MatchingFiles, Zeta", "pip install"))


def test_inspect_explains_a_checkpoint_and_refuses_other_files(command):
    report = command("inspect", DIGITS / "checkpoint.ckp", "--json").json
    assert (report["format"], report["tensors"][1]) == ("tf_v1", {"name": "model/1", "dtype": "float32", "shape": [32]})
    assert "[64, 32]" in command("inspect", DIGITS / "checkpoint.ckp").out
    assert [command("inspect", path).code for path in ("nowhere", DIGITS, DIGITS / "examples.tfrecord")] == [3] * 3


def test_opstats_shows_the_runs(command, tmp_path):
    assert "No runs" in command("opstats").out
    command("run-plan", PLAN, "--population", "phones", "--session", "s", "--task", "digits")
    command("run-plan", "nowhere.pb")
    first, second = command("opstats", "--json").json["runs"]
    assert (first["population"], first["task"], first["collections"]["app:/train"]["example_count"]) == (
        "phones",
        "digits",
        1797,
    )
    assert second["events"][-1]["kind"] == "COMPUTATION_ERROR_INVALID_ARGUMENT"
    assert all(part in command("opstats").out for part in ("phones", "SUCCESS", "nowhere.pb"))
    assert command("opstats", "--state-dir", tmp_path / "other", "--json").json["runs"] == []
