"""Rules that spare the weights a copy or a pass outside the compiled step. They apply to a graph as it was read."""

import collections
from collections.abc import Iterator

import attrs
import numpy as np

from fl_client.common.tensors import Tensor
from fl_client.runtime.ir import BRANCH_OPS, CALL_OPS, WHILE_OPS, Graph, Node, Value
from fl_client.runtime.kernels import KERNELS
from fl_client.runtime.kernels.registry import computes, elementwise

_CHUNK_SIZE = 1 << 16
_FIRST_ARGUMENT = {
    **dict.fromkeys(BRANCH_OPS, 1),
    **dict.fromkeys(CALL_OPS, 0),
}
_LOOPS = {**dict.fromkeys(WHILE_OPS, ("body", 0)), "ReduceDataset": ("f", 1)}
"""The attribute that holds each one's body, and the position of its state among the inputs."""


def forward_unchanged_state(main: Graph) -> Graph:
    """Makes a function return its very input where it only passes that through branches, calls or inner loops.

    A loop copies the state that its body replaces, and would otherwise take frozen weights for such.
    """
    done: dict[Graph, Graph] = {}

    def forwarded(graph: Graph) -> Graph:
        if graph not in done:
            nodes = list(graph.nodes)
            same: dict[Value, Value] = {}
            for index, node in enumerate(nodes):
                if node.op in _FIRST_ARGUMENT or node.op in _LOOPS:
                    nodes[index] = node.with_callees(forwarded)
                elif node.op != "Identity":
                    continue
                for output, source in _passed_through(nodes[index]):
                    if output.dtype == source.dtype:
                        same[output] = same.get(source, source)
            done[graph] = graph.with_nodes(nodes, [same.get(value, value) for value in graph.outputs])
        return done[graph]

    return forwarded(main)


def _passed_through(node: Node) -> Iterator[tuple[Value, Value]]:
    """Pairs of an output and the input that it always is. A malformed node is for the engine to report."""
    if node.op == "Identity":
        yield from zip(node.outputs, node.inputs, strict=False)
    elif node.op in _LOOPS:
        name, first = _LOOPS[node.op]
        if isinstance(body := node.attributes.get(name), Graph):
            steps = zip(node.outputs, node.inputs[first:], body.inputs, body.outputs, strict=False)
            yield from ((final, initial) for final, initial, old, new in steps if old is new)
    else:
        arguments = node.inputs[_FIRST_ARGUMENT[node.op] :]
        returned = [map(dict(zip(each.inputs, arguments, strict=False)).get, each.outputs) for each in node.callees()]
        for output, *sources in zip(node.outputs, *returned, strict=False):
            if len(set(sources)) == 1 and sources[0] is not None:
                yield output, sources[0]


def fuse_finiteness_test(main: Graph) -> Graph:
    """`All(IsFinite(x))` in one pass, without a tensor of x's size. TFLite spells the inner op `Equal(x - x, 0)`."""
    readers = collections.Counter([*main.outputs, *(value for node in main.nodes for value in node.inputs)])
    producers = {node.outputs[0]: node for node in main.nodes if len(node.outputs) == 1}

    def private(value: Value, op: str, arity: int) -> Node | None:
        node = producers.get(value)
        return node if node and (node.op, len(node.inputs), readers[value]) == (op, arity, 1) else None

    def test_behind(value: Value) -> list[Node]:
        if test := private(value, "IsFinite", 1):
            return [test]
        if (equal := private(value, "Equal", 2)) and (sub := private(equal.inputs[0], "Sub", 2)):
            zero = equal.inputs[1]
            is_zero = zero.shape == () and zero.dtype == sub.inputs[0].dtype and zero.constant == 0
            return [sub, equal] if is_zero and sub.inputs[0] is sub.inputs[1] else []
        return []

    replaced: dict[Node, Node | None] = {}
    for node in main.nodes:
        if node.op == "All" and len(node.inputs) == 2 and (test := test_behind(node.inputs[0])):
            replaced |= dict.fromkeys(test)
            inputs, attributes = (test[0].inputs[0], node.inputs[1]), {"keep_dims": node.attributes.get("keep_dims")}
            replaced[node] = Node("_AllFinite", inputs, node.outputs, attributes, node.origin)
    return main.with_nodes([new for node in main.nodes if (new := replaced.get(node, node))])


@computes("_AllFinite", shaped_by=["axes"], takes=["keep_dims"])
def all_finite(x: Tensor, axes: Tensor, *, keep_dims: bool = False) -> Tensor:
    if keep_dims or axes.ravel().tolist() != list(range(x.ndim)):
        return KERNELS["All"].function(np.asarray(np.isfinite(x)), axes, keep_dims=keep_dims)
    flat = x.reshape(-1)
    return np.array(all(np.isfinite(flat[at : at + _CHUNK_SIZE]).all() for at in range(0, x.size, _CHUNK_SIZE)))


def select_in_place(main: Graph) -> Graph:
    """Lets `where(is_finite, delta, 0)` leave the delta where it is."""
    return main.with_nodes(
        [
            attrs.evolve(node, op="_SelectInPlace", attributes={}) if _is_plain_select(node) else node
            for node in main.nodes
        ]
    )


def _is_plain_select(node: Node) -> bool:
    return node.op == "SelectV2" and all(value.dtype is not None for value in node.outputs)


@elementwise("_SelectInPlace", takes=["out"])
def select(condition: Tensor, if_true: Tensor, if_false: Tensor, out: Tensor | None = None) -> Tensor:
    if out is not None and condition.size == 1 and (if_true if condition.item() else if_false) is out:
        return out
    return np.where(condition, if_true, if_false)


RULES = {rule.__name__: rule for rule in (forward_unchanged_state, fuse_finiteness_test, select_in_place)}


def streamline(main: Graph, disabled: frozenset[str]) -> Graph:
    for name, rule in RULES.items():
        if name not in disabled:
            main = rule(main)
    return main
