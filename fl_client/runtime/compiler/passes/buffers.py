"""Decides where each result is written: over a dead input, into a scratch buffer, or into new memory.

Scratch buffers last for the run, so nothing that leaves the function may live in one.
"""

import collections
import math
from typing import Any

import attrs

from fl_client.common.tensors import DType, Shape
from fl_client.runtime.ir import Graph, Node, Origin, Value
from fl_client.runtime.kernels import KERNELS
from fl_client.runtime.ownership import MIN_OWNED_SIZE

_CALLS = {"PartitionedCall": 0, "If": 1}
"""Ops that just call a function, and the position of its first argument."""


@attrs.frozen(eq=False)
class Scratch:
    shape: Shape
    dtype: DType


@attrs.frozen
class BufferPlan:
    graph: Graph
    destinations: dict[Node, Value | Scratch]
    """What to pass to a node's kernel as `out`."""


def plan_buffers(graph: Graph, *, reuse: bool) -> BufferPlan:
    if reuse:
        graph = _pass_ownership_through_last_call(graph)
    graph = _copy_shared_outputs(graph)
    if not reuse:
        return BufferPlan(graph, {})
    graph = _donate_to_segments(graph)
    return BufferPlan(graph, _choose_destinations(graph))


class _Aliasing:
    """Which memory each value may share. Memory goes by the value that it first held: its root."""

    def __init__(self, graph: Graph) -> None:
        self._roots: dict[Value, frozenset[Value]] = {value: frozenset([value]) for value in graph.inputs}
        self.owned = {
            value for index, value in enumerate(graph.inputs) if index in graph.donated and _may_be_owned(value)
        }
        self.retained: set[Value] = set()
        """Roots that a kernel may have kept a reference to."""
        self.last_use: dict[Value, int] = {}
        for index, node in enumerate(graph.nodes):
            self._visit(index, node)
        self.returned = collections.Counter(root for value in graph.outputs for root in self.roots(value))

    def roots(self, value: Value) -> frozenset[Value]:
        return self._roots.get(value, frozenset())

    def _visit(self, index: int, node: Node) -> None:
        kernel = KERNELS[node.op]
        read = frozenset[Value]().union(*map(self.roots, node.inputs))
        self.last_use.update(dict.fromkeys((*read, *node.outputs), index))
        if kernel.stateful:
            self.retained |= read
        exclusive = next(node.callees()).exclusive if node.op in _CALLS else frozenset()
        for position, output in enumerate(node.outputs):
            if kernel.fresh or (position in exclusive and _may_be_owned(output)):
                self.owned.add(output)
                self._roots[output] = frozenset([output])
            else:
                self._roots[output] = read

    def escapes(self, root: Value) -> bool:
        return root in self.retained or root in self.returned

    def is_exclusive(self, output: Value) -> bool:
        return output in self.owned and self.returned[output] == 1 and output not in self.retained

    def dies_at(self, value: Value, index: int) -> bool:
        return value in self.owned and self.last_use[value] == index and not self.escapes(value)


def _may_be_owned(value: Value) -> bool:
    return value.shape is None or math.prod(value.shape) >= MIN_OWNED_SIZE


def _pass_ownership_through_last_call(graph: Graph) -> Graph:
    """Lets the last call work in place, since a loop body often ends in a branch that does the real work."""
    calls = [index for index, node in enumerate(graph.nodes) if node.op in _CALLS]
    if not calls or not graph.exclusive:
        return graph
    index = calls[-1]
    call = graph.nodes[index]
    used_later = tuple(value for node in graph.nodes[index + 1 :] for value in node.inputs)
    before = _Aliasing(graph.with_nodes(graph.nodes[:index], (*call.inputs, *used_later, *graph.outputs)))
    donated = frozenset(
        position for position, value in enumerate(call.inputs[_CALLS[call.op] :]) if before.is_exclusive(value)
    )
    wanted = {graph.outputs[position] for position in graph.exclusive}
    exclusive = frozenset(position for position, value in enumerate(call.outputs) if value in wanted)
    attributes: dict[str, Any] = {
        name: attrs.evolve(callee, donated=donated, exclusive=exclusive) for name, callee in call.attributes.items()
    }
    call = attrs.evolve(call, attributes=attributes)
    return graph.with_nodes([*graph.nodes[:index], call, *graph.nodes[index + 1 :]])


def _copy_shared_outputs(graph: Graph) -> Graph:
    """Keeps the function's promise about its exclusive outputs wherever the analysis cannot prove it."""
    aliasing = _Aliasing(graph)
    nodes, outputs = list(graph.nodes), list(graph.outputs)
    for position in sorted(graph.exclusive):
        value = outputs[position]
        if _may_be_owned(value) and not aliasing.is_exclusive(value):
            outputs[position] = Value(value.dtype, value.shape)
            nodes.append(Node("_ExclusiveCopy", (value,), (outputs[position],), {}, Origin(graph.name, "copy")))
    return graph.with_nodes(nodes, outputs)


def _donate_to_segments(graph: Graph) -> Graph:
    """Lets each segment put its results where its dead inputs were."""
    aliasing, nodes = _Aliasing(graph), list(graph.nodes)
    # These may be in scratch buffers, which a result must not be.
    in_scratch = {value for node in nodes if KERNELS[node.op].accepts_out for value in node.outputs}
    for index, node in enumerate(nodes):
        if node.op == "_Segment":
            readers = collections.Counter(root for value in node.inputs for root in aliasing.roots(value))
            donated = frozenset(
                position
                for position, value in enumerate(node.inputs)
                if aliasing.dies_at(value, index)
                and readers[value] == 1
                and _may_be_owned(value)
                and value not in in_scratch
            )
            segment = attrs.evolve(node.attributes["segment"], donated=donated)
            nodes[index] = attrs.evolve(node, attributes={"segment": segment})
    return graph.with_nodes(nodes)


def _choose_destinations(graph: Graph) -> dict[Node, Value | Scratch]:
    aliasing = _Aliasing(graph)
    destinations: dict[Node, Value | Scratch] = {}
    held: dict[Value, Scratch] = {}
    free: dict[tuple[Shape, DType], list[Scratch]] = collections.defaultdict(list)
    dying = collections.defaultdict(list)
    for root, index in aliasing.last_use.items():
        dying[index].append(root)

    for index, node in enumerate(graph.nodes):
        result = node.outputs[0] if KERNELS[node.op].accepts_out else Value()
        # NumPy returns scalars, which are not buffers, for rank 0.
        if result.shape and result.dtype is not None and result.dtype.kind in "biufc":
            escapes = aliasing.escapes(result)
            dead_inputs = (v for v in _overwritable_inputs(node, index, aliasing) if not (escapes and v in held))
            if (dead := next(dead_inputs, None)) is not None:
                destinations[node] = dead
                if dead in held:
                    held[result] = held.pop(dead)
            elif not escapes:
                pool = free[result.shape, result.dtype]
                destinations[node] = held[result] = pool.pop() if pool else Scratch(result.shape, result.dtype)
        for root in dying[index]:
            if buffer := held.pop(root, None):
                free[buffer.shape, buffer.dtype].append(buffer)
    return destinations


def _overwritable_inputs(node: Node, index: int, aliasing: _Aliasing) -> list[Value]:
    (result,) = node.outputs
    return [
        value
        for position, value in enumerate(node.inputs)
        if position in KERNELS[node.op].overwrites
        and aliasing.dies_at(value, index)
        and (value.shape, value.dtype) == (result.shape, result.dtype)
        and not any(value in aliasing.roots(other) for i, other in enumerate(node.inputs) if i != position)
    ]
