"""The immutable graph that readers produce and passes transform.

Ops go by TensorFlow's names, with TensorFlow's inputs and attributes. A name that starts with an
underscore is our own. Values, nodes and graphs compare by identity.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from fl_client.common.tensors import DType, Shape

CALL_OPS = ("PartitionedCall", "StatefulPartitionedCall")
BRANCH_OPS = ("If", "StatelessIf", "Case", "StatelessCase")
WHILE_OPS = ("While", "StatelessWhile")


@attrs.frozen(eq=False)
class Value:
    dtype: DType | None = None
    shape: Shape | None = None
    """Exact, and known only for constants and in specialised graphs."""
    constant: Any = None
    name: str = ""
    declared_shape: Shape | None = None
    """What the plan claims. It serves explanations and checks of the input, never execution."""


def constant(value: Any, dtype: Any = None) -> Value:
    """A constant array or immutable handle. Runs share it, so it is made read-only."""
    if dtype is not None or isinstance(value, np.ndarray | np.generic):
        value = np.asarray(value, dtype).view()
        value.flags.writeable = False
    return Value(value.dtype, value.shape, value)


def text_bytes(text: str) -> bytes:
    """The exact bytes of a text attribute, which need not be UTF-8."""
    return text.encode(errors="surrogateescape")


@attrs.frozen
class Origin:
    """How the plan itself names a node and its op."""

    name: str
    op: str


@attrs.frozen(eq=False)
class Node:
    op: str
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    attributes: Mapping[str, Any]
    origin: Origin

    def callees(self) -> Iterator["Graph"]:
        for attribute in self.attributes.values():
            for item in attribute if isinstance(attribute, tuple) else (attribute,):
                if isinstance(item, Graph):
                    yield item

    def with_callees(self, replace: Callable[["Graph"], "Graph"]) -> "Node":
        def replaced(attribute: Any) -> Any:
            if isinstance(attribute, tuple) and attribute and isinstance(attribute[0], Graph):
                return tuple(map(replace, attribute))
            return replace(attribute) if isinstance(attribute, Graph) else attribute

        return attrs.evolve(self, attributes={name: replaced(value) for name, value in self.attributes.items()})


@attrs.frozen(eq=False)
class Graph:
    """A function. Its nodes run in order, side effects included, and it never calls itself."""

    name: str
    inputs: tuple[Value, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Value, ...]
    donated: frozenset[int] = frozenset()
    """Positions of inputs that callers give up, so that the function may overwrite them."""
    exclusive: frozenset[int] = frozenset()
    """Positions of outputs that must share memory with nothing else. See `ownership`."""

    def with_nodes(self, nodes: Sequence[Node], outputs: Sequence[Value] | None = None) -> "Graph":
        return attrs.evolve(self, nodes=tuple(nodes), outputs=self.outputs if outputs is None else tuple(outputs))

    def all_nodes(self) -> Iterator[Node]:
        """The nodes of this graph and of every function under it, each once."""
        pending, seen = [self], {self}
        for graph in pending:
            for node in graph.nodes:
                yield node
                for callee in node.callees():
                    if callee not in seen:
                        seen.add(callee)
                        pending.append(callee)

    def last_uses(self) -> dict[Value, int]:
        """For each value, the index of the last node that needs it; past the end for outputs."""
        last = {value: index for index, node in enumerate(self.nodes) for value in (*node.outputs, *node.inputs)}
        return last | dict.fromkeys(self.outputs, len(self.nodes))
