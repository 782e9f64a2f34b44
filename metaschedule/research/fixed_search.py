"""What a cost model is worth in the end: the regret of one fixed search that it drives.

The search is the default, and the model learns nothing during it. So the regret tells what the
model knew beforehand, and costs no more than its predictions.
"""

from __future__ import annotations

import pickle
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from metaschedule.core import host, user_code
from metaschedule.core.processes import in_processes
from metaschedule.core.record import Record
from metaschedule.problems.replay import ReplaySpace
from metaschedule.research import searches
from metaschedule.tuning.interfaces import CostModel
from metaschedule.tuning.tuner import Tuner

TRIALS, SEEDS = 32, 3


class Frozen(CostModel):
    """A trained model that ignores further records."""

    def __init__(self, model: Any) -> None:
        self.model, self.trained_on = model, getattr(model, "trained_on", {})

    def __deepcopy__(self, memo: Any) -> Frozen:
        return self

    def for_space(self, space: Any) -> None:
        getattr(self.model, "for_space", lambda _: None)(space)

    def update(self, records: Sequence[Record]) -> None:
        """It has learned all that it may."""

    def predict(self, candidates: Sequence[Any]) -> Any:
        return self.model.predict(candidates)


def regrets(models: Sequence[Any], spaces: Sequence[Any]) -> np.ndarray:
    """For each model and space: the final time over the optimum, as a geometric mean over seeds.

    Spaces that are given by name run on all cores, if the models can be pickled.
    """
    frozen = list(map(Frozen, models))
    if len(spaces) > 1 and all(isinstance(each, str) for each in spaces):
        try:
            packed = user_code.pickled(frozen)
        except pickle.PicklingError:
            pass
        else:
            calls = [(packed, name) for name in spaces]
            return np.array(list(in_processes(host.usable_cores(), _in_worker, calls))).T
    return np.array([_on_space(frozen, each) for each in spaces]).T


def _in_worker(packed: bytes, name: str) -> list[float]:
    return _on_space(pickle.loads(packed), name)


def _on_space(models: Sequence[Frozen], given: Any) -> list[float]:
    space = given if isinstance(given, ReplaySpace) else ReplaySpace(given)
    times = [max(each.cost, 1e-12) for each in space.records if each.status == "ok"]

    def final(model: Frozen, seed: int) -> float:
        tuner = Tuner("evolutionary", model, space, space.builder, space.runner)
        run: Mapping[str, Any] = searches.replayed(space, searches.Replay("", tuner, seed, TRIALS))
        return float(min(filter(None, run["seconds"]), default=max(times)))

    finals = np.array([[final(model, seed) for seed in range(SEEDS)] for model in models])
    return list(np.exp(np.log(finals / min(times)).mean(axis=1)))
