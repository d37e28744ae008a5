"""Rules for weights that are stored as int8 with a scale for each channel. They keep the floats from being made."""

from typing import NamedTuple

import numpy as np

from fl_client.common.tensors import FLOAT32
from fl_client.runtime.compiler.passes.op_kinds import size_of
from fl_client.runtime.compiler.passes.rewriting import Match, Replacement, shape_of
from fl_client.runtime.compiler.passes.simplify import RULES
from fl_client.runtime.ir import Value


class _Quantized(NamedTuple):
    integers: Value
    scale: Value
    """A vector."""
    axis: int


def _quantized(match: Match, weights: Value) -> _Quantized | None:
    """The parts of `Mul(Cast(integers), scale)`, which may have been transposed since."""
    if turned := match.producer(weights, "Transpose"):
        order, parts = (
            (turned.inputs[1].constant % len(shape_of(weights))).tolist(),
            _quantized(match, turned.inputs[0]),
        )
        return parts and _Quantized(match.transpose(parts.integers, order), parts.scale, order.index(parts.axis))
    product = match.producer(weights, "Mul")
    if product is None or weights.dtype != FLOAT32:
        return None
    for floats, scale in (product.inputs, product.inputs[::-1]):
        cast = match.producer(floats, "Cast")
        axes = [
            at for at, size in enumerate(shape_of(scale), len(shape_of(weights)) - len(shape_of(scale))) if size > 1
        ]
        if cast and cast.inputs[0].dtype == np.int8 and floats.shape == weights.shape and len(axes) == 1:
            return _Quantized(cast.inputs[0], match.reshape(scale, (size_of(scale),)), axes[0])
    return None


def _as_floats(match: Match, integers: Value) -> Value:
    """The machine reads through a cast, and through a transpose of one."""
    if turned := match.producer(integers, "Transpose"):
        return match.transpose(_as_floats(match, turned.inputs[0]), turned.inputs[1].constant.tolist())
    return match.emit("Cast", integers, shape=integers.shape, dtype=FLOAT32, DstT=FLOAT32)


@RULES.on("_Product", "Conv2D", "Conv2DBackpropInput")
def scale_activations_instead_of_int8(match: Match) -> Replacement:
    op, inputs, weights = match.node.op, list(match.inputs), match.inputs[1]
    parts = _quantized(match, weights)
    if parts is None:
        return None
    inputs[1], from_the_end = _as_floats(match, parts.integers), len(shape_of(weights)) - parts.axis
    if (op, from_the_end) in (("_Product", 1), ("Conv2D", 1)):
        return match.emit("Mul", match.emit(op, *inputs, **match.attributes), parts.scale)
    if (op, from_the_end) in (("_Product", 2), ("Conv2DBackpropInput", 1)):
        at = 0 if op == "_Product" else 2
        inputs[at] = match.emit("Mul", inputs[at], parts.scale, shape=inputs[at].shape)
        return match.emit(op, *inputs, **match.attributes)
    return None


@RULES.on("GatherV2")
def gather_int8_rows(match: Match) -> Replacement:
    table, indices, axis = match.inputs
    parts = _quantized(match, table)
    if parts is None or axis.constant.item() != 0 or match.attributes.get("batch_dims") or len(shape_of(table)) != 2:
        return None
    rows, scale = match.emit("GatherV2", parts.integers, indices, axis, dtype=parts.integers.dtype), parts.scale
    if parts.axis == 0:
        scale = match.reshape(
            match.emit("GatherV2", scale, indices, axis, shape=indices.shape), (*shape_of(indices), 1)
        )
    return match.emit("Mul", _as_floats(match, rows), scale)
