"""Puts what TensorFlow traces into a graph of our own writer."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from fl_client.authoring.capturing import new_graph, self_contained
from fl_client.authoring.graphs import functions, nest, ops
from fl_client.authoring.graphs.attributes import StaticShape, dtype_from_number, dtype_number
from fl_client.authoring.graphs.graph import Graph, Spec, Symbol, current
from fl_client.proto.graph_pb2 import GraphDef

SCOPE = "keras"
"""What the names of TensorFlow's nodes begin with."""
OWN_SCOPE = "fl_client"
"""What those of our own nodes begin with, inside a function of TensorFlow's."""


def spec_of(tensor: Any) -> Spec:
    shape: StaticShape = None if tensor.shape.rank is None else tuple(tensor.shape)
    return Spec(dtype_from_number(tensor.dtype.as_datatype_enum), shape)


def _tensor_spec(symbol: Symbol) -> Any:
    return tf.TensorSpec(symbol.shape, tf.as_dtype(dtype_number(symbol.dtype)))


def inline(function: Callable[..., Any], *arguments: Any) -> Any:
    """Adds the function's ops to the main graph. A tensor that it hands back comes out as the very same symbol."""
    graph, symbols = current().main, nest.flatten(arguments)
    with new_graph() as traced:
        stand_ins = [tf.compat.v1.placeholder(spec.dtype, spec.shape) for spec in map(_tensor_spec, symbols)]
        results = function(*nest.pack_as(arguments, stand_ins))
    given = {stand_in.op.name: symbol for stand_in, symbol in zip(stand_ins, symbols, strict=True)}
    prefix = f"{graph.unique_name(SCOPE)}/"

    def renamed(reference: str) -> str:
        control, name = reference[: reference.startswith("^")], reference.removeprefix("^")
        if name in given:
            return f"^{given[name].name.partition(':')[0]}" if control else given[name].name
        return control + prefix + name

    graph_def = GraphDef.FromString(self_contained(traced).SerializeToString())
    functions.import_library(graph_def.library)
    for node in (each for each in graph_def.nodes if each.name not in given):
        node.name, node.inputs[:] = renamed(node.name), map(renamed, list(node.inputs))
        node.attributes.pop("_class", None)  # it names a node, only to share its device
        if node.op == "HashTableV2":
            node.attributes["shared_name"].text = node.name.encode()
        graph.nodes.append(node)

    def symbol_of(tensor: Any) -> Symbol:
        spec = spec_of(tensor)
        return given.get(tensor.op.name, Symbol(graph, prefix + tensor.name, spec.dtype, spec.shape))

    return nest.map_structure(symbol_of, results)


def call(function: Callable[..., Any], *arguments: Any) -> Any:
    """Like `inline`, but for any graph: the ops become a function of the library, in which stateful ones keep order."""
    symbols, returned = nest.flatten(arguments), []

    def step(*tensors: Any) -> list[Any]:
        results = function(*nest.pack_as(arguments, tensors))
        given = {id(tensor): symbol for tensor, symbol in zip(tensors, symbols, strict=True)}
        returned.append(nest.map_structure(lambda x: given.get(id(x), x), results))
        return [each for each in nest.flatten(returned[-1]) if not isinstance(each, Symbol)]

    traced = tf.function(step, autograph=False).get_concrete_function(*map(_tensor_spec, symbols))

    def captures() -> list[Any]:
        traced.add_to_graph(tf.compat.v1.get_default_graph())
        return list(map(tf.identity, traced.captured_inputs))

    inputs, shapes = [*symbols, *inline(captures)], [spec_of(each).shape for each in traced.outputs]
    outputs = iter(functions.call(traced.name.decode(), inputs, shapes))
    return nest.map_structure(lambda x: x if isinstance(x, Symbol) else next(outputs), returned[-1])


def on_tensor(function: Callable[[Symbol], Symbol], tensor: Any) -> Any:
    """The other way round: applies a function of our own writer's symbols to one of TensorFlow's tensors."""
    spec = spec_of(tensor)
    with Graph() as graph:
        argument = ops.placeholder(spec.dtype, spec.shape, "argument")
        result = function(argument)
    graph_def = tf.compat.v1.GraphDef.FromString(graph.graph_def().SerializeToString())

    def imported(x: Any) -> Any:
        (output,) = tf.import_graph_def(graph_def, {argument.name: x}, [result.name], name=OWN_SCOPE)
        output.set_shape(result.shape)
        return output

    return tf.function(imported, autograph=False)(tensor) if tf.executing_eagerly() else imported(tensor)
