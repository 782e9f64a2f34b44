"""This machine's CPU, as LLVM sees it."""

from __future__ import annotations

import functools
from typing import Any

from metaschedule.compiler.llvm import llvm
from metaschedule.core import host


@functools.cache
def cpu_name() -> str:
    return str(llvm().get_host_cpu_name())


@functools.cache
def features() -> frozenset[str]:
    return frozenset(name for name, present in llvm().get_host_cpu_features().items() if present)


def describe() -> dict[str, Any]:
    """The hardware and software that a kernel's time is recorded with."""
    from llvmlite import __version__

    found = host.describe()
    found["hardware"] |= {"cpu": found["hardware"]["cpu"] or cpu_name(), "mcpu": cpu_name()}
    release = ".".join(map(str, llvm().llvm_version_info))
    found["software"] |= {"llvm": release, "llvmlite": __version__}
    return found
