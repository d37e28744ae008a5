"""The common ops, under TensorFlow's names. They work out their results' shapes where that is simple."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fl_client.authoring.graphs.attributes import StaticShape
from fl_client.authoring.graphs.graph import Symbol, convert, elementwise, name_scope, op, operation
from fl_client.common.tensors import FLOAT32

constant = convert

abs = functools.partial(elementwise, "Abs")
ceil = functools.partial(elementwise, "Ceil")
cos = functools.partial(elementwise, "Cos")
equal = functools.partial(elementwise, "Equal")
exp = functools.partial(elementwise, "Exp")
floor = functools.partial(elementwise, "Floor")
is_finite = functools.partial(elementwise, "IsFinite")
log = functools.partial(elementwise, "Log")
maximum = functools.partial(elementwise, "Maximum")
minimum = functools.partial(elementwise, "Minimum")
not_equal = functools.partial(elementwise, "NotEqual")
relu = functools.partial(elementwise, "Relu")
round = functools.partial(elementwise, "Round")
rsqrt = functools.partial(elementwise, "Rsqrt")
sigmoid = functools.partial(elementwise, "Sigmoid")
sign = functools.partial(elementwise, "Sign")
sqrt = functools.partial(elementwise, "Sqrt")
square = functools.partial(elementwise, "Square")
tanh = functools.partial(elementwise, "Tanh")
where = functools.partial(elementwise, "SelectV2")
zeros_like = functools.partial(elementwise, "ZerosLike")


def placeholder(dtype: Any, shape: StaticShape, name: str) -> Symbol:
    return op("Placeholder", dtype=np.dtype(dtype), shape=shape, name=name).with_shape(shape)


def identity(x: Any, name: str) -> Symbol:
    return elementwise("Identity", x, name=name)


def cast(x: Any, dtype: Any) -> Symbol:
    if not isinstance(x, Symbol):
        return convert(np.asarray(x).astype(dtype))
    return x if x.dtype == dtype else elementwise("Cast", x, DstT=np.dtype(dtype))


def add_n(terms: Sequence[Symbol]) -> Symbol:
    return terms[0] if len(terms) == 1 else op("AddN", terms).with_shape(terms[0].shape)


def fill(shape: Any, value: Any, dtype: Any = None) -> Symbol:
    return op("Fill", shape, convert(value, dtype)).with_shape(_static(shape))


def zeros(shape: Any, dtype: Any = FLOAT32) -> Symbol:
    return convert(0, dtype) if _static(shape) == () else fill(shape, 0, dtype)


def shape(x: Symbol) -> Symbol:
    return op("Shape", x).with_shape((None if x.shape is None else len(x.shape),))


def dimension(x: Symbol, axis: int) -> Symbol:
    """The size of one axis, as an int32 scalar."""
    return op("GatherV2", shape(x), axis, 0).with_shape(())


def reshape(x: Any, shape: Any) -> Symbol:
    """Here and elsewhere, a shape is a symbol, or a sequence of numbers and scalar symbols."""
    return op("Reshape", x, shape).with_shape(_static(shape))


def transpose(x: Symbol, axes: Sequence[int]) -> Symbol:
    if list(axes) == sorted(axes):
        return x
    return op("Transpose", x, axes).with_shape(x.shape and tuple(x.shape[axis] for axis in axes))


def stack(parts: Sequence[Any]) -> Symbol:
    return convert(list(parts))


def unstack(x: Symbol) -> list[Symbol]:
    assert x.shape, "the number of parts must be known"
    return [each.with_shape(x.shape[1:]) for each in operation("Unpack", x, num=x.shape[0]).outputs]


def concat(parts: Sequence[Any], axis: int) -> Symbol:
    return convert(parts[0]) if len(parts) == 1 else op("ConcatV2", parts, axis)


def split(x: Symbol, count: int, axis: int) -> list[Symbol]:
    return operation("Split", axis, x, num_split=count).outputs


def matmul(a: Symbol, b: Symbol, *, transpose_a: bool = False, transpose_b: bool = False) -> Symbol:
    return op("MatMul", a, b, transpose_a=transpose_a, transpose_b=transpose_b)


def reduce(kind: str, x: Any, axes: Sequence[int] | None = None, *, keepdims: bool = False) -> Symbol:
    """Over every axis, by default."""
    x = convert(x)
    if x.shape is None:
        return op(kind, x, axes, keep_dims=keepdims) if axes is not None else reduce(kind, reshape(x, [-1]))
    reduced = range(len(x.shape)) if axes is None else [axis % len(x.shape) for axis in axes]
    sizes = [1 if axis in reduced else size for axis, size in enumerate(x.shape) if keepdims or axis not in reduced]
    return op(kind, x, list(reduced), keep_dims=keepdims).with_shape(tuple(sizes)) if reduced else x


reduce_all = functools.partial(reduce, "All")
reduce_sum = functools.partial(reduce, "Sum")


def check_numerics(x: Symbol, message: str) -> Symbol:
    return elementwise("CheckNumerics", x, message=message)


def checked(value: Symbol, condition: Symbol, name: str, message: str) -> Symbol:
    """`value`, but the run fails with `message` unless `condition` holds. Some engines show only the check's `name`."""
    with name_scope(name):
        zero = check_numerics(where(condition, 0.0, math.nan), message)
    return value + cast(reshape(zero, []), value.dtype)  # TFLite's converter is not told the shape


def _static(shape: Any) -> StaticShape:
    if isinstance(shape, Symbol):
        return None
    return tuple(None if isinstance(size, Symbol) or size < 0 else int(size) for size in shape)
