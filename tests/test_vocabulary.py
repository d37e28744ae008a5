"""An option has one name and one default, and each caller reads it in their own spelling."""

import ast
import inspect
import re

import attrs
import pytest

import fl_client
from fl_client.cli import by_output, layout, parser
from fl_client.common import wording
from fl_client.flower import config as flower
from fl_client.serving.config import TaskConfig
from tests.support.cli import finish, in_process, python
from tests.support.paths import DIGITS, ROOT

COMMANDS = parser.build(parser.COMMANDS)[1]
FUNCTIONS = {
    "run-plan": [fl_client.run_plan],
    "check-in": [fl_client.CheckInClient, fl_client.CheckInClient.check_in],
    "predict": [fl_client.Predictor, fl_client.Predictor.predict],
    "build-plan": [fl_client.build_plan],
    "build-query": [fl_client.build_query],
    "export-model": [fl_client.export_model],
    "simulate": [fl_client.simulate],
    "serve": [fl_client.serve],
}
REQUIRED = inspect.Parameter.empty
OBJECTS = {"self", "preprocess", "should_abort", "should_pause", "on_progress", "on_round", "on_start"}
KEYS = {"api_key", "api_key_file", "status_key", "status_key_file"}
"""A command takes a key's file, since other users can read its arguments."""
DIFFERENCES = {
    "run-plan": {
        "state_dir": "a library writes nowhere unasked",
        **dict.fromkeys(["labels", "population", "session", "task", "round"], "RunLabels has these as fields"),
        **dict.fromkeys(["profile", "profile_format"], "Python has fl_client.profiling"),
    },
    "check-in": {
        "state_dir": "a library writes nowhere unasked",
        "examples": "Python can register factories instead",
        **dict.fromkeys(["rounds", "forever", "now", "if_early"], "in Python the loop is the caller's"),
    },
    "predict": dict.fromkeys(["examples", "inputs", "output", "format", "keep_column"], "Python deals in arrays"),
    "build-query": {"sums": "the function's refusal explains more than argparse's would"},
    "export-model": {"output": "Python returns the model"},
    "simulate": {"output": "Python returns the rounds"},
}


def keywords(*functions):
    return {name: x.default for each in functions for name, x in inspect.signature(each).parameters.items()}


def flags(command):
    return {
        (x.option_strings[0][2:].replace("-", "_") if x.option_strings else x.dest): (
            REQUIRED if x.required else x.default
        )
        for x in COMMANDS[command]._actions
        if x.dest not in ("help", "json")
    }


def differences(one, other):
    """All ways to say "none" count alike."""
    one, other = ({name: None if x in ([], (), "") else x for name, x in each.items()} for each in (one, other))
    return {name for name in one.keys() | other.keys() if one.get(name, "absent") != other.get(name, "absent")}


@pytest.mark.parametrize("command", FUNCTIONS)
def test_a_command_has_the_names_and_defaults_of_its_function(command):
    found = differences(flags(command), keywords(*FUNCTIONS[command]))
    assert found - OBJECTS - KEYS == set(DIFFERENCES.get(command, ()))


def test_commands_agree_on_defaults():
    defaults = {}
    for name, default in (pair for command in COMMANDS for pair in flags(command).items()):
        if default not in (REQUIRED, None, "", []):
            defaults.setdefault(name, set()).add(default)
    # A query reads tables, and training reads examples.
    assert [name for name, values in defaults.items() if len(values) > 1] == ["collection"]


def test_a_task_in_a_file_has_the_names_and_defaults_of_serve():
    task = {name: None if x is REQUIRED else x for name, x in keywords(TaskConfig).items()}
    assert task.items() <= keywords(fl_client.serve).items()


