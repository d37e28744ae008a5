"""Epsilon for composed Gaussian mechanisms, and how many of them one device can be in.

k mechanisms with the noise multiplier z are exactly one with z / sqrt(k) (Dong, Roth and Su, 2019), whose delta for
each epsilon has a closed form (Balle and Wang, 2018). This file imports only the standard library, so that
tools/check_accounting.py can load it beside dp-accounting.
"""

import math
from collections.abc import Sequence

_SLACK = 1e-13
"""More than the relative rounding error of any step here. It is always added on the side of a larger epsilon."""
_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


def gaussian_epsilon(noise_multiplier: float, compositions: int, delta: float) -> float:
    """The least epsilon that holds at `delta`, rounded up."""
    mu = math.sqrt(compositions) / noise_multiplier * (1 + _SLACK)
    if math.erf(mu / math.sqrt(8)) <= delta:  # the delta of epsilon 0
        return 0.0
    # The privacy loss is normal, with mean mu^2 / 2 and deviation mu. The search is for epsilon's standard score,
    # which stays small whatever mu is: these bounds enclose every delta that a float can hold.
    low, high = max(-mu / 2, -10.0), 40.0
    while high - low > _SLACK:
        middle = (low + high) / 2
        if _log_delta(middle, mu) > math.log(delta):
            low = middle
        else:
            high = middle
    return mu * (high + _SLACK + mu / 2) * (1 + _SLACK)


def gaussian_multiplier(epsilon: float, delta: float) -> float:
    """The least noise multiplier for which `gaussian_epsilon` gives one mechanism at most `epsilon`."""
    low, high = 1e-6, 1e12
    while high > low * (1 + 1e-9):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if gaussian_epsilon(middle, 1, delta) > epsilon else (low, middle)
    return high


def _log_delta(score: float, mu: float) -> float:
    """Of Phi(-score) - exp(epsilon) Phi(-score - mu), with the density factored out so that nothing overflows."""
    difference = _mills_ratio(score) * (1 + _SLACK) - _mills_ratio(score + mu)
    return math.log(difference) - score * score / 2 - _LOG_ROOT_TWO_PI


def _mills_ratio(x: float) -> float:
    """The normal distribution's tail beyond x, over its density at x."""
    if x < 5:
        return math.erfc(x / math.sqrt(2)) / 2 * math.exp(x * x / 2 + _LOG_ROOT_TWO_PI)
    denominator = x
    for term in range(40, 0, -1):  # Laplace's continued fraction
        denominator = x + term / denominator
    return 1 / denominator


def most_compositions(
    released: Sequence[int], planned: range = range(0), *, max_participations: int | None, min_separation: int
) -> int:
    """The most models that one device can be in, of those of the rounds `released` and then `planned`.

    A round that is run again may have the same devices again, so the limits give no credit for a repeat.
    """
    distinct = sorted(set(released))
    new = range(max(planned.start, max(released, default=0) + 1), planned.stop)
    repeats = len(released) - len(distinct) + len(planned) - len(new)
    count = next_allowed = 0
    for number in distinct:
        if number >= next_allowed:
            count, next_allowed = count + 1, number + min_separation + 1
    count += len(range(max(new.start, next_allowed), new.stop, min_separation + 1))
    return min(count, max_participations or count) + repeats
