import math
import random

import fakes
import pytest

import metaschedule as ms
from metaschedule.testing import check_cost_model, check_strategy


class Plain(ms.SearchStrategy):
    def ask(self, n):
        return [self.context.space.sample(self.context.rng) for _ in range(n)]


class Greedy(Plain):
    def ask(self, n):
        return super().ask(n + 1)


class Silent(Plain):
    def ask(self, n):
        return []


class Unseeded(Plain):
    def ask(self, n):
        self.context.rng.random(random.randrange(1, 10**4))
        return super().ask(n)


class Foreign(Plain):
    def ask(self, n):
        return [fakes.tiles()(fakes.matmul()).sample(self.context.rng)]


class InOrder(Plain):
    def ask(self, n):
        self.last = super().ask(n)
        return self.last

    def tell(self, records):
        assert [record.candidate for record in records] == self.last


class Optimist(Plain):
    def tell(self, records):
        self.total = sum(record.seconds for record in records)


class Analytic(ms.CostModel):
    def update(self, records):
        pass

    def predict(self, candidates):
        return [-each.plan.estimate() for each in candidates]


class Backwards(Analytic):
    def predict(self, candidates):
        return [-score for score in super().predict(candidates)]


class Short(Analytic):
    def predict(self, candidates):
        return super().predict(candidates)[:2]


class Undefined(Analytic):
    def predict(self, candidates):
        return [math.nan] * len(candidates)


class Forgetful(Analytic):
    seen = 0

    def update(self, records):
        self.seen += len(records)

    def predict(self, candidates):
        return [self.seen + score for score in super().predict(candidates)]

    def save(self, path):
        path.write_text("")

    def load(self, path):
        pass


@pytest.mark.parametrize(
    "strategy",
    [Plain, "random", "annealing", "droplet", "mcts", "evolutionary:effort=2", "bayesian:effort=2"],
)
def test_good_strategies_pass(strategy):
    assert check_strategy(strategy) is None


@pytest.mark.parametrize(
    ("strategy", "message"),
    [
        (Greedy, r"ask\(4\) gave 5"),
        (Silent, "proposes nothing"),
        (Unseeded, r"context\.rng"),
        (Foreign, r"candidates of its space"),
    ],
)
def test_a_broken_contract_is_named(strategy, message):
    with pytest.raises(ms.PluginError, match=message):
        check_strategy(strategy)


@pytest.mark.parametrize(
    ("strategy", "error", "case"),
    [(InOrder, AssertionError, "out of order"), (Optimist, TypeError, "every candidate fails")],
)
def test_an_exception_says_which_case_raised_it(strategy, error, case):
    with pytest.raises(error) as caught:
        check_strategy(strategy)
    assert case in caught.value.__notes__[0]


@pytest.mark.parametrize("model", [Analytic(), "xgboost", "random"])
def test_good_models_pass(model):
    assert check_cost_model(model) is None


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Backwards, "higher score must mean faster"),
        (Short, "one number for each"),
        (Undefined, "NaN"),
        (Forgetful, "loaded model scores otherwise"),
    ],
)
def test_a_broken_model_is_named(model, message):
    with pytest.raises(ms.PluginError, match=message):
        check_cost_model(model)
