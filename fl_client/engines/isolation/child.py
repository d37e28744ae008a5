"""The isolated process, once `sandbox` has started it."""

import collections
import contextlib
import itertools
import os
import resource
import select
import socket
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Self

import attrs

from fl_client.common import errors
from fl_client.common.tensors import tensor_to_proto
from fl_client.datasets import registry
from fl_client.datasets.factory import ExampleIteratorFactory
from fl_client.datasets.iterator import RemoteExamples
from fl_client.datasets.provider import DatasetProvider
from fl_client.engines.graphs import SerializedGraph
from fl_client.engines.interface import Environment
from fl_client.engines.interruption import Interruption
from fl_client.engines.isolation.channel import ERRORS, OUT_OF_MEMORY_EXIT_CODE, Channel, Kind, Message, Opening, Start
from fl_client.plan.workspace import Workspace
from fl_client.proto.plan_pb2 import ExampleSelector

_WATCH_SECONDS = 0.02
_EXAMPLES_AT_ONCE, _BYTES_AT_ONCE = 256, 1 << 20
_DENIED = b"A library needs something that the sandbox forbids. Run this plan without isolate, if you trust it."


def main(descriptor: int, seal: Callable[[], list[str]]) -> None:
    """Opens sessions on one graph, until the host ends the process. `seal` returns the protections that it put on."""
    channel = Channel(socket.socket(fileno=descriptor), sys.maxsize)
    start: Start = channel.receive_object()
    _keep_imports_from_files()
    try:
        start.engine.prepare()
        _limit_memory(start.options.limits.memory_bytes, channel)
        protections = seal()
        os.dup2(1, 2)  # from now on nowhere, since native libraries quote the values that they reject
        channel.send(Kind.READY, content=" ".join(protections).encode())
        graph: SerializedGraph = channel.receive_object()
        while True:
            _serve(start, graph, channel.receive_object(), channel)
            channel.mapped_bytes = 0
            channel.send(Kind.READY)
    except errors.FlClientError as error:
        message = str(error).encode(errors="replace")[: 1 << 15]
        kind = (
            errors.InvalidArgumentError if isinstance(error, errors.InvalidArgumentError) else errors.ComputationError
        )
        channel.send(Kind.ERROR, ERRORS.index(kind), message)
    except MemoryError:
        os._exit(OUT_OF_MEMORY_EXIT_CODE)
    except PermissionError:
        channel.send(Kind.ERROR, ERRORS.index(errors.ComputationError), _DENIED)
    os._exit(0)


def _keep_imports_from_files() -> None:
    """Importing TensorFlow tries out folders, reads settings, and brings in optional packages that write files."""
    tempfile.tempdir = os.environ["HOME"] = "/nonexistent"
    sys.modules.update(dict.fromkeys(["dill", "keras", "tf_keras"]))  # type: ignore[arg-type]


def _serve(start: Start, graph: SerializedGraph, opening: Opening, channel: Channel) -> None:
    """One session, in which the graph runs as often as the host asks."""
    interruption, limits, workspace = Interruption(), start.options.limits, opening.workspace
    provider = DatasetProvider(interruption.stop, limits, opening.token)
    provider.serve([_HostsExamples(channel, workspace)])
    environment = Environment(options=start.options, workspace=workspace, interruption=interruption, provider=provider)
    with registry.registered(provider), contextlib.closing(provider), start.engine.open(graph, environment) as session:
        while (arguments := channel.receive_object()) is not None:
            for tensor in session.run(*arguments):
                limits.check("output_bytes", tensor.nbytes, "An output", errors.ComputationError)
                channel.send(Kind.OUTPUT, content=tensor_to_proto(tensor).SerializeToString())
            for path, content in workspace.written():
                channel.send_file(path, content)
            channel.send(Kind.DONE)


def _limit_memory(memory_bytes: int, channel: Channel) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core file would hold examples
    threading.Thread(target=_watch, args=[_peak_bytes() + memory_bytes, channel], daemon=True).start()
    with contextlib.suppress(OSError, ValueError):  # these are Linux's
        in_use = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_DATA, (in_use + memory_bytes,) * 2)


def _peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _watch(most_bytes: int, channel: Channel) -> None:
    """Ends the process with its host, or when it has too much memory on a system that did not prevent that."""
    mapped_bytes = 0  # the system can take a file's pages back, so they do not count
    while not select.select([0], [], [], _WATCH_SECONDS)[0]:
        mapped_bytes = max(mapped_bytes, channel.mapped_bytes)
        if _peak_bytes() > most_bytes + mapped_bytes:
            break
    os._exit(OUT_OF_MEMORY_EXIT_CODE)


class _HostsExamples(ExampleIteratorFactory):
    def __init__(self, channel: Channel, workspace: Workspace) -> None:
        self._channel, self._workspace, self._numbers = channel, workspace, itertools.count()
        self._lock = threading.RLock()  # TensorFlow reads from several threads

    def can_handle(self, selector: ExampleSelector) -> bool:
        return True

    def create_iterator(self, selector: ExampleSelector) -> Iterable[bytes]:
        with self._lock:
            self._channel.send(Kind.OPEN, number := next(self._numbers), selector.SerializeToString())
        return _Pass(self._channel, self._workspace, self._lock, number)


@attrs.define
class _Pass(RemoteExamples):
    """One of the host's iterators. It asks for no example that the graph is not sure to read."""

    _channel: Channel
    _workspace: Workspace
    _lock: threading.RLock
    _number: int
    _received: collections.deque[Message] = attrs.Factory(collections.deque)
    _expected: float = 0
    _largest: int = 0

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> bytes:
        if not self._received:
            fitting = min(_BYTES_AT_ONCE // self._largest, _EXAMPLES_AT_ONCE) if self._largest else 1
            self._fetch(max(int(min(self._expected, fitting)), 1))
        kind, _, example = self._received.popleft()
        self._expected, self._largest = self._expected - 1, max(self._largest, len(example), 1)
        if kind == Kind.ERROR:
            raise errors.ExampleIteratorError("The host's store failed.")
        if kind == Kind.END:
            raise StopIteration
        return example

    def expect(self, count: float) -> None:
        self._expected = max(self._expected, count)

    def _fetch(self, count: int) -> None:
        with self._lock:
            self._channel.send(Kind.NEXT, self._number, count.to_bytes(8))
            while len(self._received) < count:
                message = self._channel.receive()
                if message.kind == Kind.FILE:
                    self._workspace.put(Path(os.fsdecode(message.content)), self._channel.receive_file(message.number))
                    continue
                self._received.append(message)
                if message.kind != Kind.EXAMPLE:
                    break

    def close(self) -> None:
        with self._lock:
            self._channel.send(Kind.CLOSE, self._number)
