"""A GPU's memory, described by NumPy arrays so that the checks of a call serve it too.

Such a view has a shape, a type and an address, but reading its elements would crash the process.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from metaschedule.compiler.gpu import driver
from metaschedule.compiler.runtime.arrays import Memory, address


class View(np.ndarray):
    def __repr__(self) -> str:
        return f"<{self.dtype}{list(self.shape)} on the GPU>"

    __str__ = __repr__


def view(start: int, shape: Sequence[int], dtype: Any, owner: object) -> np.ndarray:
    """It keeps `owner` alive."""
    nbytes = math.prod(shape) * np.dtype(dtype).itemsize
    interface = {"version": 3, "data": (start, False), "shape": (nbytes,), "typestr": "|u1"}
    span = SimpleNamespace(__array_interface__=interface, owner=owner)
    memory = np.asarray(span) if nbytes else np.empty(0, "uint8")
    array: np.ndarray = memory.view(dtype).reshape(shape)
    return array.view(View)


class _Allocation:
    def __init__(self, nbytes: int) -> None:
        driver.release_unused()
        with driver.context():
            self.start: int = driver.call("cuMemAlloc_v2", max(nbytes, 1))
        weakref.finalize(self, driver.release_later, "cuMemFree_v2", self.start).atexit = False


class GpuMemory(Memory):
    """Each copy follows the earlier work on `stream`, and is waited for."""

    def __init__(self, stream: int = 0) -> None:
        self.stream = stream

    def empty(self, shape: Sequence[int], dtype: Any) -> np.ndarray:
        owner = _Allocation(math.prod(shape) * np.dtype(dtype).itemsize)
        return view(owner.start, shape, dtype, owner)

    def write(self, array: np.ndarray, values: np.ndarray) -> None:
        """Either may be on the GPU."""
        values = np.ascontiguousarray(values)
        assert values.nbytes == array.nbytes
        if values.nbytes:
            ends = address(array), address(values)
            with driver.context():
                driver.call("cuMemcpyAsync", *ends, values.nbytes, self.stream)
            self.wait()

    def wait(self) -> None:
        with driver.context():
            driver.call("cuStreamSynchronize", self.stream)

    def read(self, array: np.ndarray) -> np.ndarray:
        values = Memory().empty(array.shape, array.dtype)
        self.write(values, array)
        return values
