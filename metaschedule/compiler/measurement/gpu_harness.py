"""Inside the runner's worker: check and time kernels on a GPU, on copies of the cases' memory."""

from __future__ import annotations

import ctypes
import math
from typing import Any

import numpy as np

from metaschedule.compiler.gpu import driver
from metaschedule.compiler.ir.workload import Workload
from metaschedule.compiler.measurement.builder import prepared_sizes
from metaschedule.compiler.measurement.cases import Case, Run, WrongResult
from metaschedule.compiler.measurement.checking import POISON
from metaschedule.compiler.runtime.arrays import address
from metaschedule.compiler.runtime.gpu import launcher
from metaschedule.compiler.runtime.gpu.memory import GpuMemory
from metaschedule.compiler.runtime.loader import Library
from metaschedule.compiler.runtime.pool import slots_format
from metaschedule.core.errors import ArgumentError

_memory = GpuMemory()


class GpuCase(Case):
    """Kernels work on copies of its memory, which are read back to be checked."""

    def _in_device_memory(self) -> tuple[list[Any], list[np.ndarray]]:
        self._inputs = [_memory.copy(e) if isinstance(e, np.ndarray) else e for e in self.inputs]
        self._outputs = [_memory.empty(each.whole.shape, "uint8") for each, _ in self.outputs]
        return self._inputs, self._outputs

    def poison(self) -> None:
        super().poison()
        for (memory, _), there in zip(self.outputs, self._outputs):
            _memory.write(there, memory.whole)

    def verify(self, examine: bool = False) -> None:
        for (memory, _), there in zip(self.outputs, self._outputs):
            _memory.write(memory.whole, there)
        super().verify(examine)


class GpuLoaded:
    """Like `harness.Loaded`. A run on a GPU cannot be cut short: only the worker's end stops it."""

    def __init__(self, code: bytes, workload: Workload, all_cases: list[Case], _: Any) -> None:
        driver.release_unused()
        self._library, self._workload = Library(code), workload
        launcher.unload_with(self._library, "kernel")
        addresses, sizes = self._library.addresses, prepared_sizes(self._library)
        pack = slots_format(workload, len(sizes)).pack
        self.entry, self.prepares = addresses["kernel"], bool(sizes)
        self.unprepared = [pack(*case.cells, *[0] * len(sizes)) for case in all_cases]
        self.slots: list[bytes] = []
        self._has_run = False
        self._buffers = [[_poisoned(nbytes) for nbytes in sizes] for _ in all_cases]
        for case, buffers in zip(all_cases, self._buffers):
            self.slots.append(pack(*case.cells, *map(address, buffers)))
            if buffers:
                self._run(addresses["kernel_prepare"], self.slots[-1])

    def time(self, slots: bytes, number: int) -> float:
        if not self._has_run:
            self._run(self.entry, slots)
        return launcher.time(self._workload, self.entry, slots, number)

    def check(
        self, case: Case, slots: bytes, limit: float = math.inf, examine: bool = False
    ) -> Run:
        """The first run also assembles the code, so a second one gives the time."""
        case.poison()
        poisons = ctypes.c_bool.from_address(self._library.addresses["kernel_poisons"])
        poisons.value = True  # or its scratch may still hold another candidate's right values
        self._run(self.entry, slots)
        poisons.value = False
        case.verify(examine)
        return Run(self.time(slots, 1), True)

    def _run(self, entry: int, slots: bytes) -> None:
        self._has_run |= entry == self.entry
        try:
            launcher.run(self._workload, entry, slots)
        except driver.OutOfMemory as error:
            raise MemoryError(str(error)) from None
        except ArgumentError as error:  # the inputs are known to be good
            raise WrongResult(str(error)) from None


def _poisoned(nbytes: int) -> np.ndarray:
    array = _memory.empty((nbytes,), "uint8")
    with driver.context():
        driver.call("cuMemsetD8Async", address(array), POISON, nbytes, 0)
    return array
