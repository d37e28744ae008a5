"""The command as a user meets it."""

import contextlib
import importlib.metadata
import os
import pty
import re
import shlex
import signal
import sys
import termios

import pytest
import tensorflow as tf

import fl_client
from fl_client.cli import parser
from fl_client.common import extras
from fl_client.common.extras import install_command
from fl_client.stores.formats.tfrecord import write_records
from tests.support.cli import finish, in_process, python, start_command
from tests.support.docs import commands
from tests.support.paths import DIGITS, PLANS, ROOT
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


@pytest.mark.parametrize(
    ("flag", "content", "fix"),
    [
        (None, b"PK\3\4 a model", "make one with fl-client build-plan"),
        ("--checkpoint", None, "Name the .ckp file inside it"),
        ("--examples", b"a,b,y\n1,2,3\n", "may also be spread over x_0 to x_63"),
        ("--examples", b'x,y\n"%a",cat\n' % ([0] * 64), "not a number. Correct the cell"),
        ("--examples", b"x,y\n" + b'"%a",10\n' % ([0] * 64), "Number the classes from 0"),
    ],
)
def test_a_wrong_file_gets_its_fix(command, tmp_path, flag, content, fix):
    path = written(tmp_path / "file", content) if content else tmp_path
    assert fix in command("run-plan", *([PLAN, flag] if flag else []), path).err


@pytest.mark.parametrize(
    ("arguments", "fix"),
    [
        ([], "fl-client run-plan plans/digits/plan.pb"),
        (["run"], "Did you mean run-plan?"),
        (["checkin"], "Did you mean check-in?"),
        (["dance"], "`fl-client --help` lists them"),
        ([PLAN], f"fl-client run-plan {PLAN}"),
        (["run-plan", PLAN, "--example=x.csv"], "Did you mean --examples?"),
        (["simulate", PLAN, "--clients_per_round", "2"], "Did you mean --clients-per-round?"),
        (["run-plan", PLAN, "--examples", "a.csv", "b.csv"], "'b.csv' belongs to no flag"),
    ],
)
def test_a_usage_error_names_the_fix(command, arguments, fix):
    output = command(*arguments)
    assert (output.code, fix in output.err) == (2, True), output.err


@pytest.mark.parametrize("name", parser.COMMANDS)
def test_help_explains_every_flag_and_has_examples_that_parse(command, name):
    text = command(name, "--help").out
    examples = commands("\n".join(re.findall(r"^  (fl-client .*)", text.replace("\\\n", ""), re.MULTILINE)))
    assert name in [example[1] for example in examples]
    assert all(parser.parse(example[1:]).run for example in examples)
    assert all(action.help for action in parser.build([name])[1][name]._actions)


def test_a_warning_is_one_plain_line(tmp_path):
    (tmp_path / "opstats.db").write_bytes(b"not a database" * 100)
    output = finish(start_command("run-plan", PLAN, "--state-dir", tmp_path, cwd=tmp_path))
    (warning,) = (line for line in output.err.splitlines() if not line.startswith("Using "))
    assert warning.startswith("fl-client: The opstats store was corrupt.")


@pytest.mark.parametrize(("installer", "target"), [("pip", "fl-client"), ("", ROOT)])
def test_the_install_command_never_asks_an_index_for_us(tmp_path, monkeypatch, installer, target):
    (tmp_path / "INSTALLER").write_text(installer)
    monkeypatch.setattr(
        importlib.metadata, "distributions", lambda name: [importlib.metadata.Distribution.at(tmp_path)]
    )
    monkeypatch.setattr(extras, "is_installed", lambda module: True)
    assert shlex.split(install_command("ray")) == [sys.executable, "-m", "pip", "install", f"{target}[ray]"]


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
    termios.tcsetwinsize(its, (24, 80))
    assert finish(start_command("run-plan", PLAN, cwd=tmp_path, stderr=its)).code == 0
    with contextlib.closing(os.fdopen(its)), os.fdopen(ours, "rb", 0) as screen:
        assert b" examples/s" in screen.read(65536)


@pytest.mark.parametrize(
    "arguments",
    [["run-plan", PLAN, "--engine", "tensorflow"], ["build-plan", "m.keras", "--loss", "mse", "--output", "o"]],
)
def test_a_missing_extra_prints_its_install_command(tmp_path, arguments):
    output = finish(start_command(*arguments, cwd=tmp_path))
    assert (output.code, install_command("tensorflow") in output.err, "Traceback" in output.err) == (3, True, False)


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


@pytest.mark.parametrize(
    "words", [["run-plan"], ["run-plan", "p", "--threads", "0"], ["run-plan", "p", "--nope"], ["no-such"], []]
)
def test_a_usage_error_is_json_too(capsys, words):
    output = in_process(capsys, *words, "--json")
    assert output.code == 2
    assert output.json["outcome"] == "INVALID_ARGUMENT"
    assert output.json["message"] in output.err


@pytest.mark.parametrize(
    "words",
    [
        "run-plan plan.pb --examples data/rows.tfrecord --output data/rows.tfrecord",
        "run-plan plan.pb --examples data --output data/rows.tfrecord",
        "run-plan plan.pb --examples data --output plan.pb",
        "convert data --output data/rows.tfrecord",
        "convert data --plan plan.pb --output plan.pb",
        "predict plan.pb --examples data/*.tfrecord --format csv --output data/rows.tfrecord",
    ],
)
def test_an_output_never_replaces_the_examples_or_the_plan(command, tmp_path, words):
    (tmp_path / "data").mkdir()
    copies = {"plan.pb": "plan.pb", "checkpoint.ckp": "checkpoint.ckp", "data/rows.tfrecord": "examples.tfrecord"}
    for copy, name in copies.items():
        written(tmp_path / copy, (DIGITS / name).read_bytes())
    output = command(*words.split())
    assert output.code == 3
    assert "is one of the inputs, and would be lost" in output.err
    assert all((tmp_path / copy).read_bytes() == (DIGITS / name).read_bytes() for copy, name in copies.items())
