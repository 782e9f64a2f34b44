"""Monte Carlo tree search, one decision at a time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import metaschedule as ms
from search.base import Explorer, check_option
from search.tree import Node, draw, walk

_WALKS = 50  # for one new candidate, before a random one is taken


class MonteCarloTreeSearch(Explorer):
    """Descends by upper confidence bounds, and at random where the tree ends.

    An option is worth the speed of the best candidate below it, as a share of the best overall,
    plus `exploration` times the usual bonus for being seldom tried. A choice visited v times has
    at most 1 + v ** `widening` of its options open, since a tile may have hundreds. As in RAVE,
    what an option achieved in other branches counts where it is untried: its prior is multiplied
    by that share to the power `bias`.
    """

    option_names = ("exploration", "widening", "bias")

    def __init__(self, exploration: float = 0.2, widening: float = 0.5, bias: float = 12.0) -> None:
        check_option("exploration", exploration, 0.0)
        check_option("widening", widening, 0.0, 1.0)
        check_option("bias", bias, 0.0, 100.0)
        self.exploration, self.widening, self.bias = exploration, widening, bias

    def start(self, context: ms.SearchContext) -> None:
        super().start(context)
        self._root = Node()
        self._waiting: dict[str, list[Node]] = {}
        self._achieved: dict[tuple[str, Any], float] = {}  # the least cost with each option
        self._least = math.inf
        for candidate, record in self.measured:
            path = [self._root]
            for choice, value in zip(self.space.choices(candidate), candidate.decisions):
                path.append(path[-1].children.setdefault(choice.options.index(value), Node()))
            for node in path:
                node.visits += 1
            _back_up(path, record.cost)
        self._credit()

    def ask(self, n: int) -> list[ms.Candidate]:
        return self.fresh(n, self._descend)

    def tell(self, records: Sequence[ms.Record]) -> None:
        super().tell(records)
        for record in records:
            _back_up(self._waiting.pop(record.candidate.key, []), record.cost)
        self._credit()

    def _credit(self) -> None:
        for candidate, record in self.measured:
            cost = max(record.cost, 1e-12)
            self._least = min(self._least, cost)
            for choice, value in zip(self.space.choices(candidate), candidate.decisions):
                option = choice.name, value
                self._achieved[option] = min(self._achieved.get(option, cost), cost)
        self.measured.clear()

    def _descend(self) -> list[ms.Candidate]:
        for _ in range(_WALKS):
            if self._root.exhausted:
                break
            # A walk counts as a visit at once, which steers the rest of the batch elsewhere.
            candidate, path = walk(self.space, self.rng, self._root, self._pick)
            if candidate is None:
                continue
            if self.claim([candidate], 1):
                self._waiting[candidate.key] = path
                return [candidate]
            _back_up(path, self.costs.get(candidate.key, math.inf))
        return []

    def _pick(self, node: Node, choice: ms.Choice, places: list[int]) -> int:
        tried = [place for place in places if place in node.children]
        untried = [place for place in places if place not in node.children]
        if untried and (not tried or len(tried) < node.visits**self.widening + 1):
            costs = (self._achieved.get((choice.name, option)) for option in choice.options)
            shares = [self._least / cost if cost else 1.0 for cost in costs]
            prior = tuple(p * share**self.bias for p, share in zip(choice.prior, shares))
            return draw(choice._replace(prior=prior), untried, self.rng)

        def bound(place: int) -> float:
            child = node.children[place]
            speed = self._root.best / child.best if math.isfinite(child.best) else 0.0
            return speed + self.exploration * math.sqrt(math.log(node.visits) / child.visits)

        return max(tried, key=bound)


def _back_up(path: list[Node], cost: float) -> None:
    for node in path:
        node.best = min(node.best, max(cost, 1e-12))
