"""TVM's Benchmark Performance Log Format 0.1: one JSON object a line, for any engine's timings."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from typing import Any

from metaschedule.core.errors import ArgumentError, FormatError
from metaschedule.database import files

SCHEMA_VERSION = "0.1"

Entry = dict[str, Any]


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
