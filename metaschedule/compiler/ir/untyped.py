"""What is known of a value that has met no type yet, such as `te.sqrt(2.0)` or `0.1 * i`.

Its node is float32 or int32, which it stays unless it has to be wider.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from metaschedule.compiler.ir.linear import SIZE_OPERATIONS
from metaschedule.compiler.ir.nodes import Node

NEVER_ROUND = ("select", "min", "max", "neg", "abs", "floor", "ceil", "round")


class Real(NamedTuple):
    """The value as float64 computes it. If `exact`, float32 surely computes the same."""

    wide: Node
    exact: bool


class Unrounded(NamedTuple):
    """The float32 value behind a half-precision one. Arithmetic goes on from it."""

    wide: Node


class Whole(NamedTuple):
    """The least and the greatest that an integer can be."""

    low: int
    high: int

    @property
    def fits_int32(self) -> bool:
        return self.low >= -(2**31) and self.high < 2**31


Untyped: TypeAlias = Real | Unrounded | Whole | None


def span(name: str, operands: Sequence[Whole]) -> Whole:
    """The results that an operation can give."""
    ends = [end for each in operands for end in each]
    if name in ("abs", "floordiv", "mod"):
        ends += [-end for end in ends]
    elif name != "select":
        ends = list(itertools.starmap(SIZE_OPERATIONS[name], itertools.product(*operands)))
    return Whole(min(ends), max(ends))
