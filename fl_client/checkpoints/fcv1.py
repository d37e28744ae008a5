"""FCv1, the light checkpoint format of TensorFlow Federated's aggregators."""

import math
from collections.abc import Mapping

import numpy as np

from fl_client.checkpoints.encoding import Cursor, encode_varint
from fl_client.checkpoints.table import LARGE_BYTES
from fl_client.common.mapping import Bytes, release
from fl_client.common.tensors import MAX_RANK, STRING, Tensor, dtype_from_number, dtype_name, dtype_number, strings
from fl_client.proto.checkpoint_pb2 import FcV1Tensor

MAGIC = b"FCv1"
_DTYPE_TAG, _SHAPE_TAG, _CONTENT_TAG = 0x08, 0x12, 0x22
_DTYPE_NAMES = ("float32", "float64", "int32", "int64", "uint64", "string")
_LISTS = {
    "float_val": "float32",
    "double_val": "float64",
    "int_val": "int32",
    "int64_val": "int64",
    "string_val": "string",
}


def decode(content: Bytes) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}
    cursor = Cursor(content, len(MAGIC))
    while name_size := cursor.varint():
        name = cursor.take(name_size).decode()
        if name in tensors:
            raise ValueError(f"tensor {name!r} is saved twice")
        tensors[name] = _decode_tensor(name, *_parse(cursor.view(cursor.varint())))
        if not cursor.remaining:
            break
    return tensors


def _parse(record: memoryview) -> tuple[FcV1Tensor, Bytes]:
    """The message and its content, which is a view if it is large and follows just the dtype and the shape."""
    cursor = Cursor(record)
    if (
        len(record) > LARGE_BYTES
        and cursor.varint() == _DTYPE_TAG
        and cursor.varint()
        and cursor.varint() == _SHAPE_TAG
    ):
        cursor.view(cursor.varint())
        head = bytes(record[: cursor.position])
        if cursor.varint() == _CONTENT_TAG and cursor.varint() == cursor.remaining:
            release(record)
            return FcV1Tensor.FromString(head), record[cursor.position :].toreadonly()
    proto = FcV1Tensor.FromString(bytes(record))
    release(record)
    return proto, proto.content


def _decode_tensor(name: str, proto: FcV1Tensor, content: Bytes) -> Tensor:
    dtype, shape = dtype_from_number(proto.dtype), tuple(proto.shape.sizes)
    if dtype_name(dtype) not in _DTYPE_NAMES or min(shape, default=0) < 0 or len(shape) > MAX_RANK:
        raise ValueError(f"tensor {name!r} has an invalid dtype or shape")
    if lists := [field for field in _LISTS if getattr(proto, field)]:
        values = getattr(proto, lists[0])
        if content or [_LISTS[field] for field in lists] != [dtype_name(dtype)] or len(values) != math.prod(shape):
            raise ValueError(f"the listed values of tensor {name!r} do not fit its dtype and shape")
        return np.fromiter(values, dtype).reshape(shape)
    if dtype != STRING:
        if len(content) != math.prod(shape) * dtype.itemsize:
            raise ValueError(f"tensor {name!r} has {len(content)} bytes for shape {list(shape)}")
        return np.frombuffer(content, dtype).reshape(shape)
    cursor = Cursor(content)
    lengths = [cursor.varint() for _ in range(math.prod(shape))]
    return strings([cursor.take(length) for length in lengths], shape)


def encode(tensors: Mapping[str, Tensor]) -> bytes:
    parts = [MAGIC]
    for name, tensor in tensors.items():
        if dtype_name(tensor.dtype) not in _DTYPE_NAMES:
            raise ValueError(f"tensor {name!r} is {tensor.dtype}, but FCv1 holds only {', '.join(_DTYPE_NAMES)}")
        if not name:
            raise ValueError("FCv1 cannot hold a tensor with an empty name")
        if tensor.dtype == STRING:
            items = tensor.ravel().tolist()
            content = b"".join([*(encode_varint(len(item)) for item in items), *items])
        else:
            content = tensor.tobytes()
        proto = FcV1Tensor(dtype=dtype_number(tensor.dtype), shape={"sizes": tensor.shape}, content=content)
        for field in (name.encode(), proto.SerializeToString()):
            parts += [encode_varint(len(field)), field]
    return b"".join([*parts, bytes(4)])
