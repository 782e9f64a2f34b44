"""How many distinct programs an `ms.Space` has. The answer depends on the space alone."""

from __future__ import annotations

import itertools
import math
import statistics
from collections import Counter
from typing import Any

import numpy as np

from metaschedule.core.candidate import Candidate
from metaschedule.core.choice import Choice

_WALKS = 200
_COUNTED = 10_000  # paths through the tree of decisions that are few enough to walk them all
_PROBES = 1000  # candidates made to tell how many paths lead to one program
_OTHER_OPTIONS = 4


def size(space: Any) -> int:
    """Knuth's estimate of the number of paths, over the number of paths to one program."""
    rng = np.random.default_rng(0)
    weights: dict[tuple[Any, ...], int] = Counter()
    found: dict[tuple[Any, ...], Candidate] = {}
    counts: list[int] = []  # of the options at each step of one walk

    def evenly(choice: Choice) -> Any:
        counts.append(len(choice.options))
        return choice.options[int(rng.integers(counts[-1]))]

    paths = 0
    for _ in range(_WALKS):
        counts.clear()
        candidate = space._try(rng, evenly)
        paths += math.prod(counts)
        if candidate is not None:
            found[candidate.decisions] = candidate
            weights[candidate.decisions] += math.prod(counts)
    if paths <= _COUNTED * _WALKS:
        # The walks may have missed a rare branch that is huge.
        return sum(1 for _ in itertools.islice(space, 2 * _COUNTED))
    if not found:
        return 0
    legal, candidates = sum(weights.values()), list(found.values())
    odds = [weight / legal for weight in weights.values()]
    shares: list[float] = []
    spent = 0
    while spent < _PROBES:
        count, probes = _paths_to(space, candidates[rng.choice(len(odds), p=odds)], rng)
        shares.append(1 / count)
        spent += probes + 1
    above, below = statistics.fmean(shares).as_integer_ratio()  # sizes outgrow floats
    return max(legal * above // (below * _WALKS), len(set(candidates)))


def _paths_to(space: Any, candidate: Candidate, rng: np.random.Generator) -> tuple[float, int]:
    """About how many paths give this program, if each decision counts apart from the others."""
    taken, count, probes = space._taken(candidate), 1.0, 0
    for name, options, _ in space.choices(candidate):
        others = [each for each in options if each != taken[name]]
        tried = [others[place] for place in rng.permutation(len(others))[:_OTHER_OPTIONS]]
        same = sum(space._follow(taken | {name: each}) == candidate for each in tried)
        count = min(count * (1 + len(others) * same / max(len(tried), 1)), 1e300)
        probes += len(tried)
    return count, probes
