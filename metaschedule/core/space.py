"""What a strategy may ask of any space, whether of traces or of recorded configurations."""

from __future__ import annotations

import functools
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from metaschedule.core import space_size
from metaschedule.core.candidate import Candidate
from metaschedule.core.choice import Choice, Chooser, distance, likeliest_option
from metaschedule.core.errors import InvalidCandidate

_ATTEMPTS = 20  # to find a candidate that is legal and new
_WALKS = 200  # to estimate the legal share


@functools.lru_cache(maxsize=1024)
def _move_weights(choice: Choice, present: Any) -> tuple[float, ...]:
    """Half of the weight follows the prior, and half goes to options near the present one."""
    near = [(each != present) / (0.05 + distance(each, present)) ** 2 for each in choice.options]
    scale = 1 / sum(near)
    return tuple(n and p + n * scale for n, p in zip(near, choice.prior))


class Space(ABC):
    """A tree of decisions whose leaves are candidates. Iterating gives every distinct one.

    A subclass gives `name`, `workload`, `target`, `sample` and `choices`; the rest follows.
    """

    name: str
    workload: Any
    target: Any

    @abstractmethod
    def sample(self, rng: np.random.Generator, choose: Chooser | None = None) -> Candidate:
        """A legal candidate. `choose(choice)` gives each decision, or None for the default draw.

        In a space of schedules, the first choice is the sketch. With `choose`, a dead end raises
        `InvalidCandidate`.
        """

    @abstractmethod
    def choices(self, candidate: Candidate) -> Sequence[Choice]:
        """The choices that `candidate.decisions` answer, in order."""

    def candidate(self, decisions: Sequence[Any]) -> Candidate:
        """Rebuild a candidate from its decisions."""
        remaining = list(decisions)[::-1]

        def choose(choice: Choice) -> Any:
            if not remaining:
                raise InvalidCandidate(f"too few decisions: none is left for {choice.name!r}")
            return remaining.pop()

        result = self.sample(_UNUSED, choose)
        if remaining:
            raise InvalidCandidate(f"{len(remaining)} decisions too many")
        return result

    def mutate(self, candidate: Candidate, rng: np.random.Generator) -> Candidate:
        """A legal candidate that differs in one decision; `candidate` itself if none is found."""
        candidate = self._own(candidate)
        taken = self._taken(candidate)
        open_choices = [choice for choice in self.choices(candidate) if len(choice.options) > 1]

        def change() -> dict[str, Any]:
            choice = open_choices[int(rng.random() * len(open_choices))]
            moves = choice._replace(prior=_move_weights(choice, taken[choice.name]))
            return taken | {choice.name: moves.draw(rng)}

        return self._first_new(candidate, change, rng) if open_choices else candidate

    def crossover(self, first: Candidate, second: Candidate, rng: np.random.Generator) -> Candidate:
        """A legal candidate with decisions from both; `first` itself if none is found."""
        first, second = self._own(first), self._own(second)
        own, other = self._taken(first), self._taken(second)

        def mix() -> dict[str, Any]:
            return other | {name: value for name, value in own.items() if rng.random() < 0.5}

        return self._first_new(first, mix, rng, attempts=3)

    def neighbors(self, candidate: Candidate) -> list[Candidate]:
        """The legal candidates one step away: one decision moved to an option next to it."""
        candidate = self._own(candidate)
        taken = self._taken(candidate)
        found = []
        for name, options, _ in self.choices(candidate):
            for option in _adjacent(options, taken[name]):
                found.append(self._follow(taken | {name: option}))
        return [each for each in dict.fromkeys(found) if each and each != candidate]

    def encode(self, candidate: Candidate) -> np.ndarray:
        """Numbers for the decisions, of one length throughout the space."""
        pairs = zip(self.choices(candidate), candidate.decisions)
        return np.array([c.options.index(value) for c, value in pairs], "float32")

    def adopt(self, candidate: Candidate) -> Candidate | None:
        """The member of this space most like a candidate from another space or shape, if any."""
        theirs, ours = candidate.workload.parameters, self.workload.parameters
        if candidate.workload != self.workload and theirs.keys() & ours.keys():
            return self._follow(dict(zip(theirs, candidate.decisions)))
        try:
            return self.candidate(candidate.decisions)
        except InvalidCandidate:
            return None

    def default(self) -> Candidate | None:
        """An untuned choice that a search may start from, if the space hands one out."""
        return None

    def size(self) -> int:
        """The number of distinct candidates: counted if they are few, and else estimated."""
        return space_size.size(self)

    def valid_share(self) -> float:
        """The share of walks by the priors that end in a legal candidate."""
        rng = np.random.default_rng(0)
        return sum(bool(self._try(rng, lambda _: None)) for _ in range(_WALKS)) / _WALKS

    def __iter__(self) -> Iterator[Candidate]:
        """Every distinct candidate, depth first. Most spaces are far too large to finish."""
        seen: set[str] = set()
        for found in self._paths():
            if found is not None and found.key not in seen:
                seen.add(found.key)
                yield found

    def _paths(self) -> Iterator[Candidate | None]:
        """The end of each path through the decisions. None is a dead end."""
        path: list[list[int]] = []  # for each decision: the option taken, and how many there are
        depth = 0

        def choose(choice: Choice) -> Any:
            nonlocal depth
            if depth == len(path):
                path.append([0, len(choice.options)])
            depth += 1
            return choice.options[path[depth - 1][0]]

        while True:
            depth = 0
            yield self._try(_UNUSED, choose)
            while path and path[-1][0] + 1 == path[-1][1]:
                path.pop()
            if not path:
                return
            path[-1][0] += 1

    def _own(self, candidate: Candidate) -> Candidate:
        """The member that stands for a candidate, which may come from another space."""
        return candidate

    def _taken(self, candidate: Candidate) -> dict[str, Any]:
        return {c.name: value for c, value in zip(self.choices(candidate), candidate.decisions)}

    def _follow(
        self, wishes: dict[str, Any], rng: np.random.Generator | None = None
    ) -> Candidate | None:
        """Take each decision as wished, or as nearly as the earlier ones allow."""

        def choose(choice: Choice) -> Any:
            if choice.name in wishes:
                return choice.nearest(wishes[choice.name])
            return None if rng else likeliest_option(choice)

        return self._try(rng or _UNUSED, choose)

    def _try(self, rng: np.random.Generator, choose: Chooser) -> Candidate | None:
        """Like `sample`, but a dead end gives None."""
        try:
            return self.sample(rng, choose)
        except InvalidCandidate:
            return None

    def _first_new(
        self,
        original: Candidate,
        wish: Callable[[], dict[str, Any]],
        rng: np.random.Generator,
        attempts: int = _ATTEMPTS,
    ) -> Candidate:
        for _ in range(attempts):
            found = self._follow(wish(), rng)
            if found is not None and found != original:
                return found
        return original


_UNUSED = np.random.default_rng(0)  # for walks in which `choose` takes every decision


def _adjacent(options: tuple[Any, ...], value: Any) -> list[Any]:
    """The options on either side of `value`; for tuples, on either side in each component."""
    if not isinstance(value, tuple):
        place = options.index(value)
        return [options[i] for i in (place - 1, place + 1) if 0 <= i < len(options)]
    found = []
    for part, sign in itertools.product(range(len(value)), (1, -1)):
        side = [
            o for o in options if o[part] != value[part] and (o[part] > value[part]) == (sign > 0)
        ]
        if side:
            found.append(min(side, key=lambda option: distance(option, value)))
    return found
