"""Evolutionary search, guided by the cost model.

A trial costs only as much as making and scoring a few dozen candidates. So the population is small
and lives on between batches, and every step costs the same however long the run has been.
"""

from __future__ import annotations

import functools
import math
import operator
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import metaschedule as ms
from search.acquisition import expected_improvement, predict
from search.base import Explorer, check_choice, check_option, cost_at
from search.distances import distance, far_apart, varied
from search.transfer import Guide

_GENERATIONS = 3
_FIRST_EFFORT = 3  # the first batch has nothing to build on, so it looks at more
_ELITES = 12
_RANKED = 48  # measured candidates to choose the elites from
_SKETCHES = 4  # how many sketches keep a parent, however far behind
_KEPT = 4  # unmeasured candidates kept for the next round, for each trial of this one
# The share of new candidates that are fresh samples. Once a schedule has been measured, a sample
# seldom rivals its mutants, and takes twice as long to make.
_SAMPLED, _SAMPLED_SCHEDULES = 0.2, 0.05
_CROSSED = 0.25  # the share of crosses of two parents
_CROSS_DISTANCE = 3
_TOURNAMENT = 3  # a wholly random kernel can run for as long as the rest of its batch
_RUNNING_OUT = 8  # children for each new one, past which more generations are not worth it
_SHARE = 4  # the trials that a part of a dynamic range gets at a time
_LEAST_BROOD = 24  # a growing batch looks at as many candidates as this many trials would
_STEADY_DESCENT, _FINAL_DESCENT = 0.25, 0.75  # the shares of a batch for neighbours of the best
# What "auto" comes to: for schedules, and for plain parameters, where nothing is known at first and
# a trial costs far more than the search. There, trials spent beside the best keep it on a plateau.
_AUTO: dict[str, tuple[Any, Any]] = {
    "acquisition": ("prediction", "expected-improvement"),
    "opening": ("evolved", "far-apart"),
    "batches": ("full", "growing"),
    "epsilon": (0.05, 0.0),
    "descent": (0.2, 0.0),
    "transfer": (0.25, 0.8),
}

Scored: TypeAlias = list[tuple[float, ms.Candidate]]  # higher is better, and comes first
_score = operator.itemgetter(0)


@dataclass(eq=False)
class Goal:
    """What to be fast at: one tuple of sizes or, for None, the workload as a whole."""

    sizes: tuple[int, ...] | None
    weight: float
    turns: int = 0
    ranked: Scored = field(default_factory=list)  # measured, and scored by their real speed
    elites: list[ms.Candidate] = field(default_factory=list)  # the parents among those
    pool: list[ms.Candidate] = field(default_factory=list)  # promising, not measured


