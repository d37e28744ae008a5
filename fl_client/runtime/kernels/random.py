"""Random ops, stateless and seeded."""

import itertools
import math
import time
from collections.abc import Callable, Hashable

import numpy as np

from fl_client.common.errors import KernelError
from fl_client.common.tensors import FLOAT32, DType, Tensor
from fl_client.runtime.context import RunContext
from fl_client.runtime.kernels.philox import Philox
from fl_client.runtime.kernels.registry import acts, computes

_PHILOX_ALGORITHMS = (1, 3)  # by name, and as the CPU's automatic choice
_BLOCKS_RESERVED_PER_VALUE = 256
_TRUNCATION = 2.0


def _unit_interval(words: Tensor, dtype: DType) -> Tensor:
    """Random bits become the mantissa of a number in [1, 2). A double takes two words."""
    if dtype == np.float64:
        bits = (words[..., ::2] & 0xFFFFF).astype(np.uint64) << 32 | words[..., 1::2] | 1023 << 52
    elif dtype == np.float16:
        bits = (words & 0x3FF | 15 << 10).astype(np.uint16)
    else:
        bits = words & 0x7FFFFF | 127 << 23
    return bits.view(dtype) - 1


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
