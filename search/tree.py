"""The part of a space's tree of decisions that has been walked."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import metaschedule as ms


@dataclass(eq=False, slots=True)
class Node:
    """A prefix of decisions. `children` are keyed by the place of their option in the choice."""

    children: dict[int, Node] = field(default_factory=dict)
    width: int = 0
    visits: int = 0
    best: float = math.inf
    exhausted: bool = False


def draw(choice: ms.Choice, places: list[int], rng: np.random.Generator) -> int:
    """One of the options at `places`, by their priors."""
    prior = tuple(choice.prior[place] + 1e-12 for place in places)
    return int(ms.Choice(choice.name, tuple(places), prior).draw(rng))


def walk(
    space: ms.Space,
    rng: np.random.Generator,
    root: Node,
    pick: Callable[[Node, ms.Choice, list[int]], int] | None = None,
) -> tuple[ms.Candidate | None, list[Node]]:
    """Follow a path that no walk from `root` has taken: its candidate, if legal, and its nodes.

    `pick(node, choice, places)` takes one of the options that still lead somewhere new.
    """
    path = [root]

    def choose(choice: ms.Choice) -> Any:
        node = path[-1]
        node.width = len(choice.options)
        closed = {place for place, child in node.children.items() if child.exhausted}
        places = [place for place in range(node.width) if place not in closed]
        place = pick(node, choice, places) if pick else draw(choice, places, rng)
        path.append(node.children.setdefault(place, Node()))
        return choice.options[place]

    try:
        candidate = space.sample(rng, choose)
    except ms.InvalidCandidate:
        candidate = None
    for node in reversed(path):
        node.visits += 1
        node.exhausted = sum(child.exhausted for child in node.children.values()) == node.width
    return candidate, path
