"""Gathers the nodes that C can run into as few segments as their dependencies allow.

Nodes are sorted into phases that alternate between NumPy and C. A view belongs to neither: each
segment that reads it takes a copy of the node, for which C spends no time.
"""

import collections
import enum
from collections.abc import Hashable, Sequence

import numpy as np

from fl_client.runtime.compiler.passes.dead_code import remove_dead_code
from fl_client.runtime.compiler.passes.op_kinds import size_of
from fl_client.runtime.compiler.passes.rewriting import has_known_shapes, value_key
from fl_client.runtime.ir import Graph, Node, Origin, Value
from fl_client.runtime.kernels import KERNELS, has_effects
from fl_client.runtime.native import lowerings
from fl_client.runtime.native.instructions import UnsupportedError
from fl_client.runtime.native.recorder import Recorder
from fl_client.runtime.native.segment import Segment, input_symbol

_LARGE_TABLE_BYTES = 16 << 20
_FEW_ITEMS = 16


class _Side(enum.Enum):
    NUMPY = 0
    C = 1
    VIEW = 2


def form_segments(graph: Graph, disabled: frozenset[str]) -> Graph:
    tried: dict[Hashable, _Side] = {}
    unchanged = {value for position, value in enumerate(graph.inputs) if position not in graph.donated}
    sides = {
        node: _Side.NUMPY if _reads_large_table(node, unchanged) else _side_of(node, tried) for node in graph.nodes
    }
    if _Side.C not in sides.values():
        return graph
    phases = _phases(graph.nodes, sides, 0 if "draw_before_computing" in disabled else _end_of_preamble(graph, sides))
    views = {value: node for node in graph.nodes if sides[node] is _Side.VIEW for value in node.outputs}
    positions = {node: position for position, node in enumerate(graph.nodes)}
    needed = set(graph.outputs)
    backwards: list[Node] = []
    for _, nodes in sorted(phases.items(), reverse=True):
        for node in reversed(nodes):
            if sides[node] is _Side.NUMPY or (sides[node] is _Side.VIEW and not needed.isdisjoint(node.outputs)):
                backwards.append(node)
                needed.update(node.inputs)
        if members := [node for node in nodes if sides[node] is _Side.C]:
            outputs = tuple(value for node in members for value in node.outputs if value in needed)
            members = sorted(_with_their_views(members, views), key=positions.__getitem__)
            made = {value for node in members for value in node.outputs}
            read = (value for node in members for value in node.inputs if value.constant is None and value not in made)
            inputs = tuple(dict.fromkeys(read))
            segment = Segment(Graph(graph.name, inputs, tuple(members), outputs), disabled)
            backwards.append(Node("_Segment", inputs, outputs, {"segment": segment}, Origin(graph.name, "C")))
            needed.update(inputs)
    return remove_dead_code(graph.with_nodes(backwards[::-1]))


def _end_of_preamble(graph: Graph, sides: dict[Node, _Side]) -> int:
    """The last phase of what needs no real work from C, such as drawing dropout's numbers from a seed.

    If the first layers ran before that, their activations would be new arrays in each step, outside the arena.
    """
    late: set[Value] = set()
    preamble = []
    for node in graph.nodes:
        if _is_real_work(node, sides) or not late.isdisjoint(node.inputs):
            late.update(node.outputs)
        else:
            preamble.append(node)
    return max(_phases(preamble, sides), default=0)


def _is_real_work(node: Node, sides: dict[Node, _Side]) -> bool:
    return sides[node] is _Side.C and any(size_of(value) > _FEW_ITEMS for value in node.outputs)


def _phases(nodes: Sequence[Node], sides: dict[Node, _Side], first_for_real_work: int = 0) -> dict[int, list[Node]]:
    """The nodes by phase. NumPy has the even phases, and C the odd ones. Effects keep their order."""
    phases: dict[int, list[Node]] = collections.defaultdict(list)
    ready: dict[Value, int] = {}
    last_effect = 0
    for node in nodes:
        phase = max([last_effect if has_effects(node) else 0, *(ready.get(value, 0) for value in node.inputs)])
        if _is_real_work(node, sides):
            phase = max(phase, first_for_real_work)
        if sides[node] is not _Side.VIEW and phase % 2 != sides[node].value:
            phase += 1
        last_effect = phase if has_effects(node) else last_effect
        ready.update(dict.fromkeys(node.outputs, phase))
        phases[phase].append(node)
    return phases


def _with_their_views(members: list[Node], views: dict[Value, Node]) -> set[Node]:
    found, pending = set(members), list(members)
    while pending:
        sources = {views[value] for value in pending.pop().inputs if value in views} - found
        found |= sources
        pending += sources
    return found


def _reads_large_table(node: Node, unchanged: set[Value]) -> bool:
    """A frozen embedding may be mapped from a file. NumPy's kernel gives its pages back, where C would keep them."""
    if node.op != "GatherV2" or (table := node.inputs[0]) not in unchanged:
        return False
    return size_of(table) * np.dtype(table.dtype).itemsize >= _LARGE_TABLE_BYTES


def _side_of(node: Node, tried: dict[Hashable, _Side]) -> _Side:
    """Where the node runs, found by trying once: an unrolled loop has the same node many times over."""
    if not (node.outputs and has_known_shapes(node)):
        return _Side.NUMPY
    types = ((value.dtype, value.shape) if value.constant is None else value_key(value) for value in node.inputs)
    key = (node.op, repr(node.attributes) if not any(node.callees()) else node, *types)
    if key not in tried:
        recorder = Recorder()
        try:
            inputs = [input_symbol(recorder, value) if value.constant is None else None for value in node.inputs]
            lowerings.lower(recorder, node, inputs)
            does_work = (recorder.record or KERNELS[node.op].fresh) and not _is_cast_from_int8(node)
            tried[key] = _Side.C if does_work else _Side.VIEW
        except UnsupportedError:
            tried[key] = _Side.NUMPY
    return tried[key]


def _is_cast_from_int8(node: Node) -> bool:
    """A product reads through such a cast, but only within one segment. So each segment gets its own."""
    return node.op == "Cast" and node.inputs[0].dtype == np.int8 and node.outputs[0].dtype == np.float32
