"""Drops the nodes whose results nothing needs."""

from fl_client.runtime.ir import Graph
from fl_client.runtime.kernels import has_effects


def remove_dead_code(graph: Graph) -> Graph:
    needed, kept = set(graph.outputs), []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs) or has_effects(node):
            kept.append(node)
            needed.update(node.inputs)
    return graph.with_nodes(kept[::-1])
