"""Finding, ranking and counting values."""

import math

import numpy as np

from fl_client.common.errors import KernelError
from fl_client.common.tensors import INT32, DType, Tensor
from fl_client.runtime.kernels.registry import DATA, computes


@computes("Where", shaped_by=DATA)
def where(condition: Tensor) -> Tensor:
    return np.argwhere(condition).astype(np.int64)


@computes("Unique", shaped_by=DATA, takes=["out_idx"], returns_many=True)
def unique(x: Tensor, *, out_idx: DType = INT32) -> tuple[Tensor, Tensor]:
    """Values in order of first appearance, and each input's position among them."""
    positions: dict[object, int] = {}
    indices = [positions.setdefault(value, len(positions)) for value in x.tolist()]
    return np.fromiter(positions, x.dtype, len(positions)), np.array(indices, out_idx)


@computes("UniqueWithCounts", shaped_by=DATA, takes=["out_idx"], returns_many=True)
def unique_with_counts(x: Tensor, *, out_idx: DType = INT32) -> tuple[Tensor, Tensor, Tensor]:
    values, indices = unique(x, out_idx=out_idx)
    return values, indices, np.bincount(indices).astype(out_idx)


@computes("ListDiff", shaped_by=DATA, takes=["out_idx"], returns_many=True)
def list_difference(x: Tensor, excluded: Tensor, *, out_idx: DType = INT32) -> tuple[Tensor, Tensor]:
    kept = np.flatnonzero(~np.isin(x, excluded))
    return x[kept], kept.astype(out_idx)


@computes("TopKV2", shaped_by=["k"], takes=["index_type"], returns_many=True)
def top_k(x: Tensor, k: Tensor, *, index_type: DType = INT32) -> tuple[Tensor, Tensor]:
    if not 0 <= k.item() <= x.shape[-1]:
        raise KernelError("k exceeds the size of the last dimension")
    # Sorting the reversed rows and reversing again puts the lower index first among ties.
    order = x.shape[-1] - 1 - np.argsort(x[..., ::-1], -1, kind="stable")[..., ::-1][..., : k.item()]
    return np.take_along_axis(x, order, -1), order.astype(index_type)


@computes("InTopKV2")
def in_top_k(predictions: Tensor, targets: Tensor, k: Tensor) -> Tensor:
    valid = (targets >= 0) & (targets < predictions.shape[1])
    chosen = np.take_along_axis(predictions, np.where(valid, targets, 0)[:, None], 1)
    return valid & np.isfinite(predictions).all(1) & ((predictions > chosen).sum(1) < k)


@computes("Bucketize", takes=["boundaries"])
def bucketize(x: Tensor, *, boundaries: tuple[float, ...]) -> Tensor:
    return np.searchsorted(np.array(boundaries, np.float32), x, "right").astype(np.int32)


@computes("LowerBound", takes=["out_type"])
def lower_bound(sorted_rows: Tensor, values: Tensor, *, out_type: DType = INT32) -> Tensor:
    found = [row.searchsorted(wanted, "left") for row, wanted in zip(sorted_rows, values, strict=True)]
    return np.array(found, out_type).reshape(values.shape)


@computes("UpperBound", takes=["out_type"])
def upper_bound(sorted_rows: Tensor, values: Tensor, *, out_type: DType = INT32) -> Tensor:
    found = [row.searchsorted(wanted, "right") for row, wanted in zip(sorted_rows, values, strict=True)]
    return np.array(found, out_type).reshape(values.shape)


def count_by_row(rows: Tensor, values: Tensor, shape: tuple[int, ...], weights: Tensor, binary: bool) -> Tensor:
    """A histogram of `values` for each row. Those beyond the last bin are dropped."""
    if values.min(initial=0) < 0:
        raise KernelError("a value to count is negative")
    kept = values < shape[-1]
    bins = (rows * shape[-1] + values)[kept]
    counts = np.bincount(bins, weights[kept] if weights.size and not binary else None, math.prod(shape))
    return (counts > 0 if binary else counts).astype(weights.dtype).reshape(shape)


@computes("Bincount", shaped_by=["size"])
def bincount(values: Tensor, size: Tensor, weights: Tensor) -> Tensor:
    return count_by_row(np.array(0), values.ravel(), (size.item(),), weights.ravel(), False)


@computes("DenseBincount", shaped_by=["size"], takes=["binary_output"])
def dense_bincount(values: Tensor, size: Tensor, weights: Tensor, *, binary_output: bool = False) -> Tensor:
    if values.ndim < 2:
        return count_by_row(np.array(0), values.ravel(), (size.item(),), weights.ravel(), binary_output)
    return count_by_row(np.arange(len(values))[:, None], values, (len(values), size.item()), weights, binary_output)
