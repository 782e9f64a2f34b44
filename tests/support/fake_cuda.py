"""A stand-in for NVIDIA's driver, whose GPU is the emulator, and one for CuPy on top of it.

`environment(folder)` gives the variables under which a process and its children find them. Device
addresses have a high bit set, so the host crashes if it reads one.

`python fake_cuda.py SCRIPT [ARGUMENT ...]` runs a script so.
"""

import ctypes
import hashlib
import itertools
import os
import pickle
import re
import subprocess
import sys
import tempfile
import threading
import time
import traceback
import types
from importlib import resources
from pathlib import Path

import numpy as np

from metaschedule.compiler.codegen import entry
from metaschedule.compiler.codegen.gpu import emulated, frame, host
from metaschedule.compiler.codegen.objects import assembly, object_code
from metaschedule.compiler.gpu import driver
from metaschedule.compiler.plan.nest import Storage
from metaschedule.compiler.runtime.arrays import aligned_empty
from metaschedule.compiler.runtime.loader import Library
from metaschedule.compiler.target import Target

DEVICE, MEMORY = 1 << 62, 1 << 30
INVALID_VALUE, OUT_OF_MEMORY, INVALID_CONTEXT, ILLEGAL_ADDRESS, NOT_IN_CAPTURE = 1, 2, 201, 700, 900
ATTRIBUTES = {13: 1980000, 16: 4, 36: 2619000, 37: 5120, 38: 50 << 20, 75: 9, 76: 0, 97: 227 << 10}
LONG, INT = ctypes.c_int64, ctypes.c_int32
HANDLER = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(LONG))


def environment(folder):
    native = resources.files("metaschedule.compiler.codegen.gpu").joinpath("driver.ll").read_text()
    names = {*driver.SIGNATURES, *re.findall(r'c"(cu\w+)', native)}
    given, passed = (", ".join(f"{kind}a{n}" for n in range(11)) for kind in ("long ", ""))
    lines = ["int (*handler)(const char *, long *);"] + [
        f'int {name}({given}) {{ long v[] = {{{passed}}}; return handler("{name}", v); }}'
        for name in names
    ]
    (folder / "cuda.c").write_text("\n".join(lines))
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-o", "libcuda.so.1", "cuda.c"], cwd=folder, check=True
    )
    (folder / "sitecustomize.py").write_text("import fake_cuda\nfake_cuda.attach()\n")
    paths = [folder, Path(__file__).parent, *filter(None, [os.environ.get("PYTHONPATH")])]
    return os.environ | {
        "FAKE_CUDA": str(folder),
        "LD_LIBRARY_PATH": str(folder),
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
    }


def attach():
    global gpu, handler
    gpu = Gpu()
    handler = HANDLER(gpu.handle)
    cell = ctypes.c_void_p.in_dll(ctypes.CDLL("libcuda.so.1"), "handler")
    cell.value = ctypes.cast(handler, ctypes.c_void_p).value
    sys.modules["cupy"] = cupy = types.ModuleType("cupy")
    cupy.ndarray, cupy.asarray, cupy.empty = Array, Array.of, lambda *a: Array.of(np.empty(*a))
    cupy.cuda = types.SimpleNamespace(Stream=Stream, get_current_stream=lambda: Stream.current[-1])
    module_text = frame.module_text

    def keep_for_the_emulator(functions):
        text = module_text(functions)
        ptx = assembly(text, Target("cuda -arch=sm_90"))
        file_of(ptx.encode()).write_bytes(pickle.dumps(compiled(functions)))
        return text

    frame.module_text = keep_for_the_emulator


def file_of(code):
    return Path(os.environ["FAKE_CUDA"], hashlib.sha256(code).hexdigest())


def compiled(functions):
    """Object code, and for each function: its threads, shared bytes, parameters and buffers."""
    lines, described = [host.runtime_text("fake", True), emulated.definitions(functions)], {}
    for each in functions:
        call = f"@gpu.launch(ptr null, ptr @{each.name}.record, i64 %grid, ptr %given, ptr %sizes)"
        head = f"i32 @{each.name}_run(i64 %grid, ptr %given, ptr %sizes)"
        lines.append(f"define {head} {{ %status = call i32 {call} ret i32 %status }}")
        keys, launch = list(each.parameters), each.launch
        pointers = [key is None or isinstance(key, Storage) for key in keys]
        buffers = [
            (launch.rooms.get(e), keys.index(e) if e in keys else None) for e in each.buffers
        ]
        described[each.name] = launch.threads, launch.shared_bytes, pointers, buffers
    return object_code("\n".join([*lines, entry._attributes(Target(), ())]), Target()), described


