"""Reads a GraphDef into the IR, well enough to explain it. TensorFlow itself runs such graphs."""

import collections
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
from google.protobuf.message import DecodeError

from fl_client.common.errors import ComputationError
from fl_client.common.tensors import shape_from_proto
from fl_client.proto.graph_pb2 import GraphDef, NodeDef
from fl_client.runtime.ir import Graph, Node, Origin, Value, constant
from fl_client.runtime.readers.attributes import decode_attributes
from fl_client.runtime.readers.linking import Linker


def read_graph_def(content: bytes, feeds: Sequence[str], wanted: Sequence[str]) -> Graph:
    """The nodes that `wanted`, tensor or node names, depend on."""
    try:
        return _Reader(GraphDef.FromString(content)).main(feeds, wanted)
    except (ValueError, LookupError, TypeError, OverflowError, DecodeError) as error:
        detail = error if type(error) is ValueError else "it is damaged"
        raise ComputationError(f"The plan's GraphDef cannot be read: {detail}. Rebuild the plan.") from error


def _endpoint(reference: str) -> tuple[str, int]:
    """The node and output in `^node`, `node`, `node:1` or, inside a function, `node:argument:1`."""
    name, *rest = reference.removeprefix("^").split(":")
    return name, int(rest[-1]) if rest and rest[-1].isdigit() else 0


def _dependencies_first(nodes: Mapping[str, NodeDef], wanted: Iterable[str]) -> Iterator[NodeDef]:
    """A depth-first order that tolerates the cycles of TF v1 loops."""
    seen: set[str] = set()
    stack: list[tuple[NodeDef | None, Iterator[str]]] = [(None, iter(wanted))]
    while stack:
        node, references = stack[-1]
        name = next((name for name, _ in map(_endpoint, references) if name in nodes and name not in seen), None)
        if name is not None:
            seen.add(name)
            stack.append((nodes[name], iter(nodes[name].inputs)))
        elif stack.pop() and node is not None:
            yield node


class _Reader:
    def __init__(self, graph_def: GraphDef) -> None:
        self._graph_def = graph_def
        self._spare_outputs = graph_def.ByteSize() + (1 << 16)
        self._functions = {function.signature.name: function for function in graph_def.library.functions}
        self._function = Linker(self._read_function)

    def main(self, feeds: Sequence[str], wanted: Sequence[str]) -> Graph:
        names = {node.name for node in self._graph_def.nodes}
        if missing := [name for name in (*feeds, *wanted) if _endpoint(name)[0] not in names]:
            raise ValueError(f"the spec names {missing[0]!r}, which the graph does not contain")
        return self._read("main", [Value(name=name) for name in feeds], self._graph_def.nodes, wanted)

    def _read_function(self, name: str) -> Graph:
        if name not in self._functions:
            raise ValueError(f"it calls function {name!r}, which it does not contain")
        function = self._functions[name]
        shapes = iter(function.attributes["_input_shapes"].list.shapes)
        inputs = [
            Value(name=argument.name, declared_shape=shape_from_proto(shape) if (shape := next(shapes, None)) else None)
            for argument in function.signature.inputs
        ]
        returned = [function.returns[argument.name] for argument in function.signature.outputs]
        return self._read(name, inputs, function.nodes, [*returned, *(f"^{node.name}" for node in function.nodes)])

    def _read(self, name: str, inputs: list[Value], node_defs: Sequence[NodeDef], wanted: Sequence[str]) -> Graph:
        values: dict[tuple[str, int], Value] = collections.defaultdict(Value)
        values.update({_endpoint(value.name): value for value in inputs})
        fed = {node for node, _ in values}
        output_counts: collections.Counter[str] = collections.Counter()
        for reference in (*wanted, *(reference for node in node_defs for reference in node.inputs)):
            producer, index = _endpoint(reference)
            output_counts[producer] = max(output_counts[producer], min(index + 1, 1 << 16))

        def data(references: Iterable[str]) -> tuple[Value, ...]:
            return tuple(values[_endpoint(reference)] for reference in references if not reference.startswith("^"))

        nodes = []
        for node in _dependencies_first({node.name: node for node in node_defs if node.name not in fed}, wanted):
            attributes = decode_attributes(node, self._function)
            if node.op == "Const":
                if not isinstance(attributes.get("value"), np.ndarray):
                    raise ValueError(f"constant {node.name!r} has no tensor")
                values[node.name, 0] = constant(attributes["value"])
                continue
            op = node.op
            if op in self._functions:
                op, attributes = "PartitionedCall", {"f": self._function(op)}
            self._spare_outputs -= output_counts[node.name]
            if self._spare_outputs < 0:
                raise ValueError("it refers to far more outputs than it can have")
            outputs = tuple(values[node.name, index] for index in range(output_counts[node.name]))
            nodes.append(Node(op, data(node.inputs), outputs, attributes, Origin(node.name, op)))
        return Graph(name, tuple(inputs), tuple(nodes), data(wanted))
