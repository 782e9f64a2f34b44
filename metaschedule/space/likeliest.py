"""The untuned default: what the analytic model finds in a fraction of a second."""

from __future__ import annotations

import functools
import math

import numpy as np

from metaschedule.space.base import Space
from metaschedule.space.candidate import Candidate

_EFFORT = 500  # blocks profiled in all


def likeliest(space: Space) -> Candidate:
    """Sample, then climb from the best sample. The result depends on the space alone."""
    rng, workload = np.random.default_rng(0), space.workload
    points = list(workload.tuning_sizes)
    points = points[:: max(len(points) // 2, 1)]

    @functools.cache
    def cost(candidate: Candidate) -> float:
        plans = [candidate.plan.at(**dict(zip(workload.size_names, point))) for point in points]
        return sum(math.log(plan.estimate()) for plan in plans)

    best = space.sample(rng)
    blocks = len(workload._program.stages) + 1
    tries = max(_EFFORT // (blocks * len(points[:2])), 8)
    best = min([best, *(space.sample(rng) for _ in range(tries // 3))], key=cost)
    for _ in range(tries - tries // 3):
        mutant = space.mutate(best, rng)
        if mutant is best:
            break
        best = min(mutant, best, key=cost)
    return best
