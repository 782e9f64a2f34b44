"""What the built-in strategies share: a memory of what was proposed, and a supply of the rest."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import metaschedule as ms
from search.tree import Node, walk

_ADOPTED = 48  # how many of the best earlier records a search builds on
_REPEATS = 20  # this many known samples in a row mean that the space is running out
_PATIENCE = 2000  # and this many known paths in a row, that it has


class Explorer(ms.SearchStrategy):
    """A strategy that proposes no program twice, and ends only when none is left.

    `costs` has the cost of every measured program by its key. `measured` pairs members of the
    space with their successful records, and `seeds` are unmeasured members that resemble good
    records of other spaces and shapes.
    """

    option_names: tuple[str, ...] = ()

    def start(self, context: ms.SearchContext) -> None:
        super().start(context)
        self.space, self.rng = context.space, context.rng
        self.costs = {record.candidate.key: record.cost for record in context.history}
        self.pending: set[str] = set()
        self.spent = 0
        self.measured: list[tuple[ms.Candidate, ms.Record]] = []
        self.seeds: list[ms.Candidate] = []
        self._paths = Node()
        self._running_out = False
        known = {record.candidate.key: record for record in context.history}
        for record in (*_best_of_each_size(context), *context.related):
            member = self.space.adopt(record.candidate)
            if member is None:
                continue
            if self.is_new(member):
                self.seeds.append(member)
            elif (own := known.pop(member.key, None)) and own.status == "ok":
                self.measured.append((member, own))

    def tell(self, records: Sequence[ms.Record]) -> None:
        for record in records:
            self.pending.discard(record.candidate.key)
            self.costs[record.candidate.key] = record.cost
            if record.status == "ok":
                self.measured.append((record.candidate, record))

    def resolved(self) -> dict[str, Any]:
        """Every option of the strategy, with what "auto" came to on this problem."""
        return {name: getattr(self, name) for name in self.option_names}

    @property
    def progress(self) -> float:
        """The share of the budget that is spent; 0 if the budget is unknown."""
        return min(self.spent / self.context.trials, 1.0) if self.context.trials else 0.0

    def is_new(self, candidate: ms.Candidate) -> bool:
        return candidate.key not in self.costs and candidate.key not in self.pending

    def claim(self, candidates: Iterable[ms.Candidate | None], n: int) -> list[ms.Candidate]:
        """The first `n` new ones among `candidates`, which from now on count as proposed."""
        claimed: list[ms.Candidate] = []
        for candidate in candidates if n > 0 else ():
            if candidate is not None and self.is_new(candidate):
                self.pending.add(candidate.key)
                self.spent += 1
                claimed.append(candidate)
                if len(claimed) == n:
                    break
        return claimed

    def fresh(self, n: int, propose: Callable[[], list[ms.Candidate]] = list) -> list[ms.Candidate]:
        """Claim `n` new candidates; fewer only if the space has no more.

        Each is random, unless `propose()` has claimed one.
        """
        found: list[ms.Candidate] = []
        while len(found) < n and (drawn := propose() or self._draw()):
            found += drawn
        return found

    def _draw(self) -> list[ms.Candidate]:
        if not self._running_out:
            if found := self.claim((self.space.sample(self.rng) for _ in range(_REPEATS)), 1):
                return found
            self._running_out = True
        # Sampling would never reach the unlikely rest, so walk each path once.
        for _ in range(_PATIENCE):
            if self._paths.exhausted:
                break
            if found := self.claim([walk(self.space, self.rng, self._paths)[0]], 1):
                return found
        self._paths.exhausted = True
        return []


def cost_at(record: ms.Record, sizes: tuple[int, ...] | None) -> float:
    """The cost of a successful record at one tuple of sizes, or over all of them for None."""
    return record.cost if sizes is None else record.cost_at(sizes)


def check_option(name: str, value: Any, low: float, high: float = math.inf) -> None:
    """Refuse an option outside its range. It must be a whole number if `low` is an int."""
    whole = isinstance(low, int)
    kinds, kind = (numbers.Integral, "a whole number") if whole else (numbers.Real, "a number")
    if not isinstance(value, kinds) or not low <= float(value) <= high or math.isinf(value):
        limits = f"of at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise ms.ArgumentError(f"the option {name} must be {kind} {limits}, not {value!r}")


def check_choice(name: str, value: Any, *choices: str) -> None:
    if value not in choices:
        listed = ", ".join(choices)
        raise ms.ArgumentError(f"the option {name} must be one of {listed}, not {value!r:.60}")


def _best_of_each_size(context: ms.SearchContext) -> list[ms.Record]:
    good = [record for record in context.history if record.status == "ok"]
    best = sorted(good, key=lambda record: record.cost)[:_ADOPTED]
    for sizes in context.workload.tuning_sizes:
        best += sorted(good, key=lambda record: record.cost_at(sizes))[:4]
    return list(dict.fromkeys(best))
