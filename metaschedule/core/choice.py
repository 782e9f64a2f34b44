"""One decision that a sampling instruction leaves open."""

from __future__ import annotations

import functools
import itertools
from bisect import bisect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np


class Choice(NamedTuple):
    """One decision to take: one of `options`, which the space draws with probabilities `prior`."""

    name: str
    options: tuple[Any, ...]
    prior: tuple[float, ...]

    def draw(self, rng: np.random.Generator) -> Any:
        """An option, by the prior."""
        totals = list(itertools.accumulate(self.prior))
        return self.options[min(bisect(totals, rng.random() * totals[-1]), len(totals) - 1)]

    def nearest(self, value: Any) -> Any:
        """The option most like `value`."""
        if value in self.options:
            return value
        return min(self.options, key=lambda option: distance(option, value))


Chooser: TypeAlias = Callable[[Choice], Any]


def likeliest_option(choice: Choice) -> Any:
    return choice.options[choice.prior.index(max(choice.prior))]


def uniform(name: str, options: tuple[Any, ...]) -> Choice:
    return Choice(name, options, _even(len(options)))


@functools.lru_cache(maxsize=256)
def _even(count: int) -> tuple[float, ...]:
    return (1 / count,) * count


def distance(first: Any, second: Any) -> float:
    if isinstance(first, tuple) and isinstance(second, tuple) and len(first) == len(second):
        return sum(map(distance, first, second))
    if isinstance(first, int | float) and isinstance(second, int | float):
        return abs(first - second) / (abs(first) + abs(second) + 1)
    return float(first != second)
