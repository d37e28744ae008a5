"""Sizes that follow from the batch's size and from lengths, as PyTorch's symbolic expressions and as tensors."""

import contextlib
import contextvars
import functools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import torch

from fl_client.authoring.graphs import ops
from fl_client.authoring.graphs.graph import Symbol
from fl_client.authoring.torch.lowering.registry import UnsupportedError
from fl_client.common.tensors import FLOAT32

Size: TypeAlias = Any
"""An int, or a SymPy expression. Sizes that are equal are so for every batch."""

_known: contextvars.ContextVar[dict[Any, Symbol]] = contextvars.ContextVar("sizes")


def _divide(a: Any, b: Any) -> Symbol:
    return ops.cast(a, FLOAT32) / ops.cast(b, FLOAT32)


_BINARY: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "Max": ops.maximum,
    "Min": ops.minimum,
    **dict.fromkeys(["Pow", "PowByNatural", "FloatPow"], operator.pow),
    **dict.fromkeys(["FloorDiv", "CleanDiv"], operator.floordiv),
    **dict.fromkeys(["Mod", "PythonMod"], operator.mod),
    **dict.fromkeys(["IntTrueDiv", "FloatTrueDiv"], _divide),
    "Equality": ops.equal,
    "Unequality": ops.not_equal,
    "StrictLessThan": operator.lt,
    "LessThan": operator.le,
    "StrictGreaterThan": operator.gt,
    "GreaterThan": operator.ge,
    "And": operator.and_,
    "Or": operator.or_,
}
_UNARY: dict[str, Callable[[Symbol], Symbol]] = {
    "Not": operator.invert,
    "ToFloat": lambda x: ops.cast(x, FLOAT32),
    "TruncToInt": lambda x: ops.cast(x, "int32"),
    "FloorToInt": lambda x: ops.cast(ops.floor(x), "int32"),
    "CeilToInt": lambda x: ops.cast(ops.ceil(x), "int32"),
    "OpaqueUnaryFn_sqrt": lambda x: ops.sqrt(ops.cast(x, FLOAT32)),
}


def of(number: Any) -> Size:
    """The size for a number of PyTorch's, which may be symbolic."""
    if isinstance(number, torch.SymInt | torch.SymFloat | torch.SymBool):
        number = number.node.expr
    return int(number) if getattr(number, "is_Integer", False) else number


@contextlib.contextmanager
def bound(tensors: Mapping[Any, Symbol]) -> Iterator[None]:
    """Meanwhile, each of these SymPy symbols stands for an int32 scalar of the current graph."""
    token = _known.set(dict(tensors))
    try:
        yield
    finally:
        _known.reset(token)


def scalar(size: Size) -> Any:
    """A Python number if the size is fixed, and otherwise a tensor."""
    if not hasattr(size, "free_symbols"):
        return size
    if not size.free_symbols:
        return bool(size) if size.is_Boolean else int(size) if size.is_Integer else float(size)
    known = _known.get()
    if size not in known:
        known[size] = _computed(type(size).__name__, [scalar(each) for each in size.args])
    return known[size]


def vector(sizes: Sequence[Size]) -> list[Any]:
    return [scalar(size) for size in sizes]


def shape(sizes: Sequence[Size]) -> Symbol:
    """As one tensor, which is made once."""
    known, key = _known.get(), tuple(sizes)
    if key not in known:
        known[key] = ops.stack(vector(sizes))
    return known[key]


def _computed(function: str, arguments: list[Any]) -> Symbol:
    if function in _UNARY:
        return _UNARY[function](*arguments)
    if function not in _BINARY:
        raise UnsupportedError(f"{function} of a size that varies")
    if any(isinstance(x, float) or getattr(x, "dtype", None) == FLOAT32 for x in arguments):
        arguments = [ops.cast(each, FLOAT32) for each in arguments]
    return functools.reduce(_BINARY[function], arguments)
