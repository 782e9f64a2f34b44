"""`pool.ll` and `threads.ll` as Python sees them. Each native function releases the GIL."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from importlib import resources
from typing import NamedTuple

from metaschedule import host
from metaschedule.codegen.objects import object_code
from metaschedule.runtime.loader import Library
from metaschedule.target import ISAS, Runtime, Target

FUNCTIONS = ("metaschedule_call", "metaschedule_time", "metaschedule_run")
_RELAX = {"x86_64": "@llvm.x86.sse2.pause()", "aarch64": "@llvm.aarch64.isb(i32 15)"}
_POINTER, _LONG = ctypes.c_void_p, ctypes.c_int64
_LONGEST_SPIN_US = 2**40
_loaded: list[Library] = []  # never unloaded, since threads run in it


class Options(ctypes.Structure):
    _fields_ = (("pin", _LONG), ("spin_us", _LONG), ("reserve", _POINTER))

    @staticmethod
    def of(runtime: Runtime) -> Options:
        return Options(runtime.pin, min(runtime.spin_us, _LONGEST_SPIN_US))


class Native(NamedTuple):
    call: Callable[[int, bytes, int], int]
    time: Callable[[int, bytes, int, int], int]
    run: Callable[[int, int], int]


def pinned_cores(runtime: Runtime, target: Target) -> list[int]:
    """The cores of the pool's threads. The caller, which works too, is never pinned."""
    cores = host.cores()
    return [cores[thread % len(cores)] for thread in range(1, target.num_cores) if runtime.pin]


def text(target: Target) -> str:
    relax = f"call void {_RELAX[ISAS[target.isa].arch]}"
    folder = resources.files(__package__)
    source = "\n".join(folder.joinpath(name).read_text() for name in ("pool.ll", "threads.ll"))
    return f"{source}\ndefine internal void @relax() nounwind {{\n  {relax}\n  ret void\n}}\n"


@functools.cache
def native() -> Native:
    """The process's one pool. Its threads start when a kernel first needs them."""
    library = Library(object_code(text(Target()), Target()))
    _loaded.append(library)
    call, time, run = (library.addresses[name] for name in FUNCTIONS)
    return Native(
        ctypes.CFUNCTYPE(ctypes.c_int32, _POINTER, ctypes.c_char_p, _POINTER)(call),
        ctypes.CFUNCTYPE(_LONG, _POINTER, ctypes.c_char_p, _POINTER, _LONG)(time),
        ctypes.CFUNCTYPE(_LONG, _POINTER, _LONG)(run),
    )
