"""Tells logits from probabilities, by interval arithmetic on the traced graph behind a tensor."""

import enum
import functools
import math
from collections.abc import Iterable
from typing import Any

import attrs
import tensorflow as tf

_MAX_DEPTH = 80
"""Ops further back count as unknown, which keeps the recursion short in a deep network."""
_ROUNDING = 1e-6

_FIXED_BOUNDS = {
    **dict.fromkeys(["Sigmoid", "Softmax", "OneHot"], (0, 1)),
    **dict.fromkeys(["Tanh", "Softsign", "Erf", "Sin", "Cos"], (-1, 1)),
    "Relu6": (0, 6),
    "ZerosLike": (0, 0),
    "OnesLike": (1, 1),
}
_NEVER_NEGATIVE = {"Relu", "Softplus", "Abs", "Square", "SquaredDifference", "Sqrt", "Rsqrt"}
_PRODUCTS = {
    *("MatMul", "BatchMatMulV2", "BatchMatMulV3", "Einsum", "Conv2D", "Conv3D", "DepthwiseConv2dNative"),
    *("Conv2DBackpropInput", "Conv3DBackpropInputV2"),
}
# Ops that only move, pick or average values, and the inputs that hold those values.
_VALUE_INPUTS = {
    **dict.fromkeys(["Identity", "StopGradient", "EnsureShape", "Cast", "Reshape", "Squeeze", "ExpandDims"], slice(1)),
    **dict.fromkeys(["Transpose", "StridedSlice", "Slice", "Unpack", "SplitV", "GatherV2", "GatherNd"], slice(1)),
    **dict.fromkeys(["Tile", "BroadcastTo", "ReverseV2", "Pad", "MirrorPad", "BatchToSpaceND"], slice(1)),
    **dict.fromkeys(["DepthToSpace", "ResizeBilinear", "ResizeNearestNeighbor", "TensorListStack"], slice(1)),
    **dict.fromkeys(["Mean", "Max", "Min", "AvgPool", "AvgPool3D", "MaxPool", "MaxPool3D"], slice(1)),
    **dict.fromkeys(["Split", "Fill", "Select", "SelectV2"], slice(1, None)),
    "TensorListSetItem": slice(2, None),
    "ConcatV2": slice(-1),
    "Pack": slice(None),
}
# Ops that run functions, and the attributes that name them.
_FUNCTIONS = {
    **dict.fromkeys(["PartitionedCall", "StatefulPartitionedCall"], ("f",)),
    **dict.fromkeys(["While", "StatelessWhile"], ("body",)),
    **dict.fromkeys(["If", "StatelessIf"], ("then_branch", "else_branch")),
}


class Origin(enum.IntEnum):
    """What makes a tensor unbounded. Only scores really are; the rest may have bounds that we do not know."""

    UNKNOWN = 0
    WEIGHT = 1
    SCORE = 2
    """A linear map with weights, such as a dense layer, a convolution or an embedding."""


@attrs.frozen
class Bounds:
    low: float = -math.inf
    high: float = math.inf
    origin: Origin = Origin.UNKNOWN

    @property
    def are_probabilities(self) -> bool:
        """Any bounded value that is not negative counts: dropout and sums can take probabilities past 1."""
        return self.low >= -_ROUNDING and self.high < math.inf

    def are_logits(self, *, binary: bool) -> bool:
        """Log-probabilities serve as the logits of a softmax, but not of a sigmoid."""
        return self.origin == Origin.SCORE and self.low == -math.inf and (self.high == math.inf or not binary)


class OutputAnalysis:
    """The bounds of tensors in the graph that is being traced."""

    def __init__(self) -> None:
        self._known: dict[Any, Bounds] = {}
        self.is_finished = False
        """Once the plan is traced, what was concluded from the bounds stands."""

    def mark_weights(self, tensors: Iterable[Any]) -> None:
        self._known.update((tensor.ref(), Bounds(origin=Origin.WEIGHT)) for tensor in tensors)

    def bounds(self, tensor: Any, depth: int = 0) -> Bounds:
        if tensor.ref() not in self._known:
            if depth > _MAX_DEPTH:
                return Bounds()
            self._known[tensor.ref()] = self._derive(tensor, depth + 1)
        return self._known[tensor.ref()]

    def _derive(self, tensor: Any, depth: int) -> Bounds:
        if tensor.dtype == tf.bool:
            return Bounds(0, 1)
        if not tf.is_symbolic_tensor(tensor) or tensor.op.type == "Const":
            return _of_constant(tensor)
        op = tensor.op
        if op.type in _FIXED_BOUNDS:
            return Bounds(*_FIXED_BOUNDS[op.type])
        if op.type in ("Select", "SelectV2"):  # a choice made by the scores themselves may well bound them
            compared = op.inputs[0].op.inputs
            if any(self.bounds(each, depth).origin == Origin.SCORE for each in compared):
                return Bounds()
        if (sources := _sources(tensor)) is not None:
            union = _union([self.bounds(source, depth) for source in sources])
            is_embedding = op.type == "GatherV2" and union.origin == Origin.WEIGHT
            return attrs.evolve(union, origin=Origin.SCORE) if is_embedding else union
        inputs = [self.bounds(each, depth) for each in op.inputs]
        if op.type == "RealDiv" and inputs[0].low >= 0 and _is_sum_of(op.inputs[1], op.inputs[0]):
            return Bounds(0, 1)
        return _arithmetic(op.type, inputs)


