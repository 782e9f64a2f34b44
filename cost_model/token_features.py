"""The trace and the loop nest as sequences, for networks that attend over them.

A token is a few numbers. The first is its kind, counted from 1, and padding is all zeros.
Magnitudes are on a log scale. A longer sequence loses its end.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

import metaschedule as ms
from cost_model.sequence_features import KINDS, TILERS, arguments, factors, kind_of

_LOOP_KINDS = ("serial", "parallel", "unrolled", "striped", "vectorized")


class Tokens(ms.FeatureExtractor):
    """`tokens` has the shape (candidates, `length`, `columns`), and `extract` flattens that."""

    length: int
    columns: tuple[str, ...]

    def __init__(self) -> None:
        self.names = [f"{place}.{name}" for place in range(self.length) for name in self.columns]

    @abstractmethod
    def _of(self, candidate: ms.Candidate) -> Iterable[Sequence[float]]: ...

    def tokens(self, candidates: Sequence[ms.Candidate]) -> np.ndarray:
        found = np.zeros((len(candidates), self.length, width := len(self.columns)), "float32")
        for rows, candidate in zip(found, candidates):
            own = [[*each, *[0.0] * width][:width] for each in self._of(candidate)][: self.length]
            rows[: len(own)] = np.reshape(own, (-1, width))
        return found

    def extract(self, candidates: Sequence[ms.Candidate]) -> np.ndarray:
        return self.tokens(candidates).reshape(len(candidates), len(self.names))


class TraceTokens(Tokens):
    """A token for each instruction that decides or changes something, after TLP.

    Nothing is replayed, so logs of TVM MetaSchedule and Ansor serve too.
    """

    length, columns = 96, ("kind", "value_0", "value_1", "value_2", "value_3")

    def _of(self, candidate: ms.Candidate) -> Iterator[Sequence[float]]:
        instructions = candidate.trace.instructions
        places = {handle: i for i, each in enumerate(instructions) for handle in each.outputs}
        for each in instructions:
            if not each.kind.lower().startswith("get"):
                kind = kind_of(each.kind)
                values = factors(each)[::-1] if kind in TILERS else arguments(kind, each, places)
                yield [1 + KINDS.index(kind), *map(_log, values)]


class LoopTokens(Tokens):
    """A token for each loop of each block, outermost first, with its strides in elements."""

    length = 64
    columns = ("kind", "block", "extent", "reduces", "write_stride", "read_0", "read_1", "read_2")

    def _of(self, candidate: ms.Candidate) -> Iterator[Sequence[float]]:
        if candidate.workload.features != "plan":
            raise ms.ArgumentError("a foreign record has no plan. Use the features 'trace-tokens'.")
        blocks: dict[str, int] = {}
        for loop in candidate.plan.loops:
            kind = _LOOP_KINDS.index(loop.kind) if loop.kind in _LOOP_KINDS else len(_LOOP_KINDS)
            *reads, write = map(_log, loop.strides.values())
            block = blocks.setdefault(loop.block, len(blocks))
            yield [1 + kind, block, _log(loop.extent), loop.reduces, write, *reads]


def _log(value: float) -> float:
    return math.copysign(math.log2(1 + abs(value)), value)
