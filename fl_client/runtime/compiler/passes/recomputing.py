"""Computes cheap values again for the backward pass, instead of keeping them.

Of a normalised and activated tensor and all its intermediate forms, only the one that they come from is kept.
"""

import collections
import itertools

import attrs

from fl_client.runtime.compiler.passes.op_kinds import VIEWS, is_light, size_of
from fl_client.runtime.ir import Graph, Node, Value

_WORTH_RECOMPUTING = 1 << 14
_SMALL_SHARE = 8
"""An input that is this many times smaller than the result is just kept."""
_LONGEST_CHAIN = 10


def recompute_cheap_values(graph: Graph) -> Graph:
    producers = {value: node for node in graph.nodes for value in node.outputs}
    turn = _turning_point(graph)
    forward = {value for node in graph.nodes[:turn] for value in node.outputs}
    kept = dict.fromkeys(value for node in graph.nodes[turn:] for value in node.inputs if value in forward)
    sources = _sources(graph.nodes[:turn])
    families: dict[Value | None, set[Value]] = collections.defaultdict(set)
    for value in kept:
        if size_of(value) >= _WORTH_RECOMPUTING:
            families[sources.get(value, value)].add(_viewed(value, producers))
    again = {value for value, source in sources.items() if source is None or len(families[source]) > 1}

    nodes, copies = list(graph.nodes[:turn]), dict[Value, Value]()

    def recomputed(value: Value) -> Value:
        if value in again and value not in copies:
            node = producers[value]
            copies[value] = Value(value.dtype, value.shape)
            nodes.append(attrs.evolve(node, inputs=tuple(map(recomputed, node.inputs)), outputs=(copies[value],)))
        return copies.get(value, value)

    for node in graph.nodes[turn:]:
        is_affected = not again.isdisjoint(node.inputs)
        nodes.append(attrs.evolve(node, inputs=tuple(map(recomputed, node.inputs))) if is_affected else node)
    return graph.with_nodes(nodes)


def _turning_point(graph: Graph) -> int:
    """Where the most is alive: the end of the forward pass."""
    last_uses, changes = graph.last_uses(), [0] * (len(graph.nodes) + 1)
    for index, node in enumerate(graph.nodes):
        for value in node.outputs:
            if last_uses[value] < len(graph.nodes):
                changes[index] += size_of(value)
                changes[last_uses[value]] -= size_of(value)
    alive = list(itertools.accumulate(changes))
    return alive.index(max(alive))


def _sources(nodes: tuple[Node, ...]) -> dict[Value, Value | None]:
    """For each large value that is cheap to compute again, the one large value that it needs, if any."""
    sources: dict[Value, Value | None] = {}
    lengths: collections.Counter[Value] = collections.Counter()
    for node in filter(is_light, nodes):
        (result,) = node.outputs
        large = [
            value for value in node.inputs if value.shape is None or size_of(value) * _SMALL_SHARE > size_of(result)
        ]
        needed = {sources.get(value, value) for value in large if value.constant is None} - {None}
        lengths[result] = 1 + max((lengths[value] for value in large), default=0)
        if size_of(result) >= _WORTH_RECOMPUTING and len(needed) <= 1 and lengths[result] <= _LONGEST_CHAIN:
            sources[result] = needed.pop() if needed else None
        else:
            del lengths[result]
    return sources


def _viewed(value: Value, producers: dict[Value, Node]) -> Value:
    while value in producers and producers[value].op in VIEWS:
        value = producers[value].inputs[0]
    return value
