"""What this machine is, as Linux reports it. Elsewhere, only what Python itself can tell."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib.metadata
import math
import os
import platform
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from metaschedule.core import affinity
from metaschedule.version import __version__

_CPUS = Path("/sys/devices/system/cpu")
_SELF = Path("/proc/self")
_MOUNT = re.compile(
    r"^(?:\S+ ){3}(?P<root>\S+) (?P<folder>\S+) .* - cgroup(?P<version>2?) \S+ (?P<options>\S+)$",
    re.MULTILINE,
)
# Of cgroups 2 and 1: the limit, the usage, and what marks the counts that include subgroups.
_MEMORY_FILES = (
    ("memory.max", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)
_MEMFD_CREATE, _CLOEXEC = {"x86_64": 319, "aarch64": 279}, 1


def _read(path: Path) -> str:
    """A file of the kernel's, or nothing where a container or an architecture has none."""
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def cores() -> list[int]:
    """The numbers of the cores that the calling thread may run on."""
    return sorted(affinity.reclaim())


def usable_cores() -> int:
    """How many cores the process can keep busy: its affinity, capped by its cgroups' quotas."""
    count = len(cores())
    for group in _groups("cpu"):
        both = _read(group / "cpu.max").split()
        quota, period = both or [_read(group / f"cpu.cfs_{n}_us") for n in ("quota", "period")]
        if quota.isdigit():
            count = min(count, math.ceil(int(quota) / int(period)))
    return count


def _groups(controller: str) -> Iterator[Path]:
    """The folders of our cgroup and its ancestors, in version 1 and 2, as far as they show."""
    memberships = [line.split(":", 2) for line in _read(_SELF / "cgroup").splitlines()]
    for mount in _MOUNT.finditer(_read(_SELF / "mountinfo")):
        name = "" if mount["version"] else controller
        for _, names, path in memberships:
            if name in names.split(",") and name in ("", *mount["options"].split(",")):
                # A container often has only its own group mounted, under the host's name for it.
                own, root = Path(path), mount["root"]
                inner = own.relative_to(root) if own.is_relative_to(root) else Path()
                yield from (mount["folder"] / each for each in (inner, *inner.parents))


@functools.cache
def core_kind(core: int) -> str:
    """What tells a big core from a little one: Arm's part number, or Intel's two families."""
    if identity := _read(_CPUS / f"cpu{core}/regs/identification/midr_el1"):
        return f"part-{int(identity, 16) >> 4 & 0xFFF:x}"
    for family in ("core", "atom"):
        for span in filter(None, _read(Path(f"/sys/devices/cpu_{family}/cpus")).split(",")):
            if int(span.split("-")[0]) <= core <= int(span.split("-")[-1]):
                return family
    return ""


def used_core_kinds() -> str:
    """The kinds of the cores in use, or nothing on a machine whose cores are all alike."""
    if len({core_kind(core) for core in range(os.cpu_count() or 1)}) == 1:
        return ""
    return "+".join(sorted({core_kind(core) for core in cores()}))


@functools.cache
def cache_bytes(core: int) -> dict[int, int]:
    """The size of each level of data cache."""
    return {
        int(_read(folder / "level")): int(_read(folder / "size").rstrip("K")) * 1024
        for folder in (_CPUS / f"cpu{core}/cache").glob("index*")
        if _read(folder / "type") != "Instruction" and _read(folder / "size")
    }


def _field(file: str, key: str) -> str:
    lines = _read(Path(file)).splitlines()
    return next((line.partition(":")[2].strip() for line in lines if line.startswith(key)), "")


def _memory_bytes(key: str) -> int | None:
    kibibytes = _field("/proc/meminfo", key).removesuffix(" kB")
    return int(kibibytes) * 1024 if kibibytes else None


def free_bytes() -> int:
    """What we can still allocate, within the machine's memory and our cgroups' limits."""
    if (free := _memory_bytes("MemAvailable")) is None:
        return sys.maxsize
    for group in _groups("memory"):
        for limit_file, usage_file, prefix in _MEMORY_FILES:
            if (limit := _read(group / limit_file)).isdigit():
                counts = dict(map(str.split, _read(group / "memory.stat").splitlines()))
                # Cached files count as used, but give way.
                names = f"{prefix}active_file", f"{prefix}inactive_file"
                cached = sum(int(counts.get(name, 0)) for name in names)
                free = min(free, int(limit) - int(_read(group / usage_file) or 0) + cached)
    return max(free, 0)


def memory_file(name: str) -> int:
    """The descriptor of a new file in memory, which needs no folder to write or execute in.

    Pythons that are built against an old C library, as conda-forge's are, lack `os.memfd_create`.
    Other systems than Linux get a temporary file.
    """
    if platform.system() != "Linux" or platform.machine() not in _MEMFD_CREATE:
        with tempfile.TemporaryFile() as file:
            return os.dup(file.fileno())
    number = ctypes.c_long(_MEMFD_CREATE[platform.machine()])
    descriptor: int = ctypes.CDLL(None, use_errno=True).syscall(number, name.encode(), _CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


def describe() -> dict[str, Any]:
    """The hardware and software that a measurement is recorded with."""
    return {
        "hardware": {
            "cpu": _field("/proc/cpuinfo", "model name") or platform.processor(),
            "arch": platform.machine(),
            "cores": os.cpu_count(),
            "core_kinds": sorted({core_kind(core) for core in cores()} - {""}),
            "cache_bytes": [size for _, size in sorted(cache_bytes(cores()[0]).items())],
            "memory_bytes": _memory_bytes("MemTotal"),
        },
        "software": {
            "metaschedule": __version__,
            "numpy": np.__version__,
            "python": platform.python_version(),
            "os": f"{platform.system()} {platform.release()}",
        },
    }


@functools.cache
def library_versions() -> dict[str, str]:
    """Of those installed libraries that decide a search's or a model's results."""
    found = {}
    for name in ("llvmlite", "scikit-learn", "scipy", "torch", "xgboost-cpu"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[name] = importlib.metadata.version(name)
    return found
