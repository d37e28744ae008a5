"""Pseudorandom masks: a seed of 32 bytes, stretched by AES-CTR to a vector that is uniform below its modulus."""

import hashlib
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from fl_client.common.tensors import Tensor
from fl_client.secagg.vectors import BLOCK, VectorSpec, never_stop

_AES_BLOCK_SIZE = 16


def apply_masks(
    values: Tensor,
    name: str,
    spec: VectorSpec,
    *,
    session_id: bytes,
    add: Sequence[bytes],
    subtract: Sequence[bytes],
    check_stop: Callable[[], None] = never_stop,
) -> None:
    """Adds the masks of some seeds to `values`, and subtracts those of others, in place and modulo the modulus.

    `values` is a flat uint64 array of values below the modulus.
    """
    # Unsigned sums have the most room, so we only ever add: x - s + a is -(-x + s) + a.
    for seeds in (subtract, add):
        np.subtract(spec.modulus, values, out=values, where=values > 0)
        _add_masks(values, [_stream_key(seed, session_id, name, spec) for seed in seeds], spec, check_stop)


def _add_masks(values: Tensor, keys: Sequence[bytes], spec: VectorSpec, check_stop: Callable[[], None]) -> None:
    # Reducing costs more than adding, so it waits until one more mask could overflow.
    masks_per_reduction = (1 << (64 - spec.bit_width)) - 1
    for number, key in enumerate(keys, 1):
        reduce = number % masks_per_reduction == 0 or number == len(keys)
        start = 0
        for samples in _samples(key, spec):
            check_stop()
            block = values[start : start + samples.size]
            block += samples
            if reduce:
                block -= block // spec.modulus * spec.modulus  # NumPy's // is faster than its %
            start += samples.size


def _stream_key(seed: bytes, session_id: bytes, name: str, spec: VectorSpec) -> bytes:
    bit_width = spec.bit_width.to_bytes(4)
    info = session_id + bit_width + spec.length.to_bytes(4) + name.encode()
    return hashlib.sha256(bit_width + seed + b"\x02" + len(info).to_bytes(4) + info).digest()


def _samples(key: bytes, spec: VectorSpec) -> Iterator[Tensor]:
    """One mask, block by block, before it is reduced.

    A sample is the low `bit_width` bits of as few big-endian bytes as hold them. The smallest are rejected, which
    leaves `modulus` consecutive integers, and so each residue once.
    """
    sample_size = (spec.bit_width + 7) // 8
    least = (1 << spec.bit_width) - spec.modulus
    count = min(BLOCK, spec.length)
    zeros = bytes(count * sample_size)

    # NumPy has no integers of 3, 5, 6 or 7 bytes. So we read overlapping words, each of which ends with its sample.
    word = np.dtype(np.uint32 if sample_size <= 4 else np.uint64)
    margin = word.itemsize - sample_size
    buffer = bytearray(margin + len(zeros) + _AES_BLOCK_SIZE)  # the cipher asks for room to spare
    words = np.ndarray(count, word.newbyteorder(">"), buffer, strides=sample_size)

    stream = Cipher(algorithms.AES(key), modes.CTR(bytes(_AES_BLOCK_SIZE))).encryptor()
    missing = spec.length
    while missing > 0:
        stream.update_into(zeros, memoryview(buffer)[margin:])
        samples = words.astype(word)
        samples &= (1 << spec.bit_width) - 1
        if least:
            samples = samples.compress(samples >= least)
        yield samples[:missing]
        missing -= samples.size
