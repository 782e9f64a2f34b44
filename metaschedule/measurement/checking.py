"""What a candidate's output must be, and how nearly.

Sums may be taken in any order, and a product may be fused with a sum. Where the inputs make all
that exact, as they do for a matrix product or a convolution, the tolerance is zero. Elsewhere it is
the rounding that the program's operations can account for.
"""

from __future__ import annotations

import math
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from metaschedule.ir import nodes
from metaschedule.ir.arg_info import TensorInfo
from metaschedule.ir.workload import Workload
from metaschedule.measurement.inputs import GRID, largest_numerator

POISON = 0xFF  # as bytes of a float, a NaN that no arithmetic gives of its own accord
_ORACLE_SLACK = 8  # the oracle's functions are correctly rounded, and its sums are in float64
_MOST_POINTS = 4096
_APPROXIMATED = ("exp", "log", "tanh", "erf", "sigmoid")


class Expected(NamedTuple):
    """The `values` of an output at the flat positions `points`, or at all if that is None."""

    name: str
    points: np.ndarray | None
    values: np.ndarray
    relative: float
    absolute: float

    def poison(self, output: np.ndarray) -> None:
        """Fill `output` with what is wrong everywhere."""
        flat = output.reshape(-1)
        flat.view("uint8").fill(POISON)
        if output.dtype.kind != "f":
            flat[slice(None) if self.points is None else self.points] = self.values ^ 0x55

    def fault(self, output: np.ndarray) -> str | None:
        """What is wrong with `output`, if anything."""
        flat = output.reshape(-1)
        found = flat if self.points is None else flat[self.points]
        close = found == self.values
        if not close.all() and (self.relative or self.absolute or output.dtype.kind == "f"):
            with np.errstate(all="ignore"):
                limit = self.relative * np.abs(self.values) + self.absolute
                error = np.maximum(found, self.values) - np.minimum(found, self.values)
                close |= (error >= 0) & (error <= limit) & np.isfinite(limit)  # integers may wrap
            if not close.all():
                close |= np.isnan(found) & np.isnan(self.values)
        if not close.all():
            wrong = np.flatnonzero(~close)
            first = int(wrong[0])
            place = first if self.points is None else int(self.points[first])
            index = ", ".join(map(str, np.unravel_index(place, output.shape)))
            unwritten = (
                "unwritten or read from nowhere" if _poisoned(found[first : first + 1]) else ""
            )
            return (
                f"{self.name}[{index}] is {unwritten or found[first]}, not {self.values[first]} "
                f"({wrong.size} of {close.size} elements are wrong)"
            )
        if self.points is not None and _poisoned(flat):
            return f"a part of {self.name} is unwritten or read from nowhere"
        return None

    def completed(self, output: np.ndarray) -> Expected:
        """The expectation for all of an `output` that has passed at the oracle's points."""
        assert self.points is not None
        values = output.reshape(-1).copy()
        if output.dtype.kind != "f":
            return self._replace(points=None, values=values)
        relative = self.relative / _ORACLE_SLACK
        with np.errstate(all="ignore"):
            excess = np.abs(values[self.points] - self.values) - relative / 4 * np.abs(self.values)
        seen = float(excess[np.isfinite(excess)].max(initial=0))
        return Expected(self.name, None, values, relative, self.absolute / _ORACLE_SLACK + 4 * seen)


def consult_oracle(
    workload: Workload, inputs: Sequence[Any], sampled: set[str], seconds: float
) -> list[Expected]:
    """The outputs at both ends and at as many random points as the oracle manages in `seconds`.

    `sampled` names the inputs that the user gave.
    """
    oracle, rng = workload._oracle(inputs), np.random.default_rng(0)
    sizes = workload._signature.infer(inputs)
    rounding = _ORACLE_SLACK * _rounding(workload, sizes, sampled)
    results = []
    for info in workload._signature.outputs:
        count = math.prod(info.shape_at(sizes))
        deadline = time.perf_counter() + seconds / len(workload._signature.outputs)
        drawn = rng.choice(count, min(count, _MOST_POINTS), replace=False)
        order = np.concatenate([np.array([0, count - 1])[:count], drawn])
        taken = 16
        values = oracle.at(info.name, order[:taken])
        while taken < order.size and time.perf_counter() < deadline:
            taken *= 2
            values = oracle.at(info.name, order[:taken])
        if nodes.is_float(info.dtype):
            relative = rounding + (_ORACLE_SLACK * _epsilon(info.dtype) if rounding else 0)
            tolerance = relative, relative * _typical(values)
        else:  # a rounded float may fall on either side of a whole number
            tolerance = 0.0, float(rounding > 0)
        results.append(Expected(info.name, order[:taken], values, *tolerance))
    return results


