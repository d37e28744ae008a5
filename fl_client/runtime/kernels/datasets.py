"""Input pipelines. A dataset is a recipe for a generator, so nothing is read ahead of demand."""

import collections
import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any, ParamSpec, TypeAlias

import attrs
import numpy as np

from fl_client.common.errors import KernelError
from fl_client.common.limits import Limits
from fl_client.common.tensors import DType, Tensor, string_scalar
from fl_client.datasets import registry as providers
from fl_client.datasets.iterator import DatasetIterator
from fl_client.datasets.provider import parse_selector
from fl_client.runtime.context import RunContext
from fl_client.runtime.kernels.control import is_true
from fl_client.runtime.kernels.handle import Handle
from fl_client.runtime.kernels.philox import Philox
from fl_client.runtime.kernels.registry import Function, acts, views
from fl_client.runtime.sizes import POINTER_BYTES

Element: TypeAlias = tuple[Any, ...]
Elements: TypeAlias = Generator[Element, None, None]
_Arguments = ParamSpec("_Arguments")


@attrs.frozen(eq=False)
class Dataset(Handle):
    start: Callable[[], Elements]
    open_examples: Callable[[], DatasetIterator] | None = None
    """For the host's examples: a way to read them as plain bytes, without an array for each."""
    with_demand: "Callable[[float], Dataset] | None" = None

    def sure_to_give(self, count: float) -> "Dataset":
        """The same dataset, for a reader that will take `count` elements from each pass, or all if there are fewer.

        An isolated run can then fetch many examples at a time, and still none that it would not have read.
        """
        return self.with_demand(count) if self.with_demand else self

    def open(self) -> contextlib.closing[Elements]:
        """A pass over the elements. Leaving the block closes everything upstream."""
        return contextlib.closing(self.start())


def dataset_op(
    *names: str, takes: Sequence[str] = (), demand: Callable[..., float] | None = None
) -> Callable[[Callable[_Arguments, Elements]], Callable[_Arguments, Dataset]]:
    """Registers a generator function as the op that makes a dataset of it.

    `demand` tells, from a count and the other inputs, how many elements of the first input that many take at least.
    """

    def register(generate: Callable[_Arguments, Elements]) -> Callable[_Arguments, Dataset]:
        @functools.wraps(generate)
        def make(*inputs: _Arguments.args, **attributes: _Arguments.kwargs) -> Dataset:
            def with_demand(count: float) -> Dataset:
                source: Any = inputs[0]
                assert demand is not None
                sure: Any = (source.sure_to_give(demand(count, *inputs[1:])), *inputs[1:])
                return Dataset(functools.partial(generate, *sure, **attributes))

            return Dataset(functools.partial(generate, *inputs, **attributes), with_demand=demand and with_demand)

        return acts(*names, takes=takes)(make)

    return register


def as_many(count: float, *_: Any) -> float:
    return count


def positive(count: Tensor, what: str) -> int:
    if count.item() <= 0:
        raise KernelError(f"the {what} must be positive")
    return count.item()


def _limit(count: Tensor) -> int | None:
    return None if count.item() < 0 else count.item()


def _of_elements(elements: Iterable[Element]) -> Dataset:
    return Dataset(lambda: (element for element in elements))


def rows_of(element: Element, run: RunContext) -> Elements:
    if any(part.ndim == 0 or len(part) != len(element[0]) for part in element):
        raise KernelError("the parts of an element must agree in their first dimension")
    for row in range(len(element[0])):
        run.check_stop()
        yield tuple(part[row, ...] for part in element)


@acts("ExternalDataset")
def external_dataset(token: Tensor, selector: Tensor) -> Dataset:
    provider, parsed = providers.resolve(token.item()), parse_selector(selector.item())

    def with_demand(count: float) -> Dataset:
        def open_examples() -> DatasetIterator:
            examples = provider.open(parsed)
            if examples.remote:
                examples.remote.expect(count)
            return examples

        def start() -> Elements:
            with contextlib.closing(open_examples()) as examples:
                for example in examples:
                    yield (string_scalar(example),)

        return Dataset(start, open_examples)

    return attrs.evolve(with_demand(0), with_demand=with_demand)


@dataset_op("TensorDataset")
def from_tensors(*element: Any) -> Elements:
    yield element


@dataset_op("TensorSliceDataset", takes=["run"])
def from_slices(*element: Tensor, run: RunContext) -> Elements:
    yield from rows_of(element, run)


@dataset_op("RangeDataset", takes=["output_types", "run"])
def from_range(start: Tensor, stop: Tensor, step: Tensor, *, output_types: tuple[DType], run: RunContext) -> Elements:
    for number in range(start.item(), stop.item(), step.item()):
        run.check_stop()
        yield (np.array(number, output_types[0]),)


