"""Flush a layer's weights from every cache, as running the other layers of a large model does."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Iterable

from metaschedule.compiler import host
from metaschedule.compiler.codegen.objects import object_code
from metaschedule.compiler.runtime.loader import Library
from metaschedule.compiler.target import Target

_LARGEST = 64 << 20  # a larger buffer evicts itself
_TEXT = """
declare void @llvm.x86.clflushopt(ptr)

define void @evict(ptr %start, i64 %bytes) nounwind "target-features"="+clflushopt" {
entry:
  br label %line
line:
  %offset = phi i64 [ 0, %entry ], [ %next, %line ]
  %at = getelementptr i8, ptr %start, i64 %offset
  call void @llvm.x86.clflushopt(ptr %at)
  %next = add i64 %offset, 64
  %more = icmp slt i64 %next, %bytes
  br i1 %more, label %line, label %end
end:
  fence seq_cst
  ret void
}
"""


def can_evict() -> bool:
    return "clflushopt" in host.features()


def evict(spans: Iterable[tuple[int, int]]) -> None:
    """Each span is an address and a number of bytes."""
    for start, nbytes in spans:
        if 0 < nbytes <= _LARGEST:
            _native()[1](start, nbytes)


@functools.cache
def _native() -> tuple[Library, Callable[[int, int], None]]:
    library = Library(object_code(_TEXT, Target()))
    kind = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
    return library, kind(library.addresses["evict"])
