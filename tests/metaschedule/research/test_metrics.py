import itertools

import numpy as np
import pytest

from metaschedule.research import metrics


def test_a_small_ranking_worked_out():
    seconds = np.array([4.0, 3, 5, 2, 6, 1])
    found = metrics.ranking(np.array([6.0, 5, 4, 3, 2, 1]), seconds)
    assert (found["top1"], found["top5"]) == (1 / 4, 1 / 2)
    assert found["pairwise"] == pytest.approx(6 / 15)
    assert found["kendall"] == pytest.approx((6 - 9) / 15)
    assert found["spearman"] == pytest.approx(1 - 6 * 44 / (6 * 35))


def test_pairwise_accuracy_with_ties_is_that_of_counting():
    scores, seconds = np.random.default_rng(0).integers(1, 6, (2, 40)).astype(float)
    wins = [
        (1 + np.sign(scores[a] - scores[b])) / 2
        for a, b in itertools.permutations(range(40), 2)
        if seconds[a] < seconds[b]
    ]
    assert metrics.ranking(scores, seconds)["pairwise"] == pytest.approx(np.mean(wins))
    assert metrics.ranking(np.zeros(40), seconds)["pairwise"] == 0.5


def test_tenset_s_form_weighs_by_time():
    quick = metrics.ranking(np.array([2.0, 1, 0]), np.array([2.0, 1, 3]))
    slow = metrics.ranking(np.array([2.0, 1, 0]), np.array([10.0, 20, 30]))
    found = {name: e.mean() for name, e in metrics.terms([quick, slow], [3, 1]).items()}
    assert found["top1"] == 0.75 and found["tenset_top5"] == 1
    assert found["tenset_top1"] == pytest.approx((3 * 1 + 10) / (3 * 2 + 10))


def test_calibration_tells_an_honest_uncertainty_in_any_unit():
    scores, errors = np.random.default_rng(0).normal(size=(2, 500))
    seconds = np.exp(-scores - errors)

    def error(unit, claimed):
        table = metrics.reliability(unit * scores, np.full(500, unit * claimed), seconds)
        return metrics.calibration_error(table)

    assert error(1, 1) == pytest.approx(error(1000, 1)) and error(1, 1) < 0.03
    assert min(error(1, 0), error(1, 0.1), error(1, 10)) > 0.15
