"""Arrays as native code needs them."""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from metaschedule.core import host
from metaschedule.core.errors import ArgumentError

_ALIGNMENT = 64
_WORTH_ASKING = 64 << 20  # reading the free memory takes longer than a small kernel
_WORTH_ALIGNING = 64 << 10  # for less, that takes longer than it saves
_DATA_OFFSET = object.__basicsize__
_read_pointer = ctypes.c_size_t.from_address


def address(array: np.ndarray) -> int:
    """`array.ctypes.data`, several times faster: it is the first field in NumPy's stable ABI."""
    return _read_pointer(id(array) + _DATA_OFFSET).value


def require_memory(nbytes: int, what: str) -> None:
    if nbytes > _WORTH_ASKING and nbytes > (free := host.free_bytes()):
        raise ArgumentError(
            f"{what} would take {nbytes / 2**30:,.1f} GiB, but only {free / 2**30:.1f} GiB is free"
        )


def aligned_empty(shape: Sequence[int], dtype: Any) -> np.ndarray:
    """Like `numpy.empty`, but starting on a cache line."""
    nbytes = math.prod(shape) * np.dtype(dtype).itemsize
    require_memory(nbytes, "an array")
    memory = np.empty(nbytes + _ALIGNMENT, "uint8")
    return np.ndarray(shape, dtype, memory, -address(memory) % _ALIGNMENT)


def allocator(shape: Sequence[int], dtype: np.dtype[Any]) -> Callable[[], np.ndarray] | None:
    """The quickest way to such arrays. None if they are so large that memory might run out."""
    nbytes = math.prod(shape) * dtype.itemsize
    if nbytes > _WORTH_ASKING:
        return None
    return functools.partial(np.empty if nbytes < _WORTH_ALIGNING else aligned_empty, shape, dtype)


class Memory:
    """Where a kernel's arrays are. This is the CPU's."""

    def empty(self, shape: Sequence[int], dtype: Any) -> np.ndarray:
        return aligned_empty(shape, dtype)

    def write(self, array: np.ndarray, values: np.ndarray) -> None:
        array[...] = values

    def read(self, array: np.ndarray) -> np.ndarray:
        """The values, which may be the array itself."""
        return array

    def copy(self, values: np.ndarray) -> np.ndarray:
        array = self.empty(values.shape, values.dtype)
        self.write(array, values)
        return array
