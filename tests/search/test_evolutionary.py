import gc
import math

import fakes
import numpy as np
import pytest

import metaschedule as ms
from metaschedule import ops, te
from search.evolutionary import EvolutionarySearch


class Knowing(ms.CostModel):
    """Predicts `cost` exactly, and counts what it is asked in each round."""

    def __init__(self, cost=lambda candidate: fakes.bowl(candidate.decisions)):
        self.cost, self.rounds = cost, []

    def update(self, records):
        self.rounds.append([])

    def predict(self, candidates):
        self.rounds[-1] += [each.key for each in candidates]
        return [-math.log(self.cost(each)) for each in candidates]


def first_batch(space, model, /, **options):
    strategy = EvolutionarySearch(**options)
    model.update([])
    rng = np.random.default_rng(0)
    strategy.start(ms.SearchContext(space.workload, space.target, space, model, rng))
    return strategy.ask(16)


def test_the_first_batch_has_the_default_and_the_best_of_many():
    space = ms.design_space(ops.matmul(m=96, n=128, k=64))
    batch = first_batch(space, ms.load_plugin("cost model", "xgboost"))
    assert len(set(batch)) == 16 and space.default() in batch
    rng = np.random.default_rng(1)
    sampled = [space.sample(rng).plan.estimate() for _ in range(100)]
    assert np.median([each.plan.estimate() for each in batch]) <= np.quantile(sampled, 0.15)


def test_the_first_batch_tries_the_sketches_that_the_model_dislikes():
    model = Knowing(lambda each: fakes.bowl(each.decisions[1:]) * 10 ** each.decisions[0])
    batch = first_batch(fakes.grid(5, 9, 9, 9), model, first_batch=16, opening="evolved")
    sketches = [each.decisions[0] for each in batch]
    assert set(sketches) == {1, 2, 3, 4, 5} and sketches.count(1) >= 8


def test_how_deep_it_breeds_is_an_option_and_not_the_models_doing():
    space = ms.load_plugin("space", "wide", ops.matmul(m=32, n=32, k=16), ms.Target())
    plain, trained, deep = (Knowing(lambda each: each.plan.estimate()) for _ in range(3))
    trained.trained_on = {"another workload": 1000}
    assert first_batch(space, plain, effort=2) == first_batch(space, trained, effort=2)
    assert plain.rounds == trained.rounds
    first_batch(space, deep, effort=2, depth=4)
    assert len(deep.rounds[0]) > 2.5 * len(plain.rounds[0])


def test_the_parts_for_plain_parameters_can_be_switched_off():
    class Counting(Knowing):
        def update(self, records):
            super().update(records)
            sizes.append(len(records))

        def uncertainty(self, candidates):
            raise AssertionError("only expected improvement asks")

    sizes, strategy = [], "evolutionary:acquisition=prediction,batches=full,opening=evolved"
    fakes.replay(fakes.grid(9, 9, 9), 48, cost_model=Counting(), strategy=strategy)
    assert sizes[1:] == [16, 16, 16]
    with pytest.raises(ms.ArgumentError, match="auto, full, growing"):
        EvolutionarySearch(batches="small")


def test_a_far_apart_opening_still_follows_a_model_that_knows():
    space = fakes.grid(9, 9, 9)
    batch, typical = first_batch(space, Knowing()), [each.cost for each in space.records]
    assert len(batch) == 10
    assert np.median([fakes.bowl(each.decisions) for each in batch]) < np.quantile(typical, 0.1)


def test_the_work_for_a_trial_does_not_grow_with_the_run():
    space, model, strategy = fakes.grid(*[6] * 5), Knowing(), EvolutionarySearch()
    result = fakes.replay(space, 1200, strategy=strategy, cost_model=model)
    assert len(set(fakes.keys(result.records))) == 1200
    seen, new = set(), []
    for asked in model.rounds[:-1]:
        new.append(len(set(asked) - seen))
        seen = set(asked)
    assert sum(new[:16]) <= 20 * 256 and max(new[1:]) <= 25 * 16

    def held(value, depth=0):
        if isinstance(value, ms.Candidate):
            return 1
        skip = depth > 6 or isinstance(value, ms.SearchContext | ms.Space | type | str)
        return 0 if skip else sum(held(each, depth + 1) for each in gc.get_referents(value))

    assert 0 < held(strategy) < 400


def test_a_run_ends_at_a_local_minimum_even_if_the_model_is_wrong():
    space = fakes.grid(9, 9, 9)
    wrong = Knowing(lambda each: 1 / fakes.bowl(each.decisions))
    result = fakes.replay(space, 240, cost_model=wrong)
    assert result.best.candidate.decisions == (3, 3, 3)
    plain = fakes.replay(space, 240, cost_model=wrong, strategy="evolutionary:stall=0")
    assert plain.best.cost > result.best.cost


def test_plain_parameters_are_tried_a_few_at_a_time():
    class Counting(Knowing):
        def update(self, records):
            super().update(records)
            sizes.append(len(records))

    sizes = []
    fakes.replay(fakes.grid(9, 9, 9), 100, cost_model=Counting())
    assert sizes[1:5] == [10, 1, 1, 1] and max(sizes[2:]) == 3 and sum(sizes) == 100


def test_among_plain_parameters_doubt_counts():
    class Doubting(Knowing):
        def uncertainty(self, candidates):
            return [9.0 if each.decisions[0] == 9 else 0.01 for each in candidates]

    def doubted(model):
        records = fakes.replay(fakes.grid(9, 9, 9), 30, cost_model=model).records
        return sum(each.candidate.decisions[0] == 9 for each in records)

    assert doubted(Doubting()) >= 10 > 3 > doubted(Knowing())


def test_a_new_shape_starts_from_the_best_of_its_nearest(tmp_path):
    runner = fakes.Runner(lambda each, _: 1.0 if fakes.tile_of(each) == (11, 7) else 2.0)
    options = {"database": tmp_path / "a.db", "runner": runner}
    fakes.tune(fakes.matmul(64), 144, **options)
    warm = fakes.tune(fakes.matmul(80), 1, strategy="evolutionary", **options)
    cold = fakes.tune(fakes.matmul(96), 1, strategy="evolutionary", warm_start=False, **options)
    assert (warm.best.seconds, cold.best.seconds) == (1.0, 2.0)


def test_each_size_of_a_dynamic_workload_gets_its_own_best():
    workload = fakes.matmul(te.var("m", sizes=[1, 64, 4096]))
    optimum = {(1,): (3, 4), (64,): (14, 19), (4096,): (20, 6)}

    def cost(candidate, sizes):
        apart = sum(abs(a - b) for a, b in zip(fakes.tile_of(candidate), optimum[sizes]))
        return sizes[0] * (1 + apart) * 1e-6

    options = {"space": fakes.tiles(20, 20), "runner": fakes.Runner(cost)}
    result = fakes.tune(
        workload, 112, strategy="evolutionary:effort=5", cost_model="xgboost", **options
    )
    for sizes in optimum:
        assert min(each.seconds_at(sizes) for each in result.records) <= sizes[0] * 2.01e-6


@pytest.mark.parametrize("scores", [lambda n: [math.nan] * n, lambda n: [0.0] * (n + 1)])
def test_a_model_with_bad_scores_is_named(scores):
    class Broken(Knowing):
        def predict(self, candidates):
            return scores(len(candidates))

    with pytest.raises(ms.PluginError, match=r"Broken\.predict"):
        fakes.replay(fakes.grid(4, 4), 4, cost_model=Broken)
