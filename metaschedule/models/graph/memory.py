"""Place a model's tensors in one block of memory, reusing that of the dead."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from metaschedule.compiler.ir.expr import Tensor
from metaschedule.compiler.ir.linear import linear
from metaschedule.compiler.ir.nodes import ITEM_BYTES, Node, variables
from metaschedule.core.errors import ArgumentError
from metaschedule.models.graph import tensors
from metaschedule.models.graph.steps import Network

_ALIGNMENT = 64
_LARGEST = 1 << 48
_REMEMBERED_PLANS = 256


def lifetimes(network: Network) -> dict[Tensor, range]:
    """The steps during which each result must be kept, unless a cache keeps it."""
    last = {tensors.storage(each): at for at, s in enumerate(network.steps) for each in s.inputs}
    last |= {tensors.storage(each): len(network.steps) for each in network.outputs}
    cached = {each.source for each in network.caches}
    return {
        step.output: range(at, last[step.output] + 1)
        for at, step in enumerate(network.steps)
        if step.output not in cached
    }


class Sizes:
    """The bytes of many shapes and types, few of which differ."""

    def __init__(self, tensors: Sequence[tuple[tuple[Node, ...], str]]) -> None:
        forms = [(tuple(map(linear, shape)), ITEM_BYTES[dtype]) for shape, dtype in tensors]
        numbers = {form: number for number, form in enumerate(dict.fromkeys(forms))}
        self._distinct, self._numbers = list(numbers), np.array([*map(numbers.get, forms)], "int64")

    def nbytes(self, sizes: Mapping[str, int]) -> np.ndarray:
        distinct = [
            math.prod([max(each.evaluate(sizes), 0) for each in shape], start=item)
            for shape, item in self._distinct
        ]
        if max(distinct, default=0) > _LARGEST:
            raise ArgumentError(f"at the sizes {dict(sizes)}, a tensor is too large for any memory")
        return np.array(distinct, "int64").take(self._numbers)


class Planner:
    """Places tensors that live for the given steps. `numbers` has the order of their offsets."""

    def __init__(self, lives: Mapping[Tensor, range]) -> None:
        self.lives = dict(lives)
        self.numbers = {tensor: number for number, tensor in enumerate(lives)}
        self._sizes = Sizes([(each._shape, each.dtype) for each in lives])
        self._growing = np.flatnonzero(list(map(_grows, lives)))
        self._plans: dict[bytes, tuple[np.ndarray, int]] = {}

    def place(self, sizes: Mapping[str, int]) -> tuple[np.ndarray, int]:
        """The offsets, and the total. What grows with the past gets room for it to double."""
        nbytes = self._sizes.nbytes(sizes)
        nbytes[self._growing] = 2 ** np.frexp(nbytes[self._growing])[1].astype("int64")
        nbytes = -(-nbytes // _ALIGNMENT) * _ALIGNMENT
        if (key := nbytes.tobytes()) not in self._plans:
            if len(self._plans) >= _REMEMBERED_PLANS:
                del self._plans[next(iter(self._plans))]
            self._plans[key] = _place(list(self.lives.values()), nbytes.tolist())
        return self._plans[key]


def _grows(tensor: Tensor) -> bool:
    return any(isinstance(e, tensors.Past) for extent in tensor._shape for e in variables(extent))


def _place(lives: Sequence[range], nbytes: Sequence[int]) -> tuple[np.ndarray, int]:
    """The largest choose first, and take the lowest gap."""
    offsets = np.zeros(len(lives), "int64")
    taken: list[list[tuple[int, int]]] = [
        [] for _ in range(max((e.stop for e in lives), default=0))
    ]
    total = 0
    for number in sorted(range(len(lives)), key=lambda each: -nbytes[each]):
        start, size = 0, nbytes[number]
        for low, high in sorted({span for step in lives[number] for span in taken[step]}):
            if start + size <= low:
                break
            start = max(start, high)
        for step in lives[number]:
            taken[step].append((start, start + size))
        offsets[number], total = start, max(total, start + size)
    return offsets, total
