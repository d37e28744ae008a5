"""Sparse tensors: a matrix of indices, a vector of values and a dense shape."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fl_client.common.errors import KernelError
from fl_client.common.tensors import HANDLE, INT64, DType, Tensor
from fl_client.runtime.kernels import indexing, searching
from fl_client.runtime.kernels.registry import DATA, computes, views


def boxed(*items: Any) -> Tensor:
    """A vector of variants, which can be batched and sliced like any other."""
    return np.fromiter(items, object, len(items))


@computes("SparseToDense", shaped_by=["shape"])
def to_dense(indices: Tensor, shape: Tensor, values: Tensor, default: Tensor) -> Tensor:
    indices = indices.reshape(-1, 1) if indices.ndim < 2 else indices
    dense = np.full(shape.ravel().tolist(), default.reshape(()), default.dtype)
    return indexing.scatter(None, dense, indices, values)


@computes("SparseReorder", returns_many=True)
def reorder(indices: Tensor, values: Tensor, _shape: Tensor) -> tuple[Tensor, Tensor]:
    order = np.lexsort(indices.T[::-1])
    return indices[order], values[order]


@computes("SparseReshape", shaped_by=DATA, returns_many=True)
def reshape(indices: Tensor, old_shape: Tensor, new_shape: Tensor) -> tuple[Tensor, Tensor]:
    sizes = new_shape.tolist()
    if -1 in sizes:
        sizes[sizes.index(-1)] = math.prod(old_shape.tolist()) // max(-math.prod(sizes), 1)
    if math.prod(sizes) != math.prod(old_shape.tolist()):
        raise KernelError("the new shape has another number of elements")
    if not len(indices):
        return np.zeros((0, len(sizes)), INT64), np.array(sizes, INT64)
    moved = np.unravel_index(np.ravel_multi_index(tuple(indices.T), old_shape.tolist()), sizes)
    return np.stack(moved, 1).astype(INT64), np.array(sizes, INT64)


@computes("SparseFillEmptyRows", shaped_by=DATA, returns_many=True)
def fill_empty_rows(indices: Tensor, values: Tensor, shape: Tensor, default: Tensor) -> tuple[Tensor, ...]:
    """Also gives which rows were empty, and where each given value went."""
    empty = np.bincount(indices[:, 0], minlength=shape[0]) == 0
    added = np.zeros((empty.sum(), len(shape)), INT64)
    added[:, 0] = np.flatnonzero(empty)
    indices, filled = np.concatenate([indices, added]), np.concatenate([values, np.repeat(default, len(added))])
    order = np.argsort(indices[:, 0], kind="stable")
    return indices[order], filled[order], empty, np.argsort(order)[: len(values)].astype(INT64)


@computes("SparseFillEmptyRowsGrad", returns_many=True)
def fill_empty_rows_gradient(positions: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
    return gradient[positions], np.delete(gradient, positions).sum(dtype=gradient.dtype)


@computes("SparseTensorDenseMatMul", shaped_by=["shape"], takes=["adjoint_a", "adjoint_b"])
def matmul(
    indices: Tensor, values: Tensor, shape: Tensor, dense: Tensor, *, adjoint_a: bool = False, adjoint_b: bool = False
) -> Tensor:
    rows, columns = indices.T[:: -1 if adjoint_a else 1]
    terms = values[:, None] * indexing.gather_rows(dense.T if adjoint_b else dense, columns)
    return indexing.reduce_segments(np.add, terms, rows, shape[1 if adjoint_a else 0])


@computes("SparseBincount", shaped_by=["shape", "size"], takes=["binary_output"])
def bincount(
    indices: Tensor, values: Tensor, shape: Tensor, size: Tensor, weights: Tensor, *, binary_output: bool = False
) -> Tensor:
    if len(shape) == 1:
        return searching.count_by_row(np.array(0), values, (size.item(),), weights, binary_output)
    return searching.count_by_row(indices[:, 0], values, (shape[0], size.item()), weights, binary_output)


def _register_segment_ops(name: str, divisor: Callable[[Tensor], Tensor]) -> None:
    def normalized(sums: Tensor, segments: Tensor) -> Tensor:
        return (sums / divisor(np.maximum(indexing.rows_per_segment(segments, sums), 1))).astype(sums.dtype)

    @computes(f"SparseSegment{name}WithNumSegments", shaped_by=["count"])
    def with_count(data: Tensor, rows: Tensor, segments: Tensor, count: Tensor) -> Tensor:
        sums = indexing.reduce_segments(np.add, indexing.gather_rows(data, rows), segments, count.item())
        return normalized(sums, segments)

    @computes(f"SparseSegment{name}", shaped_by=["segments"])
    def without_count(data: Tensor, rows: Tensor, segments: Tensor) -> Tensor:
        return with_count(data, rows, segments, np.array(indexing.segment_count(segments)))

    @computes(f"SparseSegment{name}Grad", shaped_by=["count"])
    def dense_gradient(gradient: Tensor, rows: Tensor, segments: Tensor, count: Tensor) -> Tensor:
        shares = indexing.gather_rows(normalized(gradient, segments), segments)
        return indexing.reduce_segments(np.add, shares, rows, count.item())

    @computes(f"SparseSegment{name}GradV2", shaped_by=DATA, returns_many=True)
    def sparse_gradient(gradient: Tensor, rows: Tensor, segments: Tensor, _count: Tensor) -> tuple[Tensor, Tensor]:
        distinct, positions = np.unique(rows, return_inverse=True)
        return dense_gradient(gradient, positions, segments, np.array(len(distinct))), distinct


_register_segment_ops("Sum", np.ones_like)
_register_segment_ops("Mean", np.positive)
_register_segment_ops("SqrtN", np.sqrt)


@views("SerializeSparse", when=lambda attributes: attributes.get("out_type") == HANDLE)
def to_variants(indices: Tensor, values: Tensor, shape: Tensor) -> Tensor:
    """This is how a sparse tensor travels as an element of a dataset."""
    return boxed(indices, values, shape)


@views("SerializeManySparse", shaped_by=["shape"], when=lambda attributes: attributes.get("out_type") == HANDLE)
def rows_to_variants(indices: Tensor, values: Tensor, shape: Tensor) -> Tensor:
    masks = (indices[:, 0] == row for row in range(shape[0]))
    return boxed(*(part for mask in masks for part in (indices[mask, 1:], values[mask], shape[1:]))).reshape(-1, 3)


@views(
    "DeserializeSparse",
    shaped_by=DATA,
    when=lambda attributes: attributes.get("Tserialized") == HANDLE,
    takes=["dtype"],
    returns_many=True,
)
def from_variants(variants: Tensor, *, dtype: DType) -> tuple[Tensor, Tensor, Tensor]:
    outer = variants.shape[:-1]
    indices, values, shapes = variants.reshape(-1, 3).T
    prefixes = np.array(list(np.ndindex(outer)), INT64).repeat([len(part) for part in values], 0)
    return (
        np.concatenate([prefixes, np.concatenate(indices)], 1),
        np.concatenate(values).astype(dtype, copy=False),
        np.array([*outer, *np.stack(list(shapes)).max(0)], INT64),
    )
