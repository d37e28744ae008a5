"""The child as its host sees it: a process to start, pause and end."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from fl_client.common.errors import ComputationError, FlClientError, InvalidArgumentError
from fl_client.common.files import reason
from fl_client.common.limits import Limits
from fl_client.engines.isolation import sandbox
from fl_client.engines.isolation.channel import OUT_OF_MEMORY_EXIT_CODE, Channel, nameless_file

_SCRIPT = Path(__file__).with_name("sandbox.py")
_SECONDS_TO_EXIT = 2
_PASSED_ON = (
    *("HOME", "PATH", "LANG", "LC_", "LD_", "DYLD_", "PYTHON", "_PYI", "MALLOC_", "ASAN_", "QEMU_"),
    *("OMP_", "OPENBLAS_", "MKL_", "NPY_", "TF_", "CUDA_VISIBLE_DEVICES"),
)
"""How the variables start that steer Python and the libraries. Others may hold the app's secrets."""

_children: "weakref.WeakSet[Child]" = weakref.WeakSet()


class Child:
    """It ends when its stdin does, and so with the host. In a process group of its own, it gets no Ctrl-C."""

    def __init__(self, limits: Limits, inputs: Sequence[Path]) -> None:
        self.protections: frozenset[str] | None = None
        """None until it has started up."""
        self._limits = limits
        ours, theirs = socket.socketpair()
        self.channel = Channel(ours, limits.output_bytes + (1 << 16))
        with contextlib.ExitStack() as on_failure, theirs:
            on_failure.callback(self.channel.close)
            self._start_up_errors = on_failure.enter_context(nameless_file())
            self._process = _start(theirs.fileno(), inputs, self._start_up_errors)
            on_failure.pop_all()
        _children.add(self)

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def set_paused(self, is_paused: bool) -> None:
        self._process.send_signal(signal.SIGSTOP if is_paused else signal.SIGCONT)

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> None:
        self.kill()
        self._process.wait()
        self.let_go()

    def let_go(self) -> None:
        """Closes this process's descriptors for it."""
        assert self._process.stdin is not None
        for resource in (self._process.stdin, self.channel, self._start_up_errors):
            resource.close()

    def explain_silence(self) -> FlClientError:
        """Why it has stopped making sense."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_SECONDS_TO_EXIT)
        code = self._process.returncode
        if self.protections is None and code != -signal.SIGKILL:
            self._start_up_errors.seek(0)
            lines = self._start_up_errors.read().decode(errors="replace").strip().splitlines()
            return _cannot_start(lines[-1].rstrip(".") if lines else f"it ended with exit code {code}")
        return ComputationError(f"The isolated computation {_explain_exit(code, self._limits)}.")


def _start(channel: int, inputs: Sequence[Path], errors: IO[bytes]) -> "subprocess.Popen[bytes]":
    is_frozen = getattr(sys, "frozen", False)
    if is_frozen and not _SCRIPT.exists():  # its executable would only start the app again
        raise InvalidArgumentError(
            "This frozen app cannot start an isolated run. Build it with PyInstaller, in an environment where "
            "fl-client is installed, so that fl-client's hook is found. Or do without `isolate=`."
        )
    script = [] if is_frozen else ["-P", str(_SCRIPT)]
    settings = {"path": list(map(str, sys.path)), "inputs": list(map(str, inputs)), "channel": channel}
    try:
        return subprocess.Popen(
            [sys.executable or "", *script, sandbox.MARKER, json.dumps(settings)],
            env={name: value for name, value in os.environ.items() if name.startswith(_PASSED_ON)},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=errors,
            bufsize=0,
            pass_fds=[channel],
            process_group=0,
        )
    except OSError as error:
        raise _cannot_start(reason(error)) from error


def _cannot_start(cause: str) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"Cannot start {sys.executable!r} to isolate the run: {cause}. "
        "Point sys.executable at a Python in which fl-client and its libraries are installed."
    )


def _explain_exit(code: int | None, limits: Limits) -> str:
    if code == OUT_OF_MEMORY_EXIT_CODE:
        return limits.exceeded("memory_bytes")
    if code == -signal.SIGKILL:
        return "was killed (SIGKILL), most likely for want of memory"
    if code is not None and -code in signal.valid_signals():
        return f"crashed ({signal.Signals(-code).name}), or a library met the limit memory_bytes"
    return f"ended without a result (exit code {code}), perhaps at the limit memory_bytes"


def _leave_to_the_parent() -> None:
    """After a fork. Descriptors that stayed open here would keep the children alive beyond their host."""
    for child in _children:
        child.let_go()
        child.is_alive()  # it is not ours, so this marks it as ended, and no signal goes to it


os.register_at_fork(after_in_child=_leave_to_the_parent)
