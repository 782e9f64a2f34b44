"""A kernel's times as an entry of TVM's Benchmark Performance Log Format 0.1."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Mapping, Sequence
from typing import Any

from metaschedule.compiler.ir.arg_info import TensorInfo
from metaschedule.compiler.ir.workload import Workload
from metaschedule.compiler.target import Target
from metaschedule.core import host
from metaschedule.core.errors import ArgumentError, suggest
from metaschedule.database.benchmark_log import SCHEMA_VERSION, Entry


def entry(
    engine: str,
    workload: Workload | str,
    seconds: Sequence[float],
    *,
    engine_version: str = "",
    sizes: Mapping[str, int] | None = None,
    target: Target | None = None,
    threads: int | None = None,
    pinned_cores: Sequence[int] | None = None,
    **fields: Mapping[str, Any],
) -> Entry:
    """The entry for raw times taken on this machine, with `threads` or else all usable cores.

    Each of `fields`, such as `engine_config` or `metadata`, adds to what is filled in here.
    """
    times = [1e3 * float(each) for each in seconds]
    if not times or not all(0 <= each < math.inf for each in times):
        raise ArgumentError(f"a benchmark entry needs finite times, not {list(seconds)!r:.60}")
    machine, mean = (target or Target())._describe(), statistics.fmean(times)
    found: Entry = {
        "engine": engine,
        "workload": workload if isinstance(workload, str) else workload.name,
        "hardware": machine["hardware"].get("gpu") or machine["hardware"]["cpu"],
        "runtime_ms_mean": mean,
        "runtime_ms_std": statistics.stdev(times) if len(times) > 1 else 0.0,
        "schema_version": SCHEMA_VERSION,
        "timestamp": time.time(),
        "engine_version": engine_version,
        "engine_config": {},
        "workload_args": {"sizes": dict(sizes)} if sizes else {},
        "workload_metadata": {},
        "compilation_config": {},
        "software_config": machine["software"],
        "hardware_config": machine["hardware"],
        "runtime_config": {
            "num_cpu_threads": threads or host.usable_cores(),
            "pinned_cores": list(pinned_cores) if pinned_cores else None,
        },
        "execution_config": {"repeat": len(times)},
        "metrics": {"runtime_ms_median": statistics.median(times), "runtime_ms_min": min(times)},
        "runtime_raw": [{"runtime_ms": each} for each in times],
    }
    if isinstance(workload, Workload):
        _describe(found, workload, sizes or {})
    sections = [name for name, value in found.items() if isinstance(value, dict)] + ["metadata"]
    for name, values in fields.items():
        if name not in sections:
            raise ArgumentError(f"an entry has no section {name!r}. {suggest(name, sections)}")
        found[name] = {**found.get(name, {}), **values}
    return found


def _describe(found: Entry, workload: Workload, sizes: Mapping[str, int]) -> None:
    flops = workload.flops(**sizes)
    found["workload_args"]["args_info"] = [
        ["TENSOR", info.dtype, list(info.shape_at(sizes))]
        if isinstance(info, TensorInfo)
        else info.as_json()
        for info in workload.args_info
    ]
    found["workload_metadata"] = {"key": workload.key, "flops": flops}
    if found["runtime_ms_mean"]:
        found["metrics"]["gflops"] = flops / found["runtime_ms_mean"] / 1e6
