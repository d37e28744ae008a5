"""Cuts a GraphDef down to what some tensors need, down to single arguments of functions and features of parsers."""

import collections
import graphlib
import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from fl_client.authoring.graphs.attributes import encode
from fl_client.authoring.graphs.evaluation import NO_LIMITS
from fl_client.common.tensors import tensor_from_proto
from fl_client.proto.graph_pb2 import Attribute, FunctionDef, FunctionReference, GraphDef, NodeDef
from fl_client.runtime.ir import CALL_OPS
from fl_client.runtime.readers.node_list import Endpoint


class Narrowed(NamedTuple):
    """A node with fewer outputs."""

    nodes: list[NodeDef]
    """It, under its old name, and any new nodes that it needs."""
    kept: Mapping[str, Sequence[int]]
    """For each group of its outputs, the old positions of those that are left."""


class _Features(NamedTuple):
    """Where a parser has one kind of its features."""

    outputs: str
    """What the names of their groups of outputs begin with."""
    keys: int
    """The input that names them."""
    lists: str
    """The attributes that have an entry for each."""
    number: str = ""
    """The attribute that counts them."""
    first_default: int | None = None
    flags: int | None = None
    """Another input with an entry for each."""


_PARSERS = {
    "ParseExampleV2": (
        _Features("sparse_", 2, "sparse_types", "num_sparse"),
        _Features("dense_", 3, "Tdense dense_shapes", first_default=5),
        _Features("ragged_", 4, "ragged_value_types ragged_split_types"),
    ),
    "ParseSequenceExampleV2": (
        _Features("context_sparse_", 2, "context_sparse_types", "Ncontext_sparse"),
        _Features("context_dense_", 3, "Tcontext_dense context_dense_shapes", first_default=9),
        _Features("context_ragged_", 4, "context_ragged_value_types context_ragged_split_types"),
        _Features("feature_list_sparse_", 5, "feature_list_sparse_types", "Nfeature_list_sparse"),
        _Features(
            "feature_list_dense_",
            6,
            "feature_list_dense_types feature_list_dense_shapes",
            "Nfeature_list_dense",
            flags=8,
        ),
        _Features("feature_list_ragged_", 7, "feature_list_ragged_value_types feature_list_ragged_split_types"),
    ),
}


def data_inputs(node: NodeDef) -> list[str]:
    return [each for each in node.inputs if not each.startswith("^")]


def _reference(endpoint: Endpoint) -> str:
    return ":".join(filter(None, (endpoint.node, endpoint.group, str(endpoint.position))))


def _controls(node: NodeDef) -> list[str]:
    return [each[1:] for each in node.inputs if each.startswith("^")]


def edited(node: NodeDef, inputs: Iterable[str]) -> NodeDef:
    """A copy with other data inputs, and without TensorFlow's hints about the old inputs and outputs."""
    attributes = {name: value for name, value in node.attributes.items() if not name.startswith("_")}
    controls = (f"^{name}" for name in _controls(node))
    return NodeDef(name=node.name, op=node.op, inputs=[*inputs, *controls], attributes=attributes)


def keep_entries(node: NodeDef, attributes: str, positions: Sequence[int]) -> None:
    """Shortens each of the named lists that the node has."""
    for name in (each for each in attributes.split() if each in node.attributes):
        lists: dict[str, Any] = {
            field.name: [values[at] for at in positions] for field, values in node.attributes[name].list.ListFields()
        }
        node.attributes[name].CopyFrom(Attribute(list=Attribute.List(**lists)))


def callees(node: NodeDef) -> Iterator[str]:
    for attribute in node.attributes.values():
        yield from filter(None, (each.name for each in (attribute.function, *attribute.list.functions)))


