"""A strategy's stored options say all that it does."""

import inspect
import json

import fakes
import numpy as np
import pytest

import metaschedule as ms

NAMES = ["evolutionary", "bayesian", "annealing", "droplet", "mcts", "optuna", "random"]


def started(name, space, model="xgboost", **options):
    strategy = ms.load_plugin("strategy", name, **options)
    model, rng = ms.load_plugin("cost model", model), np.random.default_rng(0)
    strategy.start(ms.SearchContext(space.workload, space.target, space, model, rng))
    return strategy


@pytest.mark.parametrize("name", NAMES)
def test_the_resolved_options_are_all_there_and_repeat_the_search(name):
    space = fakes.grid(6, 6, 6)
    strategy = started(name, space)
    options = json.loads(json.dumps(strategy.resolved()))
    assert set(options) == set(inspect.signature(type(strategy)).parameters) - {"options"}
    assert "auto" not in options.values()
    assert started(name, space, **options).ask(16) == strategy.ask(16)


def test_auto_depends_on_the_problem_and_not_on_the_model():
    expected = {
        fakes.grid(4, 4): ["expected-improvement", "far-apart", "growing", 0.0],
        ms.design_space(fakes.matmul()): ["prediction", "evolved", "full", 0.2],
    }
    for space, parts in expected.items():
        for model in ("xgboost", "pretrained", "mlp", "random"):
            found = started("evolutionary", space, model).resolved()
            assert [found[key] for key in ("acquisition", "opening", "batches", "descent")] == parts


@pytest.mark.parametrize("name", NAMES)
def test_a_budget_that_cannot_be_spent_ends_with_the_space(name):
    model = "random-forest:trees=2" if name == "bayesian" else "random"
    strategy = "optuna:sampler=random" if name == "optuna" else name
    result = fakes.replay(fakes.grid(5, 5, 5), 10**9, strategy=strategy, cost_model=model)
    assert len(result.records) == len(set(fakes.keys(result.records))) == 125
