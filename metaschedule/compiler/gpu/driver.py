"""NVIDIA's driver, from CUDA 12 on. A failed call raises an error that says why."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import threading
from collections.abc import Iterator
from ctypes import c_char_p, c_float, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any, NamedTuple

from metaschedule.core.errors import ArgumentError, DeviceError, MetaScheduleError, TargetError

_WITHOUT = (
    'Without a GPU, name an architecture, as in "cuda -arch=sm_90", and run its kernels with '
    "ms.Runtime(emulate=True)."
)
_OLDEST = 12000
_OUT_OF_MEMORY, _NO_DEVICE = 2, 100
_RELEASE_THRESHOLD = 4
_ATTRIBUTES = {
    "clock_khz": 13, "sms": 16, "memory_khz": 36, "bus_bits": 37, "l2_bytes": 38, "major": 75,
    "minor": 76, "shared_bytes": 97,
}  # fmt: skip
_HANDLE = c_void_p
# As in `cuda.h`. A result stands as a list, and `call` gives it back.
SIGNATURES: dict[str, tuple[Any, ...]] = {
    "cuCtxPopCurrent_v2": ([_HANDLE],),
    "cuCtxPushCurrent_v2": (_HANDLE,),
    "cuCtxSynchronize": (),
    "cuDeviceGet": ([c_int], c_int),
    "cuDeviceGetAttribute": ([c_int], c_int, c_int),
    "cuDeviceGetDefaultMemPool": ([_HANDLE], c_int),
    "cuDeviceGetName": (c_void_p, c_int, c_int),
    "cuDeviceGetUuid_v2": (c_void_p, c_int),
    "cuDevicePrimaryCtxRetain": ([_HANDLE], c_int),
    "cuDeviceTotalMem_v2": ([c_size_t], c_int),
    "cuDriverGetVersion": ([c_int],),
    "cuEventCreate": ([_HANDLE], c_uint),
    "cuEventElapsedTime": ([c_float], _HANDLE, _HANDLE),
    "cuEventRecord": (_HANDLE, _HANDLE),
    "cuGetErrorName": (c_int, [c_char_p]),
    "cuGraphDestroy": (_HANDLE,),
    "cuGraphExecDestroy": (_HANDLE,),
    "cuGraphInstantiateWithFlags": ([_HANDLE], _HANDLE, c_uint64),
    "cuGraphLaunch": (_HANDLE, _HANDLE),
    "cuGraphUpload": (_HANDLE, _HANDLE),
    "cuInit": (c_uint,),
    "cuLibraryUnload": (_HANDLE,),
    "cuMemAlloc_v2": ([c_uint64], c_size_t),
    "cuMemFree_v2": (c_uint64,),
    "cuMemPoolSetAttribute": (_HANDLE, c_int, c_void_p),
    "cuMemcpyAsync": (c_uint64, c_uint64, c_size_t, _HANDLE),
    "cuMemsetD8Async": (c_uint64, ctypes.c_ubyte, c_size_t, _HANDLE),
    "cuStreamBeginCapture_v2": (_HANDLE, c_int),
    "cuStreamCreate": ([_HANDLE], c_uint),
    "cuStreamEndCapture": (_HANDLE, [_HANDLE]),
    "cuStreamSynchronize": (_HANDLE,),
}
_unused: list[tuple[str, int]] = []
# Held while we capture a CUDA graph. Waiting for the context, in any thread, would spoil it.
capturing = threading.Lock()


class OutOfMemory(ArgumentError):
    pass


class Device(NamedTuple):
    """A GPU, as the driver describes it. `capability` is 90 for compute capability 9.0."""

    name: str
    uuid: str
    capability: int
    sms: int
    l2_bytes: int
    bandwidth_gbs: int
    clock_mhz: int
    shared_bytes_per_block: int
    memory_bytes: int


@functools.cache
def _library() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise TargetError(
            f"there is no NVIDIA driver: libcuda.so.1 cannot be loaded. {_WITHOUT}"
        ) from None
    found = c_int()
    library.cuDriverGetVersion(ctypes.byref(found))
    if found.value < _OLDEST:
        raise TargetError(
            f"NVIDIA's driver is too old: it is for CUDA {found.value // 1000}, and 12 is needed"
        )
    if (result := library.cuInit(0)) == _NO_DEVICE:
        raise TargetError(
            f"NVIDIA's driver finds no GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES. {_WITHOUT}"
        )
    if result:
        raise TargetError(f"NVIDIA's driver does not start: it gives error {result}. {_WITHOUT}")
    for name, parameters in SIGNATURES.items():
        kinds = [ctypes.POINTER(*each) if isinstance(each, list) else each for each in parameters]
        getattr(library, name).argtypes = kinds
    return library


def call(name: str, *arguments: Any) -> Any:
    """The result of a function of the driver, if it has one."""
    given, result = list(arguments), None
    for place, kind in enumerate(SIGNATURES[name]):
        if isinstance(kind, list):
            result = kind[0]()
            given.insert(place, ctypes.byref(result))
    if code := getattr(_library(), name)(*given):
        raise error(code)
    return None if result is None else result.value


def error(code: int) -> MetaScheduleError:
    if code == _OUT_OF_MEMORY:
        return OutOfMemory("the GPU has too little free memory. See what holds it with nvidia-smi.")
    name = c_char_p()
    _library().cuGetErrorName(code, ctypes.byref(name))
    return DeviceError(f"NVIDIA's driver reports {(name.value or b'an error').decode()} ({code})")


@functools.cache
def device() -> Device:
    """The first GPU that this process can see."""
    handle = call("cuDeviceGet", 0)
    own = {name: call("cuDeviceGetAttribute", code, handle) for name, code in _ATTRIBUTES.items()}
    name, uuid = ctypes.create_string_buffer(256), ctypes.create_string_buffer(16)
    call("cuDeviceGetName", name, len(name), handle)
    call("cuDeviceGetUuid_v2", uuid, handle)
    return Device(
        name.value.decode(errors="replace"),
        uuid.raw.hex(),
        10 * own["major"] + own["minor"],
        own["sms"],
        own["l2_bytes"],
        2 * own["memory_khz"] * own["bus_bits"] // 8_000_000,  # data moves on both edges of a tick
        own["clock_khz"] // 1000,
        own["shared_bytes"],
        call("cuDeviceTotalMem_v2", handle),
    )


def version() -> str:
    """The newest CUDA that the driver serves."""
    number = call("cuDriverGetVersion")
    return f"{number // 1000}.{number % 1000 // 10}"


@contextlib.contextmanager
def context() -> Iterator[None]:
    """The first GPU's primary context, which PyTorch and CuPy use too."""
    call("cuCtxPushCurrent_v2", _primary())
    try:
        yield
    finally:
        _library().cuCtxPopCurrent_v2(ctypes.byref(_HANDLE()))  # a fault has been told already


def release_later(name: str, handle: int) -> None:
    """For finalizers. They may run while a CUDA graph is captured, which waiting would spoil."""
    _unused.append((name, handle))


def release_unused() -> None:
    """Free what has been dropped. If the GPU cannot be waited for, that is left for next time."""
    if not _unused:
        return
    with capturing, contextlib.suppress(MetaScheduleError), context():
        count = len(_unused)  # what is dropped after the wait may still be in use
        call("cuCtxSynchronize")
        for _ in range(count):
            call(*_unused.pop(0))


@functools.cache
def _primary() -> int:
    handle = call("cuDeviceGet", 0)
    # Or the scratch memory would go back to the system whenever a stream is waited for.
    pool, kept = call("cuDeviceGetDefaultMemPool", handle), c_uint64(device().memory_bytes // 8)
    call("cuMemPoolSetAttribute", pool, _RELEASE_THRESHOLD, ctypes.byref(kept))
    return int(call("cuDevicePrimaryCtxRetain", handle))
