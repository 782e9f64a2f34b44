"""How far candidates lie apart, by their decisions alone."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

import metaschedule as ms

_DRAWS = 20  # for each of the samples that are to lie far apart


def distance(first: ms.Candidate, second: ms.Candidate) -> int:
    """How many decisions differ."""
    ours, theirs = first.decisions, second.decisions
    return abs(len(ours) - len(theirs)) + int(sum(map(operator.ne, ours, theirs)))


def far_apart(space: Any, rng: np.random.Generator, n: int) -> list[ms.Candidate]:
    """`n` samples, each the one of several draws that is least like any before it."""
    chosen = [space.sample(rng)]
    while len(chosen) < n:
        drawn = [space.sample(rng) for _ in range(_DRAWS)]
        chosen.append(max(drawn, key=lambda new: min(distance(new, old) for old in chosen)))
    return chosen