@views(
    *("PrefetchDataset", "OptionsDataset", "OptimizeDataset", "OptimizeDatasetV2", "ModelDataset", "FinalizeDataset"),
    *("MaxIntraOpParallelismDataset", "PrivateThreadPoolDataset", "AssertCardinalityDataset", "RewriteDataset"),
)
def unchanged(source: Dataset, *_: Any) -> Dataset:
    """Ignores the ops that tune how elements are produced, not which. Prefetching would read unasked."""
    return source


@acts("DummySeedGenerator", "DummyMemoryCache", "DummyIterationCounter")
def unused_resource() -> Handle:
    return Handle()


@dataset_op("MapDataset", takes=["f"], demand=as_many)
def map_(source: Dataset, *captured: Any, f: Function) -> Elements:
    with source.open() as elements:
        for element in elements:
            yield f(*element, *captured)


@acts("ParallelMapDataset", "ParallelMapDatasetV2", takes=["f"])
def parallel_map(source: Dataset, *captured_and_parallelism: Any, f: Function) -> Dataset:
    return map_(source, *captured_and_parallelism[:-1], f=f)


@dataset_op("FilterDataset", takes=["predicate"], demand=as_many)
def filter_(source: Dataset, *captured: Any, predicate: Function) -> Elements:
    with source.open() as elements:
        yield from (element for element in elements if is_true(*predicate(*element, *captured)))


@dataset_op("TakeWhileDataset", takes=["predicate"])
def take_while(source: Dataset, *captured: Any, predicate: Function) -> Elements:
    with source.open() as elements:
        yield from itertools.takewhile(lambda element: is_true(*predicate(*element, *captured)), elements)


@dataset_op("FlatMapDataset", takes=["f"])
def flat_map(source: Dataset, *captured: Any, f: Function) -> Elements:
    with source.open() as elements:
        for element in elements:
            yield from f(*element, *captured)[0].start()


@dataset_op("InterleaveDataset", takes=["limits", "f"])
def interleave(source: Dataset, *inputs: Any, f: Function, limits: Limits) -> Elements:
    *captured, cycle_length, block_length = inputs
    block = positive(block_length, "block length")
    limits.check_tensor(cycle_length.item() * POINTER_BYTES)
    slots: list[Elements | None] = [None] * max(cycle_length.item(), 1)
    with source.open() as elements:
        try:
            exhausted = False
            for turn in itertools.cycle(range(len(slots))):
                if slots[turn] is None and (element := next(elements, None)) is not None:
                    slots[turn] = f(*element, *captured)[0].start()
                elif slots[turn] is None:
                    exhausted = True
                if exhausted and not any(slots):
                    return
                taken = 0
                for taken, inner in enumerate(itertools.islice(slots[turn] or (), block), 1):  # noqa: B007
                    yield inner
                if taken < block:
                    slots[turn] = None
        finally:
            for unfinished in filter(None, slots):
                unfinished.close()


@acts("ParallelInterleaveDatasetV4", takes=["limits", "f"])
def parallel_interleave(source: Dataset, *inputs: Any, f: Function, limits: Limits) -> Dataset:
    return interleave(source, *inputs[:-3], f=f, limits=limits)


@dataset_op("ScanDataset", takes=["f", "Tstate"])
def scan(source: Dataset, *inputs: Any, f: Function, Tstate: tuple[DType, ...]) -> Elements:
    state, captured = inputs[: len(Tstate)], inputs[len(Tstate) :]
    with source.open() as elements:
        for element in elements:
            results = f(*state, *element, *captured)
            state = results[: len(state)]
            yield results[len(state) :]


@dataset_op("TakeDataset", demand=lambda count, most: count if most.item() < 0 else min(count, most.item()))
def take(source: Dataset, count: Tensor) -> Elements:
    with source.open() as elements:
        yield from itertools.islice(elements, _limit(count))


@dataset_op("SkipDataset")
def skip(source: Dataset, count: Tensor) -> Elements:
    if count.item() >= 0:
        with source.open() as elements:
            yield from itertools.islice(elements, count.item(), None)


@dataset_op("ShardDataset")
def shard(source: Dataset, shards: Tensor, index: Tensor) -> Elements:
    with source.open() as elements:
        yield from itertools.islice(elements, index.item(), None, positive(shards, "number of shards"))