@pytest.mark.parametrize(
    ("kind", "functions", "released_otherwise"),
    [
        (flower.NodeConfig, [fl_client.CheckInClient, fl_client.run_plan], set()),
        (flower.RunConfig, [fl_client.simulate, fl_client.serve], {"plan", "round_timeout", "rounds"}),
    ],
)
def test_flower_has_the_names_and_defaults_of_python(kind, functions, released_otherwise):
    ours = keywords(*functions)
    theirs = {x.name: x.default for x in attrs.fields(kind) if x.name not in ("min_nodes", "tags")}
    # Flower has no None, and writes 0 for it.
    found = {name for name, x in theirs.items() if name not in ours or (x or None) != (ours[name] or None)}
    assert found == released_otherwise


def sentences():
    """Each text in the library that is no docstring, with {} for what is filled in."""
    for path in sorted((ROOT / "fl_client").rglob("*.py")):
        if (place := path.relative_to(ROOT / "fl_client")).parts[0] in ("cli", "proto"):
            continue
        nodes = list(ast.walk(ast.parse(path.read_text())))
        skipped = {id(node.value) for node in nodes if isinstance(node, ast.Expr)}
        skipped |= {id(part) for node in nodes if isinstance(node, ast.JoinedStr) for part in node.values}
        for node in nodes:
            if id(node) in skipped:
                continue
            if isinstance(node, ast.JoinedStr):
                yield str(place), "".join(x.value if isinstance(x, ast.Constant) else "{}" for x in node.values)
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield str(place), node.value


@pytest.fixture(scope="module")
def texts():
    return [(place, text) for place, text in sentences() if place != "common/wording.py"]


def test_the_library_names_no_flag_and_no_command_that_python_has_as_a_function(texts):
    ours = {flag for command in COMMANDS.values() for flag in parser.flags_of(command)} | {"--"}
    command = re.compile(r"\b(run-plan|build-plan|build-query|export-model|fl-client (serve|simulate|predict))\b")
    flag = re.compile(r"--(?:[a-z][a-z-]*|(?=\{\}))")
    assert [each for each in texts if command.search(each[1]) or ours & set(flag.findall(each[1]))] == []


def test_the_library_marks_each_option_that_it_names(texts):
    names = keywords(*(each for functions in FUNCTIONS.values() for each in functions))
    unmistakable = "|".join(name for name in names if "_" in name and name != "if_early")
    unmarked = re.compile(rf"(?<= )({'|'.join(names)})=[ .,]|(?<= )({unmistakable})\b(?![.=])|^({unmistakable}) ")
    found = {place for place, text in texts if unmarked.search(wording.OPTION.sub("", text))}
    assert found == {"runtime/kernels/pretrained.py", "runtime/readers/op_signatures.py"}  # these name ops' attributes


def test_each_marked_option_and_function_exists_for_both_kinds_of_caller(texts):
    for _, text in texts:
        for mark in wording.OPTION.finditer(text):
            flag = wording.as_flags(mark[0]).split()[0]
            assert mark[1] in wording.NOT_FLAGS or any(
                mark[1] in keywords(*functions) and flag in parser.flags_of(COMMANDS[command])
                for command, functions in FUNCTIONS.items()
            ), text
        for name in wording.FUNCTION.findall(text):
            assert getattr(fl_client, name) in FUNCTIONS[name.replace("_", "-")]


@pytest.mark.parametrize(
    ("marked", "for_a_command"),
    [
        ("Give `clip_norm=` too.", "Give --clip-norm too."),
        ("`kind='eval'`, `from_logits=True`, `from_logits=False`", "--kind eval, --from-logits, --no-from-logits"),
        ("`examples={'app:/train': FILE}`", "--examples app:/train=FILE"),
        ("`class_weight={0: 1, 1: 5}`", "--class-weight 0=1,1=5"),
        ("`limits=Limits(plan_bytes=SIZE)`", "--limits plan_bytes=SIZE"),
        ("`plan_bytes=` must be", "The limit plan_bytes must be"),
        ("`api_key=` and `build_plan()`", "--api-key-file and fl-client build-plan"),
        ("Cannot read batch_size=3/a.csv", "Cannot read batch_size=3/a.csv"),
    ],
)
def test_a_command_respells_options(marked, for_a_command):
    assert wording.as_flags(marked) == for_a_command


