"""NumPy arrays as tensors: dtypes, shapes and TensorFlow's serialization of both.

A string tensor is an array of dtype `object` that holds `bytes`, because NumPy's own string
dtypes drop trailing NULs.
"""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from fl_client.common.limits import Limits
from fl_client.proto import tensor_pb2

Tensor: TypeAlias = npt.NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]
"""In a declared shape, -1 stands for a dimension of unknown size."""

MAX_RANK = 64  # NumPy's
FLOAT32: DType = np.dtype(np.float32)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
STRING: DType = np.dtype(object)
HANDLE: DType = np.dtype("V0")
"""The dtype of variants and resources: datasets, tensor lists, variables and the like."""

_DTYPES: dict[int, DType] = {
    number: np.dtype(name)
    for number, name in {
        1: "float32", 2: "float64", 3: "int32", 4: "uint8", 5: "int16", 6: "int8", 7: "object",
        8: "complex64", 9: "int64", 10: "bool", 17: "uint16", 18: "complex128", 19: "float16",
        22: "uint32", 23: "uint64",
    }.items()
}  # fmt: skip
_DTYPE_NUMBERS = {dtype: number for number, dtype in _DTYPES.items()}
# Quantized integers read as the integers that store them.
_ALIASES: dict[int, DType] = {11: _DTYPES[6], 12: _DTYPES[4], 13: _DTYPES[3], 20: HANDLE, 21: HANDLE}
_BFLOAT16_NUMBER = 14

PACKED_FIELDS = {
    "float32": "packed_floats",
    "float64": "packed_doubles",
    "complex64": "packed_complex64s",
    "complex128": "packed_complex128s",
}
_LIST_FIELDS = {"int64": "int64s", "bool": "bools", "uint32": "uint32s", "uint64": "uint64s"}


@functools.cache
def bfloat16() -> DType:
    """The dtype that NumPy lacks. Only a plan that uses it waits for its library."""
    import ml_dtypes

    return np.dtype(ml_dtypes.bfloat16)


def is_bfloat16(dtype: DType) -> bool:
    return dtype.type.__name__ == "bfloat16"


def is_half(dtype: DType | None) -> bool:
    """Whether it is one of the two floats of 16 bits."""
    return dtype is not None and dtype.itemsize == 2 and is_float(dtype)


def is_float(dtype: DType) -> bool:
    """Whether it is a real floating-point dtype. The `kind` of bfloat16 does not say so."""
    return dtype.kind == "f" or is_bfloat16(dtype)


def dtype_from_number(number: int) -> DType:
    dtype = bfloat16() if number == _BFLOAT16_NUMBER else _DTYPES.get(number, _ALIASES.get(number))
    if dtype is None:
        raise ValueError(f"TensorFlow dtype number {number} is not supported")
    return dtype


def dtype_number(dtype: DType) -> int:
    if is_bfloat16(dtype):
        return _BFLOAT16_NUMBER
    if dtype not in _DTYPE_NUMBERS:
        raise ValueError(f"TensorFlow has no dtype for {dtype}")
    return _DTYPE_NUMBERS[dtype]


def dtype_name(dtype: DType | None) -> str:
    if dtype is None:
        return "unknown"
    return {STRING: "string", HANDLE: "handle"}.get(dtype, dtype.name)


def describe(dtype: DType | None, shape: Sequence[int] | None) -> str:
    """For example `float32[3,784]`, `int64[?]`, or `string` if even the rank is unknown."""
    if shape is None or dtype == HANDLE:
        return dtype_name(dtype)
    return f"{dtype_name(dtype)}[{','.join('?' if size < 0 else str(size) for size in shape)}]"


def fits(shape: Sequence[int], declared: Sequence[int] | None) -> bool:
    """Whether `shape` is one of those that a partly known shape allows."""
    if declared is None:
        return True
    return len(shape) == len(declared) and all(want in (-1, got) for got, want in zip(shape, declared, strict=True))


def string_scalar(value: bytes) -> Tensor:
    return np.array(value, STRING)


def strings(values: Iterable[bytes], shape: Sequence[int] = (-1,)) -> Tensor:
    return np.fromiter(values, STRING).reshape(shape)


