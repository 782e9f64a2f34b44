"""What a decoder keeps of a sequence from one call to the next."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from metaschedule.compiler.runtime.arrays import Memory, address
from metaschedule.core.checks import whole
from metaschedule.core.errors import ArgumentError

_LEAST_ROOM = 128


class Cache:
    """The keys and values of one sequence, from `model.new_cache()`. `len` counts its positions."""

    def __init__(self, owner: object, memory: Memory) -> None:
        self._owner, self._memory = owner, memory
        self._length = self._room = 0
        self._row_bytes: tuple[int, ...] = ()
        self._buffers: list[np.ndarray] = []
        self._starts = np.zeros(0, "int64")

    def __len__(self) -> int:
        return self._length

    def truncate(self, length: int = 0) -> None:
        """Keep only the first positions, to go on from there in another way."""
        if whole("length", length, 0) > self._length:
            raise ArgumentError(f"the cache holds {self._length} positions, not {length}")
        self._length = int(length)

    def _reserve(self, length: int, row_bytes: Sequence[int]) -> None:
        """Make room for so many rows. It doubles, so a row is copied once on average."""
        if tuple(row_bytes) != self._row_bytes:
            if self._length:
                raise ArgumentError(
                    "the cache was filled at other sizes, such as another batch. Use a new one."
                )
            self._room = 0
        if length > self._room:
            room = max(1 << (length - 1).bit_length(), _LEAST_ROOM)
            buffers = [self._memory.empty((room * each,), "uint8") for each in row_bytes]
            for new, old, each in zip(buffers, self._buffers, row_bytes):
                self._memory.write(new[: self._length * each], old[: self._length * each])
            self._buffers, self._room, self._row_bytes = buffers, room, tuple(row_bytes)
            self._starts = np.array(list(map(address, buffers)), "int64")

    def __reduce__(self) -> tuple[Any, ...]:
        raise ArgumentError("a cache holds addresses, and cannot be copied or pickled")

    def __repr__(self) -> str:
        return f"Cache({self._length} positions)"
