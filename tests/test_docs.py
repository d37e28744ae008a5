"""The docs' examples run, and their generated parts are current."""

import os
import re
import shlex
import subprocess
import sys

import keras
import pytest

from tests.support.cli import in_process
from tests.support.paths import PLANS, ROOT
from tools import op_table

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, *languages):
    return re.findall(rf"^```({'|'.join(languages)})\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(block):
    """Only our own commands: the others install or test the project."""
    lines = (shlex.split(line, comments=True) for line in block.replace("\\\n", "").splitlines())
    return [words[1:] for words in lines if words[:1] == ["fl-client"]]


@pytest.fixture
def clone(tmp_path, monkeypatch):
    (tmp_path / "plans").symlink_to(PLANS)
    monkeypatch.chdir(tmp_path)
    # What the README takes its reader to have.
    keras.Sequential([keras.Input([2]), keras.layers.Dense(2)]).save("model.keras")
    (tmp_path / "data.csv").write_text("x_0,x_1,y\n" + "1,0,0\n0,1,1\n" * 20)


@pytest.mark.usefixtures("clone")
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python", "sh")], ids=lambda page: page.name)
def test_the_examples_run_in_order(page, capsys):
    names = {"__name__": "example"}
    for language, block in blocks(page, "python", "sh"):
        if language == "python":
            exec(compile(block, str(page), "exec"), names)
            assert "result" not in names or names["result"].outcome.name == "SUCCESS", names["result"].message
            continue
        for arguments in commands(block):
            output = in_process(capsys, *arguments)
            assert output.code == 0, output.err


@pytest.mark.usefixtures("clone")
def test_the_readme_shows_what_the_demo_prints():
    command = [sys.executable, "-m", "fl_client", "run-plan", "plans/digits/plan.pb"]
    printed = subprocess.run(command, capture_output=True, text=True, env={**os.environ, "PYTHONPATH": str(ROOT)})
    (_, shown), *_ = blocks(PAGES[0], "text")
    number = re.compile(r"\d+\.\d+")
    assert number.sub("", printed.stderr + printed.stdout) == number.sub("", shown)
    # The first number is the time.
    got, want = ([float(text) for text in number.findall(output)[1:]] for output in (printed.stdout, shown))
    assert got == pytest.approx(want, rel=1e-3)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\(([^)#:]+)[)#]", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_op_table_is_current():
    assert op_table.PAGE.read_text() == op_table.page(), "run `make docs`"
