"""Hash buckets, with the same hashes as TensorFlow."""

import struct

import numpy as np

from fl_client.common.tensors import INT64, STRING, Tensor
from fl_client.runtime.kernels.farmhash import fingerprint64
from fl_client.runtime.kernels.registry import computes
from fl_client.runtime.kernels.text import each

_MASK = (1 << 64) - 1
_MURMUR_MULTIPLIER = 0xC6A4A7935BD1E995
_MURMUR_SEED = 0xDECAFCAFFE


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
