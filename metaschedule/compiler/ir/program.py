"""A checked tensor program: buffers, and the stages that fill them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from metaschedule.compiler.ir.linear import Linear
from metaschedule.compiler.ir.nodes import Node, Var
from metaschedule.compiler.ir.reducers import Reducer
from metaschedule.core.errors import WorkloadError

MAX_EXTENT = 2**40
_SIZES_PER_RANGE = 7
_MAX_TUNING_SIZES = 12


class Buffer(NamedTuple):
    name: str
    shape: tuple[Linear, ...]
    dtype: str

    def __hash__(self) -> int:
        return hash(self.name)

    def shape_at(self, sizes: Mapping[str, int]) -> tuple[int, ...]:
        """The shape as numbers. A dimension that works out negative is empty."""
        return tuple([max(dimension.evaluate(sizes), 0) for dimension in self.shape])


class Stage(NamedTuple):
    """`buffer[axes] = body`, or the `reducer` of `body` over the `reduced` axes."""

    buffer: Buffer
    axes: tuple[Var, ...]
    reduced: dict[Var, Linear]
    reducer: str | Reducer | None
    body: Node

    @property
    def extents(self) -> dict[Var, Linear]:
        return dict(zip(self.axes, self.buffer.shape)) | self.reduced


@dataclass(frozen=True)
class Domain:
    """The values of a size to tune for: a range, or the `listed` ones with their `weights`."""

    low: int
    high: int
    listed: tuple[int, ...] = ()
    weights: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        values = (self.low, self.high, *self.listed)
        if any(type(v) is not int for v in values) or not 0 <= self.low <= self.high <= MAX_EXTENT:
            raise WorkloadError(
                f"a size needs whole numbers with 0 <= low <= high, not {self.low}..{self.high}"
            )
        if len(set(self.listed)) != len(self.listed):
            raise WorkloadError(f"the sizes {self.listed} repeat. List each once, with a weight.")
        if not all(self.low <= value <= self.high for value in self.listed):
            raise WorkloadError(f"the sizes {self.listed} are not within {self.low}..{self.high}")
        if len(self.weights) != len(self.listed) or not all(1e-30 < w < 1e30 for w in self.weights):
            raise WorkloadError("give one positive weight for each size")

    def points(self, most: int = _SIZES_PER_RANGE) -> dict[int, float]:
        """The sizes to time, with their weights.

        A range is sampled between evenly and geometrically, so that both ends count. Its inner
        points are odd: a kernel that is good only at multiples of its tile must not look best.
        """
        if self.listed:
            return dict(zip(self.listed, self.weights))
        low, high = max(self.low, min(1, self.high)), self.high
        if high - low < most:
            return dict.fromkeys(range(low, high + 1), 1.0)
        first, last = low ** (1 / 3), high ** (1 / 3)
        inner = [(first + (last - first) * i / (most - 1)) ** 3 for i in range(1, most - 1)]
        return dict.fromkeys([low, *(min(int(size) | 1, high) for size in inner), high], 1.0)


@dataclass(frozen=True)
class Program:
    """`inputs` are in call order. `sizes` holds every variable that a shape or an extent uses."""

    inputs: tuple[Buffer | Var, ...]
    constants: frozenset[str]
    sizes: dict[Var, Domain]
    stages: tuple[Stage, ...]
    outputs: tuple[Buffer, ...]

    @cached_property
    def tuning_sizes(self) -> dict[tuple[int, ...], float]:
        """The combinations of sizes that candidates are timed at; the weights sum to 1."""
        most = _SIZES_PER_RANGE if len(self.sizes) == 1 else 3
        axes = [list(domain.points(most).items()) for domain in self.sizes.values()]
        if len(axes) == 1 or math.prod(map(len, axes)) <= _MAX_TUNING_SIZES:
            grid = list(itertools.product(*axes))
        else:
            # Latin-square style: every value of every size appears, in varied company.
            rows = max(_MAX_TUNING_SIZES, *map(len, axes))
            grid = [
                tuple(axis[(row + row // len(axis) * i) % len(axis)] for i, axis in enumerate(axes))
                for row in range(rows)
            ]
        weights = {tuple(s for s, _ in point): math.prod(w for _, w in point) for point in grid}
        total = sum(weights.values())
        return {sizes: weight / total for sizes, weight in sorted(weights.items())}
