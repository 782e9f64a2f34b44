"""A space as the table of numbers that black-box tuners take, and how they are run in isolation."""

from __future__ import annotations

import contextlib
import itertools
import random
from collections.abc import Iterator
from typing import Any

import numpy as np

import metaschedule as ms

_LARGEST = 200_000
Point = tuple[Any, ...]


class Grid:
    """Every candidate by its point, and the sorted `values` of each parameter.

    A parameter that has only numbers is `ordered`, and keeps them. Another's options are numbered.
    """

    def __init__(self, space: Any, tuner: str) -> None:
        if (size := space.size()) > _LARGEST:
            raise ms.PluginError(
                f"{tuner} needs a space that can be listed, of at most {_LARGEST:,} candidates. "
                f"That of {space.workload.name} has about {size:.0e}."
            )
        members = list(space)
        columns = list(itertools.zip_longest(*(each.decisions for each in members)))
        self.ordered = [all(type(each) in (int, float) for each in own) for own in columns]
        for place, own in enumerate(columns):
            if not self.ordered[place]:
                numbers = {option: n for n, option in enumerate(dict.fromkeys(own))}
                columns[place] = tuple(numbers[option] for option in own)
        self.values = {f"p{place}": sorted(set(own)) for place, own in enumerate(columns)}
        self.members: dict[Point, ms.Candidate] = dict(zip(zip(*columns), members))


class OwnRandomness:
    """Other tuners draw from the global generators. Within `with own():`, those are this run's."""

    def __init__(self, rng: np.random.Generator) -> None:
        seed = int(rng.integers(2**32))
        self._states: Any = random.Random(seed).getstate(), np.random.RandomState(seed).get_state()

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def _swap(self) -> None:
        (python, numpy), self._states = self._states, (random.getstate(), np.random.get_state())
        random.setstate(python)
        np.random.set_state(numpy)
