"""Features from the decisions alone, for spaces of plain parameters such as Kernel Tuner's."""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import metaschedule as ms

_UNNAMED_VALUES = 64


class DecisionFeatures(ms.FeatureExtractor):
    """Two columns for each value decided: its magnitude, and the power of two that divides it.

    Hardware likes multiples of its lanes and warps, which no threshold on a magnitude can tell.
    The columns are the parameters of the first workload seen, or else its first 64 values.
    """

    def __init__(self) -> None:
        self._count = 0

    def extract(self, candidates: Sequence[ms.Candidate]) -> np.ndarray:
        if candidates and not self._count:
            numbered = (f"decision_{i}" for i in range(_UNNAMED_VALUES))
            parameters = list(candidates[0].workload.parameters or numbered)
            self._count = len(parameters)
            self.names = [*parameters, *(f"{name}_alignment" for name in parameters)]
        values = np.zeros((len(candidates), self._count))
        for row, candidate in zip(values, candidates):
            named = bool(candidate.workload.parameters)  # then a tuple is one category
            taken = [str(e) if named and isinstance(e, tuple) else e for e in candidate.decisions]
            numbers = list(_numbers(taken))[: self._count]
            row[: len(numbers)] = numbers
        whole = np.clip(np.abs(values), 1, 2**62).astype("int64")
        magnitude = np.sign(values) * np.log2(1 + np.abs(values))
        return np.hstack([magnitude, np.log2(whole & -whole)], dtype="float32")


def are_decisions(names: Sequence[str]) -> bool:
    """Whether these are the columns of `DecisionFeatures`."""
    half = len(names) // 2
    return bool(names) and list(names[half:]) == [f"{name}_alignment" for name in names[:half]]


def _numbers(values: Sequence[Any]) -> Iterator[float]:
    for value in values:
        if isinstance(value, int | float):
            yield value if math.isfinite(value) else 0
        elif isinstance(value, tuple | list):
            yield from _numbers(value)
        else:
            yield zlib.crc32(str(value).encode()) % 4096
