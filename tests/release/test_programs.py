"""A program written against the release keeps working."""

import json
import re
from pathlib import Path

import pytest

import fl_client
from tests.release import user_script
from tests.support import surface
from tests.support.cli import finish, in_process, start_command
from tests.support.docs import blocks, commands
from tests.support.paths import assert_update_matches
from tests.support.waiting import wait_until

PAGES = (
    "authoring",
    "deployment",
    "fleet",
    "opstats",
    "plans",
    "profiling",
    "running",
    "safety",
    "simulation",
    "stores",
)
"""Those with examples for users. The others' examples build the project or extend its internals."""


def on_loopback(text, server):
    text = re.sub(r"https://[\w.]*example\.org", server.url, text)
    assert "https://" not in text
    return text


@pytest.mark.parametrize("page", ["README.md", *(f"docs/{name}.md" for name in PAGES)])
def test_its_documented_examples_run(release, inputs, enter, server, capsys, page):
    enter(inputs)
    names, examples = {"__name__": "example"}, blocks((release.root / page).read_text(), "python", "sh")
    assert examples
    for language, block in examples:
        if language == "python":
            exec(compile(on_loopback(block, server), page, "exec"), names)
            assert "result" not in names or names["result"].outcome.name == "SUCCESS", names["result"].message
            continue
        for program, *arguments in commands(on_loopback(block, server)):
            if program == "fl-client":
                output = in_process(capsys, *arguments)
                assert output.code == 0, output.err


def test_its_systemd_unit_runs(release, inputs, enter, server):
    enter(inputs)
    ((_, unit),) = blocks((release.root / "docs/deployment.md").read_text(), "ini")
    (line,) = re.findall(r"^ExecStart=(.*)", on_loopback(unit, server).replace("\\\n", ""), re.MULTILINE)
    line = line.replace("${CREDENTIALS_DIRECTORY}/api-key", "key.txt").replace("${STATE_DIRECTORY}", "state")
    line = line.replace("/etc/fl-client/", "examples/")
    process = start_command(*re.sub(r"/var/lib/\S+", "plans/digits/examples.tfrecord", line).split()[1:])
    try:
        wait_until(lambda: server.updates, 100)
    finally:
        process.terminate()
    assert finish(process).code == 0


WIDENED = {
    "fl_client.Limits(*, plan_bytes=536870912)": "fl_client.Limits(*, plan_bytes=2147483648)",
    "fl_client.Limits(*, checkpoint_bytes=2147483648)": "fl_client.Limits(*, checkpoint_bytes=4294967296)",
    "fl_client.simulate(*, state)": "fl_client.simulate(*, state=None)",
    "fl_client.build_plan(*, loss)": "fl_client.build_plan(*, loss=None)",
    "fl_client.build_plan(*, label='y')": "fl_client.build_plan(*, label=None)",  # which means y for a Keras model
}
"""The release's lines and today's, where today's accepts more and does the same with what the release accepted."""


def test_its_names_arguments_defaults_and_exit_codes_are_kept(release):
    listed = (release.root / "testdata/public-surface.txt").read_text().splitlines()
    wanted = {WIDENED.get(line, line) for line in listed if not line.startswith("fl-client ")}
    assert sorted(wanted - set(surface.lines())) == []


LIST_FLAGS = """
import json
from fl_client.cli import parser

flags = {
    f"{name} {flag}": {
        "is_required": action.required, "values": action.nargs, "choices": list(action.choices or ()),
        "default": None if action.default in (None, []) else str(action.default),
    }
    for name, command in parser.build(parser.COMMANDS)[1].items()
    for position, action in enumerate(sorted(command._actions, key=lambda action: bool(action.option_strings)))
    for flag in action.option_strings or [position]
}
print(json.dumps(flags))
"""
DEFAULTED_LATER = {"build-plan --label"}
"""The parser has no default for these, as it depends on other flags. `user_script.py` relies on the release's."""


def test_its_flags_and_their_defaults_are_kept(release, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(LIST_FLAGS, {})
    before, now = json.loads(release.python("-c", LIST_FLAGS)), json.loads(capsys.readouterr().out)
    assert sorted(before.keys() - now.keys()) == []
    for flag, was in before.items():
        assert now[flag]["values"] == was["values"], flag
        assert now[flag]["default"] == was["default"] or was["is_required"] or flag in DEFAULTED_LATER, flag
        assert not now[flag]["choices"] or set() < set(was["choices"]) <= set(now[flag]["choices"]), flag
    commands = {flag.split()[0] for flag in before}
    required = [flag for flag in now if flag.split()[0] in commands and now[flag]["is_required"]]
    assert [flag for flag in required if not before.get(flag, {}).get("is_required")] == []


def test_its_commands_give_the_same_exit_codes_json_keys_and_models(inputs, left_by_release, enter):
    enter(inputs)
    missing = {}
    for command, (code, printed) in json.loads((left_by_release / "printed.json").read_text()).items():
        code_now, printed_now = user_script.run(command)
        assert (code_now, len(printed_now)) == (code, len(printed)), command
        if lost := user_script.keys(printed) - user_script.keys(printed_now):
            missing[command] = sorted(lost)
    assert missing == {}
    for file in ("digits.out", "train.ckp", "eval.ckp", "tuned.ckp", "whole/checkpoint.ckp"):
        before, now = (fl_client.read_checkpoint(folder / file) for folder in (left_by_release, Path()))
        assert_update_matches({name: now[name] for name in before}, before)
