"""Inside the measuring worker: build candidates, and what the unscheduled function gives."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tvm

from metaschedule.core.errors import WorkloadError
from metaschedule.problems import outputs
from metaschedule.problems.tvm.link import Buffer, Program
from metaschedule.problems.tvm.schedules import Path, design

_CPU = tvm.runtime.cpu()


class Tensor:
    """A tensor of TVM, with as much of an array's interface as the check uses."""

    def __init__(self, values: np.ndarray, device: Any) -> None:
        self.handle = tvm.runtime.tensor(values, device)
        self.shape, self.dtype = values.shape, values.dtype

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.handle.numpy(), dtype)

    def __deepcopy__(self, memo: Any) -> Tensor:
        return Tensor(np.asarray(self), self.handle.device)

    def __invert__(self) -> np.ndarray:
        return ~np.asarray(self)

    def __setitem__(self, everything: Any, value: Any) -> None:
        self.handle.copyfrom(np.full(self.shape, value, self.dtype))


class Kernels:
    """The `inputs` of a program, its `expected` outputs, and its candidates as functions."""

    def __init__(self, program: Program, buffers: Sequence[Buffer], given: Sequence[Any]) -> None:
        self._design, self._buffers = design(program), buffers
        if cores := self._design.target.attrs.get("num-cores"):
            os.environ.setdefault("TVM_NUM_THREADS", str(int(cores)))
        os.environ.setdefault("TVM_BIND_THREADS", "0")  # or they leave the cores that we may use
        self._unscheduled = tvm.tirx.build(self._design.module, "llvm")
        for signs in ((-1, 1), (1,)):  # a root or a logarithm needs positive inputs
            inputs, blanks = self._random(signs)
            self.expected = self._evaluate(given or inputs, blanks)
            if all(np.isfinite(each).all() for each in self.expected):
                break
        if any(np.isnan(each).all() for each in self.expected):
            raise WorkloadError("an output of this function is all NaN. Give it other inputs=.")
        outputs.spoil(blanks)
        if outputs.changed(self._evaluate(given or inputs, blanks), self.expected):
            raise WorkloadError(
                "this function reads an output or leaves part of it unwritten, so calls cannot be "
                "checked. Let it write all of each output, and give each sum an initial value."
            )
        self.inputs = tuple(Tensor(each, self._design.device) for each in given or inputs)
        self._compiled = functools.lru_cache(maxsize=64)(self._compile)  # finalists come again

    def build(self, path: Path) -> Callable[..., Any]:
        results = tuple(Tensor(each, self._design.device) for each in self.expected)
        outputs.spoil(results)
        return self._bound(self._compiled(path), results, self._design.device)

    def _compile(self, path: Path) -> Any:
        return tvm.tirx.build(self._design.schedule(path).mod, self._design.target)

    def _bound(self, module: Any, results: tuple[Tensor, ...], device: Any) -> Callable[..., Any]:
        """A function of the inputs, which fills `results`."""
        function, waits = module["main"], device != _CPU
        places = [place for place, each in enumerate(self._buffers) if not each.written]
        left = iter(results)
        arguments = [next(left).handle if each.written else None for each in self._buffers]

        def call(*inputs: Tensor) -> tuple[Tensor, ...]:
            for place, each in zip(places, inputs):
                arguments[place] = each.handle
            function(*arguments)
            if waits:
                device.sync()
            return results

        return call

    def _evaluate(self, inputs: Sequence[Any], blanks: Sequence[Any]) -> tuple[np.ndarray, ...]:
        call = self._bound(self._unscheduled, tuple(Tensor(each, _CPU) for each in blanks), _CPU)
        return tuple(map(np.asarray, call(*(Tensor(each, _CPU) for each in inputs))))

    def _random(self, signs: tuple[int, ...]) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Values for the inputs, and for the outputs to start from."""
        rng = np.random.default_rng(0)
        found: tuple[list[np.ndarray], list[np.ndarray]] = [], []
        for shape, dtype, written in self._buffers:
            if "float" in dtype:  # sums of eighths and their products are exact in any order
                values = rng.integers(1, 9, shape) * rng.choice(signs, shape) / 8
            else:  # a wider integer may be an index
                values = rng.integers(0, 256 if dtype.endswith("int8") else 2, shape)
            found[written].append(np.asarray(values).astype(dtype))
        return found
