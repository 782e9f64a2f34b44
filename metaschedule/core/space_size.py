"""How large an `ms.Space` is, and how much of it is legal. Both depend on the space alone."""

from __future__ import annotations

import itertools
import math
import statistics
from collections import Counter
from typing import Any

import numpy as np

from metaschedule.core.candidate import Candidate
from metaschedule.core.choice import Choice
from metaschedule.core.errors import InvalidCandidate

_WALKS = 200
_COUNTED = 10_000  # paths through the tree of decisions that are few enough to walk them all
_PROBES = 1000  # candidates made to tell how many paths lead to one program
_OTHER_OPTIONS = 4


def valid_share(space: Any) -> float:
    rng = np.random.default_rng(0)
    return statistics.fmean(_walk(space, rng, lambda _: None) is not None for _ in range(_WALKS))


def size(space: Any) -> int:
    """Knuth's estimate of the number of paths, over the number of paths to one program."""
    rng = np.random.default_rng(0)
    weights: dict[tuple[Any, ...], int] = Counter()
    found: dict[tuple[Any, ...], Candidate] = {}
    paths = 0
    for _ in range(_WALKS):
        counts: list[int] = []

        def evenly(choice: Choice, counts: list[int] = counts) -> Any:
            counts.append(len(choice.options))
            return choice.options[int(rng.integers(counts[-1]))]

        candidate = _walk(space, rng, evenly)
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
        twins, probes = _twins(space, candidates[rng.choice(len(odds), p=odds)], rng)
        shares.append(1 / twins)
        spent += probes + 1
    above, below = statistics.fmean(shares).as_integer_ratio()  # sizes outgrow floats
    return max(legal * above // (below * _WALKS), len(set(candidates)))


def _walk(space: Any, rng: np.random.Generator, choose: Any) -> Candidate | None:
    try:
        return space.sample(rng, choose)  # type: ignore[no-any-return]
    except InvalidCandidate:
        return None


def _twins(space: Any, candidate: Candidate, rng: np.random.Generator) -> tuple[float, int]:
    """About how many paths give this program, if each decision counts apart from the others."""
    taken, twins, probes = space._taken(candidate), 1.0, 0
    for name, options, _ in space.choices(candidate):
        others = [each for each in options if each != taken[name]]
        tried = [others[place] for place in rng.permutation(len(others))[:_OTHER_OPTIONS]]
        same = sum(space._follow(taken | {name: each}) == candidate for each in tried)
        twins = min(twins * (1 + len(others) * same / max(len(tried), 1)), 1e300)
        probes += len(tried)
    return twins, probes
