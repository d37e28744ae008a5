"""Python values as a NodeDef's attributes."""

from typing import Any

import numpy as np

from fl_client.common import tensors
from fl_client.common.tensors import HANDLE, STRING, DType, Tensor
from fl_client.proto import tensor_pb2
from fl_client.proto.graph_pb2 import Attribute, FunctionReference

StaticShape = tuple[int | None, ...] | None
"""None is a size, or a whole shape, that is not known until the graph runs."""

RESOURCE: DType = np.dtype([("resource", HANDLE)])
"""The dtype of a lookup table. `HANDLE` is written as a variant, which is what datasets and tensor lists are."""

_HANDLE_NUMBERS = {RESOURCE: 20, HANDLE: 21}
_SHAPE_ATTRIBUTES = ("shape", "output_shapes", "dense_shapes", "_input_shapes")
_LIST_FIELDS = {"text": "strings", "integer": "ints", "real": "floats", "flag": "bools"}


def dtype_number(dtype: DType) -> int:
    return _HANDLE_NUMBERS.get(dtype) or tensors.dtype_number(dtype)


def dtype_from_number(number: int) -> DType:
    return RESOURCE if number == _HANDLE_NUMBERS[RESOURCE] else tensors.dtype_from_number(number)


def shape_proto(shape: StaticShape) -> tensor_pb2.Shape:
    if shape is None:
        return tensor_pb2.Shape(unknown_rank=True)
    return tensors.shape_to_proto([-1 if size is None else size for size in shape])


def encode(name: str, value: Any) -> Attribute:
    """A list is a Python list. A shape is a tuple or None, and only the attribute's name tells it apart."""
    if name == "shape":
        return Attribute(shape=shape_proto(value))
    if name in _SHAPE_ATTRIBUTES:
        return Attribute(list=Attribute.List(shapes=map(shape_proto, value)))
    if not isinstance(value, list | tuple):
        field, item = _field(value)
        return Attribute(**{field: item})
    listed = Attribute.List()
    for field, item in map(_field, value):
        getattr(listed, _LIST_FIELDS.get(field, f"{field}s")).append(item)
    return Attribute(list=listed)


def _field(value: Any) -> tuple[str, Any]:
    match value:
        case bool():
            return "flag", value
        case int():
            return "integer", value
        case float():
            return "real", value
        case str():
            return "text", value.encode()
        case bytes():
            return "text", value
        case np.dtype():
            return "dtype", dtype_number(value)
        case np.ndarray():
            return "tensor", _tensor_proto(value)
        case FunctionReference():
            return "function", value
    raise TypeError(f"an attribute cannot be a {type(value).__name__}")


def _tensor_proto(value: Tensor) -> tensor_pb2.Tensor:
    if value.dtype == STRING or value.size <= 1:
        return tensors.tensor_to_proto(value)
    return tensor_pb2.Tensor(dtype=dtype_number(value.dtype), shape=shape_proto(value.shape), content=value.tobytes())
