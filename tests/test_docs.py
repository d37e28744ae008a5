"""The docs' examples run, and their generated parts are current."""

import contextlib
import os
import re
import subprocess
import sys

import pytest

from tests.support.cli import finish, in_process, python, start_command
from tests.support.docs import blocks, commands
from tests.support.fcp_server import FcpServer, digits_task
from tests.support.paths import PLANS, ROOT
from tests.support.waiting import wait_until
from tools import op_table

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
ARCHITECTURE = ROOT / "docs" / "architecture.md"
SERVING = ROOT / "docs" / "serving.md"
"""tests/serving runs its examples."""
RUN_ELSEWHERE = ("make", "pip", "python", "flower-superlink", "flower-supernode", "flwr")
"""By .ci/run, tests/fuzz and tests/flower."""


@pytest.fixture
def clone(tmp_path, monkeypatch):
    (tmp_path / "plans").symlink_to(PLANS)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "key.txt").write_text("my-key\n")


@pytest.fixture
def server():
    with contextlib.closing(FcpServer(digits_task())) as server:
        server.api_key = "my-key"
        yield server


def on_our_server(block, server):
    block = re.sub(r"https://[\w.]*example\.org", server.url, block)
    assert "https://" not in block
    return block


def run_ours(block, capsys):
    for program, *arguments in commands(block):
        assert program == "fl-client" or program in RUN_ELSEWHERE
        if program == "fl-client":
            output = in_process(capsys, *arguments)
            assert output.code == 0, output.err


@pytest.mark.usefixtures("clone")
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page.read_text(), "python", "sh") and page not in (ARCHITECTURE, SERVING)],
    ids=lambda page: page.name,
)
def test_the_examples_run_in_order(page, server, capsys):
    names = {"__name__": "example"}
    for language, block in blocks(page.read_text(), "python", "sh"):
        if language == "python":
            exec(compile(on_our_server(block, server), str(page), "exec"), names)
            assert "result" not in names or names["result"].outcome.name == "SUCCESS", names["result"].message
        else:
            run_ours(on_our_server(block, server), capsys)


TRYING_THE_ADDITIONS = """
test_cross()

from fl_client.runtime.compiler.passes.dead_code import remove_dead_code
from fl_client.runtime.compiler.passes.rewriting import rewrite
from fl_client.runtime.resolver import resolve
from tests.support.tensorflow_oracle import as_ir

with tf.Graph().as_default() as graph:
    x = tf.compat.v1.placeholder(tf.float32, [3])
    y = tf.exp(tf.negative(tf.negative(x)))
traced = resolve(as_ir(graph, [x], [y]))
for value in [*traced.inputs, *(value for node in traced.nodes for value in node.outputs)]:
    object.__setattr__(value, "shape", (3,))
print([node.op for node in remove_dead_code(rewrite(traced, RULES, frozenset())).nodes])

import fl_client
from fl_client.stores import formats

formats._FORMATS += (TOML,)
Path("a.toml").write_text(f"[[row]]\\nX = {[0.5] * 64}\\ny = 3\\n" * 2)
result = fl_client.run_plan("plans/digits/plan.pb", checkpoint="plans/digits/checkpoint.ckp", examples="a.toml")
print(result.example_count)
"""


@pytest.mark.usefixtures("clone")
def test_the_architecture_pages_additions_work():
    """In a process of their own, as they change the registries."""
    output = finish(
        python("".join(block for _, block in blocks(ARCHITECTURE.read_text(), "python")) + TRYING_THE_ADDITIONS)
    )
    assert output.out.splitlines() == ["['Exp']", "2"], output.err


@pytest.mark.usefixtures("clone")
def test_the_systemd_units_command_runs(server):
    ((_, unit),) = blocks((ROOT / "docs" / "deployment.md").read_text(), "ini")
    (line,) = re.findall(r"^ExecStart=(.*)", on_our_server(unit, server).replace("\\\n", ""), re.MULTILINE)
    line = line.replace("${CREDENTIALS_DIRECTORY}/api-key", "key.txt").replace("${STATE_DIRECTORY}", "state")
    line = line.replace("/etc/fl-client/policy.toml", "examples/policy.toml")
    line = re.sub(r"--when \S+", "", line)  # this machine may be on its battery
    process = start_command(*re.sub(r"/var/lib/\S+", "plans/digits/examples.tfrecord", line).split()[1:])
    wait_until(lambda: server.updates, 100)
    process.terminate()
    assert finish(process).code == 0


@pytest.mark.usefixtures("clone")
def test_the_readme_shows_what_the_demo_prints():
    command = [sys.executable, "-m", "fl_client", "run-plan", "plans/digits/plan.pb"]
    printed = subprocess.run(command, capture_output=True, text=True, env={**os.environ, "PYTHONPATH": str(ROOT)})
    (_, shown), *_ = blocks(PAGES[0].read_text(), "text")
    number = re.compile(r"\d+\.\d+")
    assert number.sub("", printed.stderr + printed.stdout) == number.sub("", shown)
    # The first number is the time.
    got, want = ([float(text) for text in number.findall(output)[1:]] for output in (printed.stdout, shown))
    assert got == pytest.approx(want, rel=1e-3)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for name, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors_of(target), f"{name}#{anchor}"


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_op_table_is_current():
    assert op_table.PAGE.read_text() == op_table.page(), "run `make docs`"
