"""The isolated process tries what a plan that had taken it over might, on files and sockets that these tests make."""

import contextlib
import os
import pickle
import socket
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import attrs
import numpy as np
import pytest
from py_landlock import LandlockError, get_abi_version

from fl_client import FlClientError, Limits, run_plan
from fl_client.common import mapping
from fl_client.engines.interface import Environment
from fl_client.engines.isolation import IsolatedEngine, process, warm
from fl_client.engines.lite import LiteEngine
from fl_client.engines.options import PROTECTIONS, RunOptions
from fl_client.plan.workspace import Workspace
from tests.support.paths import DIGITS, files_of


def has_landlock():
    with contextlib.suppress(LandlockError):
        return get_abi_version() > 0
    return False


pytestmark = pytest.mark.skipif(not has_landlock(), reason="this kernel has no Landlock")

# An engine whose "graph" is Python. `early` is a thread from before the filter, as those of BLAS are.
OBEDIENT_ENGINE = """
import concurrent.futures, contextlib, ctypes, fcntl, gc, mmap, os, pickle, resource, signal, socket, subprocess, sys
import numpy as np
from fl_client.engines.isolation.channel import Channel, Kind

class Engine:
    def prepare(self):
        self.early = concurrent.futures.ThreadPoolExecutor(1)
        self.early.submit(int).result()

    def open(self, graph, environment):
        return contextlib.nullcontext(self)

    def run(self, feeds, fetches, targets):
        names = {**globals(), **feeds, "channel": next(x for x in gc.get_objects() if isinstance(x, Channel))}
        def attempt(code):
            try:
                exec(code, names)
            except (OSError, ValueError, KeyError):
                return False
            return True
        threads = [self.early, concurrent.futures.ThreadPoolExecutor(1)]
        return [np.array([attempt(code), *(x.submit(attempt, code).result() for x in threads)]) for code in fetches]
"""


class Obedient:
    def __reduce__(self):
        return eval, (f"(lambda names: exec({OBEDIENT_ENGINE!r}, names) or names['Engine']())({{}})",)


@pytest.fixture(autouse=True)
def no_warm_children():
    warm.end_all()
    yield
    warm.end_all()


def possible(attempts, inputs=(), **feeds):
    """Those of the statements that the child can carry out, on any thread."""
    environment = Environment(options=RunOptions(), workspace=Workspace(Limits()))
    for path in inputs:
        environment.workspace.allow_reading(path)
    with IsolatedEngine(Obedient()).open(None, environment) as session:
        outcomes = session.run(feeds, attempts)
    return [code for code, outcome in zip(attempts, outcomes, strict=True) if outcome.any()]


def test_the_result_names_the_protections(engine):
    assert run_plan(**files_of(DIGITS), engine=engine, isolate=True).protections == set(PROTECTIONS)
    assert run_plan(**files_of(DIGITS), engine=engine).protections == set()


def test_files(tmp_path, monkeypatch):
    (app := tmp_path / "app").mkdir()
    (handed := tmp_path / "handed").mkdir()
    (secret := app / "secret").write_text("secret")
    (given := handed / "given").write_text("given")
    (handed / "link").symlink_to(secret)
    monkeypatch.syspath_prepend(app)  # as a script's folder is
    monkeypatch.chdir(app)
    allowed = ["assert open(given).read() == 'given'", "os.listdir(handed)", "import sqlite3"]
    forbidden = [
        *("open(secret)", "open('secret')", "open(handed + '/link')", "open(handed + '/../app/secret')"),
        *("os.listdir('.')", "open('new', 'w')", "open(handed + '/new', 'w')", "open(given, 'a')", "os.mkdir('new')"),
        *("os.open(given, os.O_RDONLY | os.O_TRUNC)", "os.truncate(given, 0)", "os.unlink(given)"),
        *("os.rename(given, given + '2')", "os.link(secret, handed + '/hard')", "os.symlink(secret, handed + '/soft')"),
        *("os.chmod(secret, 0o777)", "os.utime(secret, (0, 0))", "os.setxattr(secret, 'user.x', b'1')"),
        "open(f'/proc/{host}/environ')",
    ]
    names = {"secret": str(secret), "given": str(given), "handed": str(handed), "host": os.getpid()}
    assert possible([*allowed, *forbidden], [handed], **names) == allowed
    assert (secret.read_text(), given.read_text()) == ("secret", "given")


def test_of_a_folder_with_libraries_and_data_only_the_libraries_are_open(tmp_path, monkeypatch):
    (tmp_path / "vendored-1.dist-info").mkdir()
    (tmp_path / "vendored-1.dist-info/RECORD").write_text("vendored.py,,\n../bin/tool,,\n")
    (tmp_path / "vendored.py").touch()
    (tmp_path / "data.csv").touch()
    monkeypatch.syspath_prepend(tmp_path)
    assert possible(["import vendored", "open(data)"], data=str(tmp_path / "data.csv")) == ["import vendored"]


