"""Local search that a classifier filters, in the manner of Helion's autotuner."""

from __future__ import annotations

import math

import numpy as np

import metaschedule as ms
from search.base import Explorer, check_option

_TREES = 50
_STARTS = 5  # the best candidates, around which it looks


class ClassifierSearch(Explorer):
    """Measures `initial` samples, and then `batch` of `neighbors` mutants of the best at a time.

    A mutant is up to `radius` mutations away. A random forest learns which decisions are among the
    fastest `quantile`, and the likeliest mutants are measured. Each is held back by `similarity`
    times the share of its leaves that those before it in the batch have too.
    """

    option_names = ("initial", "batch", "neighbors", "radius", "quantile", "similarity")

    def __init__(
        self,
        initial: int = 16,
        batch: int = 4,
        neighbors: int = 200,
        radius: int = 2,
        quantile: float = 0.1,
        similarity: float = 1.0,
    ) -> None:
        check_option("initial", initial, 0)
        check_option("batch", batch, 1)
        check_option("neighbors", neighbors, 1)
        check_option("radius", radius, 1)
        check_option("quantile", quantile, 0.0, 1.0)
        check_option("similarity", similarity, 0.0)
        self.initial, self.batch, self.neighbors, self.radius = initial, batch, neighbors, radius
        self.quantile, self.similarity = quantile, similarity

    def start(self, context: ms.SearchContext) -> None:
        super().start(context)
        self._features = ms.load_plugin("features", "decisions")
        self._tried = [member for member, _ in self.measured]

    def ask(self, n: int) -> list[ms.Candidate]:
        missing = self.initial - len(self._tried)
        n = min(n, missing if missing > 0 else self.batch)
        known = [each for each in self._tried if each.key in self.costs]
        known.sort(key=lambda each: self.costs[each.key])
        costs = np.array([self.costs[each.key] for each in known])
        batch: list[ms.Candidate] = []
        if missing <= 0 and len(known) > 1 and costs[0] < costs[-1]:
            batch = self.claim(self._filtered(known, costs, n), n)
        batch += self.fresh(n - len(batch))
        self._tried += batch
        return batch

    def _filtered(self, known: list[ms.Candidate], costs: np.ndarray, n: int) -> list[ms.Candidate]:
        from sklearn.ensemble import RandomForestClassifier

        starts = known[: min(_STARTS, int(np.isfinite(costs).sum()))]
        drawn = (self._mutant(starts[each % len(starts)]) for each in range(self.neighbors))
        if not (new := list(filter(self.is_new, dict.fromkeys(drawn)))):
            return []
        rows = self._features.extract([*known, *new])
        good = np.arange(len(known)) < max(math.ceil(self.quantile * len(known)), 1)
        good &= costs < costs[-1]
        # A good one weighs by its lead over the best of the others.
        leads = 1 + 1e-6 - costs[good] / costs[~good][0]
        weights = np.ones(len(known))
        weights[good] = leads / leads.mean()
        forest = RandomForestClassifier(_TREES, random_state=int(self.rng.integers(2**31)))
        forest.fit(rows[: len(known)], good, weights)
        chances, leaves = (
            forest.predict_proba(rows[len(known) :])[:, 1],
            forest.apply(rows[len(known) :]),
        )
        chosen: list[int] = []
        for _ in range(min(n, len(new))):
            alike = (leaves[:, None] == leaves[chosen]).mean(axis=(1, 2)) if chosen else 0.0
            merit = chances - self.similarity * alike
            merit[chosen] = -np.inf
            chosen.append(int(merit.argmax()))
        return [new[each] for each in chosen]

    def _mutant(self, candidate: ms.Candidate) -> ms.Candidate:
        for _ in range(int(self.rng.integers(self.radius)) + 1):
            candidate = self.space.mutate(candidate, self.rng)
        return candidate