def _poisoned(values: np.ndarray) -> bool:
    return values.dtype.kind == "f" and bool((values.view(f"i{values.itemsize}") == -1).any())


def _epsilon(dtype: str) -> float:
    return float(np.finfo(dtype).eps)


def _typical(values: np.ndarray) -> float:
    """A usual magnitude, which neither zeros nor a mask's one large value can set."""
    magnitudes = np.unique(np.abs(values[np.isfinite(values)]))
    return float(np.quantile(magnitudes, 0.75, method="lower")) if magnitudes.size else 0.0


class _Exact(NamedTuple):
    """Values that are multiples of `grid`, and at most `bound` in magnitude."""

    bound: float
    grid: float


def _rounding(workload: Workload, sizes: Mapping[str, int], sampled: set[str]) -> float:
    """The relative difference that the order of operations can make to a result."""
    known: dict[str, _Exact | None] = {}
    for info in workload._signature.inputs:
        bound = largest_numerator(workload, sizes) if isinstance(info, TensorInfo) else 31
        known[info.name] = None if info.name in sampled else _Exact(bound * GRID, GRID)
    total = 0.0
    for stage in workload._program.stages:
        dtype = stage.buffer.dtype
        result = _exact(stage.body, known)
        operations = [each for each in set(nodes.walk(stage.body)) if isinstance(each, nodes.Op)]
        for each in operations:
            if nodes.is_float(each.dtype) and each.name != "select" and not _exact(each, known):
                total += _epsilon(each.dtype) * (8 if each.name in _APPROXIMATED else 2)
        if stage.reducer == "sum" and nodes.is_float(dtype):
            terms = math.prod(max(extent.evaluate(sizes), 0) for extent in stage.reduced.values())
            result = result and _fitting(_Exact(result.bound * terms, result.grid), dtype)
            if result is None:  # few distinct terms round alike, so the error also grows linearly
                total += _epsilon(dtype) * (4 * math.sqrt(terms) + terms / 8)
        known[stage.buffer.name] = result
    return min(total, 0.01)


def _exact(node: nodes.Node, known: Mapping[str, _Exact | None]) -> _Exact | None:
    """The values of a float expression, if it never rounds."""
    if not nodes.is_float(node.dtype):
        return None
    if isinstance(node, nodes.Const):
        value = node.value if math.isfinite(node.value) else 0.0
        return _Exact(abs(value), 1 / value.as_integer_ratio()[1])
    if isinstance(node, nodes.Var | nodes.Load):
        return known[node.name if isinstance(node, nodes.Var) else node.buffer.name]
    assert isinstance(node, nodes.Op)
    found = [_exact(each, known) for each in node.args[node.name == "select" :]]
    parts = [each for each in found if each is not None]
    if not parts or len(parts) < len(found):
        return None
    bounds, grids = zip(*parts)
    if node.name == "mul":
        return _fitting(_Exact(math.prod(bounds), math.prod(grids)), node.dtype)
    if node.name in ("add", "sub"):
        return _fitting(_Exact(sum(bounds), min(grids)), node.dtype)
    if node.name in ("select", "min", "max", "neg", "abs", "cast"):
        return _fitting(_Exact(max(bounds), min(grids)), node.dtype)
    return None


def _fitting(values: _Exact, dtype: str) -> _Exact | None:
    return values if values.bound * _epsilon(dtype) <= 2 * values.grid else None
