"""A workload's arguments in memory that shows what a kernel has done to it."""

from __future__ import annotations

import ctypes
import math
import mmap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from metaschedule.compiler.ir.workload import Workload
from metaschedule.compiler.measurement.checking import POISON, consult_oracle
from metaschedule.compiler.measurement.inputs import inputs_with
from metaschedule.compiler.measurement.tolerance import Unexamined
from metaschedule.compiler.runtime.arrays import address, require_memory
from metaschedule.core.errors import ArgumentError, MetaScheduleError

Named = Mapping[str, Any]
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
        self.whole = np.frombuffer(mmap.mmap(-1, nbytes + 2 * GUARD, mmap.MAP_PRIVATE), "uint8")
        if nbytes >= _HUGE_PAGES_FROM:
            _libc.madvise(*_span(self.whole), mmap.MADV_HUGEPAGE)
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


class Case:
    """A workload's arguments at one tuple of sizes, and what the oracle makes of them in `seconds`.

    `cells` are the start of a call's slots, and `constants` the address and bytes of each weight.
    Inputs that equal those of the `previous` case share its memory.
    """

    def __init__(
        self, workload: Workload, sizes: Named, given: Named, seconds: float, previous: Case | None
    ) -> None:
        try:
            self.inputs = inputs_with(workload, sizes, given)
            for place, value in enumerate(self.inputs):
                if isinstance(value, np.ndarray):
                    self.inputs[place] = _protected(value, previous and previous.inputs[place])
            self.expected = consult_oracle(workload, self.inputs, set(given), seconds)
        except ArgumentError as error:
            raise ArgumentError(
                f"cannot make inputs for {workload.name}: {error}. "
                "Give fitting ones with ms.Workload(..., samples={name: value})."
            ) from None
        self.outputs: list[tuple[Guarded, np.ndarray]] = []
        for info in workload._signature.outputs:
            shape = info.shape_at(sizes)
            memory = Guarded(math.prod(shape) * np.dtype(info.dtype).itemsize)
            self.outputs.append((memory, memory.array(shape, info.dtype)))
        inputs, outputs = self._in_device_memory()
        self.cells = [address(each) if isinstance(each, np.ndarray) else each for each in inputs]
        named, constant = zip(workload.args_info, inputs), workload._program.constants
        self.constants = tuple((address(e), e.nbytes) for info, e in named if info.name in constant)
        self.cells += [*(address(each) + GUARD for each in outputs), *sizes.values()]

    def _in_device_memory(self) -> tuple[list[Any], list[np.ndarray]]:
        """The inputs, and the outputs with the poison around them, where kernels reach them."""
        return self.inputs, [memory.whole for memory, _ in self.outputs]

    def poison(self) -> None:
        for (_, output), expected in zip(self.outputs, self.expected):
            expected.poison(output)

    def verify(self, examine: bool = False) -> None:
        """An output that needs the oracle raises `Unexamined`, and waits for `examine_doubtful`."""
        for (memory, output), expected in zip(self.outputs, self.expected):
            memory.check(expected.name)
            try:
                fault = expected.fault(output, examine)
            except Unexamined:
                _doubtful[:] = [self]
                raise
            if fault:
                raise WrongResult(fault)


def _protected(value: np.ndarray, earlier: Any) -> Any:
    """A read-only copy; or `earlier`, if that is one already."""
    if earlier is not None and np.array_equal(earlier, value):
        return earlier
    memory = Guarded(value.nbytes)
    array = memory.array(value.shape, value.dtype)
    array[...] = value
    memory.protect()
    return array


class Run(NamedTuple):
    """A checked run, or one that was `cut` short after `seconds` and is not checked."""

    seconds: float
    undisturbed: bool
    cut: bool = False


def examine_doubtful() -> None:
    """A job of its own, since the oracle's time must not count toward the kernel's timeout."""
    _doubtful.pop().verify(examine=True)
