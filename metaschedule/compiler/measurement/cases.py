"""A workload's arguments in memory that shows what a kernel has done to it."""

from __future__ import annotations

import ctypes
import mmap
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from metaschedule.compiler.measurement.checking import POISON, Expected
from metaschedule.compiler.measurement.tolerance import Unexamined
from metaschedule.compiler.runtime.arrays import address, require_memory
from metaschedule.core.errors import MetaScheduleError

GUARD = 4096
_HUGE_PAGES_FROM = 4 << 20  # as NumPy does, and so as users' arrays are
_libc = ctypes.CDLL(None)
_doubtful: list[Case] = []  # the case whose outputs wait for the oracle


class WrongResult(MetaScheduleError):
    """A kernel's output, or the memory around it, is not as it must be."""


class Guarded:
    """Memory between two stretches of poison. It may be used again for any size up to its own."""

    def __init__(self, nbytes: int) -> None:
        self.capacity = self.nbytes = nbytes
        mapping = mmap.mmap(-1, nbytes + 2 * GUARD, mmap.MAP_PRIVATE)
        if nbytes >= _HUGE_PAGES_FROM:
            _libc.madvise(*_span(np.frombuffer(mapping, "uint8")), mmap.MADV_HUGEPAGE)
        self.whole = np.frombuffer(mapping, "uint8")
        self.address = address(self.whole) + GUARD
        self.poison(nbytes)

    def array(self, shape: Sequence[int], dtype: Any) -> np.ndarray:
        return np.ndarray(shape, dtype, self.whole, GUARD)

    def poison(self, nbytes: int) -> None:
        self.nbytes = nbytes
        self.whole[: nbytes + 2 * GUARD].fill(POISON)

    def protect(self) -> None:
        """Make a write crash, since it would spoil the check of every later candidate."""
        _libc.mprotect(*_span(self.whole), mmap.PROT_READ)

    def check(self, name: str) -> None:
        before, after = self.whole[:GUARD], self.whole[GUARD + self.nbytes :][:GUARD]
        if min(before.min(), after.min()) != POISON:
            self.poison(self.nbytes)
            raise WrongResult(f"the kernel wrote outside {name}")


def _span(memory: np.ndarray) -> tuple[ctypes.c_void_p, ctypes.c_size_t]:
    return ctypes.c_void_p(address(memory)), ctypes.c_size_t(memory.size)


def reused(spare: dict[Any, Guarded], key: Any, nbytes: int) -> Guarded:
    """Poisoned memory, without the page faults of new memory."""
    if key not in spare or spare[key].capacity < nbytes:
        spare.pop(key, None)
        require_memory(nbytes, "a buffer of the kernel's")
        spare[key] = Guarded(nbytes)
    else:
        spare[key].poison(nbytes)
    return spare[key]


class Case(NamedTuple):
    """A workload's arguments at one tuple of sizes. `constants` tells which memory those are in."""

    cells: list[Any]
    constants: tuple[Any, ...]
    inputs: list[Any]
    outputs: list[tuple[Guarded, np.ndarray]]
    expected: list[Expected]


class Run(NamedTuple):
    """A checked run, or one that was `cut` short after `seconds` and is not checked."""

    seconds: float
    undisturbed: bool
    cut: bool = False


def poison(case: Case) -> None:
    for (_, output), expected in zip(case.outputs, case.expected):
        expected.poison(output)


def verify(case: Case, examine: bool = False) -> None:
    """An output that needs the oracle raises `Unexamined`, and is left to `examine_doubtful`."""
    for (memory, output), expected in zip(case.outputs, case.expected):
        memory.check(expected.name)
        try:
            fault = expected.fault(output, examine)
        except Unexamined:
            _doubtful[:] = [case]
            raise
        if fault:
            raise WrongResult(fault)


def examine_doubtful() -> None:
    """A job of its own, since the oracle's time must not count toward the kernel's timeout."""
    verify(_doubtful.pop(), examine=True)
