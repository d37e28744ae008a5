"""Starts the child, serves its examples, and turns its end into a result or an error."""

import contextlib
import json
import pickle
import signal
import socket
import subprocess
import sys

import attrs
from google.protobuf.message import DecodeError

from fl_client.common import errors, limits
from fl_client.common.files import reason
from fl_client.common.tensors import Tensor, tensor_from_proto
from fl_client.datasets.iterator import DatasetIterator
from fl_client.engines.isolation.channel import OUT_OF_MEMORY_EXIT_CODE, Channel, Kind
from fl_client.engines.job import Job
from fl_client.proto import plan_pb2, tensor_pb2

_BOOTSTRAP = """import json, sys
sys.path[:] = json.loads(sys.argv[1])
from fl_client.engines.isolation.child import main
main()"""
_ERRORS = (errors.ComputationError, errors.InvalidArgumentError)
_SECONDS_TO_EXIT = 2


def run(job: Job, engine: str) -> list[Tensor]:
    ours, theirs = socket.socketpair()
    with contextlib.closing(Channel(ours, limits.current().output_bytes + (1 << 16))) as channel, theirs:
        child = _start(theirs)
        theirs.close()
        # The job's own limits and arrays are the host's, so the child may unpickle them.
        order = (engine, limits.current(), attrs.evolve(job, provider=None, interruption=None))  # type: ignore[arg-type]
        with child:
            try:
                with job.interruption.cancelling(child.kill):
                    channel.send(Kind.JOB, content=pickle.dumps(order))
                    return _serve(channel, job)
            except (OSError, ValueError, LookupError, DecodeError):
                with contextlib.suppress(subprocess.TimeoutExpired):
                    child.wait(_SECONDS_TO_EXIT)
                raise errors.ComputationError(_obituary(child.returncode)) from None
            finally:
                child.kill()


def _start(connection: socket.socket) -> "subprocess.Popen[bytes]":
    """Its output goes nowhere, since native libraries quote the values that they reject.

    In a session of its own, a Ctrl-C reaches only the host. It ends when its stdin does, and so with the host.
    """
    try:
        return subprocess.Popen(
            [sys.executable or "", "-c", _BOOTSTRAP, json.dumps(list(map(str, sys.path))), str(connection.fileno())],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[connection.fileno()],
            start_new_session=True,
        )
    except OSError as error:
        raise errors.InvalidArgumentError(
            f"Cannot start {sys.executable!r} to isolate the run: {reason(error)}. Point sys.executable at a Python."
        ) from error


def _serve(channel: Channel, job: Job) -> list[Tensor]:
    iterators: dict[int, DatasetIterator] = {}
    fetched = []
    while True:
        kind, number, content = channel.receive()
        if kind == Kind.OPEN:
            iterators[number] = job.provider.open(plan_pb2.ExampleSelector.FromString(content))
        elif kind == Kind.NEXT:
            channel.send(*_next(iterators[number]))
        elif kind == Kind.CLOSE:
            iterators.pop(number).close()
        elif kind == Kind.OUTPUT:
            fetched.append(tensor_from_proto(tensor_pb2.Tensor.FromString(content)))
        elif kind == Kind.DONE:
            return fetched
        else:
            raise _ERRORS[number](content.decode(errors="replace"))


def _next(iterator: DatasetIterator) -> tuple[Kind, int, bytes]:
    try:
        example = next(iterator, None)
    except errors.FlClientError:
        return Kind.ERROR, 0, b""
    return (Kind.END, 0, b"") if example is None else (Kind.EXAMPLE, 0, example)


def _obituary(code: int | None) -> str:
    if code == OUT_OF_MEMORY_EXIT_CODE:
        return f"The isolated computation {limits.exceeded('memory_bytes')}."
    if code == -signal.SIGKILL:
        return "The isolated computation was killed (SIGKILL), most likely for want of memory."
    if code is not None and -code in signal.valid_signals():
        return (
            f"The isolated computation crashed ({signal.Signals(-code).name}), or a library met the limit memory_bytes."
        )
    return f"The isolated computation ended without a result (exit code {code}), perhaps at the limit memory_bytes."
