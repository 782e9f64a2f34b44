"""How far candidates lie apart, by their decisions alone."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

import metaschedule as ms

_FIRST_DRAWS, _DRAWS = 11, 20  # for the first of the samples that lie far apart, and each other


def distance(first: ms.Candidate, second: ms.Candidate) -> int:
    """How many decisions differ."""
    ours, theirs = first.decisions, second.decisions
    return abs(len(ours) - len(theirs)) + int(sum(map(operator.ne, ours, theirs)))


def varied(scored: Sequence[tuple[float, ms.Candidate]], penalty: float) -> Iterator[ms.Candidate]:
    """The candidates by score, each held back by its likeness to those before it."""
    scores = np.array([score for score, _ in scored], float)
    merit = scores / (scores.std() or 1.0) if scored else scores
    for _ in scored:
        place = int(merit.argmax())
        chosen = scored[place][1]
        yield chosen
        apart = np.array([distance(chosen, each) for _, each in scored])
        merit -= penalty * 0.5 ** (apart - 1.0)
        merit[place] = -np.inf


def far_apart(
    space: Any,
    rng: np.random.Generator,
    n: int,
    predict: Callable[[Sequence[ms.Candidate]], np.ndarray],
) -> list[ms.Candidate]:
    """`n` samples, each the best predicted of several draws.

    Of draws that tie, as all do before a model has data, the one least like those chosen is taken.
    """

    def favourites(drawn: list[ms.Candidate]) -> list[ms.Candidate]:
        scores = predict(drawn)
        return [each for each, score in zip(drawn, scores) if score == scores.max()]

    chosen = favourites([space.sample(rng) for _ in range(_FIRST_DRAWS)])[-1:]
    for _ in range(n - 1):
        drawn = [space.sample(rng) for _ in range(_DRAWS)]
        tied = favourites([each for each in drawn if each not in chosen] or drawn)
        chosen.append(max(tied, key=lambda new: min(distance(new, old) for old in chosen)))
    return chosen
