"""SMAC3's Bayesian optimisation with a random forest, as an outside baseline."""

from __future__ import annotations

import contextlib
import math
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import metaschedule as ms
from search.base import Explorer, check_option
from search.grid import Grid, OwnRandomness

_USUAL_TRIALS = 100  # SMAC plans its initial design by the budget
_FAILURE = 2.0  # times the slowest so far


class SmacSearch(Explorer):
    """SMAC's facade for hyperparameters, with its defaults, `batch` trials at a time.

    SMAC knows no constraints. Where it suggests a point that is illegal or measured, the nearest
    other stands in.
    """

    option_names = ("batch",)

    def __init__(self, batch: int = 1) -> None:
        check_option("batch", batch, 1)
        self.batch = batch
        _smac()

    def start(self, context: ms.SearchContext) -> None:
        import ConfigSpace

        super().start(context)
        grid, self._randomness = Grid(self.space, "SMAC"), OwnRandomness(self.rng)
        self._values, self._ordered = grid.values, np.array(grid.ordered)
        self._members = list(grid.members.values())
        self._places = np.array([self._place(point) for point in grid.members])
        self._trials: dict[str, Any] = {}
        self._slowest = 0.0
        if len(self._members) < 2:
            return
        kinds = ConfigSpace.CategoricalHyperparameter, ConfigSpace.OrdinalHyperparameter
        space = ConfigSpace.ConfigurationSpace(seed=(seed := int(self.rng.integers(2**31))))
        space.add([kinds[own](*pair) for own, pair in zip(grid.ordered, grid.values.items())])
        folder = tempfile.mkdtemp()  # SMAC insists on one
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        scenario = _smac().Scenario(
            space,
            output_directory=Path(folder),
            deterministic=True,
            n_trials=max(context.trials or _USUAL_TRIALS, 4),
            seed=seed,
        )
        with self._randomness():
            self._smac = _smac().HyperparameterOptimizationFacade(scenario, logging_level=False)

    def ask(self, n: int) -> list[ms.Candidate]:
        return self.fresh(min(n, self.batch), self._suggest if len(self._members) > 1 else list)

    def tell(self, records: Sequence[ms.Record]) -> None:
        super().tell(records)
        for record in records:
            if timed := math.isfinite(record.cost):
                self._slowest = max(self._slowest, record.cost)
            if (trial := self._trials.pop(record.candidate.key, None)) is not None:
                cost = record.cost if timed else _FAILURE * self._slowest or 1.0
                with self._randomness():
                    self._smac.tell(trial, _smac().runhistory.TrialValue(cost), save=False)

    def _suggest(self) -> list[ms.Candidate]:
        exhausted = StopIteration, _smac().main.exceptions.ConfigurationSpaceExhaustedException
        with self._randomness(), contextlib.suppress(*exhausted):
            trial = self._smac.ask()
            gaps = np.abs(self._places - self._place([trial.config[e] for e in self._values]))
            distances = np.where(self._ordered, gaps, gaps > 0).sum(axis=1)
            nearest = np.lexsort((self.rng.random(len(distances)), distances))
            found = self.claim((self._members[each] for each in nearest), 1)
            self._trials |= {each.key: trial for each in found}
            return found
        return []

    def _place(self, point: Sequence[Any]) -> list[float]:
        """Each value's rank among those of its parameter, from 0 to below 1."""
        return [own.index(value) / len(own) for own, value in zip(self._values.values(), point)]


def _smac() -> Any:
    try:
        import smac
    except ModuleNotFoundError:
        raise ms.PluginError(
            "the strategy smac needs SMAC3: pip install 'metaschedule[smac]'"
        ) from None
    return smac
