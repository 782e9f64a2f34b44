"""The `.ll` files as Python sees them. Each native function releases the GIL."""

from __future__ import annotations

import ctypes
import functools
import math
import struct
from collections.abc import Callable, Sequence
from importlib import resources
from typing import Any, NamedTuple

import numpy as np

from metaschedule.compiler.codegen.objects import object_code
from metaschedule.compiler.ir.arg_info import ScalarInfo
from metaschedule.compiler.ir.nodes import is_float
from metaschedule.compiler.ir.workload import Workload
from metaschedule.compiler.runtime.loader import Library
from metaschedule.compiler.target import ISAS, Target
from metaschedule.core import host
from metaschedule.core.runtime import Runtime

FUNCTIONS = ("metaschedule_call", "metaschedule_time", "metaschedule_run")
_RELAX = {"x86_64": "@llvm.x86.sse2.pause()", "aarch64": "@llvm.aarch64.isb(i32 15)"}
_POINTER, _LONG = ctypes.c_void_p, ctypes.c_int64
_LONGEST_SPIN_US = 2**40
_FASTCALL = 0x80  # CPython's METH_FASTCALL
_READABLE, _WRITABLE = 0x101, 0x501  # NumPy's flags: C-contiguous and aligned; and writeable
_loaded: list[object] = []  # never unloaded, since threads run in it


class Options(ctypes.Structure):
    _fields_ = (("pin", _LONG), ("spin_us", _LONG), ("reserve", _POINTER))

    @staticmethod
    def of(runtime: Runtime) -> Options:
        return Options(runtime.pin, min(runtime.spin_us, _LONGEST_SPIN_US))


class _Method(ctypes.Structure):
    """CPython's PyMethodDef."""

    _fields_ = (
        ("name", ctypes.c_char_p), ("code", _POINTER), ("flags", ctypes.c_int), ("doc", _POINTER),
    )  # fmt: skip


class Native(NamedTuple):
    call: Callable[[int, bytes, int], int]
    time: Callable[[int, bytes, int, int], int]
    run: Callable[[int, int], int]
    repeat: Callable[..., int]


def slots_format(workload: Workload, prepared: int) -> struct.Struct:
    """The cells of a call: inputs, outputs, sizes, and the addresses of prepared constants."""
    cells = [
        "d" if isinstance(info, ScalarInfo) and is_float(info.dtype) else "q"
        for info in workload.args_info
    ]
    return struct.Struct("".join(cells) + "q" * (len(workload.size_names) + prepared))


def form(
    entry: int,
    options: int,
    cells: Sequence[int],
    arrays: Sequence[tuple[int, tuple[int, ...], np.dtype[Any]]],
) -> bytes:
    """What `repeat` takes. `arrays` has the cell, shape and dtype of the output and each input."""
    words = [entry, options, id(np.ndarray), object.__basicsize__, len(arrays), len(cells), *cells]
    for place, (cell, shape, dtype) in enumerate(arrays):
        lasting = np.dtype(dtype.name)  # NumPy never frees its own
        flags, nbytes = _READABLE if place else _WRITABLE, math.prod(shape) * dtype.itemsize
        words += cell, id(lasting), flags, nbytes, len(shape), *shape
    return struct.pack(f"{len(words)}Q", *[word % 2**64 for word in words])


def pinned_cores(runtime: Runtime, target: Target) -> list[int]:
    """The cores of the pool's threads. The caller, which works too, is never pinned."""
    cores = host.cores()
    return [cores[thread % len(cores)] for thread in range(1, target.num_cores) if runtime.pin]


def text(target: Target) -> str:
    relax = f"call void {_RELAX[ISAS[target.isa].arch]}"
    source = _read("pool.ll") + _read("threads.ll")
    return f"{source}\ndefine internal void @relax() nounwind {{\n  {relax}\n  ret void\n}}\n"


def _read(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text()


@functools.cache
def native() -> Native:
    """The process's one pool. Its threads start when a kernel first needs them."""
    library = Library(object_code(text(Target()) + _read("repeat.ll"), Target()))
    method = _Method(b"repeat", library.addresses["metaschedule_repeat"], _FASTCALL, None)
    _loaded.extend((library, method))
    as_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, _POINTER, _POINTER, _POINTER)(
        ("PyCFunction_NewEx", ctypes.pythonapi)
    )
    call, time, run = (library.addresses[name] for name in FUNCTIONS)
    return Native(
        ctypes.CFUNCTYPE(ctypes.c_int32, _POINTER, ctypes.c_char_p, _POINTER)(call),
        ctypes.CFUNCTYPE(_LONG, _POINTER, ctypes.c_char_p, _POINTER, _LONG)(time),
        ctypes.CFUNCTYPE(_LONG, _POINTER, _LONG)(run),
        as_builtin(ctypes.addressof(method), None, None),
    )
