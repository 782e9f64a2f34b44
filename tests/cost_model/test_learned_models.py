import dataclasses
import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import xgboost
from made_up import agreement, bowl, candidates, cut_short, dynamic, grid, tiled
from sklearn.linear_model import BayesianRidge
from sklearn.neighbors import KNeighborsRegressor

import metaschedule as ms
from cost_model.learned import Examples
from cost_model.sklearn_model import SklearnModel
from cost_model.xgboost_model import XGBoostModel
from metaschedule import ops

LEARNED = ["xgboost", "xgboost-rank", "random-forest", "mlp"]


def trained(name, *batches, **options):
    model = ms.load_plugin("cost model", name, **options)
    for batch in batches:
        model.update(batch)
        model.predict(candidates(batch[:1]))
    return model


def failed(records):
    return [ms.Record(each.candidate, "crash", error="made up") for each in records]


@pytest.mark.parametrize("name", LEARNED)
def test_ranks_programs_that_it_has_not_seen(name):
    records = grid()
    assert agreement(trained(name, records[:300]), records[300:]) > 0.8


@pytest.mark.parametrize("name", LEARNED)
def test_learns_from_workloads_of_any_length(name):
    model = trained(name, grid("short", 200, scale=1e-7), grid("long", 200, scale=100.0))
    assert agreement(model, grid("new")[200:]) > 0.8


@pytest.mark.parametrize("name", LEARNED)
def test_a_bound_is_slower_than_a_time_of_the_same_length(name):
    """Every time and every bound is 1 ms, so a model that confused them would learn nothing."""
    records = [
        ms.Record(
            each.candidate, "slow" if each.candidate.decisions[0] > 4 else "ok", {(): (1e-3,)}
        )
        for each in grid()
    ]
    scores = trained(name, records[:300]).predict(candidates(records[300:]))
    slow = np.array([each.status == "slow" for each in records[300:]])
    assert np.quantile(scores[slow], 0.9) < np.quantile(scores[~slow], 0.1)


@pytest.mark.parametrize("name", LEARNED)
def test_learns_though_half_of_the_trials_were_cut_short(name):
    records = grid()
    bound = np.median([each.seconds for each in records])
    assert agreement(trained(name, cut_short(records[:300], bound)), records[300:]) > 0.75


def test_a_cut_row_may_be_scored_as_slow_as_a_model_likes():
    cut = np.array([False, False, True, True])
    examples = Examples(np.zeros((4, 1)), np.array([0.0, -1, -3, -3]), np.zeros(4, int), cut)
    errors = examples.errors(np.array([10.0, 9, 0, 8]), np.ones(4))
    np.testing.assert_allclose(errors, [0, 0, 0, -1], atol=1e-4)


def test_a_task_s_level_is_no_label():
    """Only large `a` was measured on the slow workload, and it is not `a` that made it slow."""
    fast = [r for r in grid("fast", best=7, scale=1e-6) if r.candidate.decisions[0] <= 6]
    slow = [r for r in grid("slow", best=7, scale=1.0) if r.candidate.decisions[0] >= 5]
    assert agreement(trained("xgboost", fast + slow), grid("new", best=7)) > 0.9


def test_labels_are_corrected_for_drift():
    steady, drifting = grid(count=200), []
    for record in steady:
        drift = 4.0 if record.candidate.decisions[0] == 3 else 1.0
        timings = {(): (record.seconds * drift,)}
        drifting.append(dataclasses.replace(record, timings=timings, drift=drift))
    scores = [trained("xgboost", each).predict(candidates(steady)) for each in (steady, drifting)]
    np.testing.assert_allclose(*scores)


