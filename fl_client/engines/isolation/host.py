"""Serves a child its graph and examples. Whatever comes back may come from a plan that has taken the child over."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import attrs
from google.protobuf.message import DecodeError

from fl_client.checkpoints.stored import SavedFile
from fl_client.common import errors
from fl_client.common.tensors import Tensor, tensor_from_proto
from fl_client.datasets.iterator import DatasetIterator
from fl_client.datasets.selectors import SLICES_URI
from fl_client.engines.graphs import SerializedGraph
from fl_client.engines.interface import Engine, Environment, Session
from fl_client.engines.isolation import warm
from fl_client.engines.isolation.channel import ERRORS, Channel, Kind, Message, Opening, Start
from fl_client.engines.isolation.process import Child
from fl_client.engines.options import PROTECTIONS
from fl_client.profiling import scopes
from fl_client.proto import plan_pb2, tensor_pb2
from fl_client.runtime.ir import Graph
from fl_client.runtime.resolver import Support

_WHAT_IT_TAKES = {
    "files": "Landlock (Linux 5.13) and libseccomp",
    "network": "Linux and libseccomp",
    "processes": "Linux and libseccomp",
}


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
        options, interruption = attrs.evolve(environment.options, timeout=None), environment.interruption
        # The right to read the host's files is for one run only.
        purpose = None if environment.workspace.inputs else (type(self._engine), graph, options, environment.population)
        with contextlib.ExitStack() as ending, scopes.phase("compute in isolation"):
            child = warm.take(purpose) or Child(options.limits, environment.workspace.inputs)
            ending.callback(child.close)
            try:
                with interruption.cancelling(child.kill), interruption.pausing(child.set_paused):
                    if child.protections is None:
                        _start_up(child, Start(self._engine, options), graph)
                    environment.protections.update(child.protections or ())
                    token = environment.provider.token if environment.provider else b""
                    child.channel.send_object(Kind.OPEN_SESSION, Opening(environment.workspace, token))
                    yield _Session(child.channel, environment)
                    if purpose is None:
                        return
                    child.channel.send_object(Kind.RUN, None)
                    while child.channel.receive().kind != Kind.READY:
                        pass  # it closes its iterators
            except (OSError, ValueError, LookupError, DecodeError):
                raise child.explain_silence() from None
            if not interruption.stop.is_set():
                ending.pop_all()
                warm.keep(purpose, child)


def _start_up(child: Child, start: Start, graph: SerializedGraph) -> None:
    """The child reports its protections before it has seen anything of the plan, so they can be believed."""
    child.channel.send_object(Kind.START, start)
    if (reply := child.channel.receive()).kind != Kind.READY:
        raise _error_in(reply)
    child.protections = frozenset(reply.content.decode().split())
    if lacking := [name for name in PROTECTIONS if name in start.options.required_protections - child.protections]:
        raise errors.DeclinedError(
            f"The device's policy declines this under require_sandbox: this system cannot protect "
            f"{' or '.join(lacking)}. That takes {_WHAT_IT_TAKES[lacking[0]]}."
        )
    child.channel.send_object(Kind.GRAPH, graph)


def _error_in(message: Message) -> Exception:
    if message.kind != Kind.ERROR:
        return ConnectionError()
    return ERRORS[message.number](message.content.decode(errors="replace"))


@attrs.frozen
class _Session:
    _channel: Channel
    _environment: Environment
    _iterators: dict[int, DatasetIterator] = attrs.Factory(dict)

    def run(
        self, feeds: Mapping[str, Tensor], fetches: Sequence[str] = (), targets: Sequence[str] = ()
    ) -> list[Tensor]:
        environment = self._environment
        fetched: list[Tensor] = []
        self._channel.send_object(Kind.RUN, (feeds, fetches, targets))
        while True:
            kind, number, content = message = self._channel.receive()
            if kind == Kind.OPEN and environment.provider:
                self._iterators[number] = environment.provider.open(plan_pb2.ExampleSelector.FromString(content))
            elif kind == Kind.NEXT:
                self._send_examples(self._iterators[number], int.from_bytes(content))
            elif kind == Kind.CLOSE:
                self._iterators.pop(number).close()
            elif kind == Kind.FILE:  # the workspace holds it in memory, and refuses a name that is not the run's
                environment.workspace.write(content, self._channel.receive_file(number))
            elif kind == Kind.OUTPUT and len(fetched) < len(fetches):
                fetched.append(tensor_from_proto(tensor_pb2.Tensor.FromString(content), environment.options.limits))
            elif kind == Kind.DONE and len(fetched) in (0, len(fetches)):
                return fetched
            else:
                raise _error_in(message)

    def _send_examples(self, iterator: DatasetIterator, count: int) -> None:
        for _ in range(count):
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
            self._channel.queue(Kind.EXAMPLE, content=example)
        self._channel.flush()
