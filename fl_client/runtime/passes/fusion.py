"""Rules that merge several nodes into one that passes over memory once."""

import math

from fl_client.runtime.passes.rewriting import Match, Replacement, RuleSet, shape_of

RULES = RuleSet()


@RULES.on("Mul")
def scale_operand_instead_of_product(match: Match) -> Replacement:
    """`rate * (x.T @ g)` scales a whole weight matrix; `x.T @ (rate * g)` scales only a batch."""
    for factor, scaled in (match.inputs, match.inputs[::-1]):
        product = match.private_producer(scaled, "_Product")
        if product and factor.shape == () and math.prod(shape_of(product.inputs[1])) < math.prod(match.shape):
            left, right = product.inputs
            return match.emit("_Product", left, match.emit("Mul", factor, right, shape=right.shape))
    return None


@RULES.on("Sub")
def fuse_weight_update(match: Match) -> Replacement:
    weights, step = match.inputs
    product = match.private_producer(step, "_Product")
    if product and len(match.shape) == 2 and weights.shape == step.shape:
        return match.emit("_SubtractProduct", weights, *product.inputs)
    return None
