"""What a candidate's output must be, and how nearly.

Sums may be taken in any order, and a product may be fused with a sum. Where the inputs make all
that exact, as they do for a matrix product or a convolution, the tolerance is zero. Elsewhere it is
the rounding that the program's operations can account for, and an element that is further off goes
to a tolerance check.
"""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.dtypes import HALVES, widened
from metaschedule.compiler.ir.oracle import Oracle
from metaschedule.compiler.ir.workload import Workload
from metaschedule.compiler.measurement.rounding import epsilon, rounding_of
from metaschedule.compiler.measurement.tolerance import ToleranceCheck

POISON = 0xFF  # as bytes of a float, a NaN. Arithmetic gives it only from another NaN.
_ORACLE_SLACK = 8  # the oracle's functions are correctly rounded, and its sums are in float64
_MOST_POINTS = 4096
_CHUNK = 1 << 15  # elements compared at a time, so that the intermediate arrays stay in the cache
_LAST_PLACES = {"float16": (2.0**-10, 2.0**-24), "bfloat16": (2.0**-7, 2.0**-133)}
_UNWRITTEN = "unwritten or read from nowhere"


class Expected(NamedTuple):
    """The `values` of an output at the flat positions `points`, or at all if that is None.

    `nans` are the positions among those that must be NaN. Half-precision values are held as
    float32, and where rounding can differ at all, they may fall either way in their `last_place`:
    a share of the value, and a least amount.
    """

    name: str
    points: np.ndarray | None
    values: np.ndarray
    nans: np.ndarray
    relative: float
    absolute: float
    tolerance: ToleranceCheck
    last_place: tuple[float, float] = (0.0, 0.0)

    def poison(self, output: np.ndarray) -> None:
        """Fill `output` with what is wrong everywhere."""
        flat = output.reshape(-1)
        flat.view("uint8").fill(POISON)
        flat[self.nans] = 1
        if self.values.dtype.kind != "f":
            wrong = ~self.values if output.dtype == bool else self.values ^ 0x55
            flat[slice(None) if self.points is None else self.points] = wrong

    def fault(self, output: np.ndarray, examine: bool = True) -> str | None:
        """What is wrong with `output`, if anything. See `ToleranceCheck.refused` for `examine`."""
        flat = _numbers(output)
        found = flat if self.points is None else flat[self.points]
        wrong = self._far_off(found)
        if wrong.size:
            places = wrong if self.points is None else self.points[wrong]
            first = self._refused(places, found[wrong], self.values[wrong], examine)
            if first is not None:
                index = ", ".join(map(str, np.unravel_index(places[first], output.shape)))
                value, right = found[wrong[first]], self.values[wrong[first]]
                return (
                    f"{self.name}[{index}] is {_UNWRITTEN if _poisoned(value) else value}, "
                    f"not {right} ({wrong.size} of {found.size} elements are wrong)"
                )
        # A GPU's arithmetic does not keep the bits of poison, so any NaN may come from it.
        if self.points is not None and (places := np.flatnonzero(flat != flat)).size:
            nothing = np.zeros(places.size)
            if self.tolerance.refused(places, flat[places], nothing, nothing, examine) is not None:
                return f"a part of {self.name} is {_UNWRITTEN}"
        return None

    def _far_off(self, found: np.ndarray) -> np.ndarray:
        """The positions at which `found` is further from the values than the limit."""
        positions = [np.zeros(0, "int64")]
        for start in range(0, found.size, _CHUNK):
            own, right = found[start : start + _CHUNK], self.values[start : start + _CHUNK]
            close = own == right
            if not close.all() and own.dtype.kind == "f":
                with np.errstate(all="ignore"):
                    limit = self._limit(right)
                    close |= (np.abs(own - right) <= limit) & np.isfinite(limit)
                if self.nans.size:
                    close |= np.isnan(own) & np.isnan(right)
            if not close.all():
                positions.append(start + np.flatnonzero(~close))
        return np.concatenate(positions)

    def _limit(self, values: np.ndarray) -> np.ndarray:
        share, least = self.last_place
        return np.asarray((self.relative + share) * np.abs(values) + (self.absolute + least))

    def _refused(
        self, places: np.ndarray, found: np.ndarray, right: np.ndarray, examine: bool
    ) -> int | None:
        """One of these elements that rounding does not explain."""
        unwritten = _poisoned(found)
        if unwritten.any() or not self.tolerance.can_differ:
            return int(unwritten.argmax())
        with np.errstate(all="ignore"):
            limits = np.nan_to_num(self._limit(right), posinf=0)
            errors = np.abs(found - right.astype(float))
            return self.tolerance.refused(places, found, limits, errors, examine)

    def completed(self, output: np.ndarray) -> Expected:
        """The expectation for all of an `output` that has passed at the oracle's points."""
        assert self.points is not None
        values = _numbers(output).copy()
        whole = self._replace(points=None, values=values, nans=np.flatnonzero(values != values))
        if values.dtype.kind != "f":
            return whole
        relative = self.relative / _ORACLE_SLACK
        with np.errstate(all="ignore"):
            error = np.abs(values[self.points] - self.values)
            excess = error - (relative / 4 + self.last_place[0]) * np.abs(self.values)
            usual = np.isfinite(excess) & (error <= self._limit(self.values))
        seen = float(excess[usual].max(initial=0))
        return whole._replace(relative=relative, absolute=self.absolute / _ORACLE_SLACK + 4 * seen)


