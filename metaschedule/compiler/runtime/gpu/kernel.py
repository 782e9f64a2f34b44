"""A compiled workload that runs on a GPU."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np

from metaschedule.compiler.ir.arg_info import TensorInfo
from metaschedule.compiler.ir.dtypes import DTYPES
from metaschedule.compiler.ir.signature import as_array
from metaschedule.compiler.runtime.gpu import launcher
from metaschedule.compiler.runtime.gpu.memory import GpuMemory
from metaschedule.compiler.runtime.gpu.tensors import Caller, is_on_gpu
from metaschedule.compiler.runtime.kernel import CallList, Kernel, delivered
from metaschedule.compiler.target import Target
from metaschedule.core.errors import ArgumentError
from metaschedule.core.runtime import Runtime

_IN_A_ROW = 20


class GpuCallList(CallList):
    def run(self) -> None:
        for kernel, cells in self._calls:
            kernel._run(kernel._code.entry, cells.tobytes())

    def time_each(self, repeats: int = 5) -> list[float]:
        self.run()
        calls = [(kernel, cells.tobytes()) for kernel, cells in self._calls]
        rounds = [[k._mean(slots, _IN_A_ROW) for k, slots in calls] for _ in range(repeats)]
        return [statistics.median(each) for each in zip(*rounds)]


class GpuKernel(Kernel):
    """It takes tensors on the GPU as they are, and gives such tensors without waiting for them.

    Arrays on the CPU are copied there. If all are, so are the results, and the call waits.
    """

    _memory: GpuMemory = GpuMemory()
    _call_list = GpuCallList

    def __call__(self, *inputs: Any, out: Any = None) -> Any:
        return delivered(_Started(self, inputs, out).results(), out)

    def time(
        self, *inputs: Any, out: Any = None, seconds: float = 0.05, number: int | None = None
    ) -> float:
        """The seconds of a call on the GPU, without the copies to it."""
        call = _Started(self, inputs, out)
        call.memory.wait()
        return self._sampled(call.slots, seconds, number)

    def freeze(self, /, **constants: Any) -> Kernel:
        self._get_ready()
        tensors = {info.name for info in self.args_info if isinstance(info, TensorInfo)}
        for name in tensors & constants.keys():
            value = constants[name]
            if is_on_gpu(value):
                caller = Caller(value)
                constants[name] = caller.view(value, name, True)
                GpuMemory(caller.stream).wait()
            else:
                constants[name] = _uploaded(self._memory, value, name)
        frozen = super().freeze(**constants)
        self._memory.wait()
        return frozen

    def _run(self, entry: int, slots: bytes) -> None:
        launcher.run(self.workload, entry, slots)

    def _mean(self, slots: bytes, count: int) -> float:
        return launcher.time(self.workload, self._code.entry, slots, count)

    def _get_ready(self) -> None:
        self.target._require_runnable()


class _Started:
    """A call that has been started, with its arguments on the GPU."""

    def __init__(self, kernel: GpuKernel, inputs: Sequence[Any], out: Any) -> None:
        kernel._get_ready()
        given = [] if out is None else list(out) if isinstance(out, tuple | list) else [out]
        like = next(filter(is_on_gpu, (*inputs, *given)), None)
        self._caller = None if like is None else Caller(like)
        self.memory = GpuMemory(self._caller.stream if self._caller else 0)
        self._outputs: list[Any] = []
        self._downloads: list[tuple[np.ndarray, np.ndarray]] = []
        views = list(inputs)
        for place, ((_, info, is_tensor, _), value) in enumerate(zip(kernel._open, inputs)):
            if is_tensor:
                views[place] = self._input(value, info.name)
        outputs = None if out is None else list(map(self._output, given))
        self.slots, self._held = kernel._arrange(views, outputs, self._new_output)
        launcher.run(kernel.workload, kernel._code.entry, self.slots, self.memory.stream)

    def _input(self, value: Any, name: str) -> np.ndarray:
        if self._caller and is_on_gpu(value):
            return self._caller.view(value, name, True)
        return _uploaded(self.memory, value, name)

    def _output(self, value: Any) -> np.ndarray:
        self._outputs.append(value)
        if self._caller and is_on_gpu(value):
            return self._caller.view(value, "out", False)
        array = as_array(value, "out")
        if isinstance(value, np.generic) or not array.flags.writeable:
            raise ArgumentError("out= must be an array that can be written")
        self._downloads.append((array, self.memory.empty(array.shape, array.dtype)))
        return self._downloads[-1][1]

    def _new_output(self, shape: Sequence[int], dtype: Any) -> np.ndarray:
        return self._output((self._caller or np).empty(shape, dtype))

    def results(self) -> list[Any]:
        for array, there in self._downloads:
            array[...] = self.memory.read(there)
        if self._caller and self._caller.must_wait:
            self.memory.wait()
        return self._outputs


def _uploaded(memory: GpuMemory, value: Any, name: str) -> np.ndarray:
    """An array of a type that no kernel takes is left for the checks to refuse."""
    array = as_array(value, name)
    return memory.copy(array) if array.dtype.name in DTYPES else array


def kernel_class(target: Target, runtime: Runtime) -> type[Kernel]:
    """The emulator's memory is the CPU's, so its kernels are called like the CPU's."""
    return GpuKernel if target._under(runtime)._has_own_memory else Kernel
