"""Turns the Switch and Merge of TensorFlow 1's conditionals into If nodes.

There, a Switch leaves one of its outputs dead, and whatever depends on a dead tensor does not run, up to a Merge. Here,
each tensor has the conditions under which it is alive, and a node runs inside an If on those of its inputs.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import TypeAlias

import attrs
import numpy as np

from fl_client.common.tensors import HANDLE, zeros
from fl_client.runtime.ir import Graph, Node, Origin, Value, constant
from fl_client.runtime.kernels.handle import Handle


@attrs.frozen
class Condition:
    predicate: Value
    outcome: bool


Conditions: TypeAlias = frozenset[Condition]
"""All of them must hold."""
ALWAYS: Conditions = frozenset()


class ConditionalNodes:
    """The nodes of one function, in order, each with the conditions under which it runs."""

    def __init__(self) -> None:
        self._entries: list[tuple[Value | None, Node]] = []
        self._truths: dict[Conditions, Value] = {ALWAYS: constant(True, bool)}

    def add(self, node: Node, conditions: Conditions = ALWAYS) -> None:
        truth = self.truth(conditions, node.origin) if conditions else None
        self._entries.append((truth, node))

    def truth(self, conditions: Conditions, origin: Origin) -> Value:
        """A bool that says whether they hold."""
        if conditions not in self._truths:
            terms = [
                each.predicate if each.outcome else self._logic("LogicalNot", origin, each.predicate)
                for each in conditions
            ]
            self._truths[conditions] = functools.reduce(functools.partial(self._logic, "LogicalAnd", origin), terms)
        return self._truths[conditions]

    def merge(self, node: Node, alive: Sequence[Conditions]) -> Conditions:
        """Adds a Merge, given the conditions of each input. Returns those of its outputs."""
        truths = [self.truth(conditions, node.origin) for conditions in alive]
        merged = frozenset.intersection(*alive)
        if not _cover_every_case([conditions - merged for conditions in alive]):
            any_alive = functools.reduce(functools.partial(self._logic, "LogicalOr", node.origin), truths)
            merged |= {Condition(any_alive, True)}
        self.add(Node("_FirstAlive", (*node.inputs, *truths), node.outputs, {}, node.origin), merged)
        return merged

    def finish(self) -> tuple[Node, ...]:
        nodes: list[Node] = []
        for truth, entries in itertools.groupby(self._entries, lambda entry: entry[0]):
            group = tuple(node for _, node in entries)
            nodes += group if truth is None else [_only_if(truth, group)]
        return tuple(nodes)

    def _logic(self, op: str, origin: Origin, *inputs: Value) -> Value:
        result = Value(np.dtype(bool))
        self.add(Node(op, inputs, (result,), {}, Origin(origin.name, "Switch")))
        return result


def _cover_every_case(alternatives: Sequence[Conditions]) -> bool:
    single = {condition for conditions in alternatives if len(conditions) == 1 for condition in conditions}
    return ALWAYS in alternatives or any(Condition(each.predicate, not each.outcome) in single for each in single)


def _only_if(truth: Value, nodes: tuple[Node, ...]) -> Node:
    """If the nodes do not run, their outputs are zeros that nothing reads."""
    made = dict.fromkeys(value for node in nodes for value in node.outputs)
    read = (value for node in nodes for value in node.inputs)
    inputs = tuple(dict.fromkeys(value for value in read if value.constant is None and value not in made))
    dead = tuple(
        constant(Handle() if value.dtype is None or value.dtype == HANDLE else zeros((), value.dtype)) for value in made
    )
    name = nodes[0].origin.name
    branches = {"then_branch": Graph(name, inputs, nodes, tuple(made)), "else_branch": Graph(name, inputs, (), dead)}
    return Node("If", (truth, *inputs), tuple(made), branches, Origin(name, "Switch"))
