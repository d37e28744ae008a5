"""Elementwise arithmetic, comparisons and casts."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from fl_client.common.errors import KernelError
from fl_client.common.tensors import STRING, DType, Tensor
from fl_client.runtime.kernels.lists import TensorList, add_lists
from fl_client.runtime.kernels.registry import computes, elementwise, views


def _fails_on_other_shapes(attributes: Mapping[str, Any]) -> bool:
    """With this attribute off, shapes that do not broadcast compare as unequal instead."""
    return attributes.get("incompatible_shape_error", True)


def _is_add(attributes: Mapping[str, Any]) -> bool:
    return attributes.get("T") != STRING  # `text` has that one


_UFUNCS: dict[str, np.ufunc] = {
    "Abs ComplexAbs": np.absolute,
    "Acos": np.arccos,
    "Acosh": np.arccosh,
    "Add AddV2": np.add,
    "Asin": np.arcsin,
    "Asinh": np.arcsinh,
    "Atan": np.arctan,
    "Atan2": np.arctan2,
    "Atanh": np.arctanh,
    "BitwiseAnd": np.bitwise_and,
    "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
    "Ceil": np.ceil,
    "Cos": np.cos,
    "Cosh": np.cosh,
    "Equal": np.equal,
    "Exp": np.exp,
    "Expm1": np.expm1,
    "Floor": np.floor,
    "Greater": np.greater,
    "GreaterEqual": np.greater_equal,
    "Invert": np.invert,
    "IsFinite": np.isfinite,
    "IsInf": np.isinf,
    "IsNan": np.isnan,
    "Less": np.less,
    "LessEqual": np.less_equal,
    "Log": np.log,
    "Log1p": np.log1p,
    "LogicalAnd": np.logical_and,
    "LogicalNot": np.logical_not,
    "LogicalOr": np.logical_or,
    "Maximum": np.maximum,
    "Minimum": np.minimum,
    "Mul": np.multiply,
    "Neg": np.negative,
    "NotEqual": np.not_equal,
    "Pow": np.power,
    "Reciprocal Inv": np.reciprocal,
    "Sign": np.sign,
    "Sin": np.sin,
    "Sinh": np.sinh,
    "Sqrt": np.sqrt,
    "Square": np.square,
    "Sub": np.subtract,
    "Tan": np.tan,
    "Tanh": np.tanh,
    "_FloatDiv": np.divide,
}
for _names, _ufunc in _UFUNCS.items():
    elementwise(*_names.split(), takes=["out"], when=_is_add if _ufunc is np.add else _fails_on_other_shapes)(_ufunc)


def _register_lenient_comparison(op: str, compare: np.ufunc, *, otherwise: bool) -> None:
    """What `==` and `!=` on tensors become in a GraphDef."""

    @computes(f"_Lenient{op}", op, when=lambda attributes: not _fails_on_other_shapes(attributes))
    def comparison(x: Tensor, y: Tensor) -> Tensor:
        sizes = zip(x.shape[::-1], y.shape[::-1], strict=False)
        return compare(x, y) if all(a == b or 1 in (a, b) for a, b in sizes) else np.array(otherwise)


_register_lenient_comparison("Equal", np.equal, otherwise=False)
_register_lenient_comparison("NotEqual", np.not_equal, otherwise=True)


@elementwise("Round", "Rint", takes=["out"])
def round_(x: Tensor, *, out: Tensor | None = None) -> Tensor:
    return np.positive(x, out=out) if x.dtype.kind in "iu" else np.rint(x, out=out)


def _check_divisor(y: Tensor) -> None:
    if y.dtype.kind in "iu" and not y.all():
        raise KernelError("integer division by zero")


@elementwise("Div", "RealDiv", takes=["out"])
def divide(x: Tensor, y: Tensor, *, out: Tensor | None = None) -> Tensor:
    if x.dtype.kind in "fc":
        return np.divide(x, y, out=out)
    return np.floor_divide(x - truncate_mod(x, y), y, out=out)


@computes("TruncateDiv")
def truncate_divide(x: Tensor, y: Tensor) -> Tensor:
    return np.trunc(x / y) if x.dtype.kind == "f" else divide(x, y)


@computes("TruncateMod", "Mod")
def truncate_mod(x: Tensor, y: Tensor) -> Tensor:
    _check_divisor(y)
    return np.fmod(x, y)


@computes("FloorDiv")
def floor_divide(x: Tensor, y: Tensor) -> Tensor:
    _check_divisor(y)
    return np.floor(x / y) if x.dtype.kind == "f" else np.floor_divide(x, y)


@computes("FloorMod")
def floor_mod(x: Tensor, y: Tensor) -> Tensor:
    _check_divisor(y)
    return np.mod(x, y)


def _zero_where(condition: Tensor, values: Tensor) -> Tensor:
    return np.where(condition, values.dtype.type(0), values)


@computes("DivNoNan")
def divide_no_nan(x: Tensor, y: Tensor) -> Tensor:
    return _zero_where(y == 0, x / y)


@computes("MulNoNan")
def multiply_no_nan(x: Tensor, y: Tensor) -> Tensor:
    return _zero_where(y == 0, x * y)


@computes("Xlogy")
def x_log_y(x: Tensor, y: Tensor) -> Tensor:
    return _zero_where(x == 0, x * np.log(y))


@computes("Xlog1py")
def x_log1p_y(x: Tensor, y: Tensor) -> Tensor:
    return _zero_where(x == 0, x * np.log1p(y))


@computes("Xdivy")
def x_div_y(x: Tensor, y: Tensor) -> Tensor:
    return _zero_where(x == 0, x / y)


@elementwise("Rsqrt", takes=["out"])
def rsqrt(x: Tensor, *, out: Tensor | None = None) -> Tensor:
    return np.reciprocal(np.sqrt(x, out=out), out=out)


@elementwise("SquaredDifference", takes=["out"])
def squared_difference(x: Tensor, y: Tensor, *, out: Tensor | None = None) -> Tensor:
    return np.square(np.subtract(x, y, out=out), out=out)


@computes("SqrtGrad")
def sqrt_gradient(y: Tensor, gradient: Tensor) -> Tensor:
    return 0.5 * gradient / y


@computes("RsqrtGrad")
def rsqrt_gradient(y: Tensor, gradient: Tensor) -> Tensor:
    return -0.5 * gradient * y * y * y


@computes("ReciprocalGrad", "InvGrad")
def reciprocal_gradient(y: Tensor, gradient: Tensor) -> Tensor:
    return -gradient * y * y


@computes("LeftShift")
def left_shift(x: Tensor, bits: Tensor) -> Tensor:
    return np.left_shift(x, np.clip(bits, 0, x.itemsize * 8 - 1))


@computes("RightShift")
def right_shift(x: Tensor, bits: Tensor) -> Tensor:
    return np.right_shift(x, np.clip(bits, 0, x.itemsize * 8 - 1))


@computes("ClipByValue")
def clip_by_value(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return np.maximum(np.minimum(x, high), low)


@computes("ApproximateEqual", takes=["tolerance"])
def approximate_equal(x: Tensor, y: Tensor, *, tolerance: float = 1e-5) -> Tensor:
    return np.abs(x - y) < tolerance


# Numerical Recipes' Chebyshev fit, highest power first; its relative error is below 1.2e-7.
ERFC_FIT = (
    *(0.17087277, -0.82215223, 1.48851587, -1.13520398, 0.27886807),
    *(-0.18628806, 0.09678418, 0.37409196, 1.00002368, -1.26551223),
)
_ITEMS_IN_THE_CACHE = 8192


def _exactly(function: Any, x: Tensor) -> Tensor:
    return np.fromiter(map(function, x.ravel().tolist()), x.dtype, x.size).reshape(x.shape)


@computes("Erfc")
def erfc(x: Tensor) -> Tensor:
    if x.dtype == np.float64:
        return _exactly(math.erfc, x)
    items, result = x.ravel(), np.empty(x.size, x.dtype)
    for start in range(0, x.size, _ITEMS_IN_THE_CACHE):
        result[start : start + _ITEMS_IN_THE_CACHE] = _fitted_erfc(items[start : start + _ITEMS_IN_THE_CACHE])
    return result.reshape(x.shape)


def _fitted_erfc(x: Tensor) -> Tensor:
    distance = np.abs(x, dtype=np.float64)
    t = 2 / (2 + distance)
    exponent = np.full_like(t, ERFC_FIT[0])
    for coefficient in ERFC_FIT[1:]:  # in place, which np.polyval is not
        exponent *= t
        exponent += coefficient
    tail = t * np.exp(exponent - distance * distance)
    return tail + (x < 0) * (2 - 2 * tail)  # np.where would guess each sign, and be wrong half of the time


@computes("Erf")
def erf(x: Tensor) -> Tensor:
    return _exactly(math.erf, x) if x.dtype == np.float64 else erf_from(x, erfc(x))


def erf_from(x: Tensor, complement: Any) -> Tensor:
    """1 - erfc cancels near zero, where the series is exact enough."""
    square = x * x
    series = 2 / math.sqrt(math.pi) * x * (1 + square * (-1 / 3 + square * (1 / 10 + square * (square / 216 - 1 / 42))))
    return np.where(square < 0.1, series, 1 - complement)


@computes("Lgamma")
def log_gamma(x: Tensor) -> Tensor:
    return _exactly(lambda value: math.inf if value <= 0 and value % 1 == 0 else math.lgamma(value), x)


@views("AddN", "AccumulateNV2")
def add_n(*terms: Any) -> Any:
    if isinstance(terms[0], TensorList):
        return functools.reduce(add_lists, terms)
    if any(term.shape != terms[0].shape for term in terms):
        raise KernelError("the inputs must all have the same shape")
    return functools.reduce(np.add, terms)


@computes("BiasAdd", "BiasAddV1", takes=["data_format"])
def bias_add(x: Tensor, bias: Tensor, *, data_format: str = "NHWC") -> Tensor:
    return x + (bias.reshape(-1, *[1] * (x.ndim - 2)) if data_format == "NCHW" else bias)


@computes("BiasAddGrad", takes=["data_format"])
def bias_add_gradient(gradient: Tensor, *, data_format: str = "NHWC") -> Tensor:
    channels = 1 if data_format == "NCHW" else gradient.ndim - 1
    return gradient.sum(tuple(axis for axis in range(gradient.ndim) if axis != channels), gradient.dtype)


@computes("Cast", when=lambda attributes: attributes.get("DstT") is not None, takes=["DstT"])
def cast(x: Tensor, *, DstT: DType) -> Tensor:
    if (x.dtype == STRING) != (DstT == STRING):
        raise KernelError("strings and numbers convert through StringToNumber and AsString, not Cast")
    return (x.real if x.dtype.kind == "c" and DstT.kind in "fiu" else x).astype(DstT)


@computes("Bitcast", takes=["type"])
def bitcast(x: Tensor, *, type: DType) -> Tensor:
    if STRING in (x.dtype, type):
        raise KernelError("strings have no bits to reinterpret")
    if x.itemsize == type.itemsize:
        return np.array(x, order="C").view(type)
    shape = (*x.shape, x.itemsize // type.itemsize) if x.itemsize > type.itemsize else x.shape[:-1]
    return x.flatten().view(type).reshape(shape)


@computes("SelectV2")
def select(condition: Tensor, if_true: Tensor, if_false: Tensor) -> Tensor:
    return np.where(condition, if_true, if_false)


@computes("Select")
def select_rows(condition: Tensor, if_true: Tensor, if_false: Tensor) -> Tensor:
    """A vector of conditions chooses whole rows."""
    if condition.ndim == 1 and if_true.ndim > 1:
        condition = condition.reshape(condition.shape + (1,) * (if_true.ndim - 1))
    return np.where(condition, if_true, if_false)
