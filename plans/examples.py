"""Serialized tf.Examples from plain values."""

import numpy.typing as npt

from fl_client.proto.example_pb2 import Example, Feature
from fl_client.tensors import as_tensor


def feature(values: npt.ArrayLike) -> bytes:
    tensor = as_tensor(values)
    kind = {"f": "floats", "O": "strings"}.get(tensor.dtype.kind, "ints")
    message = Feature()
    getattr(message, kind).values.extend(tensor.ravel().tolist())
    return message.SerializeToString()


def example(**features: npt.ArrayLike) -> bytes:
    message = Example(features={"serialized": {name: feature(values) for name, values in features.items()}})
    return message.SerializeToString(deterministic=True)
