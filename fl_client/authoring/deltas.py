"""What a device sends of its training: the change in each weight, bounded, and how much that is to count."""

from collections.abc import Mapping

import numpy as np

from fl_client.authoring.adaptive_clipping import UNCLIPPED, centred_bit
from fl_client.authoring.clipping import clip_jointly, joint_norm
from fl_client.authoring.front_end import EXAMPLE_COUNT, State
from fl_client.authoring.graphs import ops
from fl_client.authoring.graphs.graph import Symbol
from fl_client.authoring.quantization import INTEGER_PREFIX
from fl_client.authoring.recipe import Recipe
from fl_client.common.errors import InvalidArgumentError
from fl_client.common.tensors import is_float
from fl_client.plan.update_names import DELTA_PREFIX, WEIGHT


def weighted_deltas(
    before: Mapping[str, Symbol], final: State, bound: Symbol | None, recipe: Recipe
) -> dict[str, Symbol]:
    """The deltas, and beside them the weight that the server is to give them. `bound` is the clipping norm."""
    deltas = {name: _delta(name, weight, final.variables[name], recipe) for name, weight in before.items()}
    # One client that diverged must not ruin the model: it sends zeros, with no weight. A sum shows any NaN or
    # infinity, and unlike a test of each value it needs no tensor of the weight's size.
    is_finite = ops.is_finite(ops.add_n([ops.reduce_sum(ops.cast(delta, np.float32)) for delta in deltas.values()]))
    deltas = {name: ops.where(is_finite, delta, ops.zeros((), delta.dtype)) for name, delta in deltas.items()}
    examples = ops.where(is_finite, final.totals[EXAMPLE_COUNT] / recipe.epochs, 0.0)
    update = {WEIGHT: _weight(examples, is_finite, recipe)}
    # A count of steps would take up the whole norm, and would be no count any more once it was scaled.
    floats = {name: delta for name, delta in deltas.items() if is_float(before[name].dtype)}
    if bound is not None:
        norm = joint_norm(list(floats.values()))
        deltas |= zip(floats, clip_jointly(list(floats.values()), bound, norm), strict=True)
        if recipe.adaptive_clip is not None:
            update[UNCLIPPED] = centred_bit(norm <= bound, examples > 0)
    integer_prefix = INTEGER_PREFIX if recipe.secure_aggregation else DELTA_PREFIX
    return {(DELTA_PREFIX if name in floats else integer_prefix) + name: x for name, x in deltas.items()} | update


def _weight(examples: Symbol, is_finite: Symbol, recipe: Recipe) -> Symbol:
    if recipe.noise_multiplier:
        return ops.constant(1.0)  # a client's influence must not depend on its data
    weight = examples if recipe.weighs_by_examples else ops.cast(examples > 0, np.float32)
    if not recipe.secure_aggregation:
        return weight
    # In a sum, nobody would notice the zeros, and they would hide the other clients less than the cohort's size says.
    message = "Training diverged. Lower the learning rate, and look for NaN or very large values in the examples"
    return ops.checked(weight, is_finite, "training_diverged", message)


def _delta(name: str, before: Symbol, after: Symbol, recipe: Recipe) -> Symbol:
    """The change in a weight. An integer's is a float, so that the server can average it."""
    if is_float(before.dtype):
        return after - before
    # Unclipped, it would be outside what noise hides. And a count of steps tells the number of examples.
    if recipe.hides_counts:
        option = "`noise_multiplier=`" if recipe.noise_multiplier else "`withhold_metrics=`"
        raise InvalidArgumentError(
            f"Training changes {name}, a weight of dtype {before.dtype.name}, which cannot be clipped, "
            f"so it would give away what {option} is to hide. Take it out of the model, or leave that option out."
        )
    return ops.cast(ops.cast(after, np.int64) - ops.cast(before, np.int64), np.float32)
