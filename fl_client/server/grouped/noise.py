"""A private query's noise, and its threshold for groups. docs/queries.md has the argument."""

import math
import statistics
from collections.abc import Sequence
from typing import Any

import attrs

from fl_client.common import extras
from fl_client.plan.groups import Grouping
from fl_client.server.accounting import gaussian_multiplier

_SLACK = 1 + 1e-9
"""More than the rounding of a deviation or a threshold, and on the side of privacy."""
_NORMAL = statistics.NormalDist()
ERROR_IN_DEVIATIONS = _NORMAL.inv_cdf(0.975)


@attrs.frozen(kw_only=True)
class Calibration:
    multiplier: float
    """A round's noise is one Gaussian mechanism with this ratio of noise to sensitivity."""
    noise_delta: float
    threshold_delta: float
    """The chance, in one round, that a group shows which would have too few devices without a given one."""
    deviation: float
    """Of a group's count of devices. That of a sum is this times its bound."""
    threshold: float | None
    """The least noisy count of a group that is shown. None shows every known key."""

    @classmethod
    def of(cls, grouping: Grouping) -> "Calibration":
        spec, least = grouping.spec, max(grouping.spec.min_devices, 1)
        threshold_delta = spec.delta / 2 if least > 1 or not grouping.known else 0.0
        multiplier = gaussian_multiplier(spec.epsilon, spec.delta - threshold_delta)
        # In units of its bound, one device moves each sum and the count by at most 1, in each of its groups.
        deviation = multiplier * math.sqrt(spec.max_groups * (len(spec.sums) + 1)) * _SLACK
        threshold = None
        if threshold_delta:
            threshold = (least - deviation * _NORMAL.inv_cdf(threshold_delta / spec.max_groups)) * _SLACK
        return cls(
            multiplier=multiplier,
            noise_delta=spec.delta - threshold_delta,
            threshold_delta=threshold_delta,
            deviation=deviation,
            threshold=threshold,
        )


def require_sampler() -> Any:
    return extras.require("opendp.prelude", extra="privacy", purpose="A query with `epsilon=`")


def with_noise(values: Sequence[int], deviation: float) -> list[float]:
    """OpenDP draws an exact discrete Gaussian on a grid as fine as floats go, and rounds only the noisy value."""
    dp = require_sampler()
    dp.enable_features("contrib")
    space = dp.vector_domain(dp.atom_domain(T=float, nan=False)), dp.l2_distance(T=float)
    return list(dp.m.make_gaussian(*space, scale=deviation)(list(map(float, values)))) if values else []
