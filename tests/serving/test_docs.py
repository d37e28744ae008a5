"""The examples of the server's page run, with the device that the page gives."""

import contextlib
import socket

import pytest

from tests.support.cli import finish, python, start_command
from tests.support.docs import blocks, commands
from tests.support.paths import ROOT


@pytest.mark.parametrize("example", [0, 1, 2], ids=["flags", "Python", "config"])
def test_each_way_to_start_a_server(example, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    page = (ROOT / "docs/serving.md").read_text().replace("localhost:8080", f"localhost:{port}")
    lines = [line[1:] for _, block in blocks(page, "sh") for line in commands(block) if line[0] == "fl-client"]
    (by_flags, device, by_config), ((_, program),), ((_, tasks),) = lines, blocks(page, "python"), blocks(page, "toml")
    for name in ("plans", "examples"):
        (tmp_path / name).symlink_to(ROOT / name)
    (tmp_path / "tasks.toml").write_text(tasks)
    with contextlib.ExitStack() as stack:
        if example == 1:
            server = python(program.replace("rounds=2,", f"rounds=2, port={port},"), cwd=tmp_path)
        else:
            server = start_command(*(by_config if example else by_flags), "--port", port, cwd=tmp_path)
        stack.callback(server.kill)
        checking_in = stack.enter_context(start_command(*device, "--retry-delay", 1, cwd=tmp_path))
        stack.callback(checking_in.kill)
        output = finish(server)
    assert output.code == 0, output.err
    assert "accuracy" in output.out
