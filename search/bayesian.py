"""Bayesian optimisation, with any cost model that knows its uncertainty."""

from __future__ import annotations

import metaschedule as ms
from search.base import check_option
from search.evolutionary import EvolutionarySearch


class BayesianOptimization(EvolutionarySearch):
    """Measures `initial` random candidates, then those with the highest expected improvement.

    The space is too large to list, so evolution looks for them, scoring `effort` for each trial.
    The other options are those of `EvolutionarySearch`.
    """

    option_names = ("initial", "effort", "diversity", "batches", "batch_growth")

    def __init__(
        self,
        initial: int = 16,
        effort: int = 10,
        diversity: float = 1.0,
        *,
        batches: str = "auto",
        batch_growth: float = 0.04,
    ) -> None:
        super().__init__(
            effort,
            epsilon=0.0,
            diversity=diversity,
            descent=0.0,
            stall=0,
            acquisition="expected-improvement",
            opening="evolved",
            batches=batches,
            batch_growth=batch_growth,
        )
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
