"""NumPy's functions, for symbols."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from fl_client.common.tensors import FLOAT32
from fl_client.runtime.native.instructions import MAXIMUM, MINIMUM, PRODUCTS, SUM, Kind, UnsupportedError
from fl_client.runtime.native.layout import Layout
from fl_client.runtime.native.symbols import FUNCTIONS, Symbol, apply

_WORTH_SPARING_THE_INTERIOR = 1 << 17


def first_symbol(values: Sequence[Any]) -> Symbol:
    return next(value for value in values if isinstance(value, Symbol))


def where(condition: Any, if_true: Any, if_false: Any) -> Symbol:
    some = first_symbol((condition, if_true, if_false))
    dtype = np.result_type(*(getattr(value, "dtype", value) for value in (if_true, if_false)))
    return apply("where", dtype, some.like(condition, bool), some.like(if_true, dtype), some.like(if_false, dtype))


def concatenate(parts: Sequence[Any], axis: int = 0, out: None = None) -> Symbol:
    some = first_symbol(parts)
    axis = normalize_axis_index(axis, some.ndim)
    ends = list(itertools.accumulate(part.shape[axis] for part in parts))
    result = some.empty((*some.shape[:axis], ends[-1], *some.shape[axis + 1 :]))
    for part, end in zip(parts, ends, strict=True):
        if part.size:
            result[(slice(None),) * axis + (slice(end - part.shape[axis], end),)].assign(part)
    return result


def stack(parts: Sequence[Any], axis: int = 0) -> Symbol:
    axis = normalize_axis_index(axis, parts[0].ndim + 1)
    return concatenate([part[(slice(None),) * axis + (None, ...)] for part in parts], axis)


def move_axis(x: Symbol, source: int, destination: int) -> Symbol:
    order = list(range(x.ndim))
    order.insert(normalize_axis_index(destination, x.ndim), order.pop(source))
    return x.transpose(order)


def flip(x: Symbol, axes: Sequence[int]) -> Symbol:
    flipped = normalize_axis_tuple(tuple(axes), x.ndim)
    return x[tuple(slice(None, None, -1 if axis in flipped else 1) for axis in range(x.ndim))]


def tile(x: Symbol, multiples: Sequence[int]) -> Symbol:
    pairs = list(zip(multiples, x.shape, strict=True))
    repeated = x[(None, slice(None)) * x.ndim].broadcast(list(itertools.chain(*pairs)))
    return repeated.reshape([count * size for count, size in pairs])


def reduce(
    variant: int, x: Symbol, axis: Any = 0, dtype: Any = None, keepdims: bool = False, initial: Any = None
) -> Symbol:
    """A ufunc's `reduce`. `initial` can only be the identity, as far as the kernels go."""
    if dtype is not None and dtype != x.dtype:
        raise UnsupportedError
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    kept = [1 if at in axes else size for at, size in enumerate(x.shape) if keepdims or at not in axes]
    groups = itertools.groupby((at for at, size in enumerate(x.shape) if size > 1), lambda at: at in axes)
    runs = [(is_reduced, math.prod(x.shape[at] for at in run)) for is_reduced, run in groups]
    if not any(is_reduced for is_reduced, _ in runs):
        return x.reshape(kept)
    if x.dtype != FLOAT32:
        raise UnsupportedError
    factors = _factors(x) if variant == SUM else [x]
    return _reduce_runs(PRODUCTS if len(factors) == 2 else variant, factors, runs).reshape(kept)


def _factors(x: Symbol) -> list[Symbol]:
    """The factors of `x` if it is a product, so that a sum can read them and it need not be stored."""
    maker = x.recorder.makers.get(x.buffer)
    if maker and maker.name in ("multiply", "square") and x.in_order().is_whole:
        operands = maker.inputs if maker.name == "multiply" else maker.inputs * 2
        if all(operand.is_whole for operand in operands):
            return [Symbol(x.recorder, operand.buffer, Layout.dense(x.shape)) for operand in operands]
    return [x]


def _reduce_runs(variant: int, factors: list[Symbol], runs: list[tuple[bool, int]]) -> Symbol:
    """`runs` has the sizes of the alternately kept and reduced axes."""
    *outer, (is_last_reduced, _) = runs
    rows = [at for at, (is_reduced, _) in enumerate(outer) if not is_reduced]
    order = [*rows, *(at for at in range(len(runs)) if at not in rows)]
    views = [factor.reshape([size for _, size in runs]).with_dense_rows().transpose(order) for factor in factors]
    result = views[0].empty([size for is_reduced, size in runs if not is_reduced])
    operands = [view.operand(rows=len(rows), depth=len(outer) - len(rows)) for view in (views[0], views[-1])]
    kind = Kind.REDUCE if is_last_reduced else Kind.FOLD
    result.recorder.instruction(kind, variant, result.operand(rows=len(rows)), *operands)
    return result


def _truth(variant: int, x: Symbol, axis: Any = 0, dtype: Any = None, keepdims: bool = False) -> Symbol:
    return reduce(variant, x.astype(FLOAT32), axis, None, keepdims) > 0


FUNCTIONS.update(
    {
        np.add: functools.partial(reduce, SUM),
        np.maximum: functools.partial(reduce, MAXIMUM),
        np.minimum: functools.partial(reduce, MINIMUM),
        np.logical_and: functools.partial(_truth, MINIMUM),
        np.logical_or: functools.partial(_truth, MAXIMUM),
        np.broadcast_to: Symbol.broadcast,
        np.concatenate: concatenate,
        np.flip: flip,
        np.moveaxis: move_axis,
        np.stack: stack,
        np.tile: tile,
        np.where: where,
    }
)


def pad(x: Symbol, margins: Sequence[Sequence[int]], value: Any) -> Symbol:
    """`margins` has the number of items to put before and after each axis."""
    value = x.like(value, x.dtype)
    result = x.empty([low + size + high for size, (low, high) in zip(x.shape, margins, strict=True)])
    interior = [slice(low, low + size) for size, (low, _) in zip(x.shape, margins, strict=True)]
    if x.size < _WORTH_SPARING_THE_INTERIOR or 2 * x.size < result.size:
        result.assign(value)
    else:
        for axis, kept in enumerate(interior):
            for margin in (slice(0, kept.start), slice(kept.stop, result.shape[axis])):
                if margin.start < margin.stop:
                    result[*interior[:axis], margin].assign(value)
    result[*interior].assign(x)
    return result
