"""TVM's Benchmark Performance Log Format 0.1: one JSON object a line, for any engine's timings."""

from __future__ import annotations

import json
import math
import os
import statistics
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from metaschedule.compiler.ir.arg_info import TensorInfo
from metaschedule.compiler.ir.workload import Workload
from metaschedule.compiler.target import Target
from metaschedule.core import host
from metaschedule.core.errors import ArgumentError, FormatError, suggest
from metaschedule.database import files

SCHEMA_VERSION = "0.1"

Entry = dict[str, Any]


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


def append(path: str | os.PathLike[str], entries: Iterable[Entry]) -> None:
    """Add entries to a log, which is made if it is missing."""
    check_appendable(path)
    text = "".join(json.dumps(each) + "\n" for each in entries).encode()
    with open(path, "ab+") as file:
        file.seek(max(file.tell() - 1, 0))
        file.write(text if file.read(1) in (b"", b"\n") else b"\n" + text)


def check_appendable(path: str | os.PathLike[str]) -> None:
    if os.path.isdir(path) or not os.path.isdir(os.path.dirname(path) or "."):
        raise ArgumentError(f"cannot write {os.fspath(path)!r}: name a file in an existing folder")
    if os.path.isfile(path) and os.path.getsize(path) and (not is_log(path) or files.is_gzip(path)):
        raise ArgumentError(f"{os.fspath(path)!r} is not a plain benchmark log. Name another file.")


def is_log(path: str | os.PathLike[str]) -> bool:
    """Whether the file begins as a benchmark log does."""
    if not os.path.isfile(path) or files.is_database(path):
        return False
    return any(isinstance(each, dict) and "runtime_ms_mean" in each for each in files.sample(path))


def read(path: str | os.PathLike[str]) -> list[Entry]:
    entries = []
    for number, line in files.lines(path):
        try:
            entries.append(_checked(files.parse(line)))
        except FormatError as error:
            raise FormatError(f"{os.fspath(path)}, line {number}: {error}") from None
    return entries


def _checked(data: Any) -> Entry:
    match data:
        case {
            "engine": str(),
            "workload": str(),
            "hardware": str(),
            "runtime_ms_mean": int() | float() as mean,
            "runtime_ms_std": int() | float() as deviation,
        } if 0 <= mean < 1e18 and 0 <= deviation < 1e18:
            if str(data.get("schema_version", SCHEMA_VERSION)) != SCHEMA_VERSION:
                raise FormatError(f"schema version {data['schema_version']!r:.20} is not 0.1")
            return dict(data)
    raise FormatError(
        "an entry needs the names engine, workload and hardware, "
        "and the numbers runtime_ms_mean and runtime_ms_std"
    )


def comparable(entries: Iterable[Entry]) -> list[list[Entry]]:
    """The entries in groups that share hardware and runtime. Rank only within a group."""
    groups: dict[str, list[Entry]] = {}
    for each in entries:
        setting = [each.get(name) for name in ("hardware", "hardware_config", "runtime_config")]
        groups.setdefault(json.dumps(setting, sort_keys=True), []).append(each)
    return list(groups.values())
