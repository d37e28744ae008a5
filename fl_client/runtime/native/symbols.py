"""A stand-in for an array, which records what NumPy is asked to do with it.

So a kernel that is written in everyday NumPy needs no second version to run in C. Whatever cannot be
recorded, such as a look at the values, raises `UnsupportedError`.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from fl_client.common.tensors import DType, Shape
from fl_client.runtime.native.instructions import Buffer, Operand, UnsupportedError
from fl_client.runtime.native.layout import Layout, merged
from fl_client.runtime.native.recorder import Recorder

FUNCTIONS: dict[Any, Callable[..., Any]] = {}
"""Our versions of NumPy's functions, and of the `reduce` of its ufuncs. `functions` fills it."""


class Symbol(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, recorder: Recorder, buffer: Buffer, layout: Layout) -> None:
        if 0 in layout.shape:
            raise UnsupportedError
        self.recorder, self.buffer, self.layout = recorder, buffer, layout

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> "Symbol":  # noqa: N802
        return self.transpose(range(self.ndim)[::-1])

    @property
    def mT(self) -> "Symbol":  # noqa: N802
        return self.transpose([*range(self.ndim - 2), -1, -2])

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> "Symbol":
        items = index if isinstance(index, tuple) else (index,)
        if not all(item is None or item is ... or isinstance(item, int | slice) for item in items):
            raise UnsupportedError
        return self.viewed(self.layout.indexed(items))

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise UnsupportedError

    def __bool__(self) -> NoReturn:
        raise UnsupportedError

    def __getattr__(self, name: str) -> NoReturn:
        raise (AttributeError if name.startswith("_") else UnsupportedError)(name)

    def __array_function__(self, function: Any, _: Any, arguments: Any, keywords: Any) -> Any:
        if function not in FUNCTIONS:
            raise UnsupportedError
        return FUNCTIONS[function](*arguments, **keywords)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None, **keywords: Any) -> "Symbol":
        if method == "reduce" and ufunc in FUNCTIONS and out is None:
            return FUNCTIONS[ufunc](*inputs, **keywords)
        if method != "__call__" or keywords or ufunc.signature or not (out is None or isinstance(out[0], Symbol)):
            raise UnsupportedError
        *wanted, dtype = _resolved(ufunc, *map(_kind_of, inputs))
        result = apply(ufunc.__name__, dtype, *map(self.like, inputs, wanted))
        if out is None:
            return result
        out[0].buffer, out[0].layout = result.buffer, result.layout
        return out[0]

    def viewed(self, layout: Layout) -> "Symbol":
        return Symbol(self.recorder, self.buffer, layout)

    def empty(self, shape: Sequence[int], dtype: Any = None) -> "Symbol":
        buffer = self.recorder.buffer(np.dtype(self.dtype if dtype is None else dtype), math.prod(shape))
        return Symbol(self.recorder, buffer, Layout.dense(shape))

    def like(self, value: Any, dtype: Any = None) -> "Symbol":
        """`value` as a symbol of the same recorder."""
        if isinstance(value, Symbol):
            return value if dtype is None or dtype is value.dtype else value.astype(dtype)
        return Symbol(self.recorder, *self.recorder.constant(np.asarray(value, dtype)))

    def assign(self, value: Any) -> "Symbol":
        """Overwrites the items. Only for a buffer that the node itself has made."""
        self.recorder.step("copy", self.in_order(), [self.like(value).broadcast(self.shape).in_order()])
        return self

    def copy(self) -> "Symbol":
        """A copy that the node may go on to change."""
        return self.empty(self.shape).assign(self)

    def dense(self) -> "Symbol":
        if self.layout.is_dense:
            return self
        shared = self.recorder.once((self.buffer, self.layout), self.copy)
        return shared.viewed(shared.layout)

    def with_dense_rows(self) -> "Symbol":
        return self if self.shape[-1] == 1 or self.layout.strides[-1] == 1 else self.dense()

    def astype(self, dtype: Any, copy: bool = True) -> "Symbol":
        return self.viewed(self.layout) if self.dtype == dtype else apply("copy", dtype, self)

    def broadcast(self, shape: Sequence[int]) -> "Symbol":
        return self.viewed(self.layout.broadcast(tuple(shape)))

    def transpose(self, order: Sequence[int]) -> "Symbol":
        return self.viewed(self.layout.transposed(normalize_axis_tuple(tuple(order), self.ndim)))

    def reshape(self, *sizes: Any) -> "Symbol":
        listed = list(sizes[0] if len(sizes) == 1 and not isinstance(sizes[0], int) else sizes)
        shape = tuple(self.size // -math.prod(listed) if size == -1 else size for size in listed)
        layout = self.layout.reshaped(shape)
        return self.dense().reshape(shape) if layout is None else self.viewed(layout)

    def ravel(self) -> "Symbol":
        return self.reshape(-1)

    def sum(self, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> "Symbol":
        return FUNCTIONS[np.add](self, axis, dtype, keepdims=keepdims)

    def dot(self, other: "Symbol") -> "Symbol":
        if (self.ndim, other.ndim) != (1, 1):
            raise UnsupportedError
        return (self * other).sum()

    def in_order(self) -> Operand:
        return Operand.in_order(self.buffer, self.layout)

    def operand(self, batch: int = 0, rows: int = 0, depth: int = 0) -> Operand:
        """The counts say how many of the leading axes make up each part. The rest are the width."""
        axes, ends = self.layout.axes, (0, batch, batch + rows, batch + rows + depth)
        ((width, step),) = merged(axes[ends[-1] :]) or [(1, 1)]
        parts = (merged(axes[ends[part] : ends[part + 1]]) for part in range(3))
        return Operand(self.buffer, self.layout.offset, next(parts), next(parts), next(parts), width, step)


def _kind_of(value: Any) -> Any:
    """A dtype, or the type of a Python number, which yields to the other operand's dtype."""
    if type(value) in (int, float):
        return type(value)
    return value.dtype if hasattr(value, "dtype") else np.result_type(type(value))


@functools.cache
def _resolved(ufunc: np.ufunc, *kinds: Any) -> tuple[DType, ...]:
    return ufunc.resolve_dtypes((*kinds, None))


def apply(name: str, dtype: Any, *inputs: Symbol) -> Symbol:
    """Records an operation of c/operations.h."""
    shapes = {symbol.shape for symbol in inputs}
    result = inputs[0].empty(shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes), dtype)
    operands = [Operand.in_order(symbol.buffer, symbol.layout.broadcast(result.shape)) for symbol in inputs]
    result.recorder.makers[result.buffer] = result.recorder.step(name, result.in_order(), operands)
    return result
