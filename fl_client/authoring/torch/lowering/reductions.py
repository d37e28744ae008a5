"""Ops along whole axes: sums, extremes, softmax and cross-entropy."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fl_client.authoring.graphs import ops
from fl_client.authoring.graphs.graph import BOOL, Symbol, op, operation
from fl_client.authoring.torch.lowering import sizes
from fl_client.authoring.torch.lowering.registry import lowers
from fl_client.authoring.torch.lowering.sizes import Size
from fl_client.authoring.torch.lowering.values import Out, Value, combine
from fl_client.common.tensors import INT32, INT64

_REDUCTIONS = {
    "sum sum.dim_IntList": "Sum",
    "mean mean.dim": "Mean",
    "prod prod.dim_int": "Prod",
    "amax max": "Max",
    "amin min": "Min",
    "any any.dim any.dims": "Any",
    "all all.dim all.dims": "All",
}


def _listed(x: Value, axes: Sequence[int] | int | None) -> Sequence[int]:
    """No axes mean all of them."""
    return [axes] if isinstance(axes, int) else axes or range(x.rank)


def _reduce(kind: str, out: Out, x: Value, axes: Sequence[int] | int | None = None, keepdim: bool = False) -> Value:
    if kind in ("Max", "Min") and out.dtype == BOOL:
        kind = "Any" if kind == "Max" else "All"
    dtype = BOOL if kind in ("Any", "All") else out.dtype
    return x.cast(dtype).reduce(kind, _listed(x, axes), keepdim=keepdim).cast(out.dtype)


for _names, _kind in _REDUCTIONS.items():
    lowers(_names)(functools.partial(_reduce, _kind))


def _position(kind: str, out: Out, x: Value, axis: int | None, keepdim: bool) -> Symbol:
    x = x.cast(INT32) if x.dtype == BOOL else x
    found = op(f"Arg{kind}", ops.reshape(x.get(), [-1]), 0) if axis is None else op(f"Arg{kind}", x.get(), axis)
    return ops.reshape(found, sizes.vector(out.shape))


def _extreme(kind: str, outs: Sequence[Out], x: Value, axis: int, keepdim: bool) -> list[Any]:
    return [_reduce(kind, outs[0], x, axis, keepdim), _position(kind, outs[1], x, axis, keepdim)]


for _kind in ("Max", "Min"):
    lowers(f"arg{_kind.lower()}")(functools.partial(_position, _kind))
    lowers(f"{_kind.lower()}.dim")(functools.partial(_extreme, _kind))


@lowers("var.correction")
def _variance(out: Out, x: Value, axes: Sequence[int] | None, correction: Any, keepdim: bool) -> Value:
    axes = _listed(x, axes)
    squares = (x - x.reduce("Mean", axes)).map(ops.square).reduce("Sum", axes, keepdim=keepdim)
    freedom = Value.full((), x.count(axes), x.dtype) - (1 if correction is None else correction)
    return squares / freedom.map(ops.relu)


@lowers("var_mean.correction")
def _variance_and_mean(outs: Sequence[Out], x: Value, axes: Any, correction: Any, keepdim: bool) -> list[Value]:
    return [_variance(outs[0], x, axes, correction, keepdim), _reduce("Mean", outs[1], x, axes, keepdim)]


@lowers("linalg_vector_norm")
def _norm(out: Out, x: Value, power: float, axes: Sequence[int] | None, keepdim: bool) -> Value:
    if math.isinf(power):
        return _reduce("Max" if power > 0 else "Min", out, x.map(ops.abs), axes, keepdim)
    if power == 0:
        return _reduce("Sum", out, x.cast(BOOL), axes, keepdim)
    if power == 2:
        return _reduce("Sum", out, x.map(ops.square), axes, keepdim).map(ops.sqrt)
    return _reduce("Sum", out, x.map(lambda x: ops.abs(x) ** power), axes, keepdim).map(lambda x: x ** (1 / power))


@lowers("cumsum")
def _running_sum(out: Out, x: Value, axis: int) -> Value:
    return Value.of(op("Cumsum", x.cast(out.dtype).get(x.order), *x.positions([axis])), out.shape, x.order)


def _with_axis_last(x: Value, axis: int) -> list[int]:
    return sorted(x.order, key=lambda each: each == axis % x.rank)


@lowers("topk")
def _top(outs: Sequence[Out], x: Value, count: Size, axis: int, largest: bool, is_sorted: bool) -> list[Value]:
    order = _with_axis_last(x, axis)
    values, indices = operation("TopKV2", x.get(order) if largest else -x.get(order), sizes.scalar(count)).outputs
    return [Value.of(each, outs[0].shape, order) for each in (values if largest else -values, ops.cast(indices, INT64))]


@lowers("sort")
def _sort(outs: Sequence[Out], x: Value, axis: int, descending: bool) -> list[Value]:
    return _top(outs, x, x.shape[axis], axis, descending, is_sorted=True)


def _softmax(kind: str, out: Out, x: Value, axis: int, half_to_float: bool) -> Value:
    order = _with_axis_last(x, axis)
    return Value.of(op(kind, x.get(order)), out.shape, order)


lowers("_softmax")(functools.partial(_softmax, "Softmax"))
lowers("_log_softmax")(functools.partial(_softmax, "LogSoftmax"))


@lowers("_safe_softmax")
def _softmax_or_zeros(out: Out, x: Value, axis: int, dtype: Any) -> Value:
    """Attention's. A row that is masked altogether gives zeros; in any other, the weights add up to at least 1."""
    x = x.cast(out.dtype)
    largest = combine(ops.maximum, x.reduce("Max", [axis]), np.finfo(x.dtype).min, dtype=x.dtype)
    weights = (x - largest).map(ops.exp)
    return weights * (1 / combine(ops.maximum, weights.reduce("Sum", [axis]), 1, dtype=x.dtype))


@lowers("_softmax_backward_data")
def _softmax_gradient(out: Out, gradient: Value, y: Value, axis: int, dtype: Any) -> Value:
    return (gradient - (gradient * y).reduce("Sum", [axis])) * y


@lowers("_log_softmax_backward_data")
def _log_softmax_gradient(out: Out, gradient: Value, y: Value, axis: int, dtype: Any) -> Value:
    return gradient - y.map(ops.exp) * gradient.reduce("Sum", [axis])


@lowers("fl_client.cross_entropy")
def _cross_entropy(outs: Sequence[Out], logits: Value, labels: Value) -> list[Symbol]:
    return operation("SparseSoftmaxCrossEntropyWithLogits", logits.get(), labels.get()).outputs