def _of_constant(tensor: Any) -> Bounds:
    if not (tensor.dtype.is_floating or tensor.dtype.is_integer) or tensor.shape.num_elements() == 0:
        return Bounds()
    value = tf.get_static_value(tensor)
    return Bounds(float(value.min()), float(value.max()))


def _sources(tensor: Any) -> list[Any] | None:
    """The tensors whose values this one passes on, or None if it computes its own."""
    op = tensor.op
    if op.type in _VALUE_INPUTS:
        return list(op.inputs[_VALUE_INPUTS[op.type]])
    if op.type == "IdentityN":
        return [op.inputs[tensor.value_index]]
    if op.type in _FUNCTIONS:  # TensorFlow has no public way from an op to its functions' graphs
        functions = [op.graph._get_function(op.get_attr(name).name) for name in _FUNCTIONS[op.type]]
        return [function.graph.outputs[tensor.value_index] for function in functions]
    if op.type == "Placeholder":
        return [outer for outer, inner in op.graph.captures if inner is tensor] or None
    return None


def _is_sum_of(total: Any, parts: Any) -> bool:
    return total.op.type == "Sum" and total.op.inputs[0] is parts


def _union(parts: list[Bounds]) -> Bounds:
    """Scores that are mixed with anything but constants no longer count as scores."""
    origin = min((part.origin for part in parts if part.low != part.high), default=Origin.UNKNOWN)
    return Bounds(min(part.low for part in parts), max(part.high for part in parts), origin)


def _arithmetic(op: str, inputs: list[Bounds]) -> Bounds:
    origin = max((each.origin for each in inputs), default=Origin.UNKNOWN)
    match op, inputs:
        case (("Add" | "AddV2" | "AddN" | "BiasAdd"), _):
            return Bounds(sum(each.low for each in inputs), sum(each.high for each in inputs), origin)
        case "Sub", [a, b]:
            return Bounds(a.low - b.high, a.high - b.low, origin)
        case "Neg", [a]:
            return Bounds(-a.high, -a.low, origin)
        case "Mul", [a, b]:
            return _product(a, b)
        case "RealDiv", [a, b] if b.low > 0 and (a.low >= 0 or b.high < math.inf):  # unlike x / (1 + |x|)
            return _product(a, Bounds(1 / b.high, 1 / b.low))
        case "RealDiv", [a, b] if b.origin != Origin.SCORE:
            return Bounds(origin=origin)
        case "Maximum", [a, b]:
            return Bounds(max(a.low, b.low), max(a.high, b.high), origin)
        case "Minimum", [a, b]:
            return Bounds(min(a.low, b.low), min(a.high, b.high), origin)
        case "Exp", [a]:
            return Bounds(0, 1 if a.high <= 0 else math.inf, origin)
        case "LogSoftmax", _:
            return Bounds(-math.inf, 0, Origin.SCORE)
        case "Sum", [a, _]:  # of how many terms is not known, and does not decide anything
            return a
    if op in _NEVER_NEGATIVE:
        return Bounds(0, math.inf, origin)
    if op in _PRODUCTS:
        product = functools.reduce(_product, inputs)
        return attrs.evolve(product, origin=Origin.SCORE) if origin >= Origin.WEIGHT else product
    return Bounds(origin=min(origin, Origin.WEIGHT))


def _product(a: Bounds, b: Bounds) -> Bounds:
    corners = [x * y if x and y else 0 for x in (a.low, a.high) for y in (b.low, b.high)]  # 0 * inf is NaN
    return Bounds(min(corners), max(corners), max(a.origin, b.origin))