def consult_oracle(
    workload: Workload, inputs: Sequence[Any], sampled: set[str], seconds: float
) -> list[Expected]:
    """The outputs at both ends and at as many random points as the oracle manages in `seconds`.

    With infinite `seconds`, they are whole. `sampled` names the inputs that the user gave.
    """
    oracle, rng = workload._oracle(inputs), np.random.default_rng(0)
    sizes = workload._signature.infer(inputs)
    rounding = rounding_of(workload, sizes, sampled)
    results, outputs = [], workload._signature.outputs
    for info in outputs:
        count = math.prod(info.shape_at(sizes))
        points, values = _known_values(oracle, info.name, count, rng, seconds / len(outputs))
        relative, absolute, last_place = 0.0, 0.0, (0.0, 0.0)
        if nodes.is_float(info.dtype) and rounding.relative:
            relative = _ORACLE_SLACK * (rounding.relative + epsilon(info.dtype))
            absolute = relative * _typical(values)
            last_place = _LAST_PLACES.get(info.dtype, last_place)
        tolerance = ToleranceCheck(workload, inputs, rounding, info.name, count)
        nans = np.flatnonzero(values != values) if points is None else points[values != values]
        results.append(
            Expected(info.name, points, values, nans, relative, absolute, tolerance, last_place)
        )
    return results


def _known_values(
    oracle: Oracle, name: str, count: int, rng: np.random.Generator, seconds: float
) -> tuple[np.ndarray | None, np.ndarray]:
    if seconds == math.inf:
        return None, widened(oracle.whole(name).reshape(-1))
    deadline = time.perf_counter() + seconds
    drawn = rng.choice(count, min(count, _MOST_POINTS), replace=False)
    order = np.concatenate([np.array([0, count - 1])[:count], drawn])
    taken = 16
    values = oracle.at(name, order[:taken])
    while taken < order.size and time.perf_counter() < deadline:
        taken *= 2
        values = oracle.at(name, order[:taken])
    return order[:taken], widened(values)


def _numbers(output: np.ndarray) -> np.ndarray:
    """The elements in a row, with half precision widened so that poison stays poison."""
    flat = output.reshape(-1)
    if flat.dtype.name not in HALVES:
        return flat
    with np.errstate(invalid="ignore"):
        wide = widened(flat)
    wide.view("int32")[flat.view("int16") == -1] = -1
    return wide


def _poisoned(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind != "f":
        return np.zeros(1, bool)
    return np.asarray(values.view(f"i{values.itemsize}") == -1)


def _typical(values: np.ndarray) -> float:
    """A usual magnitude, which neither zeros nor a mask's one large value can set."""
    magnitudes = np.unique(np.abs(values[np.isfinite(values)]))
    return float(np.quantile(magnitudes, 0.75, method="lower")) if magnitudes.size else 0.0