class Refused(Exception):
    pass


def require(condition, code=INVALID_VALUE):
    if not condition:
        raise Refused(code)


def put(address, value, kind=LONG):
    kind.from_address(address).value = value


class Gpu:
    """A method for each function. Work runs at once, unless its stream is being captured."""

    def __init__(self):
        self.memory, self.things, self.captures, self.allowed = {}, {}, {}, {}
        self.numbers, self.threads = itertools.count(0x100), threading.local()
        self.fault, self.streams_used, self.refusals = 0, [], []

    def handle(self, name, arguments):
        name = name.decode()
        try:
            if not re.match("cu(Init|Device|Driver|GetError|CtxP|MemPool)", name):
                require(getattr(self.threads, "depth", 0), INVALID_CONTEXT)
                require(not self.fault, self.fault)
            method = getattr(self, name)
            method(*arguments[: method.__code__.co_argcount - 1])
        except Refused as refusal:
            self.refusals.append(name)
            return refusal.args[0]
        except Exception:
            traceback.print_exc()
            return 999
        return 0

    def new(self, at, thing=None):
        self.things[number := next(self.numbers)] = thing
        put(at, number)

    def enqueue(self, stream, work):
        self.captures[stream].append(work) if stream in self.captures else work()

    def room(self, pointer):
        """The bytes from a device's address to the end of its allocation."""
        ends = [
            a + len(own) for a, own in list(self.memory.items()) if a <= pointer <= a + len(own)
        ]
        require(ends)
        return ends[0] - pointer

    def near(self, pointer, nbytes):
        require(not pointer & DEVICE or self.room(pointer) >= nbytes)
        return pointer & ~DEVICE

    def cuInit(self):
        require(os.environ.get("CUDA_VISIBLE_DEVICES") != "", 100)

    def cuDriverGetVersion(self, at):
        put(at, 12080, INT)

    def cuGetErrorName(self, code, at):
        self.name = ctypes.create_string_buffer(
            b"ILLEGAL_ADDRESS" if code & 0xFFFF == 700 else b"?"
        )
        put(at, ctypes.addressof(self.name))

    def cuDeviceGet(self, at):
        put(at, 0, INT)

    def cuDeviceGetAttribute(self, at, code):
        put(at, ATTRIBUTES[code & 0xFFFF], INT)

    def cuDeviceGetName(self, at):
        ctypes.memmove(at, b"NVIDIA Made Up\0", 15)

    def cuDeviceGetUuid_v2(self, at):
        put(at, int(os.environ.get("CUDA_VISIBLE_DEVICES", 0)))

    def cuDeviceTotalMem_v2(self, at):
        put(at, MEMORY)

    def cuMemPoolSetAttribute(self, pool):
        require(pool in self.things)

    def cuCtxPushCurrent_v2(self, context):
        require(context in self.things)
        self.threads.depth = getattr(self.threads, "depth", 0) + 1

    def cuCtxPopCurrent_v2(self):
        self.threads.depth -= 1

    def cuCtxSynchronize(self):
        require(not self.captures, NOT_IN_CAPTURE)

    def cuStreamSynchronize(self, stream):
        require(stream not in self.captures, NOT_IN_CAPTURE)

    def cuStreamCreate(self, at):
        self.new(at)

    cuEventCreate = cuDeviceGetDefaultMemPool = cuDevicePrimaryCtxRetain = cuStreamCreate

    def allocate(self, nbytes):
        require(nbytes)
        require(nbytes + sum(map(len, self.memory.values())) <= MEMORY, OUT_OF_MEMORY)
        own = aligned_empty((nbytes,), "uint8")
        own.fill(0x7B)
        self.memory[own.ctypes.data | DEVICE] = own
        return own

    def cuMemAlloc_v2(self, at, nbytes):
        put(at, self.allocate(nbytes).ctypes.data | DEVICE)

    cuMemAllocAsync = cuMemAlloc_v2

    def cuMemFree_v2(self, pointer):
        del self.memory[pointer]

    def cuMemFreeAsync(self, pointer, stream):
        if stream not in self.captures:
            del self.memory[pointer]

    def cuMemcpyAsync(self, to, source, nbytes, stream):
        ends = self.near(to, nbytes), self.near(source, nbytes)
        self.enqueue(stream, lambda: ctypes.memmove(*ends, nbytes))

    cuMemcpyDtoHAsync_v2 = cuMemcpyAsync

    def cuMemsetD8Async(self, to, value, count, stream):
        self.enqueue(stream, lambda: ctypes.memset(self.near(to, count), value & 0xFF, count))

    def cuMemsetD32Async(self, to, value, count, stream):
        require(to % 4 == 0 and value & 0xFFFFFFFF in (0, 0xFFFFFFFF))
        self.cuMemsetD8Async(to, value, 4 * count, stream)

    def cuLibraryLoadData(self, at, code):
        objects, described = pickle.loads(file_of(ctypes.string_at(code)).read_bytes())
        self.new(at, (Library(objects), described))

    def cuLibraryGetKernel(self, at, library, name):
        self.new(at, (library, ctypes.string_at(name).decode()))

    def cuKernelGetFunction(self, at, kernel):
        put(at, kernel)

    def cuFuncSetAttribute(self, function, attribute, value):
        require(attribute & 0xFFFF == 8)
        self.allowed[function] = value & 0xFFFFFFFF

    def cuLaunchKernel(self, function, gx, gy, gz, bx, by, bz, shared, stream, parameters, extra):
        gx, gy, gz, bx, by, bz, shared = (e & 0xFFFFFFFF for e in (gx, gy, gz, bx, by, bz, shared))
        owner, name = self.things[function]
        library, described = self.things[owner]
        threads, needed, pointers, buffers = described[name]
        require(gx and (gy, gz, bx, by, bz, shared, extra) == (1, 1, threads, 1, 1, needed, 0))
        require(shared <= self.allowed.get(function, 48 << 10))
        places = (LONG * len(pointers)).from_address(parameters)
        values = [LONG.from_address(each).value for each in places]
        sizes = [
            room if place is None else self.room(values[place]) if values[place] & DEVICE else 0
            for room, place in buffers
        ]
        require(all(values[place] % 16 == 0 for _, place in buffers if place is not None))
        cells = np.array([v & ~DEVICE if p else v for v, p in zip(values, pointers)], "int64")
        run = ctypes.CFUNCTYPE(INT, LONG, LONG, LONG)(library.addresses[f"{name}_run"])
        self.streams_used.append(stream)

        def work():
            given, limits = cells.ctypes.data + 8 * np.arange(len(cells)), np.array(sizes, "int64")
            if run(gx, given.ctypes.data, limits.ctypes.data):
                self.fault = ILLEGAL_ADDRESS

        self.enqueue(stream, work)

    def cuStreamBeginCapture_v2(self, stream):
        require(stream in self.things)
        self.captures[stream] = []

    def cuStreamEndCapture(self, stream, at):
        self.new(at, self.captures.pop(stream))

    def cuGraphInstantiateWithFlags(self, at, graph):
        self.new(at, self.things[graph])

    def cuGraphUpload(self, graph):
        require(graph in self.things)

    def cuGraphLaunch(self, graph):
        for work in self.things[graph]:
            work()

    def cuGraphDestroy(self, handle):
        del self.things[handle]

    cuGraphExecDestroy = cuLibraryUnload = cuGraphDestroy

    def cuEventRecord(self, event):
        self.things[event] = time.perf_counter()

    def cuEventElapsedTime(self, at, began, ended):
        put(at, 1e3 * (self.things[ended] - self.things[began]), ctypes.c_float)


