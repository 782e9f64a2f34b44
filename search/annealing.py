"""Simulated annealing on measured times."""

from __future__ import annotations

import math
from collections.abc import Sequence

import metaschedule as ms
from search.base import Explorer, check_option

_STEPS = 30  # moves among measured candidates, which cost nothing, before a chain jumps


class SimulatedAnnealing(Explorer):
    """Runs `chains` random walks of mutations, which start from the best of the first batch.

    A step to a candidate r times as slow is taken with probability r ** (-1 / T). T starts at
    `temperature`, and falls geometrically to `cooling` times that by the end of the budget.
    """

    option_names = ("temperature", "cooling", "chains")

    def __init__(self, temperature: float = 0.2, cooling: float = 0.1, chains: int = 4) -> None:
        check_option("temperature", temperature, 0.0)
        check_option("cooling", cooling, 0.0, 1.0)
        check_option("chains", chains, 1)
        self.temperature, self.cooling, self.chains = temperature, cooling, chains

    def start(self, context: ms.SearchContext) -> None:
        super().start(context)
        self._states: list[ms.Candidate] = []
        self._chain_of: dict[str, int] = {}

    def ask(self, n: int) -> list[ms.Candidate]:
        if len(self._states) < self.chains:
            best = sorted(self.measured, key=lambda pair: pair[1].cost)[: self.chains]
            self._states = [candidate for candidate, _ in best]
        batch = self.claim(self.seeds, (n + 1) // 2)
        for _ in range(n - len(batch) if len(self._states) == self.chains else 0):
            chain = self.spent % self.chains
            for candidate in self._step(chain) or self.fresh(1):
                self._chain_of[candidate.key] = chain
                batch.append(candidate)
        return batch + self.fresh(n - len(batch))

    def tell(self, records: Sequence[ms.Record]) -> None:
        super().tell(records)
        for record in records:
            if record.candidate.key in self._chain_of:
                self._consider(self._chain_of.pop(record.candidate.key), record.candidate)

    def _step(self, chain: int) -> list[ms.Candidate]:
        for _ in range(_STEPS):
            candidate = self.space.mutate(self._states[chain], self.rng)
            if self.claim([candidate], 1):
                return [candidate]
            self._consider(chain, candidate)
        return []

    def _consider(self, chain: int, candidate: ms.Candidate) -> None:
        """The Metropolis rule. A candidate that failed or is not measured yet is refused."""
        heat = self.temperature * self.cooling**self.progress
        allowed = self.costs[self._states[chain].key] * (1 - self.rng.random()) ** -min(heat, 10)
        if self.costs.get(candidate.key, math.inf) <= allowed:
            self._states[chain] = candidate
