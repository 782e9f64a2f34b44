"""Load object code into this process."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import struct
import weakref
from collections.abc import Iterator

from metaschedule.compiler.codegen.objects import machine
from metaschedule.compiler.llvm import llvm
from metaschedule.compiler.target import supported_isas
from metaschedule.core.errors import BuildError

_SECTION = struct.Struct("<4xI16xQQI20x")  # type, offset, size, link
_SYMBOL = struct.Struct("<IBxH16x")  # name, binding and type, section
_SYMBOL_TABLE = 2


class Library:
    """Loaded code. `addresses` has its exported symbols, which last as long as this object.

    What is pushed on the stack `on_close` is called just before it is unloaded.
    """

    def __init__(self, code: bytes) -> None:
        builder = llvm().JITLibraryBuilder().add_object_img(code)
        try:
            symbols = dict(_global_symbols(code))
        except (struct.error, IndexError, ValueError):
            raise BuildError("cannot load a kernel: it is not an object file") from None
        for name, defined in symbols.items():
            if defined:
                builder.export_symbol(name)
            elif name != "_GLOBAL_OFFSET_TABLE_":
                builder.import_symbol(name, _resolve(name))
        # A linker of its own, since a shared one keeps 9 KB of every library that it unloads.
        # Unlike the default kind, JITLink keeps an object's sections within reach of each other.
        linker = llvm().create_lljit_compiler(machine(supported_isas()[0]), use_jit_link=True)
        try:
            tracker = builder.link(linker, "library")
        except RuntimeError as error:
            raise BuildError(f"cannot load a kernel: {error}") from None
        self.addresses: dict[str, int] = {name: tracker[name] for name in symbols if symbols[name]}
        self.on_close = contextlib.ExitStack()
        self.on_close.callback(linker.close)
        self.on_close.callback(tracker.close)
        weakref.finalize(self, self.on_close.close).atexit = False


@functools.cache
def _resolve(name: str) -> int:
    for library in (None, "libm.so.6"):
        if function := getattr(ctypes.CDLL(library), name, None):
            return int(ctypes.cast(function, ctypes.c_void_p).value or 0)
    raise BuildError(f"cannot load a kernel: it calls {name!r}, which the C library lacks")


def _global_symbols(code: bytes) -> Iterator[tuple[str, bool]]:
    """The name of each global symbol of a 64-bit ELF object, and whether it is defined there.

    pyelftools would take twice as long for this as all the rest of loading a kernel.
    """
    magic, start, count = struct.unpack_from("<4s36xQ12xH", code)
    if magic != b"\x7fELF":
        raise ValueError
    sections = [_SECTION.unpack_from(code, start + i * _SECTION.size) for i in range(count)]
    for kind, offset, size, link in sections:
        if kind == _SYMBOL_TABLE:
            for name, info, section in _SYMBOL.iter_unpack(code[offset : offset + size]):
                if info >> 4:
                    first = sections[link][1] + name
                    yield code[first : code.index(0, first)].decode(), section != 0
