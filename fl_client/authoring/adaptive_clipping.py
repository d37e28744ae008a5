"""A clipping norm that follows a quantile of the clients' norms.

From Andrew, Thakkar, McMahan and Ramaswamy, "Differentially Private Learning with Adaptive Clipping" (2021).
"""

from typing import Any

import tensorflow as tf

from fl_client.authoring.clipping import clip_jointly

CLIP_NORM = "clip_norm"
"""In the state and the clients' checkpoint."""
UNCLIPPED = "unclipped"
"""In the update: the paper's bit, centred."""
BIT_BOUND = 0.5

_LEARNING_RATE = 0.2
_LEAST_NORM, _GREATEST_NORM = 1e-12, 1e12
"""Noise or a long run of zero updates must not take the norm to where float32 cannot square it."""


def centred_bit(is_unclipped: Any, has_trained: Any) -> Any:
    """1/2 if the deltas need no clipping, and -1/2 if they do. 0 from a client that has no update to judge."""
    bit = tf.where(has_trained, tf.where(is_unclipped, BIT_BOUND, -BIT_BOUND), 0.0)
    (clipped,) = clip_jointly([bit], BIT_BOUND)  # changes nothing, but shows the server what to hold the bit to
    return clipped


def next_norm(norm: Any, mean_bit: Any, quantile: float) -> Any:
    """The geometric update."""
    unclipped_fraction = tf.cast(mean_bit, tf.float32) + BIT_BOUND
    moved = norm * tf.exp(-_LEARNING_RATE * (unclipped_fraction - quantile))
    return tf.clip_by_value(moved, _LEAST_NORM, _GREATEST_NORM)
