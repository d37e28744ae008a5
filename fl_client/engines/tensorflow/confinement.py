"""Refuses or disarms whatever in a GraphDef or its session's settings could reach beyond the run."""

from collections.abc import Iterator
from typing import Any

from fl_client.common import extras
from fl_client.common.errors import ComputationError
from fl_client.engines.tensorflow.graph_editing import add_constant, node_lists
from fl_client.runtime.allowed_ops import is_allowed

_KEPT_SETTINGS = (
    "graph_options.place_pruned_graph",
    "graph_options.optimizer_options.opt_level",
    "graph_options.rewrite_options.disable_meta_optimizer",
    "experimental.optimize_for_static_graph",
    "experimental.disable_output_partition_graphs",
)


def confine(graph_def: Any) -> None:
    """Refuses or disarms the ops of every node, in every function, whether or not the run would reach it."""
    functions = {function.signature.name for function in graph_def.library.function}
    functions = {name for name in functions if not extras.tensorflow_op_definition(name)}
    refused = set()
    for nodes, _ in node_lists(graph_def):
        refused |= {node.op for node in nodes if not (node.op in functions or is_allowed(node.op))}
        # A function attribute can name an op as well.
        refused |= {name for node in nodes for name in _called(node.attr) if name not in functions}
    if refused:
        raise ComputationError(
            f"The plan uses ops that are not on the allow-list: {', '.join(sorted(refused))}. Rebuild it without them."
        )
    for nodes, function in node_lists(graph_def):
        for node in list(nodes):
            node.device = ""
            _disarm(node, nodes, function)


def _called(attributes: Any) -> Iterator[str]:
    for attribute in attributes.values():
        for reference in [attribute.func] if attribute.HasField("func") else attribute.list.func:
            yield from filter(None, [reference.name])
            yield from _called(reference.attr)


def _disarm(node: Any, nodes: Any, function: Any) -> None:
    """As on the lite engine: a cache stays in memory, and what is printed, which may be examples, goes nowhere."""
    if node.op in ("CacheDataset", "CacheDatasetV2"):
        node.input[1] = add_constant(nodes, function, f"{node.name}/in_memory", b"")
    elif node.op in ("Print", "PrintV2"):
        kept = node.input[:1] if node.op == "Print" else []
        node.input[:] = [*kept, *(name for name in node.input if name.startswith("^"))]
        node.op = "Identity" if kept else "NoOp"
        for name in set(node.attr) - {"T"}:
            del node.attr[name]
    elif node.op == "IgnoreErrorsDataset":
        node.attr["log_warning"].b = False


def session_settings(tf: Any, requested: bytes) -> Any:
    """The session's ConfigProto. The plan may tune the optimizer, but not the rest, such as clusters or logging."""
    from google.protobuf.field_mask_pb2 import FieldMask

    settings = tf.compat.v1.ConfigProto()
    if requested:
        FieldMask(paths=_KEPT_SETTINGS).MergeMessage(tf.compat.v1.ConfigProto.FromString(requested), settings)
    else:  # FCP's defaults
        settings.graph_options.place_pruned_graph = True
        settings.experimental.optimize_for_static_graph = True
        settings.experimental.disable_output_partition_graphs = True
    return settings
