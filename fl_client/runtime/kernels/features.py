"""Turns one feature of a batch of examples into arrays.

A column holds the serialized Feature of each example, or None where it is absent.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from fl_client.checkpoints.encoding import field_header
from fl_client.common.errors import KernelError
from fl_client.common.tensors import FLOAT32, INT64, STRING, DType, Shape, Tensor, dtype_name
from fl_client.proto.example_pb2 import Feature

Column: TypeAlias = Sequence[bytes | None]

_KINDS = {FLOAT32: "floats", INT64: "ints", STRING: "strings"}
_FLOATS_FIELD, _INTS_FIELD = Feature.FLOATS_FIELD_NUMBER, Feature.INTS_FIELD_NUMBER
_DTYPES = {kind: dtype for dtype, kind in _KINDS.items()}


def values_of(serialized: bytes | None, key: str, dtype: DType) -> Sequence[Any] | None:
    """A feature's values; None if it is absent or of no kind."""
    if not serialized:
        return None
    feature = Feature.FromString(serialized)
    kind = feature.WhichOneof("kind")
    if kind is None:
        return None
    if kind != _KINDS[dtype]:
        raise KernelError(f"feature {key!r} holds {dtype_name(_DTYPES[kind])}, but the plan parses {dtype_name(dtype)}")
    return getattr(feature, kind).values


@functools.lru_cache(maxsize=256)
def _packed_header(field: int, size: int) -> bytes:
    inner = field_header(1, size)
    return field_header(field, len(inner) + size) + inner


def _packed_payloads(column: Column, field: int, size: int) -> bytearray | None:
    """The features' bytes, joined, if each is one packed list of `size` bytes."""
    header = _packed_header(field, size)
    start, end = len(header), len(header) + size
    payloads = [raw[start:] for raw in column if raw and len(raw) == end and raw.startswith(header)]
    return bytearray().join(payloads) if len(payloads) == len(column) else None


def fixed_length(column: Column, key: str, shape: Shape, default: Tensor) -> Tensor:
    """A feature of one shape in every example. An empty `default` makes the feature required."""
    count, dtype = math.prod(shape), default.dtype
    # Packed floats, and integers below 128, are already an array: only a header is in the way.
    if dtype == FLOAT32 and (packed := _packed_payloads(column, _FLOATS_FIELD, 4 * count)):
        return np.ndarray((len(column), *shape), dtype, packed)
    if dtype == INT64 and (packed := _packed_payloads(column, _INTS_FIELD, count)) and packed.isascii():
        return np.ndarray((len(column), *shape), np.uint8, packed).astype(dtype)
    flat: list[Any] = []
    for serialized in column:
        values = values_of(serialized, key, dtype)
        if values is None:
            if count and not default.size:
                raise KernelError(f"an example lacks feature {key!r}, which has no default")
            values = default.ravel().tolist()
        if len(values) != count:
            raise KernelError(f"feature {key!r} has {len(values)} values, but the plan parses {count}")
        flat += values[:]
    return np.fromiter(flat, dtype, len(flat)).reshape(len(column), *shape)


def ragged(column: Column, key: str, dtype: DType) -> tuple[Tensor, Tensor]:
    """All the values, and how many each example has."""
    rows = [values_of(serialized, key, dtype) or () for serialized in column]
    return np.fromiter(itertools.chain(*rows), dtype), np.fromiter(map(len, rows), INT64, len(rows))


def pad_rows(values: Tensor, lengths: Tensor, filler: Tensor) -> Tensor:
    """Rows of the given lengths, cut from `values` and padded to the longest."""
    present = np.arange(lengths.max(initial=0)) < lengths[:, None]
    result = np.full(present.shape + values.shape[1:], filler, values.dtype)
    result[present] = values
    return result


def padded(column: Column, key: str, shape: Shape, default: Tensor) -> Tensor:
    """A feature whose first dimension varies; `default` is the padding."""
    values, lengths = ragged(column, key, default.dtype)
    step = math.prod(shape[1:])
    if (lengths % step).any():
        raise KernelError(f"the number of values of feature {key!r} is not a multiple of {step}")
    return pad_rows(values.reshape(-1, *shape[1:]), lengths // step, default.reshape(()))


def row_splits(lengths: Tensor, dtype: DType) -> Tensor:
    return np.concatenate([[0], np.cumsum(lengths)]).astype(dtype)


def coordinates(lengths: Tensor) -> Tensor:
    """The row and column of each value in rows of the given lengths."""
    rows = np.repeat(np.arange(len(lengths)), lengths)
    return np.stack([rows, np.arange(len(rows)) - row_splits(lengths, INT64)[rows]], 1).astype(INT64)
