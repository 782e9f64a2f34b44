"""Other libraries' tensors on a GPU: their memory by DLPack, their stream, and how to make one."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from metaschedule.compiler.gpu.architectures import VECTOR_BYTES
from metaschedule.compiler.ir import dlpack
from metaschedule.compiler.ir.signature import check_not_lazy
from metaschedule.compiler.runtime.gpu.memory import view
from metaschedule.core.errors import ArgumentError

_CUDA = 2  # as DLPack numbers devices
_LEGACY_STREAM = 1  # as it names the default stream


class Library(NamedTuple):
    """Each takes the library's module first, and then one of its tensors."""

    stream: Callable[[Any, Any], int]
    empty: Callable[[Any, Any, Sequence[int], str], Any]
    copy: Callable[[Any, Any], Any]


_LIBRARIES = {
    "torch": Library(
        lambda torch, like: torch.cuda.current_stream(like.device).cuda_stream,
        lambda torch, like, shape, dtype: like.new_empty(shape, dtype=getattr(torch, dtype)),
        lambda torch, tensor: tensor.clone(memory_format=torch.contiguous_format),
    ),
    "cupy": Library(
        lambda cupy, like: cupy.cuda.get_current_stream().ptr,
        lambda cupy, like, shape, dtype: cupy.empty(shape, dtype),
        lambda cupy, tensor: tensor.copy(order="C"),
    ),
}


def is_on_gpu(value: Any) -> bool:
    return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] == _CUDA


class Caller:
    """The library of a tensor on the GPU. One that we do not know gets the default stream."""

    def __init__(self, like: Any) -> None:
        self._like = like
        homes = [kind.__module__.partition(".")[0] for kind in type(like).__mro__]
        name = next((each for each in homes if each in _LIBRARIES), "")
        self._library, self._module = _LIBRARIES.get(name), sys.modules.get(name)
        self.must_wait = self._library is None  # or memory may be used again too early
        self.stream = self._library.stream(self._module, like) if self._library else 0

    def empty(self, shape: Sequence[int], dtype: np.dtype[Any]) -> Any:
        if self._library is None:
            kind = type(self._like).__name__
            raise ArgumentError(f"cannot make a {kind} for the result. Give one with out=.")
        return self._library.empty(self._module, self._like, shape, dtype.name)

    def view(self, tensor: Any, name: str, may_copy: bool) -> np.ndarray:
        """The tensor's own memory, once the stream has its values."""
        check_not_lazy(tensor, name)
        if number := tensor.__dlpack_device__()[1]:
            raise ArgumentError(
                f"{name!r} is on GPU {number}, but kernels run on the first one. "
                "Choose that with CUDA_VISIBLE_DEVICES."
            )
        try:
            capsule = tensor.__dlpack__(stream=self.stream or _LEGACY_STREAM)
            start, shape, dtype, is_dense = dlpack.describe(capsule)
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise ArgumentError(f"cannot read {name!r} as an array on the GPU: {error}") from None
        if 0 in shape or (is_dense and start % VECTOR_BYTES == 0):
            return view(start, shape, dtype, capsule)
        own = Caller(tensor)
        self.must_wait |= own.stream != self.stream
        if not may_copy or own._library is None:
            raise ArgumentError(
                f"{name!r} must be C-contiguous, and aligned to {VECTOR_BYTES} bytes"
            )
        return self.view(own._library.copy(own._module, tensor), name, False)
