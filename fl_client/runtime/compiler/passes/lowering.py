"""Rules that swap a general kernel for a primitive whose arguments are worked out in advance."""

from fl_client.runtime.compiler.passes.rewriting import Match, Replacement, RuleSet, shape_of
from fl_client.runtime.kernels import reductions, slicing

RULES = RuleSet()


@RULES.on("Reshape")
def lower_reshape(match: Match) -> Replacement:
    return match.emit("_Reshape", match.inputs[0], sizes=match.shape)


@RULES.on("Transpose")
def lower_transpose(match: Match) -> Replacement:
    return match.emit("_Permute", match.inputs[0], axes=tuple(match.inputs[1].constant.tolist()))


@RULES.on("StridedSlice")
def lower_strided_slice(match: Match) -> Replacement:
    source, *bounds = match.inputs
    index = slicing.strided_index(*(value.constant for value in bounds), **match.attributes)
    return match.emit("_Index", source, index=index)


@RULES.on("StridedSliceGrad")
def lower_strided_slice_gradient(match: Match) -> Replacement:
    _, *bounds, gradient = match.inputs
    index = slicing.strided_index(*(value.constant for value in bounds), **match.attributes)
    return match.emit("_Embed", gradient, index=index, sizes=match.shape)


@RULES.on("Slice")
def lower_slice(match: Match) -> Replacement:
    source, begin, size = match.inputs
    return match.emit("_Index", source, index=slicing.box_index(shape_of(source), begin.constant, size.constant))


@RULES.on("Sum")
def lower_sum(match: Match) -> Replacement:
    source, axes = match.inputs
    summed = reductions.axis_tuple(axes.constant, len(shape_of(source)))
    return match.emit("_Sum", source, axes=summed, keep_dims=bool(match.attributes.get("keep_dims")))
