"""Drops the nodes whose results nothing needs."""

from collections.abc import Sequence

from fl_client.runtime.compiler.passes.scan_parts import Scan
from fl_client.runtime.ir import Graph, Node, Value
from fl_client.runtime.kernels import has_effects


def remove_dead_code(graph: Graph) -> Graph:
    return graph.with_nodes(_live_nodes(graph.nodes, set(graph.outputs)))


def _live_nodes(nodes: Sequence[Node], needed: set[Value]) -> list[Node]:
    """Adds what they read to `needed`."""
    kept = []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.outputs) or has_effects(node):
            kept.append(_pruned(node, needed) if node.op == "_Scan" else node)
            needed.update(kept[-1].inputs)
    return kept[::-1]


def _pruned(node: Node, needed: set[Value]) -> Node:
    """The scan without what nothing needs. TensorFlow keeps far more of each step than the gradient reads."""
    scan = Scan.of(node)
    scan.written = {stack: row for stack, row in scan.written.items() if stack in needed}
    inside = {*scan.written.values(), *(state for state, each in scan.carried.items() if each.last in needed)}
    while True:
        nodes = _live_nodes(scan.nodes, inside)
        following = {each.following for state, each in scan.carried.items() if state in inside}
        if following <= inside:
            break
        inside |= following
    scan.nodes = nodes
    scan.carried = {state: each for state, each in scan.carried.items() if state in inside}
    scan.stacks = {row: stack for row, stack in scan.stacks.items() if row in inside}
    scan.unchanged = {inner: outer for inner, outer in scan.unchanged.items() if inner in inside}
    return scan.node()
