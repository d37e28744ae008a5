"""Rules that remove work once shapes are known. Gradients are full of ops that then do nothing."""

import functools
import math

import numpy as np

from fl_client.runtime.compiler.passes.op_kinds import ELEMENTWISE
from fl_client.runtime.compiler.passes.rewriting import Match, Replacement, RuleSet, shape_of
from fl_client.runtime.ir import Value, constant

RULES = RuleSet()


def _is_all(value: Value, number: int) -> bool:
    array = value.constant
    if array is None or array.dtype.kind not in "biuf":
        return False
    return not array.size or bool(array.flat[0] == number and (array == number).all())


@RULES.on("Identity", "Reshape", "Cast", "BroadcastTo", "Tile", "Slice", "Pad", "PadV2", "EnsureShape")
def drop_op_that_changes_nothing(match: Match) -> Replacement:
    source = match.inputs[0]
    return source if (source.shape, source.dtype) == (match.shape, match.dtype) else None


@RULES.on("ExpandDims", "Squeeze", "Sum", "Mean", "Prod", "Max", "Min", "All", "Any", "Pack", "BroadcastTo", "Tile")
def rearrangement_is_reshape(match: Match) -> Replacement:
    """With as many elements out as in, these ops only add or remove dimensions of size one."""
    source = match.inputs[0]
    return match.reshape(source, match.shape) if math.prod(shape_of(source)) == math.prod(match.shape) > 0 else None


@RULES.on("Mean")
def mean_is_scaled_sum(match: Match) -> Replacement:
    if match.dtype not in (np.float32, np.float64) or 0 in match.shape:
        return None
    count = math.prod(shape_of(match.inputs[0])) // math.prod(match.shape)
    return match.emit("Div", match.emit("Sum", *match.inputs, **match.attributes), constant(count, match.dtype))


@RULES.on("Reshape")
def merge_reshapes(match: Match) -> Replacement:
    earlier = match.producer(match.inputs[0], "Reshape")
    return match.reshape(earlier.inputs[0], match.shape) if earlier else None


@RULES.on("Transpose")
def merge_transposes(match: Match) -> Replacement:
    source, axes = match.inputs[0], match.inputs[1].constant % max(len(match.shape), 1)
    if (axes == np.arange(axes.size)).all():
        return source
    earlier = match.producer(source, "Transpose")
    return match.transpose(earlier.inputs[0], earlier.inputs[1].constant[axes].tolist()) if earlier else None


@RULES.on("Add", "Sub", "Mul", "Div")
def drop_neutral_operand(match: Match) -> Replacement:
    left, right = match.inputs
    neutral = 0 if match.node.op in ("Add", "Sub") else 1
    if left.shape == match.shape and _is_all(right, neutral):
        return left
    if match.node.op in ("Add", "Mul") and right.shape == match.shape and _is_all(left, neutral):
        return right
    return None


@RULES.on("Div")
def divide_floats_directly(match: Match) -> Replacement:
    return match.emit("_FloatDiv", *match.inputs) if match.dtype is not None and match.dtype.kind == "f" else None


@RULES.on("Pow")
def small_power_is_product(match: Match) -> Replacement:
    base, exponent = match.inputs
    if base.shape != match.shape:
        return None
    if _is_all(exponent, 1):
        return base
    if _is_all(exponent, 2):
        return match.emit("Square", base)
    return match.emit("Mul", match.emit("Square", base), base) if _is_all(exponent, 3) else None


@RULES.on("AddN")
def add_pairwise(match: Match) -> Replacement:
    return functools.reduce(functools.partial(match.emit, "Add"), match.inputs)


@RULES.on("Select", "SelectV2")
def select_with_constant_condition(match: Match) -> Replacement:
    condition, if_true, if_false = match.inputs
    for outcome, chosen in ((1, if_true), (0, if_false)):
        if chosen.shape == match.shape and _is_all(condition, outcome):
            return chosen
    return None


def _swap_last_axes(match: Match, value: Value) -> Value:
    rank = len(shape_of(value))
    return match.transpose(value, [*range(rank - 2), rank - 1, rank - 2])


@RULES.on("MatMul", "BatchMatMul")
def expose_matrix_product(match: Match) -> Replacement:
    """Transposes become nodes of their own, where they can cancel."""
    if match.dtype is None or match.dtype.kind != "f" or any(value.dtype != match.dtype for value in match.inputs):
        return None
    flags = ("transpose_a", "transpose_b") if match.node.op == "MatMul" else ("adj_x", "adj_y")
    left, right = (
        _swap_last_axes(match, value) if match.attributes.get(flag) else value
        for value, flag in zip(match.inputs, flags, strict=True)
    )
    return match.emit("_Product", left, right)


@RULES.on("_FullyConnected")
def fully_connected_is_product(match: Match) -> Replacement:
    rows, weights = match.inputs
    units, depth = shape_of(weights)
    count = math.prod(match.shape[:-1])
    operands = match.reshape(rows, (count, depth)), _swap_last_axes(match, weights)
    return match.reshape(match.emit("_Product", *operands, shape=(count, units)), match.shape)


@RULES.on("_Product")
def flatten_batch_of_rows(match: Match) -> Replacement:
    """One large product is faster than many small ones with the same matrix."""
    left, right = match.inputs
    if len(shape_of(left)) <= 2 or len(shape_of(right)) != 2:
        return None
    count = math.prod(match.shape[:-1])
    rows = match.reshape(left, (count, shape_of(left)[-1]))
    return match.reshape(match.emit("_Product", rows, right, shape=(count, match.shape[-1])), match.shape)


@RULES.on(*ELEMENTWISE)
def broadcast_last(match: Match) -> Replacement:
    """A mean's gradient is broadcast and then divided, which is far less work the other way round."""
    broadcasts = [match.producer(value, "BroadcastTo") for value in match.inputs]
    if not any(broadcasts):
        return None
    inputs = [node.inputs[0] if node else value for node, value in zip(broadcasts, match.inputs, strict=True)]
    shape = np.broadcast_shapes(*map(shape_of, inputs))
    result = match.emit(match.node.op, *inputs, shape=shape, **match.attributes)
    return match.emit("BroadcastTo", result, constant(match.shape, np.int64))


@RULES.on("Tile")
def tile_is_broadcast(match: Match) -> Replacement:
    source = match.inputs[0]
    if len(shape_of(source)) != len(match.shape):
        return None
    if any(size not in (1, tiled) for size, tiled in zip(shape_of(source), match.shape, strict=True)):
        return None
    return match.emit("BroadcastTo", source, constant(match.shape, np.int64))


@RULES.on("Sum")
def negate_after_sum(match: Match) -> Replacement:
    negation = match.private_producer(match.inputs[0], "Neg")
    if negation is None:
        return None
    return match.emit("Neg", match.emit("Sum", negation.inputs[0], match.inputs[1], **match.attributes))


@RULES.on("SquaredDifference")
def share_difference(match: Match) -> Replacement:
    """A normalisation needs the difference itself too."""
    return match.emit("Square", match.emit("Sub", *match.inputs))


@RULES.on("ReverseV2")
def merge_reversals(match: Match) -> Replacement:
    earlier = match.producer(match.inputs[0], "ReverseV2")
    return (
        earlier.inputs[0] if earlier and np.array_equal(earlier.inputs[1].constant, match.inputs[1].constant) else None
    )
