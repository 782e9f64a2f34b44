"""Call and time an entry point whose `pool` is a CUDA stream."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import threading
from collections.abc import Callable, Iterator

from metaschedule.compiler.gpu import driver
from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.workload import Workload
from metaschedule.compiler.runtime.kernel import failure
from metaschedule.compiler.runtime.loader import Library

_ENTRY = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_char_p)
_NON_BLOCKING = 1
_RELAXED = 2  # a capture that leaves other calls of the driver alone
_MOST_CAPTURED = 200
_timing = threading.Lock()


def run(workload: Workload, entry: int, slots: bytes, stream: int = 0) -> None:
    """Start the work, without waiting for it."""
    with driver.context():
        if status := _ENTRY(entry)(stream, slots):
            raise failure(workload, status)


def time(workload: Workload, entry: int, slots: bytes, number: int) -> float:
    """The mean seconds of calls that follow each other on the GPU, with its caches warm.

    The entry point must have run before. In a graph, launches do not wait for the host.
    """
    # A call that checks its indices waits for the answer, which a CUDA graph cannot do.
    waits = any(nodes.can_fail(stage.body) for stage in workload._checked.stages)
    with _timing, driver.context():
        stream, began, ended = _tools()
        driver.call("cuStreamSynchronize", 0)
        count = min(number, _MOST_CAPTURED)
        turns = -(-number // count)

        def calls() -> None:
            for _ in range(count):
                run(workload, entry, slots, stream)

        with contextlib.nullcontext(calls) if waits else _captured(calls, stream) as batch:
            if count > 1:  # the GPU is then busy while the host starts the next
                batch()
            driver.call("cuEventRecord", began, stream)
            for _ in range(turns):
                batch()
            driver.call("cuEventRecord", ended, stream)
            driver.call("cuStreamSynchronize", stream)
        milliseconds: float = driver.call("cuEventElapsedTime", began, ended)
        return max(milliseconds * 1e-3 / (count * turns), 1e-9)


@functools.cache
def _tools() -> tuple[int, int, int]:
    """A stream whose capture leaves the default one free for other threads, and two events."""
    stream = driver.call("cuStreamCreate", _NON_BLOCKING)
    return stream, driver.call("cuEventCreate", 0), driver.call("cuEventCreate", 0)


@contextlib.contextmanager
def _captured(calls: Callable[[], None], stream: int) -> Iterator[Callable[[], None]]:
    with contextlib.ExitStack() as stack:
        with driver.capturing:
            driver.call("cuStreamBeginCapture_v2", stream, _RELAXED)
            try:
                calls()
            finally:
                graph = driver.call("cuStreamEndCapture", stream)
                stack.callback(driver.call, "cuGraphDestroy", graph)
        ready = driver.call("cuGraphInstantiateWithFlags", graph, 0)
        stack.callback(driver.call, "cuGraphExecDestroy", ready)
        driver.call("cuGraphUpload", ready, stream)
        yield functools.partial(driver.call, "cuGraphLaunch", ready, stream)


def unload_with(library: Library, symbol: str) -> None:
    """Have the GPU's code leave with the host's."""
    library.on_close.callback(_unload, library.addresses[f"{symbol}_library"])


def _unload(cell: int) -> None:
    if handle := ctypes.c_void_p.from_address(cell).value:
        driver.release_later("cuLibraryUnload", handle)
