"""Whether rounding explains an element that is far from its expected value.

Cancellation, a comparison or a conversion to an integer can turn a last digit into any difference.
So the oracle computes such an element several times, with each sum and function disturbed by more
than a kernel's rounding, and the element must be about where those results are. Unlike bounds on
the error, which multiply from stage to stage, this stays tight in a deep program.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from metaschedule.compiler.ir.dtypes import widened
from metaschedule.compiler.ir.nodes import APPROXIMATED, Node, Op
from metaschedule.compiler.ir.oracle import Oracle, value_of
from metaschedule.compiler.ir.program import Program, Stage
from metaschedule.compiler.ir.workload import Workload
from metaschedule.compiler.measurement.rounding import Rounding, Sums, epsilon
from metaschedule.core.errors import ArgumentError, MetaScheduleError

# The strengths of the runs. Opposite ones take a value that is near a threshold to both sides.
# Weak ones are for where strong ones overshoot, as past the zero of a square root.
_PAIR = (1.0, -1.0)
_ROUNDS = (_PAIR, (0.0,), *[_PAIR] * 5, *[(1 / each, -1 / each) for each in (4, 16, 64, 256)])
_FIRST_BATCH, _GROWTH, _LARGEST_BATCH = 16, 16, 1 << 20  # so a wrong kernel is refused early
_FUNCTION_EPSILONS = 16
_FLUSHED = 2e-38  # a float32 function may give 0 for less

# What the runs gave for an element. A long double holds every int64 and every float64.
_RESULTS = np.dtype([("low", np.longdouble), ("high", np.longdouble), ("nan", "?"), ("known", "?")])


class Unexamined(MetaScheduleError):
    """Only the oracle can judge an output, and it was not to be asked."""


class _Disturbed(Oracle):
    """An oracle that adds errors to the `sums` that round, and to approximated functions."""

    def __init__(
        self, program: Program, values: Mapping[str, Any], sums: Sums, seed: int, scale: float
    ) -> None:
        self._sums, self._rng, self._scale = sums, np.random.default_rng(seed), scale
        super().__init__(program, values)

    def _noise(self, shape: tuple[int, ...]) -> np.ndarray:
        """Between half the scale and all of it, in either direction."""
        draws = self._rng.uniform(-0.5, 0.5, shape)
        return np.asarray(self._scale * (draws + np.copysign(0.5, draws)))

    def _body(self, part: Node, values: Mapping[str, Any]) -> np.ndarray:
        factors: dict[Op, np.ndarray] = {}  # what is written twice has one value

        def alter(node: Op, result: np.ndarray) -> np.ndarray:
            if node.name not in APPROXIMATED:
                return result
            if node.dtype == "float32" and self._scale < 0:
                result = np.where(np.abs(result) < _FLUSHED, 0, result)
            if node not in factors:
                size = _FUNCTION_EPSILONS * epsilon(node.dtype)
                factors[node] = 1 + size * self._noise(result.shape)
            return np.asarray(result * factors[node], node.dtype)

        return value_of(part, values, self._read, alter=alter)

    def _fold_custom(self, stage: Stage, *rest: Any) -> np.ndarray:
        total = super()._fold_custom(stage, *rest)
        if not (chain := self._sums.get(stage.buffer.name)):
            return total
        error = epsilon(stage.buffer.dtype) * (2 + math.sqrt(chain) / 2 + chain / 8)
        return np.asarray(total * (1 + error * self._noise(total.shape)))

    def _fold(self, stage: Stage, chunks: Iterable[np.ndarray]) -> np.ndarray:
        if not (chain := self._sums.get(stage.buffer.name)):
            return super()._fold(stage, chunks)
        total = magnitude = squares = peak = np.zeros(1)
        for terms in chunks:
            running = total[:, None] + terms.cumsum(axis=1)
            total, peak = total + terms.sum(axis=1), np.maximum(peak, np.abs(running).max(axis=1))
            magnitude = magnitude + np.abs(terms).sum(axis=1)
            squares = squares + np.square(terms).sum(axis=1)
        # Chance errors are allowed for the largest partial sum of any order. Errors that all go
        # one way grow far faster, and are allowed for the partial sums of a likely order.
        largest = (magnitude + np.abs(total)) / 2
        likely = np.minimum(peak + 2 * np.sqrt(squares), largest)
        error = (2 + math.sqrt(chain) / 2) * largest + chain / 8 * likely
        error = np.nan_to_num(epsilon(stage.buffer.dtype) * error, posinf=0)
        return np.asarray(total + error * self._noise(total.shape))


class ToleranceCheck:
    """The values that right kernels can give in one output, worked out where they are asked for."""

    def __init__(
        self, workload: Workload, inputs: Sequence[Any], rounding: Rounding, name: str, count: int
    ) -> None:
        self._program, self._values = workload._program, workload._named(inputs)
        self._sums, self._name = rounding.sums, name
        self.can_differ = bool(rounding.sums) or rounding.approximates
        # In order of position. The last, past the end, stands for all that are unknown.
        self._places, self._results = np.array([count]), np.zeros(1, _RESULTS)

    def refused(
        self,
        places: np.ndarray,
        found: np.ndarray,
        limits: np.ndarray,
        errors: np.ndarray,
        examine: bool,
    ) -> int | None:
        """Which of the values `found` at `places` is more than its limit from any right one.

        Every element is examined, those with the largest `errors` first. Without `examine`, one
        that the results so far do not explain raises `Unexamined`.
        """
        waiting = np.flatnonzero(~_admits(self._recall(places), found, limits))
        if waiting.size and not examine:
            raise Unexamined
        waiting, size = waiting[np.argsort(errors[waiting])[::-1]], _FIRST_BATCH
        while waiting.size:
            batch, waiting = waiting[:size], waiting[size:]
            for seed, strengths in enumerate(_ROUNDS if self.can_differ else [(0.0,)]):
                results = self._widened(places[batch], seed, strengths)
                batch = batch[~_admits(results, found[batch], limits[batch])]
                if not batch.size:
                    break
            else:
                return int(batch.min())
            size = min(_GROWTH * size, _LARGEST_BATCH)
        return None

    def _recall(self, places: np.ndarray) -> np.ndarray:
        at = np.searchsorted(self._places, places)
        results = self._results[at]
        results[self._places[at] != places] = self._results[-1]
        return np.asarray(results)

    def _widened(self, places: np.ndarray, seed: int, strengths: Sequence[float]) -> np.ndarray:
        """What all runs have given at `places`, after one more of each strength."""
        results = self._recall(places)
        for strength in strengths:
            with contextlib.suppress(ArgumentError):  # a disturbed index may leave its tensor
                oracle = _Disturbed(self._program, self._values, self._sums, seed, strength)
                values = widened(oracle.at(self._name, places))
                for end, extreme in (("low", np.fmin), ("high", np.fmax)):
                    results[end] = extreme(np.where(results["known"], results[end], np.nan), values)
                results["nan"] |= values != values
                results["known"] = True
        self._places, latest = np.unique(np.r_[places, self._places], return_index=True)
        self._results = np.concatenate([results, self._results])[latest]
        return results


def _admits(results: np.ndarray, found: np.ndarray, limits: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        margin = np.nan_to_num(results["high"] - results["low"], posinf=0) / 2 + limits
        inside = (results["low"] - margin <= found) & (found <= results["high"] + margin)
    return np.asarray(results["known"] & np.where(found != found, results["nan"], inside))
