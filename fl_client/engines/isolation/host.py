"""Starts the child, serves its examples, and turns its end into a result or an error."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import attrs
from google.protobuf.message import DecodeError

from fl_client.checkpoints.stored import SavedFile
from fl_client.common import errors
from fl_client.common.files import reason
from fl_client.common.limits import Limits
from fl_client.common.tensors import Tensor, tensor_from_proto
from fl_client.datasets.iterator import DatasetIterator
from fl_client.datasets.selectors import SLICES_URI
from fl_client.engines.graphs import SerializedGraph
from fl_client.engines.interface import Engine, Environment, Session
from fl_client.engines.isolation.channel import ERRORS, OUT_OF_MEMORY_EXIT_CODE, Channel, Kind, Start
from fl_client.profiling import scopes
from fl_client.proto import plan_pb2, tensor_pb2
from fl_client.runtime.ir import Graph
from fl_client.runtime.resolver import Support

_BOOTSTRAP = """import json, sys
sys.path[:] = json.loads(sys.argv[1])
from fl_client.engines.isolation.child import main
main()"""
_SECONDS_TO_EXIT = 2


@attrs.frozen
class IsolatedEngine:
    _engine: Engine
    seconds_to_cancel = 1.0

    @property
    def name(self) -> str:
        return self._engine.name

    def survey(self, graph: Graph) -> dict[str, Support]:
        return self._engine.survey(graph)

    def prepare(self) -> None:
        """The libraries are for the child to import."""

    @contextlib.contextmanager
    def open(self, graph: SerializedGraph, environment: Environment) -> Iterator[Session]:
        options, provider = environment.options, environment.provider
        start = Start(self._engine, graph, options, environment.workspace, provider.token if provider else b"")
        ours, theirs = socket.socketpair()
        with contextlib.closing(Channel(ours, options.limits.output_bytes + (1 << 16))) as channel, theirs:
            child = _start(theirs)
            theirs.close()
            with child, scopes.phase("compute in isolation"):
                try:
                    with environment.interruption.cancelling(child.kill):
                        channel.send_object(Kind.START, start)
                        yield _Session(channel, environment)
                except (OSError, ValueError, LookupError, DecodeError):
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        child.wait(_SECONDS_TO_EXIT)
                    raise errors.ComputationError(_explain_exit(child.returncode, options.limits)) from None
                finally:
                    child.kill()


def _start(connection: socket.socket) -> "subprocess.Popen[bytes]":
    """Starts the child. Its output goes nowhere, since native libraries quote the values that they reject.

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


@attrs.frozen
class _Session:
    _channel: Channel
    _environment: Environment
    _iterators: dict[int, DatasetIterator] = attrs.Factory(dict)

    def run(
        self, feeds: Mapping[str, Tensor], fetches: Sequence[str] = (), targets: Sequence[str] = ()
    ) -> list[Tensor]:
        environment, fetched = self._environment, []
        self._channel.send_object(Kind.RUN, (feeds, fetches, targets))
        while True:
            kind, number, content = self._channel.receive()
            if kind == Kind.OPEN and environment.provider:
                self._iterators[number] = environment.provider.open(plan_pb2.ExampleSelector.FromString(content))
            elif kind == Kind.NEXT:
                self._send_next(self._iterators[number])
            elif kind == Kind.CLOSE:
                self._iterators.pop(number).close()
            elif kind == Kind.FILE:
                environment.workspace.write(content, self._channel.receive_file(number))
            elif kind == Kind.OUTPUT:
                fetched.append(tensor_from_proto(tensor_pb2.Tensor.FromString(content), environment.options.limits))
            elif kind == Kind.DONE:
                return fetched
            else:
                raise ERRORS[number](content.decode(errors="replace"))

    def _send_next(self, iterator: DatasetIterator) -> None:
        try:
            example = next(iterator, None)
        except errors.FlClientError:
            self._channel.send(Kind.ERROR)
            return
        if example is None:
            self._channel.send(Kind.END)
            return
        if iterator.collection_uri == SLICES_URI:  # the example is the path of a file, which the child needs too
            path = Path(os.fsdecode(example))
            self._channel.send_file(path, self._environment.workspace.take(path) or SavedFile())
        self._channel.send(Kind.EXAMPLE, content=example)


def _explain_exit(code: int | None, limits: Limits) -> str:
    if code == OUT_OF_MEMORY_EXIT_CODE:
        return f"The isolated computation {limits.exceeded('memory_bytes')}."
    if code == -signal.SIGKILL:
        return "The isolated computation was killed (SIGKILL), most likely for want of memory."
    if code is not None and -code in signal.valid_signals():
        return (
            f"The isolated computation crashed ({signal.Signals(-code).name}), or a library met the limit memory_bytes."
        )
    return f"The isolated computation ended without a result (exit code {code}), perhaps at the limit memory_bytes."
