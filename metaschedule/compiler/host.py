"""This machine's CPU, as LLVM sees it. LLVM is loaded at the first question, not at import."""

from __future__ import annotations

import functools
from typing import Any

from metaschedule.core import host


@functools.cache
def cpu_name() -> str:
    from llvmlite import binding

    return str(binding.get_host_cpu_name())


@functools.cache
def features() -> frozenset[str]:
    from llvmlite import binding

    return frozenset(name for name, present in binding.get_host_cpu_features().items() if present)


def describe() -> dict[str, Any]:
    """The hardware and software that a kernel's time is recorded with."""
    from llvmlite import __version__, binding

    found = host.describe()
    found["hardware"] |= {"cpu": found["hardware"]["cpu"] or cpu_name(), "mcpu": cpu_name()}
    llvm = ".".join(map(str, binding.llvm_version_info))
    found["software"] |= {"llvm": llvm, "llvmlite": __version__}
    return found
