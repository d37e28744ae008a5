"""The formula for epsilon, and the count of compositions. tools/check_accounting.py goes further."""

import itertools
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fl_client.server.accounting import gaussian_epsilon, most_compositions
from fl_client.server.results import rounded_up


@pytest.mark.parametrize(
    ("multiplier", "count", "delta", "answer"),
    [
        (1, 1, 1e-6, 4.886554117462159),
        (1, 3, 1e-6, 9.254265908225738),
        (0.5, 100, 1e-5, 284.39184949774256),
        (2, 7, 1e-9, 8.432883525999724),
        (10, 5000, 1e-6, 57.848549498785204),
        (100, 1, 1e-6, 0.03367378013080632),
        (0.01, 10, 1e-6, 51502.17219466027),
    ],
)
def test_the_answers_of_dp_accounting(multiplier, count, delta, answer):
    assert gaussian_epsilon(multiplier, count, delta) == pytest.approx(answer, rel=1e-9)


@pytest.mark.parametrize(
    ("multiplier", "count", "answer"),
    [(1, 0, 0), (1e7, 1, 0), (1e300, 9, 0), (1e-100, 2, 1e200), (1e-320, 1, math.inf)],
)
def test_extreme_multipliers(multiplier, count, answer):
    assert gaussian_epsilon(multiplier, count, 1e-6) == pytest.approx(answer)


@given(st.floats(1e-30, 1e30), st.integers(1, 10**6), st.floats(1e-300, 0.5))
def test_it_is_no_more_than_the_bound_from_concentrated_privacy(multiplier, count, delta):
    rho = count / multiplier**2 / 2
    bound = rho + 2 * math.sqrt(-rho * math.log(delta))
    assert 0 <= gaussian_epsilon(multiplier, count, delta) <= bound * (1 + 1e-9)


@given(st.sets(st.integers(1, 6)), st.integers(0, 4), st.none() | st.integers(1, 5), st.integers(0, 4))
def test_compositions_are_those_of_the_keenest_device(released, to_come, most, separation):
    planned = range(7, 7 + to_come)
    rounds = [*sorted(released), *planned]
    allowed = (
        size
        for size in range(min(len(rounds), most or 99) + 1)
        for chosen in itertools.combinations(rounds, size)
        if all(later - earlier > separation for earlier, later in itertools.pairwise(chosen))
    )
    counted = most_compositions(sorted(released), planned, max_participations=most, min_separation=separation)
    assert counted == max(allowed)


@pytest.mark.parametrize(("released", "planned"), [([1, 2, 2], range(0)), ([1, 2], range(2, 3))])
def test_the_limits_give_no_credit_for_a_round_that_is_run_again(released, planned):
    assert most_compositions(released, planned, max_participations=1, min_separation=5) == 2


@pytest.mark.parametrize(("epsilon", "text"), [(4.8861, "4.887"), (0.1, "0.1"), (0.0, "0"), (math.inf, "inf")])
def test_a_printed_epsilon_is_rounded_up(epsilon, text):
    assert rounded_up(epsilon) == text
