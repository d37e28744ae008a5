"""Runs an op that has no kernel of ours on TensorFlow's, if that extra is installed."""

import contextlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fl_client.common import extras
from fl_client.common.errors import KernelError
from fl_client.common.limits import Limits
from fl_client.common.tensors import HANDLE, STRING, DType, Tensor, dtype_number
from fl_client.proto.graph_pb2 import NodeDef
from fl_client.runtime.ir import Node
from fl_client.runtime.kernels import KERNELS
from fl_client.runtime.kernels.variables import REFERENCE_TWINS
from fl_client.runtime.sizes import POINTER_BYTES

# Should our kernel decline one of these, TensorFlow's would reach any file.
_ONLY_EVER_OURS = {
    name for kernel in KERNELS.values() if kernel.needs_context or kernel.stateful for name in kernel.names
}
_NEED_TENSORFLOWS_EXECUTOR = {
    *(prefix + op for prefix in ("", "Ref") for op in ("Enter", "Exit", "NextIteration")),
    *("LoopCond", "ControlTrigger", "Const", *REFERENCE_TWINS),
}
_LARGEST_SHAPE_OPERAND = 64


def could_run(node: Node) -> bool:
    """Whether `node` is of the kind that the fallback takes: one of TensorFlow's ops, from arrays to arrays."""
    return (
        "node_def" in node.attributes
        and not any(node.callees())
        and all(value.dtype != HANDLE for value in (*node.inputs, *node.outputs))
        and node.op not in _ONLY_EVER_OURS
        and node.op not in _NEED_TENSORFLOWS_EXECUTOR
    )


def is_pure(node: Node) -> bool:
    """Whether the installed TensorFlow knows the op, and knows it to have no side effects."""
    definition = extras.tensorflow_op_definition(node.op)
    if definition is None or definition.is_stateful:
        return False
    return not any(argument.is_ref for argument in (*definition.input_arg, *definition.output_arg))


def as_array(value: Any) -> Tensor:
    """A value from TensorFlow as a tensor. It hands over a scalar string as plain bytes."""
    return np.asarray(value, STRING if isinstance(value, bytes) else None)


def inferred_bytes(tensor: Any) -> int:
    """A symbolic tensor's size; zero if TensorFlow does not know its shape."""
    return math.prod(tensor.shape) * (tensor.dtype.size or POINTER_BYTES) if tensor.shape.is_fully_defined() else 0


def _may_be_shape(argument: Tensor) -> bool:
    return argument.dtype.kind in "iu" and argument.size <= _LARGEST_SHAPE_OPERAND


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
        self._graph_def = graph_def
        with tf.Graph().as_default() as graph:
            tf.import_graph_def(graph_def, name="")
        config = tf.compat.v1.ConfigProto(inter_op_parallelism_threads=-1, intra_op_parallelism_threads=1)  # no pools
        self._session = tf.compat.v1.Session(graph=graph, config=config)
        self._feeds = [f"{name}:0" for name in node.input]
        self._fetches = [f"op:{index}" for index in range(output_count)]

    def __call__(self, *arguments: Tensor, limits: Limits) -> tuple[Any, ...]:
        self._check_sizes(arguments, limits)
        try:
            results = self._session.run(self._fetches, dict(zip(self._feeds, arguments, strict=True)))
        except self._tf.errors.OpError as error:
            # TensorFlow's message may quote values.
            raise KernelError(f"TensorFlow's kernel rejects these inputs ({type(error).__name__})") from None
        return tuple(map(as_array, results))

    def _check_sizes(self, arguments: Sequence[Tensor], limits: Limits) -> None:
        """Asks TensorFlow's shape inference, which is slow, if the inputs multiplied together come near the limit."""
        numbers = [abs(n) or 1 for each in arguments if _may_be_shape(each) for n in each.ravel().tolist()]
        sizes = [each.size or 1 for each in arguments]
        if math.prod([*numbers, *sizes, max(sizes, default=1), POINTER_BYTES]) <= limits.tensor_bytes:
            return
        tf = self._tf
        with tf.Graph().as_default(), contextlib.suppress(ValueError):  # the kernel will refuse them too
            known = {
                name: tf.constant(x) if _may_be_shape(x) else tf.compat.v1.placeholder(tf.as_dtype(x.dtype), x.shape)
                for name, x in zip(self._feeds, arguments, strict=True)
            }
            for result in tf.import_graph_def(self._graph_def, known, self._fetches):
                limits.check_tensor(inferred_bytes(result))
