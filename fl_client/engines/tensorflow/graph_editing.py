"""What the rewrites of a GraphDef share. `function` is None for the main graph's nodes."""

from collections.abc import Callable, Iterator
from typing import Any

from fl_client.common import extras
from fl_client.common.tensors import as_tensor, tensor_to_proto


def node_lists(graph_def: Any) -> list[tuple[Any, Any]]:
    """The nodes of the main graph, and then those of each function, with the function."""
    return [(graph_def.node, None), *((function.node_def, function) for function in graph_def.library.function)]


def rename_references(nodes: Any, function: Any, rename: Callable[[str], str]) -> None:
    for node in nodes:
        node.input[:] = map(rename, list(node.input))
    for name, reference in list(function.ret.items()) if function else ():
        function.ret[name] = rename(reference)


def reference_to(node: Any, function: Any, output: str = "output") -> str:
    """How another node names this one's output. Inside a function, that spells out the output's name."""
    return node.name if function is None else f"{node.name}:{output}:0"


def add_constant(nodes: Any, function: Any, name: str, value: Any) -> str:
    node, tensor = nodes.add(name=name, op="Const"), tensor_to_proto(as_tensor(value))
    node.attr["dtype"].type = tensor.dtype
    node.attr["value"].tensor.ParseFromString(tensor.SerializeToString())
    return reference_to(node, function)


def typed_arguments(node: Any, side: str) -> Iterator[tuple[Any, int, int]]:
    """For each of the node's inputs or outputs: its definition, its index within that, and its dtype."""
    definition = extras.tensorflow_op_definition(node.op)
    if definition is None:
        return
    attributes = {attribute.name: attribute.default_value for attribute in definition.attr} | dict(node.attr)
    for argument in getattr(definition, f"{side}_arg"):
        if argument.type_list_attr:
            dtypes = list(attributes[argument.type_list_attr].list.type)
        else:
            dtype = attributes[argument.type_attr].type if argument.type_attr else argument.type
            dtypes = [dtype] * min(attributes[argument.number_attr].i if argument.number_attr else 1, 1 << 16)
        yield from ((argument, index, dtype) for index, dtype in enumerate(dtypes))
