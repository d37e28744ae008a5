"""Seeded random shapes, attributes and tensors."""

import numpy as np

from fl_client.common.tensors import strings

WORDS = [b"", b"a", b"Tea  time", b" x,y;;z ", "Grüße ÀÖ 日本".encode(), b"nul\0", b"42", b"AB cd EF"]


class Draw:
    """Shapes and attributes are drawn once; each input's values are drawn again for every call."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def input(self, sample):
        """Makes an input of a function that draws its value."""
        raise NotImplementedError

    def choice(self, *options):
        return options[self.rng.integers(len(options))]

    def flag(self):
        return self.choice(False, True)

    def size(self, low=1, high=4):
        return int(self.rng.integers(low, high + 1))

    def shape(self, rank=None, *, min_rank=0, empty=True):
        sizes = [self.size() for _ in range(self.size(min_rank, 3) if rank is None else rank)]
        if empty and sizes and self.rng.random() < 0.15:
            sizes[self.rng.integers(len(sizes))] = 0
        return sizes

    def broadcastable(self, shape):
        return [self.choice(size, size, 1) for size in shape[self.size(0, len(shape)) :]]

    def axis(self, shape):
        return self.size(-len(shape), len(shape) - 1)

    def axes(self, shape):
        return np.array([a - self.choice(0, len(shape)) for a in range(len(shape)) if self.flag()], np.int32)

    def floats(self, shape=None, dtype=np.float32, *, ties=False, special=False, scale=2):
        shape = self.shape() if shape is None else shape

        def sample():
            values = self.rng.normal(size=shape) * scale
            values = np.round(values) / 2 if ties else values
            odd = self.rng.choice([np.nan, np.inf, -np.inf, 0.0], shape)
            return np.where((self.rng.random(shape) < 0.2) & special, odd, values).astype(dtype)

        return self.input(sample)

    def positive(self, shape):
        return self.input(lambda: self.rng.uniform(0.1, 3, shape).astype(np.float32))

    def ints(self, shape=None, low=-5, high=6, dtype=np.int32):
        shape = self.shape() if shape is None else shape
        return self.input(lambda: np.asarray(self.rng.integers(low, high, shape), dtype))

    def nonzero(self, shape, dtype):
        return self.input(lambda: np.asarray(self.rng.choice([-3, -2, 1, 2, 4], shape), dtype))

    def sorted_ints(self, count, high):
        return self.input(lambda: np.sort(self.rng.integers(0, high, count)).astype(np.int32))

    def bools(self, shape=None):
        shape = self.shape() if shape is None else shape
        return self.input(lambda: np.asarray(self.rng.random(shape) < 0.5))

    def texts(self, shape=None, options=WORDS):
        shape = self.shape() if shape is None else shape
        return self.input(
            lambda: strings((options[i] for i in np.ravel(self.rng.integers(len(options), size=shape))), shape)
        )

    def numeric(self):
        return self.choice(np.float32, np.float32, np.float64, np.int32, np.int64)

    def numbers(self, shape=None, dtype=None, **options):
        dtype = dtype or self.numeric()
        return self.floats(shape, dtype, **options) if np.dtype(dtype).kind == "f" else self.ints(shape, dtype=dtype)

    def anything(self, shape=None):
        return self.choice(self.numbers, self.numbers, self.bools, self.texts)(shape)

    def pair(self, dtype=None, **options):
        shape, dtype = self.shape(), dtype or self.numeric()
        shapes = self.choice([shape, self.broadcastable(shape)], [self.broadcastable(shape), shape])
        return [self.numbers(shape, dtype, **options) for shape in shapes]
