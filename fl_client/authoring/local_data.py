"""Which of its examples a device goes through in a round, and in what order."""

import functools
from collections.abc import Callable
from typing import Any

from fl_client.authoring.graphs.datasets import Dataset
from fl_client.authoring.recipe import Recipe

_SAMPLE_SEED, _ORDER_SEED = 1, 2
"""Each is paired with the round. Two zeros would ask for an order that no other run could repeat."""


def batches_of_round(
    examples: Any,
    batched: Callable[[Any], Any],
    recipe: Recipe,
    finished_rounds: Any,
    shuffled: Callable[..., Any] = Dataset.shuffle,
) -> Any:
    """One batch for each step, through all the epochs. With another `shuffled`, the datasets may be a framework's."""
    shuffle = functools.partial(shuffled, buffer_size=recipe.shuffle_buffer, seed2=finished_rounds)
    if recipe.max_examples is not None:
        if recipe.shuffle:  # alike in each epoch, or the epochs would add up to more examples than the cap
            examples = shuffle(examples, seed=_SAMPLE_SEED, reshuffle_each_iteration=False)
        examples = examples.take(recipe.max_examples)
    if recipe.shuffle:
        examples = shuffle(examples, seed=_ORDER_SEED, reshuffle_each_iteration=True)
    batches = batched(examples)
    if recipe.kind == "train" and recipe.epochs > 1:
        batches = batches.repeat(recipe.epochs)
    return batches if recipe.max_steps is None else batches.take(recipe.max_steps)
