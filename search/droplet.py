"""Coordinate descent, after the Droplet search of Canesche et al."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import metaschedule as ms
from search.base import Explorer


class CoordinateDescent(Explorer):
    """Measures the neighbours of the best candidate, and moves to the fastest.

    It starts from the best of a random batch, and does so again at each local minimum.
    """

    def start(self, context: ms.SearchContext) -> None:
        super().start(context)
        self._centre: ms.Candidate | None = None
        self._move(candidate for candidate, _ in self.measured)

    def ask(self, n: int) -> list[ms.Candidate]:
        batch = self.claim(self.seeds, n)
        while self._centre is not None and not batch:
            around = self.space.neighbors(self._centre)
            if self._move(around):  # an earlier descent measured a faster one
                continue
            batch = self.claim((around[i] for i in self.rng.permutation(len(around))), n)
            if self.pending:
                break
            self._centre = None
        return batch or self.fresh(n)

    def tell(self, records: Sequence[ms.Record]) -> None:
        super().tell(records)
        self._move(record.candidate for record in records)

    def _move(self, candidates: Iterable[ms.Candidate]) -> bool:
        """Move to the fastest of `candidates`, if it beats the centre."""
        before = self._centre
        for candidate in candidates:
            least = math.inf if self._centre is None else self.costs[self._centre.key]
            if self.costs.get(candidate.key, math.inf) < least:
                self._centre = candidate
        return self._centre is not before