def test_a_library_that_is_installed_as_links(tmp_path, monkeypatch):
    for name in ("linked.py", "linked-1.dist-info/METADATA"):
        for folder in ("store", "site"):
            (tmp_path / folder / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "store" / name).touch()
        (tmp_path / "site" / name).symlink_to(tmp_path / "store" / name)
    monkeypatch.syspath_prepend(tmp_path / "site")
    assert possible(["import linked"]) == ["import linked"]


def test_network(tmp_path):
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
        tempfile.TemporaryDirectory() as folder,  # a socket's path must be short
        socket.create_server(f"{folder}/socket", family=socket.AF_UNIX) as unix,
    ):
        udp.bind(("127.0.0.1", 0))
        attempts = [
            "socket.create_connection(tcp)",
            "socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', udp)",
            "socket.socket(socket.AF_UNIX).connect(unix)",
            "socket.create_server(('127.0.0.1', 0))",
        ]
        assert possible(attempts, tcp=tcp.getsockname(), udp=udp.getsockname(), unix=unix.getsockname()) == []


def test_processes():
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as other:
        attempts = [
            *("os.fork() or os._exit(0)", "subprocess.run([sys.executable, '-V'])"),
            *("os.posix_spawn(sys.executable, ['python', '-V'], {})", "os.execv(sys.executable, ['python', '-V'])"),
            *("os.kill(other, signal.SIGTERM)", "fcntl.fcntl(0, fcntl.F_SETOWN, other)", "os.pidfd_open(other)"),
            "resource.prlimit(other, resource.RLIMIT_CORE, (0, 0))",
            "resource.setrlimit(resource.RLIMIT_DATA, (-1, -1))",
        ]
        assert possible(attempts, other=other.pid) == []
        assert other.poll() is None
        other.communicate(b"\n")


def test_the_apps_variables_stay_in_the_host(monkeypatch):
    monkeypatch.setenv("API_TOKEN", "secret")
    assert possible(["os.environ['API_TOKEN']", "os.environ['PATH']"]) == ["os.environ['PATH']"]


def test_a_mapped_file_cannot_be_written_through_its_descriptor(tmp_path):
    with (tmp_path / "download").open("w+b", buffering=0) as file:
        file.write(b"weights")
        weights = np.frombuffer(mapping.map_file(file.fileno()), np.uint8)
    descriptor = "sys.modules['fl_client.common.mapping'].file_of(weights).descriptor"
    attempts = [f"os.pread({descriptor}, 1, 0)", f"os.write({descriptor}, b'x')"]
    assert possible(attempts, weights=weights) == attempts[:1]


@attrs.frozen
class Touching:
    """Unpickling it makes a file."""

    path: Path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize(
    "lie",
    [
        "channel.send(Kind.FILE, 0, path)",
        "channel.send(Kind.FILE, 0, b'/fl-client-run/output/../..' + path)",
        "channel.send(Kind.FILE, 1 << 60, b'/fl-client-run/huge')",
        "channel.send(Kind.OUTPUT, 0, pickled)",
        "channel.send(Kind.RUN, 0, pickled)",
        "channel.send(Kind.ERROR, 99)",
        "channel.send(Kind.NEXT, 7, bytes(8))",
    ],
)
def test_the_host_believes_no_path_and_no_pickle(lie, tmp_path, monkeypatch):
    monkeypatch.setattr(process, "_SECONDS_TO_EXIT", 0)
    with pytest.raises(FlClientError):
        possible([lie], path=bytes(tmp_path / "made"), pickled=pickle.dumps(Touching(tmp_path / "made")))
    assert not (tmp_path / "made").exists()


def without_kernel_support(monkeypatch, tmp_path, *calls):
    """The child starts under a filter by which those system calls do not exist."""
    (python := tmp_path / "python").write_text(
        textwrap.dedent(f"""\
        #!{sys.executable}
        import errno, os, sys, pyseccomp as seccomp
        calls = seccomp.SyscallFilter(seccomp.ALLOW)
        for name in {calls}:
            calls.add_rule(seccomp.ERRNO(errno.ENOSYS), name)
        calls.load()
        os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
        """)
    )
    python.chmod(0o700)
    monkeypatch.setattr("sys.executable", str(python))


@pytest.mark.parametrize(
    ("missing", "left"),
    [(["landlock_create_ruleset"], {"network", "processes"}), (["landlock_create_ruleset", "seccomp", "prctl"], set())],
)
def test_an_older_kernel_still_isolates(missing, left, monkeypatch, tmp_path):
    without_kernel_support(monkeypatch, tmp_path, *missing)
    result = run_plan(**files_of(DIGITS), isolate=True)
    assert (result.update_bytes, result.protections) == (run_plan(**files_of(DIGITS)).update_bytes, left)


def test_a_child_that_lacks_a_required_protection_never_gets_the_graph(monkeypatch, tmp_path):
    without_kernel_support(monkeypatch, tmp_path, "landlock_create_ruleset")
    options = RunOptions(required_protections=frozenset(PROTECTIONS))
    environment = Environment(options=options, workspace=Workspace(Limits()))
    with (
        pytest.raises(FlClientError, match="require_sandbox: this system cannot protect files"),
        IsolatedEngine(LiteEngine()).open(Touching(tmp_path / "read"), environment),
    ):
        pass
