"""Serializes typed rows as tf.Example, or as tf.SequenceExample if they have sequences."""

import struct
from typing import Any

import numpy as np
import numpy.typing as npt

from fl_client.checkpoints.encoding import encode_varint
from fl_client.common.tensors import DType, as_tensor
from fl_client.proto.example_pb2 import Feature
from fl_client.stores.tables.typed_rows import TypedRow


def _field(tag: bytes, payload: bytes) -> bytes:
    """A length-delimited field. The message classes would copy floats one by one."""
    return tag + encode_varint(len(payload)) + payload


def _feature(values: Any, dtype: DType) -> bytes:
    is_array = isinstance(values, np.ndarray)
    if dtype.kind == "f":
        packed = values.astype("<f4", copy=False).tobytes() if is_array else struct.pack(f"<{len(values)}f", *values)
        return _field(b"\x12", _field(b"\x0a", packed) if packed else b"")
    listed = values.tolist() if is_array else values
    if dtype.kind == "O":
        return _field(b"\x0a", Feature.Strings(values=listed).SerializeToString())
    return _field(b"\x1a", Feature.Ints(values=listed).SerializeToString())


def _entry(name: str, value: bytes) -> bytes:
    return _field(b"\x0a", _field(b"\x0a", name.encode()) + _field(b"\x12", value))


def serialize(row: TypedRow) -> bytes:
    context, sequences = [], []
    for spec, values in row:
        if spec.layout == "sequence":
            steps = b"".join(_field(b"\x0a", _feature(step, spec.dtype)) for step in values)
            sequences.append(_entry(spec.name, steps))
        else:
            context.append(_entry(spec.name, _feature(values, spec.dtype)))
    return _field(b"\x0a", b"".join(context)) + (_field(b"\x12", b"".join(sequences)) if sequences else b"")


def feature(values: npt.ArrayLike) -> bytes:
    """A serialized Feature of the kind that the values have."""
    tensor = as_tensor(values).ravel()
    return _feature(tensor.astype(np.int64) if tensor.dtype == bool else tensor, tensor.dtype)


def example(**features: npt.ArrayLike) -> bytes:
    """A serialized `tf.train.Example` with these features."""
    return _field(b"\x0a", b"".join(_entry(name, feature(values)) for name, values in features.items()))
