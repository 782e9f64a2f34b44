"""Exact algebra on ratios of polynomials, whose unknowns are any numbers or counts from 1 up."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeAlias

# The coefficient of each monomial, which is the sorted names of its factors.
Polynomial: TypeAlias = dict[tuple[str, ...], Fraction]
_COUNT = "#"  # before the name of a count
_MOST_PRODUCTS = 50_000
_ONE: Polynomial = {(): Fraction(1)}


class Undecided(Exception):
    """The question is beyond this algebra, or its answer depends on the unknowns."""


@dataclass(frozen=True, eq=False)
class Ratio:
    """`above / below`, where `below` is positive for all values of the unknowns."""

    above: Polynomial
    below: Polynomial

    @staticmethod
    def number(value: float) -> Ratio:
        if not math.isfinite(value):
            raise Undecided
        return Ratio({(): Fraction(value)} if value else {}, _ONE)

    @staticmethod
    def unknown(name: str) -> Ratio:
        return Ratio({(name,): Fraction(1)}, _ONE)

    @staticmethod
    def count(name: str) -> Ratio:
        return Ratio.unknown(_COUNT + name)

    @property
    def only_counts(self) -> bool:
        return all(name.startswith(_COUNT) for monomial in self.above for name in monomial)

    def __add__(self, other: Ratio) -> Ratio:
        if self.below == other.below:
            return Ratio(_sum(self.above, other.above), self.below)
        above = _sum(_product(self.above, other.below), _product(other.above, self.below))
        return Ratio(above, _product(self.below, other.below))

    def __sub__(self, other: Ratio) -> Ratio:
        return self + other * Ratio.number(-1)

    def __mul__(self, other: Ratio) -> Ratio:
        return Ratio(_product(self.above, other.above), _product(self.below, other.below))

    def __truediv__(self, other: Ratio) -> Ratio:
        if other._bounds()[0] <= 0:
            raise Undecided
        return self * Ratio(other.below, other.above)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Ratio) and not (self - other).above

    def is_at_least_zero(self) -> bool:
        """Whether it always is, or never."""
        low, high = self._bounds()
        if low < 0 <= high:
            raise Undecided
        return low >= 0

    def _bounds(self) -> tuple[Fraction | float, Fraction | float]:
        """On `above`. If it only rises or only falls, one end is where every count is 1."""
        if not self.only_counts:
            raise Undecided
        slopes = [coefficient for monomial, coefficient in self.above.items() if monomial]
        at_one = sum(self.above.values(), Fraction())
        low = at_one if all(each > 0 for each in slopes) else -math.inf
        return low, at_one if all(each < 0 for each in slopes) else math.inf


def _sum(left: Polynomial, right: Polynomial) -> Polynomial:
    both = {each: left.get(each, 0) + right.get(each, Fraction()) for each in left | right}
    return {monomial: coefficient for monomial, coefficient in both.items() if coefficient}


def _product(left: Polynomial, right: Polynomial) -> Polynomial:
    if len(left) * len(right) > _MOST_PRODUCTS:
        raise Undecided
    found: Polynomial = defaultdict(Fraction)
    for ours, first in left.items():
        for theirs, second in right.items():
            found[tuple(sorted(ours + theirs))] += first * second
    return {monomial: coefficient for monomial, coefficient in found.items() if coefficient}
