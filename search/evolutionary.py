"""Evolutionary search, guided by the cost model."""

from __future__ import annotations

import heapq
import operator
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

import metaschedule as ms
from search.base import Explorer, check_option, cost_at

_GENERATIONS = 3
_FIRST_EFFORT = 3  # the first batch has nothing to build on, so it looks at more
_ELITES = 12
_KEPT = 4  # unmeasured candidates kept for the next round, for each trial of this one
_SAMPLED = 0.25  # the shares of new candidates that are fresh samples,
_CROSSED = 0.2  # and crosses of two parents
_SHARE = 4  # the trials that a part of a dynamic range gets at a time
_STEADY_DESCENT = 0.25  # the share of every batch for neighbours of the best


@dataclass(eq=False)
class Goal:
    """What to be fast at: one tuple of sizes or, for None, the workload as a whole."""

    sizes: tuple[int, ...] | None
    weight: float
    turns: int = 0
    ranked: list[tuple[float, ms.Candidate]] = field(default_factory=list)  # measured, best first
    pool: list[ms.Candidate] = field(default_factory=list)  # promising, not measured


class EvolutionarySearch(Explorer):
    """Breeds candidates from the best known, and measures those that the model ranks first.

    `effort` new candidates are scored for each trial. A share `epsilon` of the trials is random.
    `diversity` is the penalty on resembling the rest of a batch. The last `descent` of the budget
    goes to the neighbours of the best candidates. On a dynamic workload, the parts of the range
    take turns as the goal, each with its own parents.
    """

    def __init__(
        self, effort: int = 14, epsilon: float = 0.05, diversity: float = 1.0, descent: float = 0.2
    ) -> None:
        check_option("effort", effort, 1)
        check_option("epsilon", epsilon, 0.0, 1.0)
        check_option("diversity", diversity, 0.0)
        check_option("descent", descent, 0.0, 1.0)
        self.effort, self.epsilon, self.diversity = effort, epsilon, diversity
        self.descent = descent

    def start(self, context: ms.SearchContext) -> None:
        super().start(context)
        parts = context.workload.tuning_sizes
        self._goals = [Goal(None, 1 / 3)]
        if len(parts) > 1:
            self._goals += [Goal(sizes, weight) for sizes, weight in parts.items()]
        self._neighbors: dict[str, list[ms.Candidate]] = {}
        self._rank()

    def tell(self, records: Sequence[ms.Record]) -> None:
        super().tell(records)
        self._rank()

    def ask(self, n: int) -> list[ms.Candidate]:
        finishing = self.progress > 1 - self.descent
        batch = self.claim(self.seeds, (n + 1) // 2)
        if not finishing:
            batch += self.fresh(int(self.rng.binomial(n - len(batch), self.epsilon)))
        for goal, count in self._share(n - len(batch)).items():
            share = 1.0 if finishing else _STEADY_DESCENT if self.descent else 0.0
            near = self._descend(goal, int(count * share + self.rng.random()))
            batch += near + self._evolve(goal, count - len(near))
        return batch + self.fresh(n - len(batch))

    def score(self, candidates: Sequence[ms.Candidate], goal: Goal) -> np.ndarray:
        """How much each candidate is worth measuring."""
        return np.asarray(self.context.cost_model.predict(self.bind(candidates, goal)), float)

    def bind(self, candidates: Sequence[ms.Candidate], goal: Goal) -> list[ms.Candidate]:
        """The candidates at the goal's sizes."""
        if goal.sizes is None:
            return list(candidates)
        sizes = dict(zip(self.context.workload.size_names, goal.sizes))
        return [candidate.at(**sizes) for candidate in candidates]

    def _rank(self) -> None:
        for goal in self._goals:
            new = [(cost_at(record, goal.sizes), member) for member, record in self.measured]
            goal.ranked = heapq.nsmallest(4 * _ELITES, goal.ranked + new, operator.itemgetter(0))
        self.measured.clear()

    def _share(self, n: int) -> Counter[Goal]:
        """Deal `n` trials to the goals in turn, in proportion to their weights."""
        shares: Counter[Goal] = Counter()
        for dealt in range(0, n, _SHARE):
            goal = min(self._goals, key=lambda each: (each.turns + 0.5) / each.weight)
            goal.turns += 1
            shares[goal] += min(_SHARE, n - dealt)
        return shares

    def _descend(self, goal: Goal, n: int) -> list[ms.Candidate]:
        """Claim neighbours of the best; when it has none left, of the next best."""
        batch: list[ms.Candidate] = []
        for _, centre in goal.ranked[:_ELITES]:
            if len(batch) >= n:
                break
            if centre.key not in self._neighbors:
                self._neighbors[centre.key] = self.space.neighbors(centre)
            left = self._unique(self._neighbors[centre.key])
            self._neighbors[centre.key] = left
            batch += self.claim((each for _, each in self._sorted(left, goal)), n - len(batch))
        leaders = {each.key for goal in self._goals for _, each in goal.ranked[:_ELITES]}
        self._neighbors = {key: left for key, left in self._neighbors.items() if key in leaders}
        return batch

    def _evolve(self, goal: Goal, n: int) -> list[ms.Candidate]:
        if n <= 0:
            return []
        elites = [each for _, each in goal.ranked[:_ELITES]]
        brood = -(-n * self.effort * (1 if elites else _FIRST_EFFORT) // _GENERATIONS)
        scored: list[tuple[float, ms.Candidate]] = []
        waiting = goal.pool
        for _ in range(_GENERATIONS):
            hopes = [each for _, each in scored[:_ELITES]]
            children = [self._child(elites, hopes) for _ in range(brood)]
            new = self._unique([*waiting, *children], {each.key for _, each in scored})
            scored = sorted(scored + self._sorted(new, goal), key=lambda pair: -pair[0])
            waiting = []
        batch = self.claim(self._spread(scored[: 2 * _KEPT * n]), n)
        goal.pool = self._unique(each for _, each in scored)[: _KEPT * n]
        return batch

    def _child(self, elites: list[ms.Candidate], hopes: list[ms.Candidate]) -> ms.Candidate:
        """A new candidate from the best measured and the best predicted."""
        rng, families = self.rng, [each for each in (elites, hopes) if each]

        def parent() -> ms.Candidate:
            family = families[int(rng.random() * len(families))]
            return family[int(rng.random() ** 2 * len(family))]

        kind = rng.random()
        if kind < _SAMPLED or not families:
            return self.space.sample(rng)
        if kind < _SAMPLED + _CROSSED:
            child = self.space.crossover(parent(), parent(), rng)
        else:
            child = self.space.mutate(parent(), rng)
        return child if self.is_new(child) else self.space.mutate(child, rng)

    def _unique(
        self, candidates: Iterable[ms.Candidate], without: Iterable[str] = ()
    ) -> list[ms.Candidate]:
        found = {each.key: each for each in candidates if self.is_new(each)}
        for key in without:
            found.pop(key, None)
        return list(found.values())

    def _sorted(
        self, candidates: list[ms.Candidate], goal: Goal
    ) -> list[tuple[float, ms.Candidate]]:
        if not candidates:
            return []
        scores = self.score(candidates, goal)
        if scores.shape != (len(candidates),) or not np.isfinite(scores).all():
            name = type(self.context.cost_model).__name__
            raise ms.PluginError(f"{name} must give one finite score for each candidate")
        return sorted(zip(scores.tolist(), candidates), key=lambda pair: -pair[0])

    def _spread(self, scored: list[tuple[float, ms.Candidate]]) -> Iterator[ms.Candidate]:
        """The candidates by score, each held back by its likeness to those before it."""
        scores = np.array([score for score, _ in scored])
        merit = scores / (scores.std() or 1.0) if scored else scores
        for _ in scored:
            place = int(merit.argmax())
            chosen = scored[place][1]
            yield chosen
            apart = np.array([_distance(chosen, each) for _, each in scored])
            merit -= self.diversity * 0.5 ** (apart - 1.0)
            merit[place] = -np.inf


def _distance(first: ms.Candidate, second: ms.Candidate) -> int:
    """How many decisions differ."""
    ours, theirs = first.decisions, second.decisions
    return abs(len(ours) - len(theirs)) + int(sum(map(operator.ne, ours, theirs)))
