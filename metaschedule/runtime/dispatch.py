"""Choose the few kernels that cover a range of sizes, and the rule that picks among them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from metaschedule.database.record import UNCONFIRMED_HANDICAP, Record
from metaschedule.errors import ArgumentError

if TYPE_CHECKING:
    from metaschedule.codegen.entry import Rule

# A further kernel must save this share at some size. Less is within the noise of a measurement.
_REAL_GAIN = 0.03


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


def choose(records: Iterable[Record], max_kernels: int = 4) -> Dispatch:
    """At most `max_kernels` of one workload's records that together are fastest at its sizes."""
    good = [record for record in records if record.status == "ok"]
    if not good:
        raise ArgumentError("there is no successful record to choose from")
    weights = good[0].candidate.workload.tuning_sizes
    seconds = np.array([[each.seconds_at(at) / each.drift for at in weights] for each in good])
    handicaps = np.array([[1.0 if each.final else UNCONFIRMED_HANDICAP] for each in good])
    costs = np.log(np.maximum(seconds * handicaps, 1e-12))
    chosen = _cover(costs, np.array(list(weights.values())), max_kernels)
    winners = [chosen[each] for each in costs[chosen].argmin(axis=0)]
    used = list(dict.fromkeys(winners))
    rule = _learn(list(weights), [used.index(each) for each in winners]) if len(used) > 1 else 0
    return Dispatch(tuple(good[each] for each in used), rule)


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


def _learn(points: Sequence[tuple[int, ...]], labels: Sequence[int]) -> Rule:
    """A decision tree that is right at every point, and switches at geometric midpoints."""
    from sklearn.tree import DecisionTreeClassifier

    # The tree sees ranks, since it would round the sizes themselves to float32.
    values = [sorted(set(column)) for column in zip(*points)]
    ranks = [[known.index(size) for known, size in zip(values, point)] for point in points]
    tree = DecisionTreeClassifier(random_state=0).fit(ranks, labels).tree_

    def rule_at(node: int) -> Rule:
        if tree.children_left[node] < 0:
            return int(tree.value[node].argmax())
        position, rank = int(tree.feature[node]), int(tree.threshold[node])
        threshold = math.isqrt(values[position][rank] * values[position][rank + 1])
        below, above = rule_at(tree.children_left[node]), rule_at(tree.children_right[node])
        return position, threshold, below, above

    return rule_at(0)
