"""Random ops, stateless and seeded."""

import itertools
import math
import time
from collections.abc import Callable, Hashable

import numpy as np

from fl_client.common.errors import KernelError
from fl_client.common.tensors import FLOAT32, DType, Tensor, is_bfloat16
from fl_client.runtime.context import RunContext
from fl_client.runtime.kernels.philox import Philox
from fl_client.runtime.kernels.registry import acts, computes
from fl_client.runtime.kernels.searching import upper_bound

_PHILOX_ALGORITHMS = (1, 3)  # by name, and as the CPU's automatic choice
_BLOCKS_RESERVED_PER_VALUE = 256
_TRUNCATION = 2.0
_FLOAT64 = np.dtype(np.float64)


def _unit_interval(words: Tensor, dtype: DType) -> Tensor:
    """Random bits become the mantissa of a number in [1, 2). A double takes two words. They may be overwritten."""
    if dtype == np.float64:
        bits = (words[..., ::2] & 0xFFFFF).astype(np.uint64) << 32 | words[..., 1::2] | 1023 << 52
    elif dtype == np.float16:
        bits = (words & 0x3FF | 15 << 10).astype(np.uint16)
    elif is_bfloat16(dtype):
        return _unit_interval(words << 16, FLOAT32).astype(dtype)  # the upper half of a float32
    else:
        bits = words  # in place, since dropout draws megabytes in each step
        bits &= 0x7FFFFF
        bits |= 127 << 23
    numbers = bits.view(dtype)
    numbers -= 1
    return numbers


def _box_muller(words: Tensor, dtype: DType) -> Tensor:
    uniform = _unit_interval(words, np.promote_types(dtype, np.float32))
    radius, angle = np.sqrt(-2 * np.log(np.maximum(uniform[..., ::2], 1e-7))), 2 * math.pi * uniform[..., 1::2]
    return np.stack([np.sin(angle) * radius, np.cos(angle) * radius], -1).reshape(uniform.shape)


def _words_for(generator: Philox, count: int, dtype: DType) -> Tensor:
    return generator.words(count * (2 if dtype.itemsize == 8 else 1))


def _uniform(generator: Philox, count: int, dtype: DType) -> Tensor:
    return _unit_interval(_words_for(generator, count, dtype), dtype)


def _normal(generator: Philox, count: int, dtype: DType) -> Tensor:
    return _box_muller(_words_for(generator, count + count % 2, dtype), dtype)[:count].astype(dtype)


