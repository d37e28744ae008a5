"""A real SuperLink and SuperNodes, on loopback and without telemetry."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil

from tests.support.docs import blocks, commands
from tests.support.paths import ROOT

PROGRAMS = Path(sys.executable).parent


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Federation:
    """It runs the commands on the Flower page, on free ports."""

    def __init__(self, folder):
        self.folder, self.processes = folder, {}
        page = (ROOT / "docs" / "flower.md").read_text()
        for port in ("8000", "9094", "9095"):
            page = page.replace(port, str(free_port()))
        (_, connection), (_, script) = blocks(page, "toml", "sh")
        self._commands = dict(zip(["link", "node-1", "node-2", "run"], commands(script), strict=True))
        (folder / "flwr-run").mkdir()
        (folder / "flwr-run" / "config.toml").write_text(connection)
        for name in ("plans", "examples"):
            (folder / name).symlink_to(ROOT / name)
        # Found first on the nodes' path, so that TensorFlow is as good as not installed there.
        (folder / "no-tensorflow").mkdir()
        (folder / "no-tensorflow" / "tensorflow.py").write_text("raise ImportError")

    def start(self, name, *more):
        program, *arguments = *self._commands[name], *more
        path = [self.folder / "no-tensorflow"] * name.startswith("node")
        environment = {
            **os.environ,
            "FLWR_HOME": str(self.folder / f"flwr-{name}"),
            "PATH": f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": os.pathsep.join(map(str, [*path, ROOT])),
        }
        with (self.folder / f"{name}.log").open("ab") as log:
            self.processes[name] = subprocess.Popen(
                [PROGRAMS / program, *map(str, arguments)],
                cwd=self.folder,
                env=environment,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        return self.processes[name]

    def _tree(self, name):
        with contextlib.suppress(psutil.NoSuchProcess):
            root = psutil.Process(self.processes[name].pid)
            return [root, *root.children(recursive=True)]
        return []

    def listening(self, name):
        addresses = set()
        for process in self._tree(name):
            with contextlib.suppress(psutil.Error):
                addresses |= {each.laddr.ip for each in process.net_connections() if each.status == "LISTEN"}
        return addresses

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def kill(self, name):
        for process in self._tree(name):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.processes[name].pid, signal.SIGKILL)
        self.processes.pop(name).wait()

    def close(self):
        for name in list(self.processes):
            self.kill(name)
