"""A time limit for one run of a kernel, which costs no new process. It takes over SIGALRM."""

from __future__ import annotations

import ctypes
import functools
import signal
import time
from importlib import resources

from metaschedule.compiler.codegen.objects import object_code
from metaschedule.compiler.runtime.loader import Library
from metaschedule.compiler.target import Target

_POINTER, _LONG = ctypes.c_void_p, ctypes.c_int64
_NEVER = 2**63 - 1
_RESTART, _NO_DEFER = 0x10000000, 0x40000000  # a handler that jumps never unblocks its signal


class _State(ctypes.Structure):
    _fields_ = (("kernel", _POINTER), ("session", _POINTER), ("deadline", _LONG), ("passed", _LONG))


class _Action(ctypes.Structure):
    """The C library's `struct sigaction`."""

    _fields_ = (
        ("handler", _POINTER), ("mask", _LONG * 16), ("flags", ctypes.c_int), ("unused", _POINTER),
    )  # fmt: skip


class Watchdog:
    """Call what `around` gives in place of the kernel, between `start` and `stop`."""

    def __init__(self) -> None:
        text = resources.files(__package__).joinpath("watchdog.ll").read_text()
        self._library = Library(object_code(text, Target()))
        self._state = _State.from_address(self._library.addresses["watchdog"])
        action = _Action(self._library.addresses["watchdog_handler"], flags=_RESTART | _NO_DEFER)
        ctypes.CDLL(None).sigaction(signal.SIGALRM, ctypes.byref(action), None)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])

    def around(self, kernel: int) -> int:
        self._state.kernel = kernel
        return self._library.addresses["watchdog_entry"]

    def start(self, seconds: float) -> None:
        self._state.deadline = time.monotonic_ns() + int(seconds * 1e9)
        self._state.passed = 0
        signal.setitimer(signal.ITIMER_REAL, seconds)

    def stop(self) -> bool:
        """Whether the time ran out. The kernel's outputs then mean nothing."""
        self._state.deadline = _NEVER
        signal.setitimer(signal.ITIMER_REAL, 0)
        return bool(self._state.passed)


@functools.cache
def watchdog() -> Watchdog:
    return Watchdog()
