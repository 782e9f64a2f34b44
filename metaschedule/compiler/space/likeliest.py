"""The untuned default: what the analytic model finds in a fraction of a second."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Mapping

import numpy as np

from metaschedule.compiler.ir.program import Buffer
from metaschedule.core.candidate import Candidate
from metaschedule.core.space import Space

_EFFORT = 500  # blocks profiled in all
# A caller's seconds. Without them, a tiny size would decide for a whole range.
_AROUND_A_CALL = 1e-6


def likeliest(space: Space) -> Candidate:
    """Sample, then climb from the best sample. The result depends on the space alone."""
    rng, workload = np.random.default_rng(0), space.workload
    points = _standing_for(workload.tuning_sizes)

    @functools.cache
    def cost(candidate: Candidate) -> tuple[bool, float]:
        plans = [candidate.plan.at(**dict(zip(workload.size_names, point))) for point in points]
        logs = [math.log(plan.estimate() + _AROUND_A_CALL) for plan in plans]
        return _outgrows(candidate), sum(map(operator.mul, logs, points.values()))

    best = space.sample(rng)
    blocks = len(workload._program.stages) + 1
    tries = max(_EFFORT // (blocks * min(len(points), 2)), 8)
    best = min([best, *(space.sample(rng) for _ in range(tries // 3))], key=cost)
    for _ in range(tries - tries // 3):
        mutant = space.mutate(best, rng)
        if mutant is best:
            break
        best = min(mutant, best, key=cost)
    return best


def _standing_for(sizes: Mapping[tuple[int, ...], float]) -> dict[tuple[int, ...], float]:
    """At most three of the tuning sizes, each with the weight of those next to it."""
    ordered, stride = list(sizes), max(len(sizes) // 2, 1)
    weights = dict.fromkeys(ordered[::stride], 0.0)
    for place, point in enumerate(ordered):
        weights[ordered[min(round(place / stride), len(weights) - 1) * stride]] += sizes[point]
    return weights


def _outgrows(candidate: Candidate) -> bool:
    """Whether its scratch memory is past the caches, and grows faster than the arguments do."""
    program, target = candidate.workload._program, candidate.target
    if not program.sizes:
        return False
    tensors = [e for e in (*program.inputs, *program.outputs) if isinstance(e, Buffer)]
    ends = [{size.name: n * own.high for size, own in program.sizes.items()} for n in (1, 4)]
    near, far = (candidate.plan.at(**sizes).scratch_bytes for sizes in ends)
    few, many = (sum(math.prod(e.shape_at(sizes)) for e in tensors) for sizes in ends)
    return bool(near > target.l2_bytes * target.num_cores and far * few > 2 * near * many)
