"""Datasets that group elements into batches, and take batches apart."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from fl_client.common.errors import KernelError
from fl_client.common.tensors import STRING, Tensor, fits
from fl_client.datasets.iterator import DatasetIterator
from fl_client.runtime.context import RunContext
from fl_client.runtime.kernels.datasets import Dataset, Elements, dataset_op, map_, positive, rows_of
from fl_client.runtime.kernels.registry import Function, acts
from fl_client.runtime.kernels.slicing import Index

_Item = TypeVar("_Item")


def _groups(items: Iterator[_Item], size: Tensor, drop_remainder: Tensor | bool) -> Iterator[list[_Item]]:
    count, smallest = positive(size, "batch size"), size.item() if drop_remainder else 1
    remote = items.remote if isinstance(items, DatasetIterator) else None
    while True:
        if remote:
            remote.expect(count)
        if len(group := list(itertools.islice(items, count))) < smallest:
            return
        yield group


def _whole_batches(count: float, size: Tensor, *_: Any) -> float:
    return count * max(size.item(), 1)


def _stack(parts: Sequence[Tensor]) -> Tensor:
    if len({part.shape for part in parts}) > 1:
        raise KernelError("a batch has elements of different shapes; pad them")
    return np.stack(parts)


@dataset_op("BatchDatasetV2", "BatchDataset", demand=_whole_batches)
def batch(source: Dataset, size: Tensor, drop_remainder: Tensor | bool = False) -> Elements:
    if source.open_examples is not None:
        with contextlib.closing(source.open_examples()) as examples:
            for serialized in _groups(examples, size, drop_remainder):
                yield (np.fromiter(serialized, STRING, len(serialized)),)
        return
    with source.open() as elements:
        for group in _groups(elements, size, drop_remainder):
            yield tuple(map(_stack, zip(*group, strict=True)))


@acts("ParallelBatchDataset")
def parallel_batch(source: Dataset, size: Tensor, _parallelism: Tensor, drop_remainder: Tensor) -> Dataset:
    return batch(source, size, drop_remainder)


@acts("MapAndBatchDataset", takes=["f"])
def map_and_batch(source: Dataset, *inputs: Any, f: Function) -> Dataset:
    *captured, size, _parallelism, drop_remainder = inputs
    return batch(map_(source, *captured, f=f), size, drop_remainder)


def _pad_and_stack(parts: Sequence[Tensor], wanted: Tensor, value: Tensor) -> Tensor:
    sizes = wanted.tolist()
    if not all(fits(part.shape, [-1] * len(sizes)) for part in parts):
        raise KernelError(f"an element to pad does not have rank {len(sizes)}")
    largest = [max(extents) for extents in zip(*(part.shape for part in parts), strict=True)]
    if any(0 <= size < extent for size, extent in zip(sizes, largest, strict=True)):
        raise KernelError(f"an element is larger than the padded shape {sizes}")
    result = np.full((len(parts), *map(max, sizes, largest)), value, value.dtype)
    for row, part in enumerate(parts):
        corner: Index = (row, *map(slice, part.shape), ...)
        result[corner] = part
    return result


@dataset_op("PaddedBatchDatasetV2", demand=_whole_batches)
def padded_batch(source: Dataset, size: Tensor, *inputs: Tensor) -> Elements:
    width = len(inputs) // 2
    shapes, values, drop_remainder = inputs[:width], inputs[width:-1], inputs[-1]
    with source.open() as elements:
        for group in _groups(elements, size, drop_remainder):
            yield tuple(map(_pad_and_stack, zip(*group, strict=True), shapes, values))


@dataset_op("UnbatchDataset", takes=["run"])
def unbatch(source: Dataset, *, run: RunContext) -> Elements:
    with source.open() as elements:
        for element in elements:
            yield from rows_of(element, run)