class Pruner:
    def __init__(self, graph_def: GraphDef) -> None:
        self._graph_def = graph_def
        self._functions = {function.signature.name: function for function in graph_def.library.functions}
        self._numbers = itertools.count()

    def pruned(self, fetches: Sequence[str], feeds: Sequence[str] = ()) -> GraphDef:
        """The fetches must be of nodes that have one output. The feeds stay, even if nothing needs them."""
        nodes, _ = self._body(self._graph_def.nodes, [*fetches, *feeds], ())
        library = GraphDef.Library(functions=self.functions_under(nodes))
        return GraphDef(nodes=nodes, library=library, versions=self._graph_def.versions)

    def functions_under(self, nodes: Iterable[NodeDef]) -> list[FunctionDef]:
        names = list(dict.fromkeys(name for node in nodes for name in callees(node)))
        for name in names:  # it grows
            names += sorted({each for node in self._functions[name].nodes for each in callees(node)} - set(names))
        return [self._functions[name] for name in names]

    def narrow_function(self, node: NodeDef, results: Sequence[int]) -> list[int]:
        """Gives a node a copy of its function with only these results. Returns the arguments that are left."""
        function = self._functions[node.attributes["f"].function.name]
        outputs = [function.signature.outputs[at] for at in results]
        returned = [function.returns[each.name] for each in outputs]
        nodes, returned = self._body(function.nodes, returned, function.control_returns.values())
        used = {Endpoint.parse(x).node for x in (*returned, *(x for each in nodes for x in data_inputs(each)))}
        arguments = [at for at, each in enumerate(function.signature.inputs) if each.name in used]
        name = node.attributes["f"].function.name = f"{function.signature.name}_pruned{next(self._numbers)}"
        signature = FunctionDef.Signature(
            name=name, inputs=[function.signature.inputs[at] for at in arguments], outputs=outputs, is_stateful=True
        )
        returns = {each.name: reference for each, reference in zip(outputs, returned, strict=True)}
        self._functions[name] = FunctionDef(signature=signature, nodes=nodes, returns=returns)
        return arguments

    def compose(self, first: str, second: str) -> str:
        """Adds a function that hands the results of one to another. It takes the first's arguments, then the rest."""
        inner, outer = self._functions[first].signature, self._functions[second].signature
        given = [*inner.inputs, *outer.inputs[len(inner.outputs) :]]
        inputs = [FunctionDef.Argument(name=f"argument_{at}", dtype=each.dtype) for at, each in enumerate(given)]
        names, handed = [each.name for each in inputs], [f"first:output:{at}" for at in range(len(inner.outputs))]
        calls = [
            _call("first", inner, names[: len(inner.inputs)]),
            _call("second", outer, [*handed, *names[len(inner.inputs) :]]),
        ]
        name = f"composed_{next(self._numbers)}"
        self._functions[name] = FunctionDef(
            signature=FunctionDef.Signature(name=name, inputs=inputs, outputs=outer.outputs, is_stateful=True),
            nodes=calls,
            returns={each.name: f"second:output:{at}" for at, each in enumerate(outer.outputs)},
        )
        return name

    def narrow(self, node: NodeDef, used: Collection[Endpoint], nodes: Mapping[str, NodeDef]) -> Narrowed | None:
        """None for a node that is kept whole."""
        if node.op in _PARSERS:
            return _narrow_parser(node, used, nodes)
        if node.op not in CALL_OPS:
            return None
        results, inputs = sorted({each.position for each in used}), data_inputs(node)
        call = edited(node, inputs)
        arguments = self.narrow_function(call, results)
        keep_entries(call, "Tin", arguments)
        keep_entries(call, "Tout", results)
        return Narrowed([edited(call, (inputs[at] for at in arguments))], {each.group: results for each in used})

    def _body(
        self, nodes: Sequence[NodeDef], results: Sequence[str], effects: Iterable[str]
    ) -> tuple[list[NodeDef], list[str]]:
        by_name = {node.name: node for node in nodes}
        producers = {node.name: [Endpoint.parse(each).node for each in data_inputs(node)] for node in nodes}
        order = [name for name in graphlib.TopologicalSorter(producers).static_order() if name in by_name]
        used: dict[str, set[Endpoint]] = collections.defaultdict(set)
        kept: dict[str, NodeDef] = {}
        moved: dict[Endpoint, Endpoint] = {}

        def use(references: Iterable[str]) -> None:
            for reference in map(Endpoint.parse, references):
                used[reference.node].add(reference)

        use(results)
        for name in (each for each in reversed(order) if each in used):
            narrowed = self.narrow(by_name[name], used[name], by_name)
            if narrowed is not None:
                moved |= {x: x._replace(position=narrowed.kept[x.group].index(x.position)) for x in used[name]}
            for node in [by_name[name]] if narrowed is None else narrowed.nodes:
                kept[node.name] = node
                use(data_inputs(node))
        kept |= _effects_at_hand(by_name, order, kept, used, moved, effects)

        def renamed(references: Iterable[str]) -> list[str]:
            return [_reference(moved[x]) if (x := Endpoint.parse(each)) in moved else each for each in references]

        body = []
        for node in kept.values():
            body.append(copy := NodeDef())
            copy.CopyFrom(node)
            copy.inputs[:] = [*renamed(data_inputs(node)), *(f"^{name}" for name in _controls(node) if name in kept)]
            copy.attributes.pop("_class", None)
        position = {name: at for at, name in enumerate(by_name)}
        return sorted(body, key=lambda node: position.get(node.name, -1)), renamed(results)


