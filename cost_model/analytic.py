"""The analytic model, which needs no data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import metaschedule as ms


class AnalyticModel(ms.CostModel):
    """Scores a candidate by `plan.estimate()`. One from a foreign log has no plan, and scores 0."""

    def resolved(self) -> dict[str, Any]:
        return {}

    def update(self, records: Sequence[ms.Record]) -> None:
        """There is nothing to learn."""

    def predict(self, candidates: Sequence[ms.Candidate]) -> list[float]:
        return [
            -_log_seconds(each) if each.workload.features == "plan" else 0.0 for each in candidates
        ]


def _log_seconds(candidate: ms.Candidate) -> float:
    workload = candidate.workload
    points = {(): 1.0} if candidate.sizes else workload.tuning_sizes
    return sum(
        weight * math.log(candidate.plan.at(**dict(zip(workload.size_names, point))).estimate())
        for point, weight in points.items()
    )
