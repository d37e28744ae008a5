"""The isolated process."""

import contextlib
import itertools
import os
import resource
import select
import socket
import sys
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

from fl_client.common import errors
from fl_client.common.tensors import tensor_to_proto
from fl_client.datasets import registry
from fl_client.datasets.factory import ExampleIteratorFactory
from fl_client.datasets.provider import DatasetProvider
from fl_client.engines.interface import Environment
from fl_client.engines.interruption import Interruption
from fl_client.engines.isolation.channel import ERRORS, OUT_OF_MEMORY_EXIT_CODE, Channel, Kind, Start
from fl_client.plan.workspace import Workspace
from fl_client.proto.plan_pb2 import ExampleSelector

_WATCH_SECONDS = 0.02


def main() -> None:
    channel = Channel(socket.socket(fileno=int(sys.argv[2])), sys.maxsize)
    start: Start = channel.receive_object()
    try:
        start.engine.prepare()
        _confine_process(start.options.limits.memory_bytes, channel)
        _serve(start, channel)
    except errors.FlClientError as error:
        message = str(error).encode(errors="replace")[: 1 << 15]
        kind = (
            errors.InvalidArgumentError if isinstance(error, errors.InvalidArgumentError) else errors.ComputationError
        )
        channel.send(Kind.ERROR, ERRORS.index(kind), message)
    except MemoryError:
        os._exit(OUT_OF_MEMORY_EXIT_CODE)
    os._exit(0)


def _serve(start: Start, channel: Channel) -> None:
    """Runs the graph as often as the host asks. The host ends the process."""
    interruption, limits = Interruption(), start.options.limits
    provider = DatasetProvider(interruption.stop, limits, start.token)
    provider.serve([_HostsExamples(channel, start.workspace)])
    environment = Environment(
        options=start.options, workspace=start.workspace, interruption=interruption, provider=provider
    )
    with registry.registered(provider), start.engine.open(start.graph, environment) as session:
        while True:
            for tensor in session.run(*channel.receive_object()):
                limits.check("output_bytes", tensor.nbytes, "An output", errors.ComputationError)
                channel.send(Kind.OUTPUT, content=tensor_to_proto(tensor).SerializeToString())
            for path, content in start.workspace.written():
                channel.send_file(path, content)
            channel.send(Kind.DONE)


def _confine_process(memory_bytes: int, channel: Channel) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core file would hold examples
    threading.Thread(target=_watch, args=[_peak_bytes() + memory_bytes, channel], daemon=True).start()
    with contextlib.suppress(OSError, ValueError):  # these are Linux's
        in_use = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_DATA, (in_use + memory_bytes,) * 2)
        Path("/proc/self/oom_score_adj").write_text("1000")  # if the device runs out, we go before the host


def _peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _watch(most_bytes: int, channel: Channel) -> None:
    """Ends the process with its host, or when it has too much memory on a system that did not prevent that."""
    while not select.select([sys.stdin], [], [], _WATCH_SECONDS)[0]:
        if _peak_bytes() > most_bytes + channel.mapped_bytes:  # the system can take a file's pages back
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
        return self._examples(number)

    def _examples(self, number: int) -> Iterator[bytes]:
        try:
            while True:
                with self._lock:
                    self._channel.send(Kind.NEXT, number)
                    kind, size, example = self._channel.receive()
                    if kind == Kind.FILE:
                        self._workspace.put(Path(os.fsdecode(example)), self._channel.receive_file(size))
                        kind, _, example = self._channel.receive()
                if kind == Kind.ERROR:
                    raise errors.ExampleIteratorError("The host's store failed.")
                if kind == Kind.END:
                    return
                yield example
        finally:
            with self._lock:
                self._channel.send(Kind.CLOSE, number)
