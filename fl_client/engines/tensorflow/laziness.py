"""Stops tf.data from reading ahead.

By default it prefetches and runs maps in parallel, and so reads examples that the graph never asks for.
"""

from typing import Any

from fl_client.engines.tensorflow.graph_editing import node_lists, reference_to

_CONSUMERS = ("ReduceDataset", "MakeIterator", "DatasetToSingleElement")


def forbid_reading_ahead(tf: Any, graph_def: Any) -> None:
    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_optimization.apply_default_optimizations = False
    options.experimental_optimization.inject_prefetch = False
    for nodes, function in node_lists(graph_def):
        for consumer in [node for node in nodes if node.op in _CONSUMERS]:
            lazy = nodes.add(name=f"{consumer.name}/lazy", op="OptionsDataset", input=consumer.input[:1])
            lazy.attr["serialized_options"].s = options._to_proto().SerializeToString()
            # Required, but the kernel takes the real ones from its input.
            lazy.attr["output_types"].list.type.append(tf.string.as_datatype_enum)
            lazy.attr["output_shapes"].list.shape.add(unknown_rank=True)
            consumer.input[0] = reference_to(lazy, function, "handle")
