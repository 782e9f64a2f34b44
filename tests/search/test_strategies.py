import math
import os
import statistics
import subprocess
import sys
from pathlib import Path

import fakes
import pytest

import metaschedule as ms
from metaschedule.research.estimates import expected_random

each_strategy = pytest.mark.parametrize("strategy", fakes.STRATEGIES)


@each_strategy
def test_a_small_space_ends_with_all_its_results(strategy):
    space = fakes.tiles(2, 2)
    result = fakes.tune(trials=100, strategy=strategy, cost_model="xgboost", space=space)
    found = sorted(fakes.tile_of(record.candidate) for record in result.records)
    assert found == [(2, 2), (2, 3), (3, 2), (3, 3)]
    assert fakes.tile_of(result.best.candidate) == (3, 3)


@each_strategy
@pytest.mark.parametrize("batch_size", [1, 5])
def test_a_space_with_failures_is_searched_to_its_end(strategy, batch_size):
    space = fakes.grid(3, 4, cost=lambda point: None if sum(point) % 3 == 1 else fakes.bowl(point))
    result = fakes.replay(space, 100, strategy=strategy, batch_size=batch_size)
    assert sorted(fakes.keys(result.records)) == sorted(each.key for each in space)


def test_an_unlikely_candidate_is_reached():
    def schedule(sch):
        rows, *_ = sch.get_loops(sch.get_block("c"))
        sch.split(rows, [None, sch.sample_categorical([2, 4, 8], [1.0, 1e-9, 1e-9])])

    space = ms.design_space(fakes.matmul(), schedule=schedule)
    result = fakes.tune(trials=10, space=space, runner=fakes.Runner(lambda *_: 1.0))
    assert len(result.records) == 3


@pytest.fixture(scope="module")
def large():
    return fakes.grid(9, 9, 9, 9)


@pytest.mark.parametrize("strategy", fakes.STRATEGIES[1:])
def test_each_strategy_beats_random_search_on_a_bowl(strategy, large):
    random = expected_random([record.cost for record in large.records], 96)[-1]
    found = [fakes.replay(large, 96, strategy=strategy, seed=seed).best.cost for seed in range(3)]
    assert (statistics.fmean(found) - random) / (1e-3 - random) > 0.5


def test_random_search_is_uniform_and_ignores_the_history():
    space = fakes.grid(3, 3, 3)
    firsts = [fakes.replay(space, 3, strategy="random", seed=seed) for seed in range(200)]
    expected = expected_random([record.cost for record in space.records], 3)[-1]
    costs = [result.best.cost for result in firsts]
    assert abs(statistics.fmean(costs) - expected) < 3 * statistics.stdev(costs) / math.sqrt(200)


@each_strategy
def test_a_resumed_run_repeats_nothing(strategy, tmp_path):
    options = {"database": tmp_path / "a.db", "strategy": strategy, "cost_model": "xgboost"}
    first = fakes.tune(trials=5, **options)
    runner = fakes.Runner()
    second = fakes.tune(trials=15, runner=runner, **options)
    assert len(runner.ran) == 10 and len(set(fakes.keys(second.records))) == 15
    assert fakes.keys(second.records)[:5] == fakes.keys(first.records)


SEEDED = """
import fakes
import metaschedule as ms
space = ms.design_space(fakes.matmul())
runner = fakes.Runner(lambda candidate, sizes: candidate.plan.estimate())
cheaper = {"evolutionary": ":effort=2", "bayesian": ":effort=2,initial=4"}
for strategy in fakes.STRATEGIES:
    name = strategy + cheaper.get(strategy, "")
    options = dict(strategy=name, cost_model="xgboost", batch_size=4, seed=3)
    result = fakes.tune(trials=12, space=space, runner=runner, **options)
    print(*fakes.keys(result.records))
"""


def test_a_seed_gives_the_same_proposals_under_any_hash_seed():
    def proposals(hash_seed):
        done = subprocess.run(
            [sys.executable, "-c", SEEDED],
            cwd=Path(fakes.__file__).parent,
            env=os.environ | {"PYTHONHASHSEED": hash_seed},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    first = proposals("1")
    assert [len(line.split()) for line in first] == [12] * len(fakes.STRATEGIES)
    assert proposals("2") == first


@each_strategy
def test_another_seed_gives_other_proposals(strategy, large):
    first, second = (fakes.replay(large, 8, strategy=strategy, seed=seed) for seed in (0, 1))
    assert fakes.keys(first.records) != fakes.keys(second.records)


@pytest.mark.parametrize(
    "spec",
    [
        "evolutionary:epsilon=2",
        "evolutionary:effort=1.5",
        "annealing:temperature=hot",
        "annealing:chains=0",
        "mcts:exploration=NaN",
        "mcts:exploration=Infinity",
        "bayesian:initial=-1",
    ],
)
def test_an_option_out_of_range_is_named(spec):
    with pytest.raises(ms.ArgumentError, match=spec.partition(":")[2].partition("=")[0]):
        ms.load_plugin("strategy", spec)


def test_bayesian_optimisation_needs_an_uncertainty():
    with pytest.raises(ms.PluginError, match=r"uncertainty.*RandomModel"):
        fakes.tune(trials=4, strategy="bayesian", cost_model="random")


def test_bayesian_optimisation_goes_where_the_model_is_unsure():
    class Unsure(ms.CostModel):
        def update(self, records):
            pass

        def predict(self, candidates):
            return [0.0] * len(candidates)

        def uncertainty(self, candidates):
            return [1.0 if each.decisions[0] == 7 else 0.0 for each in candidates]

    options = {"strategy": "bayesian:initial=4,diversity=0", "cost_model": Unsure, "batch_size": 4}
    result = fakes.replay(fakes.grid(9, 9, 9), 16, **options)
    assert {record.candidate.decisions[0] for record in result.records[8:]} == {7}


def test_coordinate_descent_measures_the_neighbours_of_its_best(large):
    records = fakes.replay(large, 20, strategy="droplet").records
    centre = min(records[:16], key=lambda record: record.cost).candidate
    assert {record.candidate for record in records[16:]} <= set(large.neighbors(centre))