class Stream:
    current = [types.SimpleNamespace(ptr=0)]  # noqa: RUF012

    def __init__(self, non_blocking=False):
        self.ptr = id(self)

    def __enter__(self):
        self.current.append(self)
        return self

    def __exit__(self, *_):
        self.current.pop()

    def synchronize(self):
        pass


class Array:
    """As much of CuPy's array as the tests use."""

    __module__ = "cupy._core"

    def __init__(self, values):
        self._values = values

    @staticmethod
    def of(values):
        own = gpu.allocate(max(values.nbytes, 1))[: values.nbytes].view(values.dtype)
        own[...] = values.ravel()
        return Array(own.reshape(values.shape))

    def get(self):
        return self._values.copy()

    def copy(self, order):
        return Array.of(self._values)

    def __getitem__(self, index):
        return Array(self._values[index])

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream):
        assert stream == (Stream.current[-1].ptr or 1)
        capsule = self._values.__dlpack__()
        pointer = ctypes.PYFUNCTYPE(LONG, ctypes.py_object, ctypes.c_char_p)(
            ("PyCapsule_GetPointer", ctypes.pythonapi)
        )(capsule, b"dltensor")
        LONG.from_address(pointer).value |= DEVICE
        return capsule


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as own:
        script = subprocess.run([sys.executable, *sys.argv[1:]], env=environment(Path(own)))
    sys.exit(script.returncode)
