"""The control that shows how much a better model could win: it knows a replayed space's times."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import metaschedule as ms

_SHORTEST = 1e-12  # in place of a time of zero


class Oracle(ms.CostModel):
    """Scores a candidate by its recorded time. One without a time comes behind all others."""

    def __init__(self) -> None:
        self._scores: dict[tuple[str, str], dict[str, float]] = {}

    def resolved(self) -> dict[str, Any]:
        return {}

    def for_space(self, space: ms.Space) -> None:
        if not isinstance(space, ms.ReplaySpace):
            raise ms.PluginError(
                f"oracle knows the times of a replayed space, and {space.workload.name} is "
                "measured live. Use it on an ms.ReplaySpace, or with --replay."
            )
        costs = {each.candidate.key: max(each.cost, _SHORTEST) for each in space.records}
        last = 2 * max(filter(math.isfinite, costs.values()))
        scores = {key: -math.log(min(cost, last)) for key, cost in costs.items()}
        self._scores[space.workload.key, space.target.key] = scores

    def update(self, records: Sequence[ms.Record]) -> None:
        """There is nothing to learn."""

    def predict(self, candidates: Sequence[ms.Candidate]) -> list[float]:
        try:
            return [self._scores[e.workload.key, e.target.key][e.key] for e in candidates]
        except KeyError:
            raise ms.PluginError("oracle scores only within a search of a replayed space") from None

    def uncertainty(self, candidates: Sequence[ms.Candidate]) -> np.ndarray:
        return np.zeros(len(candidates))
