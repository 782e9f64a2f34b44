import itertools

import numpy as np
import pytest

from metaschedule.research.estimates import expected_random, geometric_interval, interval, p_values


def test_expected_random_is_the_mean_over_all_draws():
    costs = [5.0, 1.0, 2.0, 2.0, 9.0, 3.5]
    exact = [np.mean([min(d) for d in itertools.combinations(costs, n)]) for n in range(1, 7)]
    np.testing.assert_allclose(expected_random(costs, 8), [*exact, 1.0, 1.0])
    assert list(expected_random([4.0], 2)) == [4.0, 4.0]


def test_intervals():
    # t is 4.3027 for two degrees of freedom, and the standard error is 1 / sqrt(3).
    assert interval(np.array([1.0, 2.0, 3.0])) == pytest.approx((2, -0.4841, 4.4841), abs=1e-4)
    logs = np.log(geometric_interval(np.exp([1.0, 2.0, 3.0])))
    assert logs == pytest.approx((2, -0.4841, 4.4841), abs=1e-4)
    assert np.isnan(interval(np.array([1.0]))[1:]).all()
    assert np.isnan(geometric_interval(np.array([1.0, np.inf]))).all()


def test_p_values_are_corrected_for_their_number():
    base = np.arange(5.0)
    apart = 2 / 252  # the two most extreme of the ways to take 5 of 10 ranks
    assert p_values(base, [base + 10]) == pytest.approx([apart])
    assert p_values(base, [base, base + 10, base - 10]) == pytest.approx([1, 3 * apart, 3 * apart])
    assert p_values(np.ones(3), [np.ones(3)]) == [1.0]
    assert p_values(base, []) == []