def test_each_caller_reads_one_mistake_in_their_own_spelling(capsys, tmp_path):
    plan, task = DIGITS / "server_plan.pb", {"population": "p", "rounds": 1, "clients_per_round": 1, "min_results": 2}
    with pytest.raises(fl_client.InvalidArgumentError, match=r"^`min_results=` cannot exceed `clients_per_round=`"):
        fl_client.serve(plan, output=tmp_path, **task)

    given = [f"--{name.replace('_', '-')}={value}" for name, value in task.items()]
    output = in_process(capsys, "serve", plan, "--output", tmp_path, *given, "--json")
    assert output.err == f"fl-client: {output.json['message']}\n"
    assert output.json["message"] == "--min-results cannot exceed --clients-per-round."

    lines = [f"{name} = {value!r}" for name, value in (task | {"server_plan": str(plan), "output": "out"}).items()]
    (file := tmp_path / "tasks.toml").write_text("\n".join(["[[task]]", *lines]))
    assert ": min_results cannot exceed clients_per_round." in in_process(capsys, "serve", "--config", file).err


def test_a_result_is_respelled_like_an_error(capsys, tmp_path):
    arguments = ["run-plan", DIGITS / "plan.pb", "--output", tmp_path / "update", "--state-dir", tmp_path, "--json"]
    output = in_process(capsys, *arguments, "--limits", "plan_bytes=1G,example_bytes=1")
    assert "--limits example_bytes=SIZE" in output.json["message"]
    assert output.json["message"] in output.err
    assert "--limits example_bytes=SIZE" in in_process(capsys, "opstats", "--state-dir", tmp_path).out


def test_python_finds_the_files_beside_a_plan_as_the_commands_do():
    options = {
        "examples": DIGITS / "examples.tfrecord",
        "clients": 2,
        "clients_per_round": 1,
        "rounds": 1,
        "workers": 1,
    }
    named = fl_client.simulate(DIGITS / "server_plan.pb", state=DIGITS / "server_state.ckp", **options)
    assert fl_client.simulate(DIGITS / "server_plan.pb", **options).state_bytes == named.state_bytes

    inputs = {"x": [[0.5] * 64]}
    expected = fl_client.Predictor(DIGITS / "plan.pb", checkpoint=DIGITS / "checkpoint.ckp").predict(inputs)
    assert fl_client.Predictor(DIGITS).predict(inputs).tolist() == expected.tolist()
    with pytest.raises(fl_client.InvalidArgumentError, match="Give `checkpoint=`"):
        fl_client.Predictor((DIGITS / "plan.pb").read_bytes())


@pytest.mark.parametrize("name", COMMANDS)
def test_help_groups_many_flags_and_shows_each_default(name, monkeypatch):
    monkeypatch.setenv("COLUMNS", "1000")
    command = COMMANDS[name]
    if sum(bool(action.option_strings) for action in command._actions) > layout.MOST_UNGROUPED_FLAGS:
        assert [action.dest for action in command._optionals._group_actions] == ["help", "json"]
    entries = {text.split()[0].rstrip(","): text for text in re.split(r"\n  (?=-)", command.format_help())}
    for action in command._actions:
        if (action.nargs != 0 and action.default not in (None, False, "", [])) or type(action.default) in (int, float):
            shown = re.search(r"\(default: (.*)\)", entries[action.option_strings[0]])[1]
            assert type(action.default)(shown) == action.default


def test_help_imports_nothing_heavy():
    program = (
        "import sys; from fl_client.cli import parser; "
        "[command.format_help() for command in parser.build(parser.COMMANDS)[1].values()]; print(*sys.modules)"
    )
    imported = set(finish(python(program)).out.split())
    assert "fl_client.cli.serve" in imported
    heavy = "tensorflow keras torch transformers ray flwr pyarrow pandas adios2 starlette httpx opendp scipy tqdm"
    assert imported & set(heavy.split()) == set()


def test_the_last_of_two_losses_counts():
    arguments = parser.parse(["build-plan", "model.keras", "--output", "plan", "--loss", "mse", "--loss", "mae"])
    assert by_output.keywords(arguments)["loss"] == "mae"
