"""Philox 4x32-10, the counter-based generator behind TensorFlow's random ops.

Drawing the very same numbers makes dropout and shuffling agree with Google's runtime.
"""

import os
from collections.abc import Iterator
from typing import Any

import attrs
import numpy as np

from fl_client.common.tensors import Tensor
from fl_client.runtime import native

_WORD = 0xFFFFFFFF
_LONG = (1 << 64) - 1
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_SEED_SCRAMBLING_KEY = 0x02461E29_3EC8F720


def _encrypt(low: Any, high: Any, key: int) -> tuple[Any, Any, Any, Any]:
    """Four random words for a 128-bit counter, whose halves are ints or uint64 arrays."""
    a, b, c, d = low & _WORD, low >> 32, high & _WORD, high >> 32
    key0, key1 = key & _WORD, key >> 32
    for _ in range(10):
        first, second = a * _MULTIPLIERS[0], c * _MULTIPLIERS[1]
        a, b, c, d = (second >> 32) ^ b ^ key0, second & _WORD, (first >> 32) ^ d ^ key1, first & _WORD
        key0, key1 = (key0 + _KEY_STEPS[0]) & _WORD, (key1 + _KEY_STEPS[1]) & _WORD
    return a, b, c, d


@attrs.define
class Philox:
    key: int
    counter: int

    @classmethod
    def from_op_seeds(cls, seed: int, seed2: int) -> "Philox":
        """Two zeros ask for an unpredictable stream."""
        if seed == seed2 == 0:
            seed, seed2 = (int.from_bytes(os.urandom(8), "little") for _ in range(2))
        return cls(seed & _LONG, (seed2 & _LONG) << 64)

    @classmethod
    def from_stateless_seed(cls, seed: Tensor) -> "Philox":
        low, high = seed.tolist()
        a, b, c, d = _encrypt(low & _LONG, high & _LONG, _SEED_SCRAMBLING_KEY)
        return cls(a | b << 32, (c | d << 32) << 64)

    @classmethod
    def from_tensors(cls, key: Tensor, counter: Tensor) -> "Philox":
        low, high = counter.tolist()[:2]
        return cls(key.item(), low | high << 64)

    def as_tensors(self) -> tuple[Tensor, Tensor]:
        return np.array([self.key], np.uint64), np.array([self.counter & _LONG, self.counter >> 64], np.uint64)

    def reserve(self, blocks: int) -> "Philox":
        """A generator for the next `blocks` blocks, which this one then skips."""
        reserved = Philox(self.key, self.counter)
        self.counter += blocks
        return reserved

    def blocks(self, offsets: Tensor) -> Tensor:
        """Four uint32 words for each offset from the counter, in a new last dimension."""
        start = np.uint64(self.counter & _LONG)
        low = offsets.astype(np.uint64) + start
        high = np.uint64(self.counter >> 64 & _LONG) + (low < start)
        return np.stack(_encrypt(low, high, self.key), -1).astype(np.uint32)

    def words(self, count: int) -> Tensor:
        if not native.draws_in_c.get():
            return self.blocks(np.arange(-(-count // 4))).ravel()[:count]
        words = np.empty(-(-count // 4) * 4, np.uint32)
        native.module.fill_random_words(words, self.key, self.counter & _LONG, self.counter >> 64 & _LONG)
        return words[:count]

    def __iter__(self) -> Iterator[int]:
        """The endless stream, word by word."""
        while True:
            yield from self.reserve(256).words(1024).tolist()
