"""Holds our epsilon to dp-accounting's, and to the same formula in 400-digit arithmetic. `make accounting` runs it.

dp-accounting needs an older attrs than fl-client does, so this runs in an environment without the package.
"""

import itertools
import math
import runpy
import sys
from collections.abc import Iterator
from pathlib import Path

import dp_accounting
import mpmath

gaussian_epsilon = runpy.run_path(str(Path(__file__).parents[1] / "fl_client/server/accounting.py"))["gaussian_epsilon"]
DELTAS = (1e-3, 1e-6, 1e-9)


def against_its_analytic_gaussian() -> Iterator[tuple[str, bool]]:
    for multiplier, count, delta in itertools.product((0.1, 0.5, 1, 2, 10, 100), (1, 7, 100, 5000), DELTAS):
        theirs = dp_accounting.get_epsilon_gaussian(multiplier / math.sqrt(count), delta)
        ours = gaussian_epsilon(multiplier, count, delta)
        yield f"{multiplier=} {count=} {delta=}: {ours} against {theirs}", math.isclose(ours, theirs, rel_tol=1e-8)


def against_its_loss_distributions() -> Iterator[tuple[str, bool]]:
    """These are composed numerically, one by one, and rounded up on a grid."""
    for multiplier, count in itertools.product((0.8, 2, 10), (1, 7, 40)):
        one = dp_accounting.pld.privacy_loss_distribution.from_gaussian_mechanism(multiplier)
        composed = one.self_compose(count)
        for delta in DELTAS:
            ours, theirs = gaussian_epsilon(multiplier, count, delta), composed.get_epsilon_for_delta(delta)
            yield f"{multiplier=} {count=} {delta=}: {ours} against {theirs}", math.isclose(ours, theirs, rel_tol=1e-4)


def never_an_underestimate() -> Iterator[tuple[str, bool]]:
    """Also where floats overflow or cancel. Up to a multiplier of a million, it must be tight as well."""
    multipliers = [10 ** (exponent / 2) for exponent in range(-24, 41)]
    for multiplier, count, delta in itertools.product(multipliers, (1, 1000), (0.999, 0.5, *DELTAS, 1e-30, 1e-300)):
        ours = gaussian_epsilon(multiplier, count, delta)
        holds = exact_delta(multiplier, count, ours) <= delta
        is_tight = not ours or multiplier > 1e6 or exact_delta(multiplier, count, ours * (1 - 1e-5)) > delta
        yield f"{multiplier=} {count=} {delta=}: {ours}, {holds=}, {is_tight=}", holds and is_tight


def exact_delta(multiplier: float, count: int, epsilon: float) -> mpmath.mpf:
    with mpmath.workdps(400):
        mu = mpmath.sqrt(count) / multiplier
        return mpmath.ncdf(mu / 2 - epsilon / mu) - mpmath.exp(epsilon) * mpmath.ncdf(-mu / 2 - epsilon / mu)


def main() -> int:
    failures = []
    for check in (against_its_analytic_gaussian, against_its_loss_distributions, never_an_underestimate):
        cases = list(check())
        failures += [case for case, agrees in cases if not agrees]
        print(f"{check.__name__}: {sum(agrees for _, agrees in cases)} of {len(cases)}")
    for case in failures:
        print(case)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
