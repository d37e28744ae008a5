"""The server's Gaussian noise."""

import math
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from fl_client.authoring.adaptive_clipping import BIT_BOUND, UNCLIPPED
from fl_client.plan.update_names import DELTA_PREFIX, WEIGHT

_BIT_DEVIATION_PER_CLIENT = 1 / 20
_LEAST_BIT_MULTIPLIER = 4
"""In noise multipliers. The bit then costs the deltas at most 3.3% more noise."""
_DRAWS = 4
"""TensorFlow's sampler stops at 5.7 deviations, which would add to delta. The scaled sum of four stops at 11.4."""


def noisy_means(sums: Mapping[str, Any], norm: Any, multiplier: float) -> dict[str, Any]:
    """The means of the deltas and of any bit, which together are one Gaussian mechanism with that multiplier."""
    clients = tf.maximum(tf.cast(sums[WEIGHT], tf.float64), 1.0)
    deviations, delta_multiplier = {}, tf.constant(multiplier, tf.float64)
    if UNCLIPPED in sums:
        # Theorem 1 of Andrew et al.: z^-2 = z_deltas^-2 + z_bit^-2. Their deviation for the bit, a twentieth of the
        # clients, leaves nothing for the deltas in a small round, so it has a floor.
        bit_multiplier = tf.maximum(clients * _BIT_DEVIATION_PER_CLIENT / BIT_BOUND, _LEAST_BIT_MULTIPLIER * multiplier)
        deviations[UNCLIPPED] = bit_multiplier * BIT_BOUND
        delta_multiplier /= tf.sqrt(1 - tf.square(delta_multiplier / bit_multiplier))
    deltas = [name for name in sums if name.startswith(DELTA_PREFIX)]
    deviations |= dict.fromkeys(deltas, delta_multiplier * tf.cast(norm, tf.float64))
    return {name: _noised(sums[name], deviation) / clients for name, deviation in deviations.items()}


def _noised(total: Any, deviation: Any) -> Any:
    # Not tf.random.normal, which would write the builder's global seed into the plan, and so make the noise known.
    draws = [
        tf.raw_ops.RandomStandardNormal(shape=tf.shape(total), dtype=tf.float64, seed=0, seed2=0) for _ in range(_DRAWS)
    ]
    return tf.cast(total, tf.float64) + tf.add_n(draws) * (deviation / math.sqrt(_DRAWS))