def as_tensor(value: npt.ArrayLike) -> Tensor:
    """A user's array-like in native byte order, with any text as UTF-8 `bytes`."""
    array = np.asarray(value)
    if array.dtype.kind not in "OSUT":
        return array.astype(array.dtype.newbyteorder("="), copy=False)
    items = np.asarray(value, STRING).ravel().tolist()
    if not all(isinstance(item, str | bytes) for item in items):
        raise ValueError("it holds Python objects that are neither numbers of one type nor strings")
    return strings((item.encode() if isinstance(item, str) else bytes(item) for item in items), array.shape)


def shape_from_proto(proto: tensor_pb2.Shape) -> Shape | None:
    if len(proto.dimensions) > MAX_RANK:
        raise ValueError(f"a shape has more than {MAX_RANK} dimensions")
    return None if proto.unknown_rank else tuple(dimension.size for dimension in proto.dimensions)


def shape_to_proto(shape: Sequence[int]) -> tensor_pb2.Shape:
    return tensor_pb2.Shape(dimensions=[{"size": size} for size in shape])


def read_values(proto: tensor_pb2.Tensor, dtype: DType) -> Tensor:
    """The typed list of `proto`, flat. The result may be read-only."""
    if dtype == STRING:
        return strings(proto.strings)
    if dtype.name in PACKED_FIELDS:
        return np.frombuffer(b"".join(getattr(proto, PACKED_FIELDS[dtype.name])), dtype)
    if is_half(dtype):
        return np.array(proto.half_bits, np.int32).astype(np.uint16).view(dtype)
    return np.array(getattr(proto, _LIST_FIELDS.get(dtype.name, "small_ints"))).astype(dtype)


def write_values(proto: tensor_pb2.Tensor, tensor: Tensor) -> None:
    """Fills the typed list of `proto`."""
    if tensor.dtype == STRING:
        proto.strings.extend(tensor.ravel().tolist())
    elif tensor.dtype.name in PACKED_FIELDS:
        getattr(proto, PACKED_FIELDS[tensor.dtype.name]).append(tensor.tobytes())
    elif is_half(tensor.dtype):
        proto.half_bits.extend(tensor.ravel().view(np.uint16).tolist())
    else:
        getattr(proto, _LIST_FIELDS.get(tensor.dtype.name, "small_ints")).extend(tensor.ravel().tolist())


def tensor_from_proto(proto: tensor_pb2.Tensor, limits: Limits) -> Tensor:
    """Decodes a TensorProto. The result may be read-only. Raises ValueError if it is malformed."""
    dtype, shape = dtype_from_number(proto.dtype), shape_from_proto(proto.shape)
    if shape is None or min(shape, default=0) < 0 or dtype == HANDLE:
        raise ValueError(f"a tensor cannot be of type {describe(dtype, shape)}")
    size = math.prod(shape)
    if size * dtype.itemsize > limits.tensor_bytes:
        raise ValueError(f"a constant {limits.exceeded('tensor_bytes')}")
    if proto.content and dtype != STRING:
        return np.frombuffer(proto.content, dtype).reshape(shape)
    values = read_values(proto, dtype)
    if not size:
        return zeros(shape, dtype)
    if values.size > size:
        raise ValueError(f"a {describe(dtype, shape)} tensor lists {values.size} values")
    # TensorFlow leaves out a run of equal values at the end.
    if values.size <= 1:
        return np.broadcast_to(values.reshape(()) if values.size else zeros((), dtype), shape)
    return np.concatenate([values, np.repeat(values[-1:], size - values.size)]).reshape(shape)


def tensor_to_proto(tensor: Tensor) -> tensor_pb2.Tensor:
    proto = tensor_pb2.Tensor(dtype=dtype_number(tensor.dtype), shape=shape_to_proto(tensor.shape))
    write_values(proto, tensor)
    return proto


def zeros(shape: Sequence[int], dtype: DType) -> Tensor:
    """Zeros, or empty strings."""
    return np.full(shape, b"", STRING) if dtype == STRING else np.zeros(shape, dtype)
