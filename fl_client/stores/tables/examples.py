"""Serializes typed rows as tf.Example, or as tf.SequenceExample if they have sequences."""

import functools
import struct
from typing import Any

import numpy as np
import numpy.typing as npt

from fl_client.checkpoints.encoding import encode_varint
from fl_client.common.tensors import DType, as_tensor
from fl_client.proto.example_pb2 import Feature
from fl_client.stores.tables.typed_rows import TypedRow

_FLOAT = np.dtype("<f4")


@functools.lru_cache(256)
def _heads(size: int, *tags: bytes) -> bytes:
    """What precedes `size` bytes that lie in length-delimited fields, each inside the one before."""
    heads = b""
    for tag in reversed(tags):
        heads = tag + encode_varint(len(heads) + size) + heads
    return heads


def _field(tag: bytes, payload: bytes) -> bytes:
    """A length-delimited field. The message classes would copy floats one by one."""
    return _heads(len(payload), tag) + payload


def _feature(values: Any, dtype: DType) -> bytes:
    is_array = isinstance(values, np.ndarray)
    if dtype.kind == "f":
        packed = values.astype(_FLOAT, copy=False).tobytes() if is_array else struct.pack(f"<{len(values)}f", *values)
        return _heads(len(packed), b"\x12", b"\x0a") + packed if packed else _field(b"\x12", b"")
    listed = values.tolist() if is_array else values
    if dtype.kind == "O":
        return _field(b"\x0a", Feature.Strings(values=listed).SerializeToString())
    return _field(b"\x1a", Feature.Ints(values=listed).SerializeToString())


def _entry(name: str, value: bytes) -> tuple[bytes, bytes, bytes]:
    """An entry of a map, in pieces, so that a picture is not copied for each level."""
    key = _field(b"\x0a", name.encode()) + _heads(len(value), b"\x12")
    return _heads(len(key) + len(value), b"\x0a"), key, value


def _map(tag: bytes, pieces: list[bytes]) -> bytes:
    return b"".join([_heads(sum(map(len, pieces)), tag), *pieces])


def serialize(row: TypedRow) -> bytes:
    context: list[bytes] = []
    sequences: list[bytes] = []
    for spec, values in row:
        if spec.layout == "sequence":
            sequences += _entry(spec.name, b"".join(_field(b"\x0a", _feature(step, spec.dtype)) for step in values))
        else:
            context += _entry(spec.name, _feature(values, spec.dtype))
    return _map(b"\x0a", context) + (_map(b"\x12", sequences) if sequences else b"")


def feature(values: npt.ArrayLike) -> bytes:
    """A serialized Feature of the kind that the values have."""
    tensor = as_tensor(values).ravel()
    return _feature(tensor.astype(np.int64) if tensor.dtype == bool else tensor, tensor.dtype)


def example(**features: npt.ArrayLike) -> bytes:
    """A serialized `tf.train.Example` with these features."""
    return _map(b"\x0a", [piece for name, values in features.items() for piece in _entry(name, feature(values))])
