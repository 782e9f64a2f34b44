"""The model that ships, on the measurements that ship."""

import dataclasses
import zipfile

import fakes
import numpy as np
import pytest
from scipy.stats import spearmanr

import metaschedule as ms
from cost_model import pretrained


def new(name="pretrained", **options):
    return ms.load_plugin("cost model", name, **options)


def agreement(model, records):
    scores = model.predict([each.candidate for each in records])
    return spearmanr(scores, [-each.cost for each in records]).statistic


@pytest.fixture(scope="module")
def data():
    with ms.dataset("cpu") as found:
        yield found


@pytest.fixture(scope="module")
def unseen():
    return ms.ReplaySpace("convolution").records[::7]


def test_it_is_small_and_holds_no_records():
    assert pretrained.TREES.stat().st_size < 2e6
    with zipfile.ZipFile(pretrained.TREES) as file:
        assert file.read("nodes") and not file.read("features")


def test_it_has_seen_the_training_splits_and_nothing_else(data):
    seen, splits = set(new().trained_on), data.splits()
    searched = ms.dataset("cpu-search").splits()
    assert seen == {workload.key for workload, _ in splits.pop("train") + searched.pop("train")}
    others = [workload for tasks in (*splits.values(), *searched.values()) for workload, _ in tasks]
    others += [ms.ReplaySpace(name).workload for name in ms.replay_spaces()]
    assert seen.isdisjoint(each.key for each in [*others, *ms.suite("hard"), *ms.suite("twelve")])


def test_it_ranks_before_any_update(data):
    held = [data.records(*task, run="wide")[:80] for task in data.splits()["workloads"][4:8]]
    ours, plain = (np.mean([agreement(m, e) for e in held]) for m in (new(), new("analytic")))
    assert ours > max(plain, 0.9)


def test_it_goes_on_learning_and_can_be_saved(unseen, tmp_path):
    def where_threads_are_slow(record):
        factor = 8 if any(each.kind == "parallel" for each in record.candidate.plan.loops) else 1
        return dataclasses.replace(record, timings={(): [factor * e for e in record.timings[()]]})

    records = list(map(where_threads_are_slow, unseen))
    model, rest = new(), records[32:]
    before = agreement(model, rest)
    model.update(records[:32])
    assert agreement(model, rest) > before + 0.1
    model.save(tmp_path / "more.zip")
    candidates = [each.candidate for each in rest]
    again = new(path=tmp_path / "more.zip")
    assert again.predict(candidates) == pytest.approx(model.predict(candidates))


def test_without_a_plan_for_a_cpu_it_is_xgboost():
    gpu = ms.design_space(fakes.matmul(), "cuda -arch=sm_80")
    samples = [gpu.sample(np.random.default_rng(seed)) for seed in range(6)]
    assert new().predict(samples) == pytest.approx(new("xgboost").predict(samples), abs=1e-4)
    space = fakes.grid(6, 6)
    ours, plain = (fakes.replay(space, 14, cost_model=e).records for e in ("pretrained", "xgboost"))
    assert [each.candidate.key for each in ours] == [each.candidate.key for each in plain]


def test_a_few_records_refine_their_own_task_alone(unseen):
    other = [each.candidate for each in ms.ReplaySpace("product").records[::50]]
    refined, plain = new(), new(refiner=False)
    for model in refined, plain:
        model.update(unseen[::10])
    assert refined.predict(other) == pytest.approx(plain.predict(other))
    rest = [each for place, each in enumerate(unseen) if place % 10]
    assert agreement(refined, rest) > max(agreement(plain, rest), agreement(new(), rest))
