"""A clipping norm that follows a quantile of the clients' norms.

From Andrew, Thakkar, McMahan and Ramaswamy, "Differentially Private Learning with Adaptive Clipping" (2021).
"""

import numpy as np

from fl_client.authoring.clipping import clip_jointly
from fl_client.authoring.graphs import ops
from fl_client.authoring.graphs.graph import Symbol

UNCLIPPED = "unclipped"
"""In the update: the paper's bit, centred."""
BIT_BOUND = 0.5

_LEARNING_RATE = 0.2
_LEAST_NORM, _GREATEST_NORM = 1e-12, 1e12
"""Noise or a long run of zero updates must not take the norm to where float32 cannot square it."""


def centred_bit(is_unclipped: Symbol, has_trained: Symbol) -> Symbol:
    """1/2 if the deltas need no clipping, and -1/2 if they do. 0 from a client that has no update to judge."""
    bit = ops.where(has_trained, ops.where(is_unclipped, BIT_BOUND, -BIT_BOUND), 0.0)
    (clipped,) = clip_jointly([bit], BIT_BOUND)  # changes nothing, but shows the server what to hold the bit to
    return clipped


def next_norm(norm: Symbol, mean_bit: Symbol, quantile: float) -> Symbol:
    """The geometric update."""
    unclipped_fraction = ops.cast(mean_bit, np.float32) + BIT_BOUND
    moved = norm * ops.exp(-_LEARNING_RATE * (unclipped_fraction - quantile))
    return ops.maximum(ops.minimum(moved, _GREATEST_NORM), _LEAST_NORM)
