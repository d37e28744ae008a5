"""Which of its examples a device goes through in a round, and in what order."""

from typing import Any

import tensorflow as tf

from fl_client.authoring.front_end import FrontEnd
from fl_client.authoring.recipe import Recipe

_SAMPLE_SEED, _ORDER_SEED = 1, 2
"""Each is paired with the round. Two zeros would ask for an order that no other run could repeat."""


def batches_of_round(examples: Any, front_end: FrontEnd, recipe: Recipe, finished_rounds: Any) -> Any:
    """One batch for each step, through all the epochs."""
    if recipe.max_examples is not None:
        if recipe.shuffle:  # alike in each epoch, or the epochs would add up to more examples than the cap
            examples = _shuffled(examples, recipe.shuffle_buffer, _SAMPLE_SEED, finished_rounds, each_epoch=False)
        examples = examples.take(recipe.max_examples)
    if recipe.shuffle:
        examples = _shuffled(examples, recipe.shuffle_buffer, _ORDER_SEED, finished_rounds, each_epoch=True)
    batches = front_end.batches(examples)
    if recipe.kind == "train" and recipe.epochs > 1:
        batches = batches.repeat(recipe.epochs)
    return batches if recipe.max_steps is None else batches.take(recipe.max_steps)


def _shuffled(examples: Any, buffer_size: int, seed: int, finished_rounds: Any, *, each_epoch: bool) -> Any:
    # Not Dataset.shuffle, whose seed cannot be a tensor.
    shuffled = tf.raw_ops.ShuffleDataset(
        input_dataset=tf.data.experimental.to_variant(examples),
        buffer_size=buffer_size,
        seed=seed,
        seed2=finished_rounds,
        reshuffle_each_iteration=each_epoch,
        output_types=[tf.string],
        output_shapes=[[]],
    )
    return tf.data.experimental.from_variant(shuffled, examples.element_spec)