@pytest.mark.parametrize("name", [*LEARNED, "random"])
@pytest.mark.parametrize("diet", ["none", "one", "zero", "zeros", "failures", "equal", "twice"])
def test_degenerate_labels(name, diet):
    records = grid(count=24)
    zeros = [dataclasses.replace(each, timings={(): (0.0,)}) for each in records]
    batch = {
        "none": [],
        "one": records[:1],
        "zero": zeros[:1] + records[1:6],
        "zeros": zeros,
        "failures": failed(records),
        "equal": [dataclasses.replace(each, timings={(): (1.0,)}) for each in records],
        "twice": [records[0], zeros[0], *failed(records[:1])],
    }[diet]
    model = trained(name, batch)
    for method in {"predict", "uncertainty"} & set(dir(model)):
        if hasattr(model, method):
            values = getattr(model, method)(candidates(records))
            assert values.shape == (24,) and np.isfinite(values).all()
            assert len(getattr(model, method)([])) == 0
    if name == "xgboost":  # and it recovers
        model.update(grid("next")[:300])
        assert agreement(model, grid()[300:]) > 0.75


def test_failures_rank_last():
    records = grid(count=300)
    bad = np.array([each.candidate.decisions[1] == 3 for each in records])
    taught = [failed([each])[0] if fails else each for each, fails in zip(records, bad)]
    scores = trained("xgboost", taught).predict(candidates(records))
    assert scores[bad].max() < np.median(scores[~bad])


@pytest.mark.parametrize("name", LEARNED)
def test_starts_from_the_analytic_estimate(name):
    space, rng = ms.design_space(ops.matmul(m=96, n=64, k=48)), np.random.default_rng(0)
    samples = [space.sample(rng) for _ in range(12)]
    expected = [-math.log(each.plan.estimate()) for each in samples]
    np.testing.assert_allclose(trained(name, []).predict(samples), expected)


def test_two_records_do_not_undo_the_estimate():
    space, rng = ms.design_space(ops.matmul(m=96, n=64, k=48)), np.random.default_rng(0)
    samples = list(dict.fromkeys(space.sample(rng) for _ in range(40)))
    records = [ms.Record(each, timings={(): (7 * each.plan.estimate(),)}) for each in samples]
    assert agreement(trained("xgboost", records[:2]), records[2:]) > 0.95


def test_sees_each_size_of_a_dynamic_workload():
    records = tiled(dynamic(), lambda i, j, m: 1e-6 * m * bowl([i], best=2 if m < 100 else 7))
    model = trained("xgboost", records, features="sequence")
    for m, best in ((8, 2), (512, 7)):
        scores = model.predict([each.candidate.at(m=m) for each in records])
        assert records[scores.argmax()].candidate.trace.decisions[0] + 1 == best


@pytest.mark.parametrize("name", ["xgboost", "xgboost-rank", "random-forest"])
def test_a_few_records_of_a_new_workload_count(name):
    others = [record for label in "abc" for record in grid(label, best=2)]
    new = grid("new", best=7)

    class Told(ms.FeatureExtractor):
        def extract(self, candidates):
            return [[*each.decisions, each.workload.name == "new"] for each in candidates]

    model = trained(name, others, features=Told)
    assert agreement(model, new[80:]) < 0
    model.update(new[:80])
    assert agreement(model, new[80:]) > 0.4


def test_the_work_of_a_batch_does_not_grow(monkeypatch):
    """Counted in rows times rounds of boosting, which is what the time goes with."""
    work = []
    monkeypatch.setattr(xgboost.Booster, "update", lambda _, m, *a: work.append(m.num_row()))
    records = [record for label in "abcdefgh" for record in grid(label)]
    model = trained("xgboost:process=false", records[:3000])
    totals = []
    for first in range(3000, 3320, 16):
        work.clear()
        model.update(records[first : first + 16])
        model.predict(candidates(records[:1]))
        totals.append(sum(work))
    work.clear()
    trained("xgboost:process=false", records[:320])
    assert 0 < max(totals) <= sum(work)


def test_no_thread_is_started():
    script = """
import copy, json, os, sys
import numpy as np, xgboost
sys.path.insert(0, sys.argv[1])
from made_up import candidates, grid, ms
def threads():
    return len(os.listdir("/proc/self/task"))
records, before = grid(), threads()
for name in ("xgboost", "xgboost-rank"):
    model = ms.load_plugin("cost model", name)
    model.update(records)
    model.uncertainty(candidates(records))
    copy.deepcopy(model).save(sys.argv[2])
    model.load(sys.argv[2]).predict(candidates(records))
os.unlink(sys.argv[2])
print(json.dumps([before, threads()]))
"""
    with tempfile.TemporaryDirectory() as folder:
        arguments = [str(Path(__file__).parents[1] / "support"), f"{folder}/model"]
        output = subprocess.check_output([sys.executable, "-c", script, *arguments])
    before, after = json.loads(output)
    assert after == before