@dataset_op("RepeatDataset", takes=["run"], demand=lambda count, _: count if count == math.inf else 0)
def repeat(source: Dataset, count: Tensor, *, run: RunContext) -> Elements:
    for _ in itertools.islice(itertools.count(), _limit(count)):
        run.check_stop()
        element = None
        with source.open() as elements:
            for element in elements:
                yield element
        if element is None and count.item() < 0:
            return


@dataset_op("ConcatenateDataset")
def concatenate(first: Dataset, second: Dataset) -> Elements:
    yield from first.start()
    yield from second.start()


@dataset_op("ZipDataset")
def zip_(*sources: Dataset) -> Elements:
    with contextlib.ExitStack() as stack:
        for elements in zip(*(stack.enter_context(source.open()) for source in sources), strict=False):
            yield tuple(itertools.chain(*elements))


@acts("CacheDataset", "CacheDatasetV2")
def cache(source: Dataset, *_: Any) -> Dataset:
    """Caches in memory, so that examples never reach a file. Only a complete pass is kept."""
    complete: list[Element] | None = None

    def start() -> Elements:
        nonlocal complete
        if complete is not None:
            yield from complete
            return
        seen = []
        with source.open() as elements:
            for element in elements:
                seen.append(element)
                yield element
        complete = seen

    return Dataset(start)


@acts("ShuffleDataset", "ShuffleDatasetV3", takes=["reshuffle_each_iteration"])
def shuffle(
    source: Dataset, buffer_size: Tensor, seed: Tensor, seed2: Tensor, *_: Handle, reshuffle_each_iteration: bool = True
) -> Dataset:
    """Draws as TensorFlow does, so that a seeded plan sees the same order."""
    capacity = None if buffer_size.item() == -2 else positive(buffer_size, "buffer size")  # -2: everything
    master = Philox.from_op_seeds(seed.item(), seed2.item())
    epoch_seeds = iter(attrs.evolve(master))

    def start(source: Dataset) -> Elements:
        if reshuffle_each_iteration:
            words = iter(Philox.from_op_seeds(next(epoch_seeds), next(epoch_seeds)))
        else:
            words = iter(attrs.evolve(master))
        with source.open() as elements:
            buffer = collections.deque(itertools.islice(elements, capacity))
            while buffer:
                chosen = next(words) % len(buffer)
                buffer[0], buffer[chosen] = buffer[chosen], buffer[0]
                yield buffer.popleft()
                buffer.extend(itertools.islice(elements, 1))

    def with_demand(count: float) -> Dataset:
        return Dataset(functools.partial(start, source.sure_to_give(count)))

    return Dataset(functools.partial(start, source), with_demand=with_demand)


def _as_datasets(window: Iterable[Element]) -> Element:
    """One dataset for each part of the elements."""
    return tuple(_of_elements([(part,) for part in column]) for column in zip(*window, strict=True))


@dataset_op("WindowDataset")
def window(source: Dataset, size: Tensor, shift: Tensor, stride: Tensor, drop_remainder: Tensor) -> Elements:
    step, advance = positive(stride, "stride"), positive(shift, "shift")
    span = (positive(size, "window size") - 1) * step + 1
    held: list[Element] = []
    with source.open() as elements:
        while True:
            held += itertools.islice(elements, span - len(held))
            if not held or (len(held) < span and drop_remainder):
                return
            yield _as_datasets(held[::step])
            collections.deque(itertools.islice(elements, max(advance - len(held), 0)), maxlen=0)
            del held[:advance]


@dataset_op(
    "GroupByWindowDataset",
    takes=["key_func", "reduce_func", "window_size_func", "Tkey_func_other_arguments", "Treduce_func_other_arguments"],
)
def group_by_window(
    source: Dataset,
    *captured: Any,
    key_func: Function,
    reduce_func: Function,
    window_size_func: Function,
    Tkey_func_other_arguments: tuple[DType, ...],
    Treduce_func_other_arguments: tuple[DType, ...],
) -> Elements:
    rest = iter(captured)
    for_key = list(itertools.islice(rest, len(Tkey_func_other_arguments)))
    for_reduce, for_size = list(itertools.islice(rest, len(Treduce_func_other_arguments))), list(rest)
    groups: dict[int, list[Element]] = collections.defaultdict(list)

    def flush(key: int) -> Elements:
        return reduce_func(np.array(key, np.int64), _of_elements(groups.pop(key)), *for_reduce)[0].start()

    with source.open() as elements:
        for element in elements:
            (key,) = key_func(*element, *for_key)
            groups[key.item()].append(element)
            if len(groups[key.item()]) >= window_size_func(key, *for_size)[0]:
                yield from flush(key.item())
    for leftover in sorted(groups):
        yield from flush(leftover)
