"""Rules that merge several nodes into one that passes over memory once."""

import math

from fl_client.runtime.compiler.passes.op_kinds import size_of
from fl_client.runtime.compiler.passes.rewriting import Match, Replacement, RuleSet, shape_of

RULES = RuleSet()


@RULES.on("Mul")
def scale_operand_instead_of_product(match: Match) -> Replacement:
    """`rate * (x.T @ g)` scales a whole weight matrix; `x.T @ (rate * g)` scales only a batch."""
    for factor, scaled in (match.inputs, match.inputs[::-1]):
        product = match.private_producer(scaled, "_Product")
        if product and factor.shape == () and math.prod(shape_of(product.inputs[1])) < math.prod(match.shape):
            left, right = product.inputs
            right = match.emit("Mul", factor, right, shape=right.shape)
            match.absorb(product)
            return match.emit("_Product", left, right)
    return None


@RULES.on("Sub")
def fuse_weight_update(match: Match) -> Replacement:
    weights, step = match.inputs
    product = match.private_producer(step, "_Product")
    if product and len(match.shape) == 2 and weights.shape == step.shape:
        match.absorb(product)
        return match.emit("_SubtractProduct", weights, *product.inputs)
    return None


@RULES.on("Add")
def accumulate_product(match: Match) -> Replacement:
    """A recurrence adds a product to its weights' gradient in every step."""
    for start, term in (match.inputs, match.inputs[::-1]):
        product = match.private_producer(term, "_Product")
        if product and start.shape == term.shape:
            match.absorb(product)
            return match.emit("_AddProduct", start, *product.inputs)
    return None


@RULES.on("Mul")
def scale_rows_instead_of_table(match: Match) -> Replacement:
    """An embedding's gradient is zero outside the rows that were looked up."""
    for factor, scaled in (match.inputs, match.inputs[::-1]):
        total = match.private_producer(scaled, "UnsortedSegmentSum")
        if total and factor.shape == ():
            rows, *rest = total.inputs
            rows = match.emit("Mul", factor, rows, shape=rows.shape)
            match.absorb(total)
            return match.emit("UnsortedSegmentSum", rows, *rest)
    return None


@RULES.on("Add", "Sub")
def scatter_embedding_update(match: Match) -> Replacement:
    table, step = match.inputs
    total = match.private_producer(step, "UnsortedSegmentSum")
    if not total or table.shape != step.shape or match.dtype is None or match.dtype.kind != "f":
        return None
    rows, indices, _ = total.inputs
    rows = rows if match.node.op == "Add" else match.emit("Neg", rows, shape=rows.shape)
    match.absorb(total)
    return match.emit("_AddRows", table, rows, indices)


@RULES.on("Mul")
def scale_gradient_instead_of_filters(match: Match) -> Replacement:
    """Deep in a network, the filters are larger than a batch of activations."""
    for factor, scaled in (match.inputs, match.inputs[::-1]):
        total = match.private_producer(scaled, "Conv2DBackpropFilter")
        if total and factor.shape == () and size_of(total.inputs[2]) < size_of(scaled):
            x, filter_shape, gradient = total.inputs
            gradient = match.emit("Mul", factor, gradient, shape=gradient.shape)
            match.absorb(total)
            return match.emit(total.op, x, filter_shape, gradient, **total.attributes)
    return None


@RULES.on("Sub")
def fuse_filter_update(match: Match) -> Replacement:
    filters, step = match.inputs
    total = match.private_producer(step, "Conv2DBackpropFilter")
    if total and filters.shape == step.shape and len(match.shape) == 4:
        match.absorb(total)
        return match.emit("_SubtractFilterGradient", filters, total.inputs[0], total.inputs[2], **total.attributes)
    return None
