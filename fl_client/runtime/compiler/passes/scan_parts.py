"""A scan node taken apart, so that passes can add and remove its inputs and outputs."""

import itertools
from typing import NamedTuple

import attrs

from fl_client.runtime.ir import Graph, Node, Origin, Value


class Carried(NamedTuple):
    first: Value
    following: Value
    """What the body hands to the next step."""
    last: Value


@attrs.define
class Scan:
    name: str
    origin: Origin
    length: int
    nodes: list[Node]
    carried: dict[Value, Carried]
    stacks: dict[Value, Value]
    unchanged: dict[Value, Value]
    """These three go by the body's input."""
    written: dict[Value, Value]
    """The row of each stack that it returns."""

    @classmethod
    def of(cls, node: Node) -> "Scan":
        body, carried = node.attributes["body"], node.attributes["carried"]
        states = map(Carried, node.inputs[:carried], body.outputs, node.outputs)
        others = zip(body.inputs[carried:], node.inputs[carried:], strict=True)
        return cls(
            body.name,
            node.origin,
            node.attributes["length"],
            list(body.nodes),
            dict(zip(body.inputs, states, strict=False)),
            dict(itertools.islice(others, node.attributes["stacked"])),
            dict(others),
            dict(zip(node.outputs[carried:], body.outputs[carried:], strict=True)),
        )

    @property
    def outputs(self) -> tuple[Value, ...]:
        """The body's."""
        return (*(each.following for each in self.carried.values()), *self.written.values())

    def node(self) -> Node:
        body = Graph(self.name, (*self.carried, *self.stacks, *self.unchanged), tuple(self.nodes), self.outputs)
        inputs = (*(each.first for each in self.carried.values()), *self.stacks.values(), *self.unchanged.values())
        outputs = (*(each.last for each in self.carried.values()), *self.written)
        attributes = {"body": body, "length": self.length, "carried": len(self.carried), "stacked": len(self.stacks)}
        return Node("_Scan", inputs, outputs, attributes, self.origin)