class EvolutionarySearch(Explorer):
    """Breeds candidates from the best known, and measures those that the model ranks first.

    `effort` new candidates are scored for each trial. A share `epsilon` of the trials goes to fresh
    samples. `diversity` is the penalty on resembling the rest of a batch. The last `descent` of the
    budget goes mostly to the neighbours of the best candidates. A share `transfer` goes to the
    model's choice among what the context's sources recommend, while any deserves trust. On a
    dynamic workload, the parts of the range take turns as the goal, each with its own parents.

    After `stall` trials without a gain, the model may be wrong about the best's surroundings. The
    search then measures the best's neighbours until it stands at a local minimum. 0 is never,
    and so it is on a dynamic workload, which has a best for each part.

    `acquisition` ranks by the model's "prediction", or by its "expected-improvement". The `opening`
    is "evolved" as any batch is, or samples that lie "far-apart". `batches` are as "full" as asked,
    or "growing": `first_batch` trials, and then `batch_growth` of those so far. For each of these
    three, "auto" is the second on plain parameters and else the first.

    The first `depth_trials` trials are chosen from `depth` times as many generations, which pays
    with a model that is right from the start.
    """

    epsilon: float
    descent: float
    transfer: float
    acquisition: str
    opening: str
    batches: str
    option_names: tuple[str, ...] = (
        "effort", "diversity", "stall", *_AUTO,
        "first_batch", "batch_growth", "depth", "depth_trials",
    )  # fmt: skip

    def __init__(
        self,
        effort: int = 10,
        epsilon: float | str = "auto",
        diversity: float = 1.0,
        descent: float | str = "auto",
        *,
        acquisition: str = "auto",
        opening: str = "auto",
        batches: str = "auto",
        first_batch: int = 10,
        batch_growth: float = 0.04,
        depth: int = 1,
        depth_trials: int = 32,
        transfer: float | str = "auto",
        stall: int = 24,
    ) -> None:
        check_option("effort", effort, 1)
        check_option("diversity", diversity, 0.0)
        check_option("first_batch", first_batch, 1)
        check_option("batch_growth", batch_growth, 0.0)
        check_option("depth", depth, 1)
        check_option("depth_trials", depth_trials, 0)
        choices = {"acquisition": acquisition, "opening": opening, "batches": batches}
        shares = {"epsilon": epsilon, "descent": descent, "transfer": transfer}
        for name, choice in choices.items():
            check_choice(name, choice, "auto", *_AUTO[name])
        for name, share in shares.items():
            check_option(name, 0.0 if share == "auto" else share, 0.0, 1.0)
        check_option("stall", stall, 0)
        self._asked = choices | shares
        vars(self).update(self._asked)
        self.effort, self.diversity, self.stall = effort, diversity, stall
        self.depth, self.depth_trials = depth, depth_trials
        self.first_batch, self.batch_growth = first_batch, batch_growth

    def start(self, context: ms.SearchContext) -> None:
        super().start(context)
        plain = context.workload.features == "decisions"  # no loops to estimate a time from
        for name, values in _AUTO.items():
            setattr(self, name, values[plain] if self._asked[name] == "auto" else self._asked[name])
        self._sampled = _SAMPLED if plain else _SAMPLED_SCHEDULES
        parts = context.workload.tuning_sizes
        self._goals = [Goal(None, 1 / 3, pool=list(self.seeds))]
        if len(parts) > 1:
            self._goals += [Goal(sizes, weight) for sizes, weight in parts.items()]
        self._neighbors: dict[str, list[ms.Candidate]] = {}
        self._best, self._stale = min(self.costs.values(), default=math.inf), 0
        self._steps: set[ms.Candidate] = set()  # those taken because of a stall
        self._guide = Guide(self.space, context.transfer if self.transfer else ())
        self._guide.tell(context.history)
        seeds = [*self._guide.favourites(self.is_new)[:1], *self.seeds]
        self._openers = [*seeds[:1], *_default(self.space), *seeds[1:6]]
        self._rank()

    def tell(self, records: Sequence[ms.Record]) -> None:
        super().tell(records)
        self._guide.tell(records)
        for each in records:
            # A gain from a step downhill does not end the stall, since the next step may gain too.
            gains = each.cost < self._best and each.candidate not in self._steps
            self._best, self._stale = min(self._best, each.cost), 0 if gains else self._stale + 1
        self._rank()

    def ask(self, n: int) -> list[ms.Candidate]:
        if self.batches == "growing":
            known = len(self.costs) + len(self.pending)
            n = min(n, max(self.first_batch - known, int(self.batch_growth * known), 1))
        finishing = self.progress > 1 - self.descent
        batch = self.claim(self._openers, (n + 1) // 2)
        if self.opening == "far-apart" and not self.costs:
            scores = functools.partial(predict, self.context.cost_model, None)
            batch += self.claim(far_apart(self.space, self.rng, n, scores), n - len(batch))
        if self._stale >= self.stall > 0 and len(self._goals) == 1:
            steps = self._descend(self._goals[0], n - len(batch), centres=1)
            self._steps.update(steps)
            batch += steps
        if self._goals[0].ranked and self._guide:
            batch += self._follow_sources(int(self.rng.binomial(n - len(batch), self.transfer)))
        if self._goals[0].ranked and not finishing:
            batch += self._explore(int(self.rng.binomial(n - len(batch), self.epsilon)))
        share = _FINAL_DESCENT if finishing else _STEADY_DESCENT if self.descent else 0.0
        for goal, count in self._share(n - len(batch)).items():
            near = self._descend(goal, int(count * share + self.rng.random()))
            batch += near + self._evolve(goal, count - len(near))
        return batch + self.fresh(n - len(batch))

    def _rank(self) -> None:
        # After a lone trial, the next batch is still as broad as a first one.
        needed = 1 if self._goals[0].ranked else 2
        if len(self.measured) < needed:
            return
        for goal in self._goals:
            new = [(-cost_at(record, goal.sizes), member) for member, record in self.measured]
            ranked = sorted(goal.ranked + new, key=_score, reverse=True)
            leaders = _best_of_each_sketch(ranked)[:_SKETCHES]
            goal.ranked = ranked[:_RANKED] + [p for p in leaders if p not in ranked[:_RANKED]]
            # The fastest soon differ only in what does not matter, and would breed nothing new.
            varied = self._spread([(-place, each) for place, (_, each) in enumerate(goal.ranked)])
            chosen = [each for _, each in zip(range(_ELITES), varied)]
            goal.elites = list(dict.fromkeys([*chosen, *(each for _, each in leaders)]))
        self.measured.clear()

    def _share(self, n: int) -> Counter[Goal]:
        """Deal `n` trials to the goals in turn, in proportion to their weights."""
        shares: Counter[Goal] = Counter()
        for dealt in range(0, n, _SHARE):
            goal = min(self._goals, key=lambda each: (each.turns + 0.5) / each.weight)
            # Until something is measured, the parts have nothing of their own to pursue.
            goal = goal if goal.ranked else self._goals[0]
            goal.turns += bool(goal.ranked)
            shares[goal] += min(_SHARE, n - dealt)
        return shares

    def _explore(self, n: int) -> list[ms.Candidate]:
        batch: list[ms.Candidate] = []
        for _ in range(n):
            entrants = self._unique(self.space.sample(self.rng) for _ in range(_TOURNAMENT))
            batch += self.claim((each for _, each in self._sorted(entrants, self._goals[0])), 1)
        return batch

    def _follow_sources(self, n: int) -> list[ms.Candidate]:
        favourites = self._guide.favourites(self.is_new) if n else []
        return self.claim(self._spread(self._sorted(favourites, self._goals[0])), n)

    def _descend(self, goal: Goal, n: int, centres: int | None = None) -> list[ms.Candidate]:
        """Claim neighbours of the best; when it has none left, of the next best."""
        batch: list[ms.Candidate] = []
        listed = 0
        for centre in goal.elites[:centres]:
            if len(batch) >= n or listed > n * self.effort:
                break
            if centre.key not in self._neighbors:
                self._neighbors[centre.key] = self.space.neighbors(centre)
                listed += len(self._neighbors[centre.key])
            left = self._neighbors[centre.key] = self._unique(self._neighbors[centre.key])
            batch += self.claim((each for _, each in self._sorted(left, goal)), n - len(batch))
        leaders = {each.key for goal in self._goals for each in goal.elites}
        self._neighbors = {key: left for key, left in self._neighbors.items() if key in leaders}
        return batch

    def _evolve(self, goal: Goal, n: int) -> list[ms.Candidate]:
        if n <= 0:
            return []
        first, growing = not goal.ranked, self.batches == "growing"
        worth = max(n, _LEAST_BROOD) if growing else n * (_FIRST_EFFORT if first else 1)
        brood = -(-worth * self.effort // _GENERATIONS)
        scored: Scored = []
        waiting = goal.pool
        depth = self.depth if len(self.costs) < self.depth_trials else 1
        for _ in range(_GENERATIONS * depth):
            hopes = scored[:_ELITES] + (_best_of_each_sketch(scored)[:_ELITES] if first else [])
            families = [each for each in (goal.elites, [each for _, each in hopes]) if each]
            sampled = _SAMPLED if first else self._sampled
            children = [self._child(families, sampled) for _ in range(brood)]
            new = self._unique([*waiting, *children], [each.key for _, each in scored])
            scored = sorted(scored + self._sorted(new, goal), key=_score, reverse=True)
            waiting = []
            if len(new) * _RUNNING_OUT < brood:
                break
        # Before any measurement, the model's taste in sketches is only a guess.
        leaders = _best_of_each_sketch(scored) if first else []
        batch = self.claim((each for _, each in leaders), n // 2)
        left = [pair for pair in scored if self.is_new(pair[1])]
        batch += self.claim(self._spread(left[: 2 * _KEPT * n]), n - len(batch))
        goal.pool = self._unique(each for _, each in left)[: _KEPT * (worth if growing else n)]
        return batch

    def _child(self, families: list[list[ms.Candidate]], sampled: float) -> ms.Candidate:
        """A new candidate from the best measured and the best predicted."""
        rng = self.rng

        def parent() -> ms.Candidate:
            family = families[int(rng.random() * len(families))]
            return family[int(rng.random() ** 2 * len(family))]

        kind = rng.random()
        if kind < sampled or not families:
            return self.space.sample(rng)
        first, second = parent(), parent()
        # The crosses of close kin are mostly the parents again.
        if kind < sampled + _CROSSED and distance(first, second) >= _CROSS_DISTANCE:
            child = self.space.crossover(first, second, rng)
        else:
            child = self.space.mutate(first, rng)
        return child if self.is_new(child) else self.space.mutate(child, rng)

    def _unique(
        self, candidates: Iterable[ms.Candidate], without: Iterable[str] = ()
    ) -> list[ms.Candidate]:
        found = {each.key: each for each in candidates if self.is_new(each)}
        for key in without:
            found.pop(key, None)
        return list(found.values())

    def _sorted(self, candidates: list[ms.Candidate], goal: Goal) -> Scored:
        """By how much each candidate is worth measuring."""
        if not candidates:
            return []
        model = self.context.cost_model
        if self.acquisition == "prediction" or not goal.ranked:
            scores = predict(model, goal.sizes, candidates)
        else:
            leaders = [each for _, each in goal.ranked[:4]]
            scores = expected_improvement(model, goal.sizes, candidates, leaders)
        return sorted(zip(scores.tolist(), candidates), key=_score, reverse=True)

    def _spread(self, scored: Scored) -> Iterator[ms.Candidate]:
        return varied(scored, self.diversity)


def _default(space: Any) -> list[ms.Candidate]:
    """The space's untuned choice, so that tuning never ends below it."""
    try:
        found = space.default() if hasattr(space, "default") else None
    except ms.InvalidCandidate:
        return []
    return [] if found is None else [found]


def _best_of_each_sketch(scored: Scored) -> Scored:
    """A space's first decision is the sketch."""
    best = {pair[1].decisions[:1]: pair for pair in reversed(scored)}
    return sorted(best.values(), key=_score, reverse=True)
