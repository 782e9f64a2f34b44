"""Features from the decisions alone, for spaces of plain parameters such as Kernel Tuner's."""

from __future__ import annotations

import itertools
import math
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

import metaschedule as ms

_UNNAMED = [f"decision_{i}" for i in range(64)]


class DecisionFeatures(ms.FeatureExtractor):
    """Two columns for each value decided: its magnitude, and the power of two that divides it.

    Hardware likes multiples of its lanes and warps, which no threshold on a magnitude can tell.
    A column belongs to a parameter's name, and is 0 for a workload that lacks it. A name not seen
    before adds columns at the end. A workload without parameters gives its first 64 values.
    """

    def __init__(self) -> None:
        self._places: dict[str, int] = {}  # of each parameter, in the order that they came
        self._magnitudes: list[int] = []  # the two columns of each place
        self._alignments: list[int] = []

    def extract(self, candidates: Sequence[ms.Candidate]) -> np.ndarray:
        decided = [_by_name(each) for each in candidates]
        self._add_columns(name for each in decided for name in each)
        values = np.zeros((len(candidates), len(self._places)))
        for row, own in zip(values, decided):
            row[[self._places[name] for name in own]] = list(own.values())
        whole = np.clip(np.abs(values), 1, 2**62).astype("int64")
        matrix = np.zeros((len(candidates), len(self.names)), "float32")
        matrix[:, self._magnitudes] = np.sign(values) * np.log2(1 + np.abs(values))
        matrix[:, self._alignments] = np.log2(whole & -whole)
        return matrix

    def _add_columns(self, parameters: Iterable[str]) -> None:
        new = [name for name in dict.fromkeys(parameters) if name not in self._places]
        for column, name in enumerate(new, len(self.names)):
            self._places[name] = len(self._places)
            self._magnitudes.append(column)
            self._alignments.append(column + len(new))
        self.names = [*self.names, *new, *(f"{name}_alignment" for name in new)]


def _by_name(candidate: ms.Candidate) -> dict[str, float]:
    names, taken = candidate.workload.parameters, candidate.decisions
    if names:  # then a tuple is one category
        taken = tuple(str(each) if isinstance(each, tuple) else each for each in taken)
    return dict(zip(names or _UNNAMED, itertools.chain(_numbers(taken), itertools.repeat(0))))


def is_by_parameter(names: Sequence[str]) -> bool:
    """Whether these are columns of `DecisionFeatures`, in any order."""
    return 2 * len(pairs(names)) == len(names)


def pairs(names: Sequence[str]) -> list[tuple[int, int]]:
    """For each parameter, the columns of its magnitude and of its alignment."""
    places = {name: place for place, name in enumerate(names)}
    return [
        (at, places[f"{e}_alignment"]) for e, at in places.items() if f"{e}_alignment" in places
    ]


def _numbers(values: Sequence[Any]) -> Iterator[float]:
    for value in values:
        if isinstance(value, int | float):
            yield value if math.isfinite(value) else 0
        elif isinstance(value, tuple | list):
            yield from _numbers(value)
        else:
            yield zlib.crc32(str(value).encode()) % 4096
