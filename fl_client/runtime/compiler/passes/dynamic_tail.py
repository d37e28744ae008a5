"""Regains shapes after an op that hides them, such as a read from an iterator.

The rest of the graph becomes a function of its own, which the executor then specialises on the
shapes that really arrive.
"""

from fl_client.runtime.ir import Graph, Node, Value
from fl_client.runtime.kernels import KERNELS

_MIN_NODES_TO_GAIN = 8
_MAX_TAILS = 6
_SUFFIX = " (tail)"


def outline_dynamic_tail(graph: Graph) -> Graph:
    unshaped = [index for index, node in enumerate(graph.nodes) if _could_use_shapes(node)]
    if len(unshaped) < _MIN_NODES_TO_GAIN or graph.name.endswith(_SUFFIX * _MAX_TAILS):
        return graph
    head, tail = graph.nodes[: unshaped[0]], graph.nodes[unshaped[0] :]
    made_in_tail = {value for node in tail for value in node.outputs}
    # The tail returns every output, so that state which it reads can be donated and handed back.
    used = (*(value for node in tail for value in node.inputs), *graph.outputs)
    captured = tuple(dict.fromkeys(value for value in used if value.constant is None and value not in made_in_tail))
    function = Graph(graph.name + _SUFFIX, captured, tail, graph.outputs)
    results = tuple(Value(value.dtype) for value in graph.outputs)
    call = Node("PartitionedCall", captured, results, {"f": function}, tail[0].origin)
    return graph.with_nodes([*head, call], results)


def _could_use_shapes(node: Node) -> bool:
    return KERNELS[node.op].shaped_by is not None and any(value.shape is None for value in node.inputs)
