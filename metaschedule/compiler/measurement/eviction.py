"""Flush a layer's weights from every cache, as running the other layers of a large model does."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Iterable

from metaschedule.compiler import host
from metaschedule.compiler.codegen.function import Function, Value
from metaschedule.compiler.codegen.objects import object_code
from metaschedule.compiler.runtime.loader import Library
from metaschedule.compiler.target import Target

_LARGEST = 64 << 20  # a larger buffer evicts itself
_LINE = 64
_ATTRIBUTES = 'attributes #0 = { nounwind "target-features"="+clflushopt" }'


def can_evict() -> bool:
    return "clflushopt" in host.features()


def evict(spans: Iterable[tuple[int, int]]) -> None:
    """Each span is an address and a number of bytes."""
    for start, nbytes in spans:
        if 0 < nbytes <= _LARGEST:
            _native()[1](start, -(-nbytes // _LINE))


@functools.cache
def _native() -> tuple[Library, Callable[[int, int], None]]:
    """`evict(start, lines)`, and its owner."""
    fn, start, lines = Function({}), Value("%start", "ptr"), Value("%lines", "int64")

    def flush(line: Value, _: object) -> None:
        fn.write(f"call void @llvm.x86.clflushopt({fn.stride(start, 'int8', line, _LINE)})")

    fn.loop(0, lines, flush)
    fn.write("fence seq_cst")
    text = fn.finish(f"void @evict({start}, {lines})", "ret void")
    library = Library(object_code(f"{text}\n{_ATTRIBUTES}", Target()))
    kind = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
    return library, kind(library.addresses["evict"])
