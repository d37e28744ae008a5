"""Hash buckets and feature crosses, with the same hashes as TensorFlow."""

import functools
import itertools
import math
import struct
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from fl_client.common.limits import Limits
from fl_client.common.tensors import INT64, STRING, DType, Tensor
from fl_client.runtime.kernels.farmhash import fingerprint64
from fl_client.runtime.kernels.registry import DATA, computes
from fl_client.runtime.kernels.text import each

_Combination: TypeAlias = tuple[bytes | int, ...]
_MASK = (1 << 64) - 1
_MURMUR_MULTIPLIER = 0xC6A4A7935BD1E995
_MURMUR_SEED = 0xDECAFCAFFE
_BYTES_OF_AN_ENTRY = 128
"""What a row or a combination of a cross takes, as Python's objects."""


def _murmur64(data: bytes) -> int:
    """MurmurHash64A."""
    whole = len(data) // 8
    state = (_MURMUR_SEED ^ len(data) * _MURMUR_MULTIPLIER) & _MASK
    for word in struct.unpack_from(f"<{whole}Q", data):
        mixed = word * _MURMUR_MULTIPLIER & _MASK
        state = (state ^ (mixed ^ mixed >> 47) * _MURMUR_MULTIPLIER) * _MURMUR_MULTIPLIER & _MASK
    if tail := data[8 * whole :]:
        state = (state ^ int.from_bytes(tail, "little")) * _MURMUR_MULTIPLIER & _MASK
    state = (state ^ state >> 47) * _MURMUR_MULTIPLIER & _MASK
    return state ^ state >> 47


@computes("StringToHashBucketFast", takes=["num_buckets"])
def fast_hash_bucket(x: Tensor, *, num_buckets: int) -> Tensor:
    return each(lambda text: fingerprint64(text) % num_buckets, x, dtype=INT64)


@computes("StringToHashBucket", takes=["num_buckets"])
def legacy_hash_bucket(x: Tensor, *, num_buckets: int) -> Tensor:
    return each(lambda text: _murmur64(text) % num_buckets, x, dtype=INT64)


@computes("StringToHashBucketStrong", takes=["num_buckets", "key"])
def strong_hash_bucket(x: Tensor, *, num_buckets: int, key: tuple[int, int]) -> Tensor:
    from siphash24 import siphash24

    secret = struct.pack("<2q", *key)
    return each(
        lambda text: int.from_bytes(siphash24(text, key=secret).digest(), "little") % num_buckets, x, dtype=INT64
    )


@computes("Fingerprint")
def fingerprint(x: Tensor, _method: Tensor) -> Tensor:
    """Eight bytes for each row. A row of several strings hashes the strings' own fingerprints."""
    rows = x.reshape(len(x), x.size // max(len(x), 1))
    if x.dtype == STRING:
        rows = each(fingerprint64, rows, dtype=np.dtype("<u8"))
    if x.dtype != STRING or x.ndim > 1:
        rows = np.array([fingerprint64(row.tobytes()) for row in rows], "<u8")
    return rows.reshape(-1, 1).view(np.uint8)


def _joined_fingerprints(first: int, second: int) -> int:
    def scrambled(word: int) -> int:
        word = word * _MURMUR_MULTIPLIER & _MASK
        return word ^ word >> 47

    state = first ^ _MURMUR_MULTIPLIER ^ scrambled(second) * _MURMUR_MULTIPLIER
    return scrambled(scrambled(state))


def _cross(
    inputs: Sequence[Tensor], sparse_count: int, combine: Callable[[_Combination], Any], dtype: DType, limits: Limits
) -> tuple[Tensor, Tensor, Tensor]:
    """For each row, every combination of one value from each column: first the sparse ones, then the dense."""
    indices, values, shapes = (inputs[part * sparse_count : (part + 1) * sparse_count] for part in range(3))
    dense = inputs[3 * sparse_count :]
    row_count = int(shapes[0][0]) if sparse_count else len(dense[0])
    limits.check_tensor(row_count * _BYTES_OF_AN_ENTRY)
    starts = (at[:, 0].searchsorted(np.arange(1, row_count)) for at in indices)
    rows = list(zip(*map(np.split, values, starts), *dense, strict=True)) if row_count else []
    counts = [math.prod(map(len, row)) for row in rows]
    limits.check_tensor(sum(counts) * _BYTES_OF_AN_ENTRY)
    combinations = (combination for row in rows for combination in itertools.product(*(x.tolist() for x in row)))
    crossed = np.fromiter(map(combine, combinations), dtype)
    places = np.array([(row, column) for row, count in enumerate(counts) for column in range(count)], INT64)
    return places.reshape(-1, 2), crossed, np.array([row_count, max(counts, default=0)], INT64)


def _joined(separator: bytes, combination: _Combination) -> bytes:
    return separator.join(x if isinstance(x, bytes) else b"%d" % x for x in combination)


@computes(
    "SparseCross", shaped_by=DATA, takes=["N", "hashed_output", "num_buckets", "hash_key", "limits"], returns_many=True
)
def cross(
    *inputs: Tensor, N: int, hashed_output: bool, num_buckets: int, hash_key: int, limits: Limits
) -> tuple[Tensor, Tensor, Tensor]:
    def hashed(combination: _Combination) -> int:
        words = (fingerprint64(x) if isinstance(x, bytes) else x & _MASK for x in combination)
        return functools.reduce(_joined_fingerprints, words, hash_key & _MASK) % (num_buckets or _MASK >> 1)

    if hashed_output:
        return _cross(inputs, N, hashed, INT64, limits)
    return _cross(inputs, N, functools.partial(_joined, b"_X_"), STRING, limits)


@computes("SparseCrossV2", shaped_by=DATA, takes=["N", "limits"], returns_many=True)
def cross_with_separator(*inputs: Tensor, N: int, limits: Limits) -> tuple[Tensor, Tensor, Tensor]:
    return _cross(inputs[:-1], N, functools.partial(_joined, inputs[-1].item()), STRING, limits)
