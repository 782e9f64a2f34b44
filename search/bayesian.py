"""Bayesian optimisation, with any cost model that knows its uncertainty."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr

import metaschedule as ms
from search.base import check_option
from search.evolutionary import EvolutionarySearch, Goal


class BayesianOptimization(EvolutionarySearch):
    """Measures `initial` random candidates, then those with the highest expected improvement.

    The space is too large to list, so evolution looks for them, scoring `effort` for each trial.
    """

    def __init__(self, initial: int = 16, effort: int = 10, diversity: float = 1.0) -> None:
        super().__init__(effort, epsilon=0.0, diversity=diversity, descent=0.0)
        check_option("initial", initial, 0)
        self.initial = initial

    def start(self, context: ms.SearchContext) -> None:
        if not hasattr(context.cost_model, "uncertainty"):
            raise ms.PluginError(
                "Bayesian optimisation needs a cost model with an uncertainty(candidates) method, "
                f"and {type(context.cost_model).__name__} has none. Use xgboost or random-forest."
            )
        super().start(context)

    def ask(self, n: int) -> list[ms.Candidate]:
        batch = self.fresh(min(n, self.initial - len(self.costs) - len(self.pending)))
        return batch + super().ask(n - len(batch))

    def score(self, candidates: Sequence[ms.Candidate], goal: Goal) -> np.ndarray:
        if not goal.ranked:
            return super().score(candidates, goal)
        # Scores have the model's own units, so the model also says what there is to beat.
        leaders = [each for _, each in goal.ranked[:4]]
        means = super().score([*candidates, *leaders], goal)
        lead = means[: len(candidates)] - means[len(candidates) :].max()
        spread = self.context.cost_model.uncertainty(self.bind(candidates, goal))  # type: ignore[attr-defined]
        spread = np.maximum(spread, 1e-9)
        z = lead / spread
        return np.asarray(lead * ndtr(z) + spread * np.exp(-z * z / 2) / np.sqrt(2 * np.pi))
