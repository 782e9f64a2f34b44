"""Give back memory that compiling a model has used, and that running it does not need."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import re
import weakref
from collections.abc import Sequence
from pathlib import Path

import numpy as np

# A mapping of the library that is not writable, and in which no page differs from the file's.
_CLEAN_LLVM = re.compile(
    r"^([0-9a-f]+)-([0-9a-f]+) r-.p .*/libllvmlite\.so\n(?:[A-Z].*\n)*?Anonymous: +0 kB\n"
    r"(?:[A-Z].*\n)*?Swap: +0 kB\n",
    re.MULTILINE,
)


def return_freed_pages() -> None:
    """glibc keeps the pages of dropped weights, as the packed ones lie above them in its heap."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(ctypes.c_size_t(0))


def return_pages_after(weights: Sequence[np.ndarray]) -> None:
    """Once all of these have been dropped, which the user does with the graph."""
    left = set(range(len(weights)))

    def forget(number: int) -> None:
        left.discard(number)
        if not left:
            return_freed_pages()

    for number, each in enumerate(weights):
        weakref.finalize(each, forget, number).atexit = False


def return_compiler_pages() -> None:
    """LLVM's code is as large as a small model. Linux maps it again from its file when it runs."""
    with contextlib.suppress(OSError):  # there is no /proc
        maps = Path("/proc/self/smaps").read_text(errors="replace")
        for first, last in _CLEAN_LLVM.findall(maps):
            start, end = int(first, 16), int(last, 16)
            span = ctypes.c_void_p(start), ctypes.c_size_t(end - start)
            ctypes.CDLL(None).madvise(*span, mmap.MADV_DONTNEED)