def test_a_regressor_runs_on_one_thread():
    import threadpoolctl

    seen = []

    class Watched(BayesianRidge):
        def predict(self, features, return_std=False):
            seen.extend(pool["num_threads"] for pool in threadpoolctl.threadpool_info())
            return super().predict(features, return_std)

    trained(SklearnModel(Watched()), grid(count=30)).uncertainty(candidates(grid(count=3)))
    assert set(seen) == {1}


def test_any_regressor_and_its_uncertainty():
    records, regressor = grid(), KNeighborsRegressor(3)
    model = trained(SklearnModel(regressor), records[:400])
    assert agreement(model, records[400:]) > 0.7
    assert not hasattr(model, "uncertainty") and not hasattr(regressor, "n_features_in_")
    assert hasattr(SklearnModel(BayesianRidge()), "uncertainty")
    with pytest.raises(ms.ArgumentError, match="such as Ridge"):
        SklearnModel(BayesianRidge)


@pytest.mark.parametrize("name", ["xgboost:process=false", "random-forest"])
def test_uncertainty_is_higher_where_times_are_noisy(name):
    quiet, noisy = grid(), grid(noise=2.0)
    wild = np.array([each.candidate.decisions[0] > 4 for each in quiet])
    model = trained(name, [b if flag else a for a, b, flag in zip(quiet, noisy, wild)][:400])
    spreads = model.uncertainty(candidates(quiet[400:]))
    assert spreads[wild[400:]].mean() > 1.5 * spreads[~wild[400:]].mean()


def test_importance_names_what_matters():
    records = [
        dataclasses.replace(each, timings={(): (float(each.candidate.decisions[1]),)})
        for each in grid(count=200)
    ]
    shares = trained("xgboost", records).importances()
    assert shares["b"] + shares.get("b_alignment", 0) > 0.95
    assert sum(shares.values()) == pytest.approx(1)
    assert XGBoostModel().importances() == {}


def test_the_random_model_is_seeded_and_knows_nothing():
    records = grid()
    first, again, other = (trained("random", records, seed=seed) for seed in (0, 0, 1))
    scores = [each.predict(candidates(records)).tolist() for each in (first, again, other)]
    assert scores[0] == scores[1] != scores[2]
    assert abs(agreement(first, records)) < 0.15


def test_bad_options_and_extractors_are_named():
    with pytest.raises(ms.ArgumentError, match="regression"):
        XGBoostModel(objective="rank")
    with pytest.raises(ms.PluginError, match="sequence"):
        XGBoostModel("sequense")

    class Flat(ms.FeatureExtractor):
        def extract(self, candidates):
            return np.zeros(len(candidates))

    with pytest.raises(ms.PluginError, match=r"Flat\.extract must give a row"):
        XGBoostModel(Flat).update(grid(count=3))


def test_features_that_are_not_finite_do_no_harm():
    class Wild(ms.FeatureExtractor):
        def extract(self, candidates):
            odd = [np.nan, np.inf, -np.inf, 3e38]
            return [[*each.decisions, odd[each.decisions[0] % 4]] for each in candidates]

    for name in ("xgboost", "random-forest"):
        assert agreement(trained(name, grid(count=300), features=Wild), grid()[300:]) > 0.8


def test_equal_targets_with_other_caches_have_their_own_features():
    class Caches(ms.FeatureExtractor):
        def extract(self, candidates):
            asked.extend(each.target.l1_bytes for each in candidates)
            return np.ones((len(candidates), 1))

    asked, model = [], XGBoostModel(Caches())
    for size in (4096, 8192, 4096):
        model.update(tiled(ops.matmul(8, 8, 8), lambda *_: 1.0, 1, f"llvm -l1-bytes={size}"))
    assert asked == [4096, 8192]
