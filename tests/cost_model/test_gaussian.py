"""The Gaussian process that stands in for the trees in a space of plain parameters."""

import fakes
import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.stats import spearmanr

from cost_model import gaussian
from cost_model.xgboost_model import XGBoostModel


def shuffled(space):
    return [space.records[i] for i in np.random.default_rng(0).permutation(len(space.records))]


@pytest.fixture(scope="module")
def records():
    return shuffled(fakes.grid(7, 7, 7, 2))


def trained(records, **options):
    model = XGBoostModel(**options)
    model.update(records)
    return model


def agreement(model, records):
    return spearmanr(model.predict([e.candidate for e in records]), [-e.cost for e in records])[0]


def test_from_few_rows_it_learns_more_than_the_trees(records):
    process, trees = (trained(records[:24], process=each) for each in (True, False))
    assert agreement(process, records[24:]) > max(agreement(trees, records[24:]), 0.8)


def test_each_task_has_its_own_whatever_else_is_learned_or_asked(records):
    others = shuffled(fakes.grid(5, 5, 5, cost=lambda p: 1 / fakes.bowl(p)))
    candidates = [each.candidate for each in records]
    alone, model = trained(records[:24]), trained(others[:60] + records[:24])
    together = model.uncertainty([others[70].candidate, *candidates])
    np.testing.assert_allclose(together[1:], alone.uncertainty(candidates), atol=1e-6)
    assert agreement(model, others[60:]) > 0.7


def test_it_is_surer_of_what_it_has_seen(records):
    spreads = trained(records[:24]).uncertainty([each.candidate for each in records])
    assert 0 < spreads[:24].max() < np.median(spreads[24:])


def test_it_learns_that_powers_of_two_are_fast():
    records = shuffled(fakes.grid(40, 6, cost=lambda p: 1 + p[1] / 99 + (p[0].bit_count() > 1)))
    seen = [each for each in records if each.candidate.decisions[0] != 16][:60]
    scores = trained(seen).predict([e.candidate for e in records])
    by_value = np.bincount([each.candidate.decisions[0] for each in records], scores)
    assert by_value[16] > max(by_value[15], by_value[17])


def test_the_gradient_is_that_of_the_loss(records, monkeypatch):
    losses, minimize = [], gaussian.minimize

    def noting(loss, start, **options):
        losses.append((loss, start))
        return minimize(loss, start, **options)

    monkeypatch.setattr(gaussian, "minimize", noting)
    trained(records[:16]).predict([records[0].candidate])
    ((loss, start),) = losses
    at = start + np.linspace(-1, 1, len(start))
    np.testing.assert_allclose(
        loss(at)[1], approx_fprime(at, lambda x: loss(x)[0], 1e-6), atol=1e-3
    )


@pytest.mark.parametrize("process", [True, False])
def test_a_saved_model_scores_alike_however_it_got_its_rows(records, tmp_path, process):
    model, candidates = XGBoostModel(process=process), [each.candidate for each in records]
    for first in range(0, 45, 3):
        model.update(records[first : first + 3])
        scores = model.predict(candidates)
    model.save(tmp_path / "model.zip")
    loaded = XGBoostModel(path=tmp_path / "model.zip").predict(candidates)
    np.testing.assert_allclose(loaded, scores, atol=1e-5)
