"""The one cache of graphs, so that a plan that comes again is neither read nor compiled again."""

import functools
from collections.abc import Callable, Sequence
from typing import Protocol

import attrs

from fl_client.common.collector import paused_collector
from fl_client.common.limits import Limits
from fl_client.runtime.analysis import Analysis, analyse
from fl_client.runtime.executor import Executable
from fl_client.runtime.ir import Graph
from fl_client.runtime.readers.tflite import TfLiteReader
from fl_client.runtime.resolver import resolve
from fl_client.runtime.streamlining import streamline

CACHED_GRAPHS = 8


class Reader(Protocol):
    """Turns one format into the IR."""

    def graph(self, feeds: Sequence[str], fetches: Sequence[str], targets: Sequence[str]) -> Graph:
        """A graph whose inputs are named after feeds, and whose outputs are the fetches."""


def _graph_def_reader(content: bytes, limits: Limits) -> Reader:
    from fl_client.runtime.readers.graphdef import GraphDefReader  # a TFLite plan does not wait for its import

    return GraphDefReader(content, limits)


@attrs.frozen
class SerializedGraph:
    """A graph as a plan holds it."""

    content: bytes = attrs.field(repr=False)
    reader: Callable[[bytes, Limits], Reader]
    session_config: bytes = b""
    """A serialized ConfigProto, which only TensorFlow has a use for."""
    may_end_early: bool = False
    """As in FCP, a GraphDef that reads past its last example has ended, and not failed."""

    @classmethod
    def tflite(cls, content: bytes) -> "SerializedGraph":
        return cls(content, TfLiteReader)

    @classmethod
    def graph_def(cls, content: bytes, session_config: bytes = b"") -> "SerializedGraph":
        return cls(content, _graph_def_reader, session_config, may_end_early=True)


def _sorted(names: Sequence[str]) -> tuple[str, ...]:
    return tuple(sorted(names))


@attrs.frozen
class Signature:
    """One way to run a graph, by the names of tensors and nodes."""

    feeds: tuple[str, ...] = attrs.field(default=(), converter=_sorted)
    fetches: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()


@attrs.define(slots=False)
class Subgraph:
    """What one signature needs of a graph."""

    graph: Graph
    _executables: dict[frozenset[str], Executable] = attrs.Factory(dict)

    @functools.cached_property
    def analysis(self) -> Analysis:
        with paused_collector():
            return analyse(self.graph)

    def executable(self, disabled: frozenset[str]) -> Executable:
        if disabled not in self._executables:
            with paused_collector():
                self._executables[disabled] = Executable(resolve(streamline(self.graph, disabled)), disabled)
        return self._executables[disabled]


@attrs.define
class LoadedGraph:
    """A graph's subgraphs, which all its runs share. A race between threads only repeats work."""

    _reader: Reader
    _subgraphs: dict[Signature, Subgraph] = attrs.Factory(dict)

    def subgraph(self, signature: Signature) -> Subgraph:
        if signature not in self._subgraphs:
            with paused_collector():
                graph = self._reader.graph(signature.feeds, signature.fetches, signature.targets)
            self._subgraphs[signature] = Subgraph(graph)
        return self._subgraphs[signature]


@functools.lru_cache(CACHED_GRAPHS)
def load(graph: SerializedGraph, limits: Limits) -> LoadedGraph:
    """The graph, from the cache. The limits are in the key, since what passed one set may not pass another."""
    with paused_collector():
        return LoadedGraph(graph.reader(graph.content, limits))