def _call(name: str, function: FunctionDef.Signature, arguments: Sequence[str]) -> NodeDef:
    attributes = {
        "f": encode("f", FunctionReference(name=function.name)),
        "Tin": Attribute(list=Attribute.List(dtypes=[each.dtype for each in function.inputs])),
        "Tout": Attribute(list=Attribute.List(dtypes=[each.dtype for each in function.outputs])),
    }
    return NodeDef(name=name, op="StatefulPartitionedCall", inputs=arguments, attributes=attributes)


def _effects_at_hand(
    nodes: Mapping[str, NodeDef],
    order: Sequence[str],
    kept: Mapping[str, NodeDef],
    used: Mapping[str, Collection[Endpoint]],
    moved: Collection[Endpoint],
    effects: Iterable[str],
) -> dict[str, NodeDef]:
    """What runs for its effect, such as a check or the filling of a table, unless it needs what has been cut."""
    narrowed, possible = {each.node for each in moved}, set(kept)

    def is_at_hand(reference: Endpoint) -> bool:
        if reference.node in narrowed:
            return reference in moved
        return reference.node in possible if reference.node in nodes else reference.node in used

    for node in (nodes[name] for name in order if name not in kept):
        is_source = node.op in (*_PARSERS, *CALL_OPS, "Placeholder")
        if not is_source and all(is_at_hand(Endpoint.parse(each)) for each in data_inputs(node)):
            possible.add(node.name)
    found: dict[str, NodeDef] = {}
    pending = [*effects, *(name for node in kept.values() for name in _controls(node))]
    for name in pending:  # it grows
        if name in possible and name not in kept and name not in found:
            found[name] = nodes[name]
            pending += [*_controls(nodes[name]), *(Endpoint.parse(each).node for each in data_inputs(nodes[name]))]
    return found


def constant_value(node: NodeDef) -> Any:
    if node.op != "Const":
        raise ValueError(f"{node.name} is not a constant")
    return tensor_from_proto(node.attributes["value"].tensor, NO_LIMITS)


def _narrow_parser(node: NodeDef, used: Collection[Endpoint], nodes: Mapping[str, NodeDef]) -> Narrowed:
    inputs, constants, defaults = data_inputs(node), [], []
    kept: dict[str, Sequence[int]] = {}
    parser, first_default = edited(node, inputs), len(inputs)
    for kind in _PARSERS[node.op]:
        own = [each for each in used if each.group.startswith(kind.outputs)]
        positions = sorted({each.position for each in own})
        kept |= {each.group: positions for each in own}
        keep_entries(parser, kind.lists, positions)
        if kind.number:
            parser.attributes[kind.number].integer = len(positions)
        if kind.first_default is not None:
            first_default, defaults = kind.first_default, [inputs[kind.first_default + at] for at in positions]
        for at in (each for each in (kind.keys, kind.flags) if each is not None):
            value = constant_value(nodes[Endpoint.parse(inputs[at]).node]).ravel()[positions]
            attributes = {"value": encode("value", value), "dtype": encode("dtype", value.dtype)}
            constants.append(NodeDef(name=f"{node.name}/kept_{at}", op="Const", attributes=attributes))
            inputs[at] = f"{constants[-1].name}:output:0"
    return Narrowed([edited(parser, [*inputs[:first_default], *defaults]), *constants], kept)
