"""Choose the few kernels that cover a range of sizes, and the rule that picks among them."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from metaschedule.compiler.codegen.entry import Rule, constant_copies
from metaschedule.core.errors import ArgumentError
from metaschedule.core.record import Record, comparable, handicap
from metaschedule.database.ranking import Ranking

# A further kernel must save this share at some size. Less is within the noise of a measurement.
_REAL_GAIN = 0.03
_PRICE_OF_A_COPY = 0.2  # and this much more, if it needs the weights in another layout
_STEPS = 32  # from one tuning size to the next, at most, at which the rule may switch
_NEVER = 1e3  # above the logarithm of any time


class Dispatch(NamedTuple):
    """`rule` gives an index into `records` for any sizes."""

    records: tuple[Record, ...]
    rule: Rule

    def describe(self) -> str:
        """The rule as Python would write it."""
        return "\n".join(self._lines(self.rule, "", "if"))

    def _lines(self, rule: Rule, indent: str, keyword: str) -> Iterator[str]:
        if isinstance(rule, int):
            yield f"{indent}kernel {rule}  # trial {self.records[rule].order}"
            return
        position, threshold, below, above = rule
        size = self.records[0].candidate.workload.size_names[position]
        yield f"{indent}{keyword} {size} <= {threshold}:"
        yield from self._lines(below, indent + "    ", "if")
        if isinstance(above, int):
            yield f"{indent}else:"
            indent += "    "
        yield from self._lines(above, indent, "elif")


def best_known(
    ranking: Ranking, max_kernels: int | None = None, one_copy: bool = False
) -> Dispatch | None:
    """The choice among a database's records. Only the few that could be chosen are read."""
    for best in ranking.top(1):
        known = ranking.leaders(best) if best.candidate.workload.size_names else [best]
        return choose(known, max_kernels, ranking.usable.builds, one_copy)
    return None


def choose(
    records: Iterable[Record],
    max_kernels: int | None = None,
    usable: Callable[[Record], bool] = lambda record: True,
    one_copy: bool = False,
) -> Dispatch:
    """At most `max_kernels` of one workload's records that together are fastest at its sizes.

    With None, there are as many as gain at some size. `usable` is asked only of those that would be
    chosen, and must hold for some record. With `one_copy`, all keep the constants in one layout.
    """
    good = comparable(record for record in records if record.status == "ok")
    if not good:
        raise ArgumentError("there is no successful record to choose from")
    weights = good[0].candidate.workload.tuning_sizes
    seconds = np.array([[each.seconds_at(at) / each.drift for at in weights] for each in good])
    handicaps = np.array([[handicap(each.final)] for each in good])
    costs = np.log(np.maximum(seconds * handicaps, 1e-12))
    shares = np.array(list(weights.values()))

    def cover(most: int | None) -> list[int]:
        while True:
            rows = _cover(costs, shares, most or len(shares))
            if not (unusable := [row for row in rows if not usable(good[row])]):
                return rows
            costs[unusable] = _NEVER

    chosen = cover(max_kernels)
    if good[0].candidate.workload._program.constants and len(chosen) > 1:
        # A layout is known only from a plan, so only the records that get chosen are looked at.
        (best,) = cover(1)
        priced, kept = {best}, constant_copies(good[best].candidate.plan)
        price = _NEVER if one_copy else _PRICE_OF_A_COPY
        while new := set(chosen) - priced:
            for row in new:
                costs[row] += price * bool(constant_copies(good[row].candidate.plan) - kept)
            priced |= new
            chosen = cover(max_kernels)
    winners = [chosen[each] for each in costs[chosen].argmin(axis=0)]
    used = list(dict.fromkeys(winners))
    kernels = tuple(good[each] for each in used)
    labels = {at: used.index(each) for at, each in zip(weights, winners)}
    return Dispatch(kernels, _learn(labels | _between(kernels, costs[used], labels)))


def _between(
    records: Sequence[Record], costs: np.ndarray, labels: dict[tuple[int, ...], int]
) -> dict[tuple[int, ...], int]:
    """Which record to call between the tuning sizes of a single range.

    A kernel's time rises in steps, as its tiles fill. The analytic estimate knows where, and the
    measured `costs` on either side correct it.
    """
    domains = list(records[0].candidate.workload._program.sizes.items())
    if len(records) == 1 or len(domains) != 1 or domains[0][1].listed:
        return {}
    name, measured = domains[0][0].name, [size for (size,) in labels]
    gaps = (np.linspace(*ends, _STEPS + 1).round() for ends in itertools.pairwise(measured))
    sizes = sorted({int(size) for gap in gaps for size in gap})
    plans = [each.candidate.plan for each in records]
    guesses = np.log([[plan.at(**{name: size}).estimate() for size in sizes] for plan in plans])
    for guess, error in zip(guesses, costs - guesses[:, np.searchsorted(sizes, measured)]):
        first = int(measured[0] == 1)  # that size has its own code, and says nothing of the next
        guess += np.interp(np.log(sizes), np.log(measured[first:]), error[first:])
    found: dict[tuple[int, ...], int] = {}
    last = 0
    for size, own in zip(sizes, guesses.T):
        if own[last] > own.min() + _REAL_GAIN:
            last = int(own.argmin())
        found[size,] = last = labels.get((size,), last)
    return found


def _cover(costs: np.ndarray, weights: np.ndarray, most: int) -> list[int]:
    """Greedily, the rows whose least cost in each column has the lowest weighted sum."""
    chosen = [int((costs @ weights).argmin())]
    for _ in range(costs.size):
        gains = costs[chosen].min(axis=0) - costs
        totals = np.where(gains > _REAL_GAIN, gains, 0) @ weights
        if not totals.any():
            break
        grown = [*chosen, int(totals.argmax())]
        if len(grown) > most:  # the newcomer may still be worth more than an earlier choice
            subsets = [[row for row in grown if row != out] for out in reversed(grown)]
            grown = min(subsets, key=lambda rows: float(costs[rows].min(axis=0) @ weights))
        if grown == chosen:
            break
        chosen = grown
    return chosen


def _learn(labels: dict[tuple[int, ...], int]) -> Rule:
    """A decision tree that is right at every point, and switches at geometric midpoints.

    scikit-learn's would do, but importing it takes more memory than a small model's weights.
    """
    if len(set(labels.values())) == 1:
        return next(iter(labels.values()))

    def sides(position: int, threshold: int) -> list[dict[tuple[int, ...], int]]:
        below = {at: label for at, label in labels.items() if at[position] <= threshold}
        return [below, {at: label for at, label in labels.items() if at not in below}]

    def purity(cut: tuple[int, int]) -> float:
        """Highest where Gini's impurity is lowest."""
        counts = [Counter(side.values()) for side in sides(*cut)]
        return sum(sum(n * n for n in each.values()) / each.total() for each in counts)

    cuts = [
        (position, math.isqrt(low * high))
        for position, column in enumerate(zip(*labels))
        for low, high in itertools.pairwise(sorted(set(column)))
    ]
    best = max(cuts, key=purity)
    below, above = map(_learn, sides(*best))
    return *best, below, above
