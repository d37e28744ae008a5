"""FCP's custom ops for graphs built with stock TensorFlow, which has none of them.

While a graph is built and converted, each is a PyFunc whose token holds the real node.
`conversion` then puts the real node in its place.
"""

import base64
from collections.abc import Iterable, Sequence
from typing import Any

import tensorflow as tf

_TOKEN_PREFIX = b"fl-client:"
_DTYPES = {
    "ExternalDataset": ([tf.string, tf.string], [tf.variant]),
    "CheckNumerics": ([tf.float32], [tf.float32]),
    "Assert": ([tf.bool, tf.string], []),
}
"""Of the inputs and the outputs. The converter knows CheckNumerics and Assert, but drops them."""

OUTPUT_NAMES = {
    "CRC32": "checksum",
    "CreateTaskEligibilityInfo": "output",
    "DictionaryLookup": "token_ids",
    "DictionaryReverseLookup": "tokens",
    "DictionarySize": "size",
    "ExampleSelectorFuser": "fused_example_selector",
    "ExternalDataset": "handle",
    "MakeSlicesSelectorExampleSelector": "serialized_proto",
    "TensorName": "tensor_name",
}


def custom_op(op: str, inputs: Sequence[Any], result: Any = None, **attributes: Any) -> Any:
    """Adds `op`. Returns its output, of dtype `result`, or else the operation.

    An attribute is bytes, a dtype or a list of dtypes.
    """
    tensors = [tf.convert_to_tensor(value) for value in inputs]
    node = tf.compat.v1.NodeDef(op=op, input=[tensor.name.removesuffix(":0") for tensor in tensors])
    for name, value in attributes.items():
        if isinstance(value, bytes):
            node.attr[name].s = value
        elif isinstance(value, list):
            node.attr[name].list.type.extend(dtype.as_datatype_enum for dtype in value)
        else:
            node.attr[name].type = value.as_datatype_enum
    outputs = tf.raw_ops.PyFunc(input=tensors, token=_token(node), Tout=[] if result is None else [result], name=op)
    return outputs if result is None else outputs[0]


def _token(node: Any) -> bytes:
    return _TOKEN_PREFIX + base64.b64encode(node.SerializeToString(deterministic=True))


def put_stand_ins(nodes: Iterable[Any]) -> None:
    """Hides the recipe's own such nodes from the converter."""
    for node in nodes:
        if node.op in _DTYPES:
            token, (inputs, outputs) = _token(node), _DTYPES[node.op]
            node.op = "PyFunc"
            node.ClearField("attr")
            node.attr["token"].s = token
            node.attr["Tin"].list.type.extend(dtype.as_datatype_enum for dtype in inputs)
            node.attr["Tout"].list.type.extend(dtype.as_datatype_enum for dtype in outputs)


def real_node(py_func: Any) -> Any:
    """The NodeDef that `py_func` holds in its token, or None if it is an ordinary node."""
    if py_func.op != "PyFunc" or not (token := py_func.attr["token"].s).startswith(_TOKEN_PREFIX):
        return None
    node = tf.compat.v1.NodeDef.FromString(base64.b64decode(token.removeprefix(_TOKEN_PREFIX)))
    node.name = py_func.name
    return node


def external_dataset(token: Any, selector: Any) -> Any:
    """The serialized examples that the device holds for `selector`."""
    handle = custom_op("ExternalDataset", [token, selector], tf.variant)
    handle.set_shape([])
    return tf.data.experimental.from_variant(handle, tf.TensorSpec([], tf.string))
