"""What this machine is, as Linux reports it."""

from __future__ import annotations

import functools
import math
import os
import platform
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import numpy as np

from metaschedule.version import __version__

_CPUS = Path("/sys/devices/system/cpu")


def _read(path: Path) -> str:
    """A file of the kernel's, or nothing where a container or an architecture has none."""
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def cores() -> list[int]:
    return sorted(os.sched_getaffinity(0))


def usable_cores() -> int:
    """How many cores the process can keep busy: its affinity, capped by its cgroup's quota."""
    root = Path("/sys/fs/cgroup")
    own = root / _read(Path("/proc/self/cgroup")).rpartition("::")[2].lstrip("/")
    limits = [_read(folder / "cpu.max").split() for folder in (own, *own.parents)]
    limits.append([_read(root / "cpu" / f"cpu.cfs_{part}_us") for part in ("quota", "period")])
    quotas = [math.ceil(int(q[0]) / int(q[1])) for q in limits if q and q[0].isdigit()]
    return min([len(cores()), *quotas])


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
def cpu_name() -> str:
    return str(llvm.get_host_cpu_name())


@functools.cache
def features() -> frozenset[str]:
    return frozenset(name for name, present in llvm.get_host_cpu_features().items() if present)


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


def free_bytes() -> int:
    return int(_field("/proc/meminfo", "MemAvailable").split()[0]) * 1024


def describe() -> dict[str, Any]:
    """The hardware and software that a measurement is recorded with."""
    return {
        "hardware": {
            "cpu": _field("/proc/cpuinfo", "model name") or cpu_name(),
            "mcpu": cpu_name(),
            "arch": platform.machine(),
            "cores": os.cpu_count(),
            "core_kinds": sorted({core_kind(core) for core in cores()} - {""}),
            "cache_bytes": [size for _, size in sorted(cache_bytes(cores()[0]).items())],
            "memory_bytes": os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
        },
        "software": {
            "metaschedule": __version__,
            "llvm": ".".join(map(str, llvm.llvm_version_info)),
            "llvmlite": llvmlite.__version__,
            "numpy": np.__version__,
            "python": platform.python_version(),
            "os": f"{platform.system()} {platform.release()}",
        },
    }