def _truncated_normal(generator: Philox, count: int, dtype: DType) -> Tensor:
    """Each small group of values draws from a stretch of its own until enough lie within bounds."""
    group = 2 if dtype == np.float64 else 4
    starts = np.arange(-(-count // group))[:, None] * (group * _BLOCKS_RESERVED_PER_VALUE // 4)
    for blocks in itertools.count(4, 4):
        draws = _box_muller(generator.blocks(starts + np.arange(blocks)).reshape(len(starts), blocks * 4), dtype)
        accepted = np.abs(draws) < _TRUNCATION
        if (accepted.sum(1) >= group).all():
            break
    return draws[accepted & (accepted.cumsum(1) <= group)][:count].astype(dtype)


def _integers(generator: Philox, count: int, low: Tensor, high: Tensor) -> Tensor:
    if count and low.item() >= high.item():
        raise KernelError("the range of integers is empty")
    bits = _words_for(generator, count, low.dtype).view(f"<u{low.itemsize}")
    return (bits % max(high.item() - low.item(), 1)).astype(low.dtype) + low


def _keyed(key: Tensor, counter: Tensor, algorithm: Tensor) -> Philox:
    if algorithm.item() not in _PHILOX_ALGORITHMS:
        raise KernelError("only the Philox algorithm is supported")
    return Philox.from_tensors(key, counter)


def _stream(run: RunContext, site: Hashable, seed: int, seed2: int) -> Philox:
    return run.resource(("stream", site), lambda: Philox.from_op_seeds(seed, seed2))


def _count(shape: Tensor) -> int:
    return math.prod(shape.tolist())


def _register(stateful: str, stateless: str, draw: Callable[[Philox, int, DType], Tensor]) -> None:
    @acts(stateful, shaped_by=["shape"], takes=["dtype", "seed", "seed2", "contiguous_stream", "site", "run"])
    def from_stream(
        shape: Tensor,
        *,
        dtype: DType,
        seed: int = 0,
        seed2: int = 0,
        contiguous_stream: bool = False,
        site: Hashable,
        run: RunContext,
    ) -> Tensor:
        """TFLite's builtins go on where they stopped; TensorFlow's ops leave a gap."""
        count = _count(shape)
        blocks = -(-count // 4) if contiguous_stream else count * _BLOCKS_RESERVED_PER_VALUE
        return draw(_stream(run, site, seed, seed2).reserve(blocks), count, dtype).reshape(shape.tolist())

    @computes(stateless, shaped_by=["shape"], takes=["dtype"])
    def from_seed(shape: Tensor, seed: Tensor, *, dtype: DType = FLOAT32) -> Tensor:
        return draw(Philox.from_stateless_seed(seed), _count(shape), dtype).reshape(shape.tolist())

    @computes(f"{stateless}V2", shaped_by=["shape"], takes=["dtype"])
    def from_key(shape: Tensor, key: Tensor, counter: Tensor, algorithm: Tensor, *, dtype: DType = FLOAT32) -> Tensor:
        return draw(_keyed(key, counter, algorithm), _count(shape), dtype).reshape(shape.tolist())


_register("RandomUniform", "StatelessRandomUniform", _uniform)
_register("RandomStandardNormal", "StatelessRandomNormal", _normal)
_register("TruncatedNormal", "StatelessTruncatedNormal", _truncated_normal)


@acts("RandomUniformInt", shaped_by=["shape"], takes=["seed", "seed2", "site", "run"])
def random_integers(
    shape: Tensor, low: Tensor, high: Tensor, *, seed: int = 0, seed2: int = 0, site: Hashable, run: RunContext
) -> Tensor:
    generator = _stream(run, site, seed, seed2).reserve(_count(shape) * _BLOCKS_RESERVED_PER_VALUE)
    return _integers(generator, _count(shape), low, high).reshape(shape.tolist())


@computes("StatelessRandomUniformInt", shaped_by=["shape"])
def integers_from_seed(shape: Tensor, seed: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return _integers(Philox.from_stateless_seed(seed), _count(shape), low, high).reshape(shape.tolist())


@computes("StatelessRandomUniformIntV2", shaped_by=["shape"])
def integers_from_key(
    shape: Tensor, key: Tensor, counter: Tensor, algorithm: Tensor, low: Tensor, high: Tensor
) -> Tensor:
    return _integers(_keyed(key, counter, algorithm), _count(shape), low, high).reshape(shape.tolist())


class _Doubles:
    """Streams of doubles, which share their generators' blocks. A block gives two, and the second is used first."""

    def __init__(self, generator: Philox, offsets: Tensor, convert: Callable[[Tensor, DType], Tensor]) -> None:
        self._generator, self._offsets, self._convert = generator, offsets, convert
        self._spare = np.full(len(offsets), np.nan)

    def next(self, streams: Tensor) -> Tensor:
        values = self._spare[streams]
        is_empty = np.isnan(values)
        refilled = streams[is_empty]
        self._spare[streams] = np.nan
        pairs = self._convert(self._generator.blocks(self._offsets[refilled]), _FLOAT64)
        self._spare[refilled], values[is_empty] = pairs.T
        self._offsets[refilled] += 1
        return values


def _gamma(generator: Philox, shape: Tensor, alphas: Tensor) -> Tensor:
    """Marsaglia and Tsang's rejection method. Each value draws from a stretch of its own."""
    sizes = tuple(shape.tolist())
    if sizes[len(sizes) - alphas.ndim :] != alphas.shape:
        raise KernelError("the shape must end with that of alpha")
    alpha = np.repeat(alphas.astype(np.float64), _count(shape) // max(alphas.size, 1))
    offsets, result = np.arange(alpha.size) * _BLOCKS_RESERVED_PER_VALUE, np.full(alpha.size, np.nan)
    normal, uniform = _Doubles(generator, offsets, _box_muller), _Doubles(generator, offsets, _unit_interval)
    result[alpha == 1] = -np.log1p(-uniform.next(np.flatnonzero(alpha == 1)))
    scale = np.where(alpha < 1, alpha + 2 / 3, alpha - 1 / 3)
    while (pending := np.flatnonzero(np.isnan(result) & (scale > 0) & (scale < np.inf))).size:
        x = normal.next(pending)
        cube = (1 + x / (3 * np.sqrt(scale[pending]))) ** 3
        pending, x, cube = pending[cube > 0], x[cube > 0], cube[cube > 0]
        u = uniform.next(pending)
        accepted = (u < 1 - 0.0331 * x**4) | (np.log(u) < x * x / 2 + scale[pending] * (1 - cube + np.log(cube)))
        result[pending[accepted]] = (scale[pending] * cube)[accepted]
    result[alpha < 1] *= uniform.next(np.flatnonzero(alpha < 1)) ** (1 / alpha[alpha < 1])
    return result.reshape(alphas.size, alpha.size // max(alphas.size, 1)).T.astype(alphas.dtype).reshape(sizes)


@computes("StatelessRandomGammaV2", shaped_by=["shape"])
def gamma_from_seed(shape: Tensor, seed: Tensor, alphas: Tensor) -> Tensor:
    return _gamma(Philox.from_stateless_seed(seed), shape, alphas)


@computes("StatelessRandomGammaV3", shaped_by=["shape"])
def gamma_from_key(shape: Tensor, key: Tensor, counter: Tensor, algorithm: Tensor, alphas: Tensor) -> Tensor:
    return _gamma(_keyed(key, counter, algorithm), shape, alphas)


@computes("StatelessMultinomial", shaped_by=["count"], takes=["output_dtype"])
def categories_from_seed(logits: Tensor, count: Tensor, seed: Tensor, *, output_dtype: DType) -> Tensor:
    finite = np.where(np.isfinite(logits), logits, -np.inf).astype(np.float64)
    totals = np.exp(finite - finite.max(1, keepdims=True, initial=np.finfo(np.float64).min)).cumsum(1)
    draws = _uniform(Philox.from_stateless_seed(seed), len(logits) * count.item(), _FLOAT64)
    return upper_bound(totals, draws.reshape(len(logits), count.item()) * totals[:, -1:], out_type=output_dtype)


@computes("StatelessRandomGetKeyCounter", returns_many=True)
def key_and_counter(seed: Tensor) -> tuple[Tensor, Tensor]:
    return Philox.from_stateless_seed(seed).as_tensors()


@computes("StatelessRandomGetAlg")
def default_algorithm() -> Tensor:
    return np.array(_PHILOX_ALGORITHMS[0], np.int32)


@computes("StatelessRandomGetKeyCounterAlg", returns_many=True)
def key_counter_and_algorithm(seed: Tensor) -> tuple[Tensor, ...]:
    return (*key_and_counter(seed), default_algorithm())


@acts("Timestamp", shaped_by=())
def timestamp() -> Tensor:
    """Some plans seed their stateless ops with it."""
    return np.array(time.time())


def _shuffled(x: Tensor, generator: Philox) -> Tensor:
    order = list(range(len(x)))
    for position, word in enumerate(generator.words(len(x) - 1).tolist()):
        other = position + word % (len(x) - position)
        order[position], order[other] = order[other], order[position]
    return x[order]


@acts("RandomShuffle", shaped_by=(), takes=["seed", "seed2", "site", "run"])
def random_shuffle(x: Tensor, *, seed: int = 0, seed2: int = 0, site: Hashable, run: RunContext) -> Tensor:
    if x.size <= 1 or len(x) <= 1:
        return x
    return _shuffled(x, _stream(run, site, seed, seed2).reserve(-(-(len(x) - 1) // 4)))


@computes("StatelessShuffle")
def shuffle_from_key(x: Tensor, key: Tensor, counter: Tensor, algorithm: Tensor) -> Tensor:
    return np.array(x) if x.size <= 1 else _shuffled(x, _keyed(key, counter, algorithm))
