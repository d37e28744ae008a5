"""Ragged tensors: flat values, and row splits for each ragged dimension."""

import itertools
from collections.abc import Sequence

import attrs
import numpy as np

from fl_client.common.errors import KernelError
from fl_client.common.tensors import INT64, DType, Tensor, zeros
from fl_client.runtime.kernels import features, indexing, searching, shapes
from fl_client.runtime.kernels.registry import DATA, computes, views
from fl_client.runtime.kernels.slicing import Index
from fl_client.runtime.kernels.sparse import boxed


@attrs.frozen(eq=False)
class Ragged:
    splits: tuple[Tensor, ...]
    values: Tensor

    def __len__(self) -> int:
        return len(self.splits[0]) - 1 if self.splits else len(self.values)

    def row(self, number: int) -> "Ragged":
        start, end = self.splits[0][number : number + 2]
        inner = []
        for splits in self.splits[1:]:
            inner.append(splits[start : end + 1] - splits[start])
            start, end = splits[start], splits[end]
        return Ragged(tuple(inner), self.values[start:end])

    @classmethod
    def stack(cls, rows: Sequence["Ragged"], dtype: DType) -> "Ragged":
        levels = zip(*(row.splits for row in rows), strict=True)
        lengths = [np.array(list(map(len, rows))), *(np.concatenate(list(map(np.diff, level))) for level in levels)]
        splits = tuple(features.row_splits(counts, dtype) for counts in lengths)
        return cls(splits, np.concatenate([row.values for row in rows]))


def _coordinates(row_lengths: Sequence[Tensor]) -> Tensor:
    """The position of each flat value in the dense tensor."""
    indices = np.arange(len(row_lengths[0]), dtype=INT64)[:, None]
    for lengths in row_lengths:
        inner = features.coordinates(lengths)
        indices = np.concatenate([indices[inner[:, 0]], inner[:, 1:]], 1)
    return indices


def _bounding_shape(row_lengths: Sequence[Tensor], values: Tensor) -> list[int]:
    return [len(row_lengths[0]), *(lengths.max(initial=0) for lengths in row_lengths), *values.shape[1:]]


def _row_lengths(partitions: Sequence[Tensor], kinds: Sequence[str]) -> list[Tensor]:
    levels, rows = [], 0
    for partition, kind in zip(partitions, kinds, strict=True):
        if kind == "FIRST_DIM_SIZE":
            rows = partition.item()
            continue
        levels.append(np.diff(partition) if kind == "ROW_SPLITS" else np.bincount(partition, minlength=rows))
        rows = int(levels[-1].sum())
    return levels


@computes("RaggedTensorToTensor", shaped_by=DATA, takes=["row_partition_types"])
def to_dense(
    shape: Tensor, values: Tensor, default: Tensor, *partitions: Tensor, row_partition_types: tuple[str, ...]
) -> Tensor:
    row_lengths = _row_lengths(partitions, row_partition_types)
    sizes = _bounding_shape(row_lengths, values)
    if shape.ndim:
        sizes = [bound if wanted < 0 else wanted for bound, wanted in zip(sizes, shape.tolist(), strict=True)]
    result, indices = np.full(sizes, default, values.dtype), _coordinates(row_lengths)
    inside = (indices < sizes[: indices.shape[1]]).all(1)
    inner: Index = (..., *map(slice, map(min, values.shape[1:], sizes[indices.shape[1] :])))
    result[inner][tuple(indices[inside].T)] = values[inside][inner]
    return result


@computes("RaggedTensorToSparse", shaped_by=DATA, returns_many=True)
def to_sparse(*inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    row_lengths, values = list(map(np.diff, inputs[:-1])), inputs[-1]
    shape = np.array(_bounding_shape(row_lengths, values), INT64)
    count = len(values)
    for size in values.shape[1:]:
        row_lengths.append(np.full(count, size))
        count *= size
    return _coordinates(row_lengths), values.flatten(), shape


@computes("RaggedRange", shaped_by=DATA, takes=["Tsplits"], returns_many=True)
def ragged_range(starts: Tensor, limits: Tensor, deltas: Tensor, *, Tsplits: DType = INT64) -> tuple[Tensor, Tensor]:
    rows = [
        shapes.range_(start, limit if (limit - start) * delta > 0 else start, delta)
        for start, limit, delta in zip(*np.broadcast_arrays(*np.atleast_1d(starts, limits, deltas)), strict=True)
    ]
    lengths = np.array(list(map(len, rows)), INT64)
    return features.row_splits(lengths, Tsplits), np.concatenate([zeros((0,), starts.dtype), *rows])


@computes("RaggedGather", shaped_by=DATA, returns_many=True)
def gather(*inputs: Tensor) -> list[Tensor]:
    *nested_splits, values, indices = inputs
    dtype, results, count = nested_splits[0].dtype, [], 1
    for outer, inner in itertools.pairwise(indices.shape):
        count *= outer
        results.append(np.arange(count + 1, dtype=dtype) * inner)
    rows = indices.ravel()
    for splits in nested_splits:
        lengths = indexing.gather_rows(np.diff(splits), rows)
        results.append(features.row_splits(lengths, dtype))
        rows = np.repeat(splits[rows], lengths) + features.coordinates(lengths)[:, 1]
    return [*(results if indices.ndim else results[1:]), values[rows]]


@computes("RaggedBincount", shaped_by=["size"], takes=["binary_output"])
def bincount(splits: Tensor, values: Tensor, size: Tensor, weights: Tensor, *, binary_output: bool = False) -> Tensor:
    rows = features.coordinates(np.diff(splits))[:, 0]
    return searching.count_by_row(rows, values, (len(splits) - 1, size.item()), weights, binary_output)


@views("RaggedTensorToVariant", takes=["batched_input"])
def to_variants(*inputs: Tensor, batched_input: bool) -> Tensor:
    """This is how a ragged tensor travels as an element of a dataset."""
    whole = Ragged(inputs[:-1], inputs[-1])
    if not batched_input:
        return boxed(whole).reshape(())
    if not whole.splits:
        return boxed(*(Ragged((), whole.values[number, ...]) for number in range(len(whole))))
    return boxed(*map(whole.row, range(len(whole))))


@views("RaggedTensorFromVariant", shaped_by=DATA, takes=["output_ragged_rank", "Tvalues", "Tsplits"], returns_many=True)
def from_variants(variants: Tensor, *, output_ragged_rank: int, Tvalues: DType, Tsplits: DType = INT64) -> list[Tensor]:
    if not variants.size:
        return [*[np.zeros(1, Tsplits)] * output_ragged_rank, zeros((0,), Tvalues)]
    rows: list[Ragged] = variants.ravel().tolist()
    if not output_ragged_rank and variants.ndim:
        return [np.stack([row.values for row in rows]).reshape(variants.shape + rows[0].values.shape)]
    for size in variants.shape[::-1]:
        rows = [Ragged.stack(rows[start : start + size], Tsplits) for start in range(0, len(rows), size)]
    if len(rows[0].splits) != output_ragged_rank:
        raise KernelError(f"the ragged rank is not {output_ragged_rank}")
    return [*rows[0].splits, rows[0].values]
