"""Reads each function of a plan once, on first use, and refuses recursion."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from fl_client.common.errors import ComputationError
from fl_client.common.limits import Limits
from fl_client.runtime.ir import Graph

_Key = TypeVar("_Key", bound=Hashable)


class Linker(Generic[_Key]):
    def __init__(self, read: Callable[[_Key], Graph], limits: Limits) -> None:
        self._read, self._limits = read, limits
        self._graphs: dict[_Key, Graph] = {}
        self._depths: dict[Graph, int] = {}
        self._reading: list[_Key] = []

    def __call__(self, key: _Key) -> Graph:
        if key in self._graphs:
            return self._graphs[key]
        if key in self._reading:
            raise ValueError(f"function {key!r} calls itself")
        self._check_depth(len(self._reading))
        self._reading.append(key)
        try:
            graph = self._read(key)
        finally:
            self._reading.pop()
        self._check_depth(self._depth(graph))
        self._graphs[key] = graph
        return graph

    def _depth(self, graph: Graph) -> int:
        if graph not in self._depths:
            callees = (callee for node in graph.nodes for callee in node.callees())
            self._depths[graph] = max((self._depth(callee) + 1 for callee in callees), default=0)
        return self._depths[graph]

    def _check_depth(self, depth: int) -> None:
        self._limits.check("call_depth", depth, "The nesting of the plan's functions", ComputationError)
