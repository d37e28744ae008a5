"""Applies small, named rules to a graph, and merges the nodes that compute the same thing."""

import collections
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np

from fl_client.common.tensors import HANDLE, STRING, DType, Shape
from fl_client.runtime.ir import Graph, Node, Origin, Value, constant
from fl_client.runtime.kernels import has_effects

Replacement: TypeAlias = Value | Sequence[Value] | None
Rule: TypeAlias = Callable[["Match"], Replacement]

_MAX_INTERNED_SIZE = 64


class RuleSet:
    """Rules by the op they match. They see only nodes whose shapes are all known."""

    def __init__(self) -> None:
        self.by_op: dict[str, list[Rule]] = collections.defaultdict(list)
        self.names: set[str] = set()

    def on(self, *ops: str) -> Callable[[Rule], Rule]:
        def register(rule: Rule) -> Rule:
            self.names.add(rule.__name__)
            for op in ops:
                self.by_op[op].append(rule)
            return rule

        return register


def shape_of(value: Value) -> Shape:
    assert value.shape is not None
    return value.shape


class Match:
    """The node that a rule is looking at, and the means to build its replacement."""

    def __init__(self, rewriter: "_Rewriter", node: Node) -> None:
        self._rewriter = rewriter
        self.node = node
        self.inputs = node.inputs
        self.attributes = node.attributes
        self.shape = shape_of(node.outputs[0])
        self.dtype = node.outputs[0].dtype

    def producer(self, value: Value, *ops: str) -> Node | None:
        """The node that makes `value`, if it is one of `ops` and its shapes are known."""
        node = self._rewriter.producers.get(value)
        return node if node is not None and node.op in ops and has_known_shapes(node) else None

    def private_producer(self, value: Value, *ops: str) -> Node | None:
        """Like `producer`, if nothing else reads `value`, so that replacing the match frees it."""
        return self.producer(value, *ops) if self._rewriter.readers[value] <= 1 else None

    def emit(
        self, op: str, *inputs: Value, shape: Shape | None = None, dtype: DType | None = None, **attributes: Any
    ) -> Value:
        """Adds a node, to which the rules apply in turn. Its output defaults to the match's type."""
        output = Value(self.dtype if dtype is None else dtype, self.shape if shape is None else shape)
        return self._rewriter.add(Node(op, inputs, (output,), attributes, self.node.origin))[0]

    def absorb(self, producer: Node) -> None:
        """Names the producer in errors and profiles of what is emitted from here on, which does its work too."""
        origin = Origin(self.node.origin.name, f"{producer.origin.op}+{self.node.origin.op}")
        self.node = attrs.evolve(self.node, origin=origin)

    def reshape(self, value: Value, shape: Shape) -> Value:
        return self.emit("Reshape", value, constant(shape, np.int64), shape=shape, dtype=value.dtype)

    def transpose(self, value: Value, axes: Sequence[int]) -> Value:
        shape = tuple(shape_of(value)[axis] for axis in axes)
        return self.emit("Transpose", value, constant(axes, np.int64), shape=shape, dtype=value.dtype)


def rewrite(graph: Graph, rules: RuleSet, disabled: frozenset[str]) -> Graph:
    rewriter = _Rewriter(rules, disabled)
    rewriter.readers.update([*graph.outputs, *(value for node in graph.nodes for value in node.inputs)])
    replaced: dict[Value, Value] = {}
    for node in graph.nodes:
        inputs = tuple(replaced.get(value, value) for value in node.inputs)
        results = rewriter.add(Node(node.op, inputs, node.outputs, node.attributes, node.origin))
        for old, new in zip(node.outputs, results, strict=True):
            if new is not old:
                replaced[old] = new
                rewriter.readers[new] += rewriter.readers[old]
    return graph.with_nodes(rewriter.nodes, [replaced.get(value, value) for value in graph.outputs])


class _Rewriter:
    def __init__(self, rules: RuleSet, disabled: frozenset[str]) -> None:
        self.nodes: list[Node] = []
        self.producers: dict[Value, Node] = {}
        self.readers: collections.Counter[Value] = collections.Counter()
        self._rules = {op: [r for r in found if r.__name__ not in disabled] for op, found in rules.by_op.items()}
        self._merges = "merge_common_subexpressions" not in disabled
        self._seen: dict[Hashable, Node] = {}

    def add(self, node: Node) -> Sequence[Value]:
        if node.op in self._rules and node.outputs and has_known_shapes(node):
            match = Match(self, node)
            for rule in self._rules[node.op]:
                if (replacement := rule(match)) is not None:
                    return [replacement] if isinstance(replacement, Value) else replacement
        if self._merges and not has_effects(node) and (earlier := self._seen.setdefault(_key(node), node)) is not node:
            return earlier.outputs
        self.nodes.append(node)
        self.producers.update(dict.fromkeys(node.outputs, node))
        return node.outputs


def has_known_shapes(node: Node) -> bool:
    return all(value.shape is not None and value.dtype != HANDLE for value in node.inputs + node.outputs)


def _key(node: Node) -> Hashable:
    key = (node.op, len(node.outputs), *map(value_key, node.inputs), *node.attributes.items())
    try:
        hash(key)
    except TypeError:
        return node
    return key


def value_key(value: Value) -> Hashable:
    array = value.constant
    if isinstance(array, np.ndarray) and array.size <= _MAX_INTERNED_SIZE and array.dtype != STRING:
        return (array.dtype, array.shape, array.tobytes())
    return value
