"""LLVM, loaded at its first use: reading records and making plans need none."""

from __future__ import annotations

import functools
from typing import Any

from metaschedule.core.fork_locks import fork_waits_for


@functools.cache
def llvm() -> Any:
    """The module `llvmlite.binding`, ready for every target."""
    from llvmlite import binding

    fork_waits_for(binding.ffi.lib._lock._lock)  # llvmlite holds it during every call
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    return binding
