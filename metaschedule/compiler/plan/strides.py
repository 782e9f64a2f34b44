"""How far an index moves in a buffer, whose elements lie row by row."""

from __future__ import annotations

from collections.abc import Sequence

from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.linear import Linear
from metaschedule.compiler.ir.nodes import Node


def dimension_strides(shape: Sequence[int]) -> list[int]:
    strides = [1] * len(shape)
    for place in range(len(shape) - 1, 0, -1):
        strides[place - 1] = strides[place] * shape[place]
    return strides


def counter_strides(indices: Sequence[Linear], shape: Sequence[int]) -> dict[Node, int]:
    """The elements that a step of each counter moves by. For a term that is not linear, a guess."""
    strides: dict[Node, int] = {}
    for term, coefficient, step in term_strides(indices, shape):
        if term.args:
            strides.update(dict.fromkeys(nodes.variables(term), step + 1))
        else:
            strides[term] = strides.get(term, 0) + abs(coefficient) * step
    return strides


def term_strides(indices: Sequence[Linear], shape: Sequence[int]) -> list[tuple[Node, int, int]]:
    """Each term, with its coefficient and its dimension's stride. The last dimension is first."""
    return [
        (term, coefficient, stride)
        for index, stride in zip(reversed(indices), reversed(dimension_strides(shape)))
        for term, coefficient in index.terms.items()
    ]
