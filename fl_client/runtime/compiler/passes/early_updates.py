"""Moves each weight's update to where its gradient is ready and nothing else reads the weight any more.

The gradient is then freed at once, and the new weight takes the old one's place.
"""

import collections

from fl_client.runtime.compiler.passes.op_kinds import VIEWS, is_light, size_of
from fl_client.runtime.ir import Graph, Node, Value
from fl_client.runtime.ownership import MIN_OWNED_SIZE

_UPDATES = ("_SubtractProduct", "_SubtractFilterGradient", "_AddProduct", "_AddRows")


def update_weights_early(graph: Graph) -> Graph:
    readers: dict[Value, list[Node]] = collections.defaultdict(list)
    for node in graph.nodes:
        for value in node.inputs:
            readers[value].append(node)
    movable: set[Node] = set()
    for node in reversed(graph.nodes):
        if (is_light(node) or node.op in _UPDATES) and movable.issuperset(readers[node.outputs[0]]):
            movable.add(node)

    weights = {value: value for at, value in enumerate(graph.inputs) if at in graph.donated}
    last_read: dict[Value, int] = {}
    for index, node in enumerate(graph.nodes):
        if node.op in VIEWS and node.inputs[0] in weights:
            weights[node.outputs[0]] = weights[node.inputs[0]]
        elif node not in movable:
            last_read.update((weights[value], index) for value in node.inputs if value in weights)

    # A movable node goes right after the node whose index it gets.
    after: dict[Node, int] = {}
    ready: dict[Value, int] = {}
    for index, node in enumerate(graph.nodes):
        waits = (max(ready.get(value, -1), last_read.get(weights.get(value, value), -1)) for value in node.inputs)
        after[node] = max(waits, default=-1) if node in movable else index
        ready.update(dict.fromkeys(node.outputs, after[node]))
    # All of one weight's update stays together, so that it is one pass.
    for node in reversed(graph.nodes):
        if node in movable and readers[node.outputs[0]] and size_of(node.outputs[0]) >= MIN_OWNED_SIZE:
            after[node] = min(after[reader] for reader in readers[node.outputs[0]])
    return graph.with_nodes(sorted(graph.nodes, key=lambda node: (after[node], node in movable)))
