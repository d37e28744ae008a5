"""Runs a Flex op that has no kernel of ours on TensorFlow's, if that extra is installed."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fl_client import extras
from fl_client.errors import KernelError
from fl_client.proto.graph_pb2 import NodeDef
from fl_client.runtime.ir import Node
from fl_client.tensors import HANDLE, STRING, DType, Tensor, dtype_number

# Ops that TensorFlow calls stateless although they reach files, the network or Python.
_REACHES_OUTSIDE = ("File", "PyFunc", "Restore", "Save", "Load", "Reader", "Rpc", "Debug", "Print", "ImmutableConst")


def could_run(node: Node) -> bool:
    """Whether `node` is of the kind that the fallback takes: a Flex op from arrays to arrays."""
    return (
        "node_def" in node.attributes
        and not any(node.callees())
        and all(value.dtype != HANDLE for value in (*node.inputs, *node.outputs))
        and not any(word in node.op for word in _REACHES_OUTSIDE)
        and not node.op.startswith("_")
    )


def is_allowed(node: Node) -> bool:
    """Whether the installed TensorFlow knows the op, and knows it to have no side effects."""
    definition = extras.tensorflow_op_definition(node.op)
    return definition is not None and not definition.is_stateful


class TensorFlowOp:
    """A session over a graph of one node. Safe to share."""

    def __init__(self, node_def: NodeDef, input_dtypes: Sequence[DType], output_count: int) -> None:
        tf = self._tf = extras.require_tensorflow("This op")
        graph_def = tf.compat.v1.GraphDef()
        for index, dtype in enumerate(input_dtypes):
            graph_def.node.add(name=f"input{index}", op="Placeholder").attr["dtype"].type = dtype_number(dtype)
        node = graph_def.node.add()
        node.ParseFromString(node_def.SerializeToString())
        node.name, node.device, node.input[:] = "op", "", [f"input{index}" for index in range(len(input_dtypes))]
        with tf.Graph().as_default() as graph:
            tf.import_graph_def(graph_def, name="")
        config = tf.compat.v1.ConfigProto(inter_op_parallelism_threads=-1)  # on the calling thread
        self._session = tf.compat.v1.Session(graph=graph, config=config)
        self._feeds = [f"{name}:0" for name in node.input]
        self._fetches = [f"op:{index}" for index in range(output_count)]

    def __call__(self, *arguments: Tensor) -> tuple[Any, ...]:
        try:
            results = self._session.run(self._fetches, dict(zip(self._feeds, arguments, strict=True)))
        except self._tf.errors.OpError as error:
            # TensorFlow's message may quote values.
            raise KernelError(f"TensorFlow's kernel rejects these inputs ({type(error).__name__})") from None
        return tuple(np.asarray(result, STRING if isinstance(result, bytes) else None) for result in results)
