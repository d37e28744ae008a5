"""Graphs that behave as `tf.function` does, yet export as one self-contained GraphDef.

In a plain `tf.Graph`, `==` compares tensors by identity, and the constants and lookup tables that
Keras layers make eagerly are out of reach.
"""

import itertools
from typing import Any

import tensorflow as tf

from fl_client.common.errors import InvalidArgumentError

_TABLE_DTYPES = (tf.string, tf.int64, tf.int32, tf.float32)


def new_graph() -> Any:
    """A context manager that makes a new graph the default one, and yields it."""
    return tf.__internal__.FuncGraph("plan").as_default()


def self_contained(graph: Any) -> Any:
    """The GraphDef, with everything that it captured written into it."""
    graph_def = graph.as_graph_def()
    nodes = {node.name: node for node in graph_def.node}
    for captured, placeholder in graph.captures:
        if placeholder.op.type != "Placeholder":
            continue
        name = placeholder.op.name
        if captured.dtype == tf.resource:
            definition = _table_graph(name, *_table_contents(captured))
        else:
            with tf.Graph().as_default() as definition:
                tf.constant(captured.numpy(), name=name)
        *helpers, replacement = definition.as_graph_def().node
        nodes[name].CopyFrom(replacement)
        graph_def.node.extend(helpers)
    return graph_def


def _table_contents(handle: Any) -> tuple[Any, Any]:
    """A table's keys and values. A handle does not tell what it refers to, so each type of table is tried."""
    for key_dtype, value_dtype in itertools.product(_TABLE_DTYPES, repeat=2):
        try:  # a lookup reports the wrong type, where an export would abort the process
            tf.raw_ops.LookupTableFindV2(
                table_handle=handle, keys=tf.zeros([0], key_dtype), default_value=tf.zeros([], value_dtype)
            )
        except tf.errors.OpError:
            continue
        keys, values = tf.raw_ops.LookupTableExportV2(table_handle=handle, Tkeys=key_dtype, Tvalues=value_dtype)
        order = keys.numpy().argsort()
        return keys.numpy()[order], values.numpy()[order]
    raise InvalidArgumentError(
        "The plan uses a variable that is not a weight of the model, or a lookup table that is made while tracing. "
        "Make variables weights or constants, put random layers into the model and not into preprocess, "
        "and make tables before preprocess is called."
    )


def _table_graph(name: str, keys: Any, values: Any) -> Any:
    """A graph whose last node, `name`, is the handle of a filled table."""
    with tf.Graph().as_default() as graph:
        keys, values = tf.constant(keys, name=f"{name}-keys"), tf.constant(values, name=f"{name}-values")
        table = tf.raw_ops.HashTableV2(
            key_dtype=keys.dtype, value_dtype=values.dtype, shared_name=name, name=f"{name}-table"
        )
        filled = tf.raw_ops.LookupTableImportV2(table_handle=table, keys=keys, values=values, name=f"{name}-fill")
        with tf.control_dependencies([filled]):
            tf.identity(table, name)
    return graph
