"""The server's Gaussian noise."""

import math
from collections.abc import Mapping

import numpy as np

from fl_client.authoring.adaptive_clipping import BIT_BOUND, UNCLIPPED
from fl_client.authoring.graphs import ops
from fl_client.authoring.graphs.graph import Symbol, op
from fl_client.plan.update_names import DELTA_PREFIX, WEIGHT

_BIT_DEVIATION_PER_CLIENT = 1 / 20
_LEAST_BIT_MULTIPLIER = 4
"""In noise multipliers. The bit then costs the deltas at most 3.3% more noise."""
_DRAWS = 4
"""TensorFlow's sampler stops at 5.7 deviations, which would add to delta. The scaled sum of four stops at 11.4."""


def noisy_means(sums: Mapping[str, Symbol], norm: Symbol, multiplier: float) -> dict[str, Symbol]:
    """The means of the deltas and of any bit, which together are one Gaussian mechanism with that multiplier."""
    clients = ops.maximum(ops.cast(sums[WEIGHT], np.float64), 1.0)
    deviations, delta_multiplier = {}, ops.constant(multiplier, np.float64)
    if UNCLIPPED in sums:
        # Theorem 1 of Andrew et al.: z^-2 = z_deltas^-2 + z_bit^-2. Their deviation for the bit, a twentieth of the
        # clients, leaves nothing for the deltas in a small round, so it has a floor.
        bit_multiplier = ops.maximum(
            clients * _BIT_DEVIATION_PER_CLIENT / BIT_BOUND, _LEAST_BIT_MULTIPLIER * multiplier
        )
        deviations[UNCLIPPED] = bit_multiplier * BIT_BOUND
        delta_multiplier /= ops.sqrt(1 - ops.square(delta_multiplier / bit_multiplier))
    deltas = [name for name in sums if name.startswith(DELTA_PREFIX)]
    deviations |= dict.fromkeys(deltas, delta_multiplier * ops.cast(norm, np.float64))
    return {name: _noised(sums[name], deviation) / clients for name, deviation in deviations.items()}


def _noised(total: Symbol, deviation: Symbol) -> Symbol:
    # Any other seeds would make the noise known.
    draws = [
        op("RandomStandardNormal", ops.shape(total), dtype=np.dtype(np.float64), seed=0, seed2=0) for _ in range(_DRAWS)
    ]
    return ops.cast(total, np.float64) + ops.add_n(draws) * (deviation / math.sqrt(_DRAWS))
