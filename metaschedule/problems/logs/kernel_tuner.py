"""Kernel Tuner's cache files, and results in the T4 format: spaces of named parameters."""

from __future__ import annotations

import contextlib
import datetime
import io
import json
import re
from collections.abc import Callable, Container, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from metaschedule.core.digest import digest
from metaschedule.core.errors import FormatError
from metaschedule.core.record import Record
from metaschedule.core.stored import as_tuples
from metaschedule.database import files
from metaschedule.database.rows import MALFORMED, amount, is_finite_number
from metaschedule.problems.foreign import ForeignTarget, ForeignWorkload, foreign_candidate

SIGNATURE = re.compile(r'"(tune_params|tune_params_keys|cache|results)"\s*:')
_CLOSING = " \t},"
_FAILED_MILLISECONDS = 1e12  # early releases write 1e20 for a failure
_ROUNDING = 0.01  # a rate times its time is the same work for every entry, but for this
# The start of a cause, in either format. Any other is a crash.
_STATUSES = {
    "compil": "build_error",
    "constraints": "build_error",
    "invalid": "build_error",
    "timeout": "timeout",
    "correctness": "wrong_result",
}
_UNITS = {
    **dict.fromkeys(["seconds", "s"], 1.0),
    **dict.fromkeys(["milliseconds", "miliseconds", "ms"], 1e-3),  # the benchmark hub has one l
    **dict.fromkeys(["microseconds", "us", "µs", "μs"], 1e-6),
    **dict.fromkeys(["nanoseconds", "ns"], 1e-9),
}
# The numbers in an entry of a cache that are no metrics of the kernel.
_BOOKKEEPING = {
    "time", "compile_time", "benchmark_time", "verification_time", "strategy_time",
    "framework_time", "timestamp",
}  # fmt: skip


class Document(NamedTuple):
    """Numbered items, which are lines or entries as `unit` says, and what makes each a record."""

    unit: str
    items: Iterator[tuple[int, Any]]
    read: Callable[[Any], Record]


def open_document(path: Path) -> Document:
    text = files.whole(path)
    try:
        try:
            data = json.loads(text)
        except json.JSONDecodeError as error:
            if found := _unfinished_cache(text):
                return found
            raise FormatError(f"line {error.lineno} is not JSON ({error.msg})") from None
        match data:
            case {"cache": dict(entries)}:
                _require_time(data.get("objective"), entries.values())
                return Document("entry", enumerate(entries.values(), 1), _cache_reader(data))
            case {"results": list(results)}:
                return Document("entry", enumerate(results, 1), _t4_reader(data, path))
        raise FormatError('it has neither a "cache" object nor a "results" list')
    except MALFORMED as error:
        why = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise FormatError(f"cannot read {path} as a Kernel Tuner cache or T4 file: {why}") from None


def _unfinished_cache(text: str) -> Document | None:
    """Kernel Tuner adds an entry a line, and closes the brackets only when it ends by itself."""
    opening = re.search(r'"cache"\s*:\s*\{', text)
    if opening is None:
        return None
    head, body = text[: opening.end()], text[opening.end() :]
    try:
        data = json.loads(head + "}}")
    except json.JSONDecodeError:
        return None
    read, numbered = _cache_reader(data), enumerate(body.split("\n"), head.count("\n") + 1)
    _require_time(data.get("objective"), filter(None, map(_entry_of, io.StringIO(body))))

    def read_line(line: str) -> Record:
        if (entry := _entry_of(line)) is None:
            raise FormatError("not one whole entry of the cache")
        return read(entry)

    return Document("line", (pair for pair in numbered if pair[1].strip(_CLOSING)), read_line)


def _entry_of(line: str) -> Any:
    value = line.partition('":')[2].strip()
    with contextlib.suppress(json.JSONDecodeError, RecursionError):
        entry, end = json.JSONDecoder().raw_decode(value)
        if not value[end:].strip(_CLOSING):
            return entry
    return None


def _listed(objective: Any) -> list[str]:
    """Kernel Tuner 1.5 writes a list of names, where older caches have one name."""
    return [
        str(each) for each in (objective if isinstance(objective, list) else [objective]) if each
    ]


def _require_time(objective: Any, entries: Iterable[Any], time: str = "time") -> None:
    """Records are ranked by time. That is right for a rate too, such as GFLOP/s, and no other."""
    others = (each for each in _listed(objective) if each.lower() not in ("time", time.lower()))
    works: dict[str, list[float]] = {each: [] for each in others}
    for entry in entries if works else ():
        for name, found in works.items():
            with contextlib.suppress(*MALFORMED):
                found.append(amount(entry[name]) * amount(entry[time]))
    for name, found in works.items():
        if not (found and 0 < min(found) >= max(found) * (1 - _ROUNDING)):
            raise FormatError(
                f"its objective is {name!r:.60}, and records are ranked by time. "
                'To import the times all the same, change the objective to "time".'
            )


def _objectives_of(results: list[Any]) -> list[str]:
    stated = (each.get("objectives") for each in results if isinstance(each, dict))
    return list(dict.fromkeys(name for each in stated for name in _listed(each)))


def _measured(results: list[Any]) -> Iterator[dict[str, Any]]:
    for result in results:
        with contextlib.suppress(*MALFORMED):
            yield {each["name"]: each["value"] for each in result["measurements"]}


def _cache_reader(data: Any) -> Callable[[Any], Record]:
    names = data.get("tune_params_keys") or list(data["tune_params"])
    parameters = {str(name): as_tuples(list(data["tune_params"][name])) for name in names}
    kernel = str(data.get("kernel_name", "kernel"))
    key = digest(["kernel tuner", kernel, data.get("problem_size"), list(parameters.items())])
    workload = _space(key, kernel, "Kernel Tuner", parameters)
    target = ForeignTarget(str(data.get("device_name", "unknown")))
    outcomes = ("__error__", *_listed(data.get("objective")), "time")

    def read(entry: Any) -> Record:
        record = Record(foreign_candidate(workload, target, [entry[name] for name in parameters]))
        record.phases = {
            "build": 1e-3 * amount(entry.get("compile_time", 0)),
            "run": 1e-3 * amount(entry.get("benchmark_time", 0)),
        }
        record.timestamp = _timestamp(entry.get("timestamp"))
        causes = [entry[name] for name in outcomes if isinstance(entry.get(name), str)]
        if causes or (entry["time"] or 0) >= _FAILED_MILLISECONDS:
            return _failed(record, causes[0] if causes else "failed")
        record.metrics = _numbers(entry, {*parameters, *_BOOKKEEPING})
        repeats = [1e-3 * amount(each) for each in entry.get("times") or []]
        return _timed(record, repeats, 1e-3 * amount(entry["time"]))

    return read


def _numbers(values: dict[str, Any], but: Container[str]) -> dict[str, float]:
    return {k: float(v) for k, v in values.items() if k not in but and is_finite_number(v)}


def _time_of(results: list[Any]) -> tuple[str, Any]:
    """The name and unit of the measurement that is the time: "time", or an objective in seconds."""
    units: dict[str, Any] = {}
    for result in results:
        with contextlib.suppress(*MALFORMED):
            for each in result["measurements"]:
                units[str(each["name"])] = units.get(str(each["name"])) or each.get("unit")
    named = [name for name in units if name.lower() == "time"]
    named += [name for name in _objectives_of(results) if str(units.get(name)).lower() in _UNITS]
    return (named[0], units[named[0]]) if named else ("time", None)


def _seconds_in(unit: Any) -> float:
    if str(unit).lower() not in _UNITS:
        raise FormatError(f"its time unit {unit!r:.40} is none of {', '.join(_UNITS)}")
    return _UNITS[unit.lower()]


def _t4_reader(data: Any, path: Path) -> Callable[[Any], Record]:
    if str(data.get("schema_version", "1")).split(".")[0] != "1":
        raise FormatError(f"it has T4 version {data['schema_version']!r:.20}, not 1")
    # A measurement may state its unit, and the metadata that of `times`. Each serves for the other.
    time, time_unit = _time_of(data["results"])
    file_unit = (data.get("metadata") or {}).get("timeunit")
    usual_unit = file_unit or time_unit or "milliseconds"
    _seconds_in(usual_unit)  # an unknown one is a fault of the file, and not of each result
    _require_time(_objectives_of(data["results"]), _measured(data["results"]), time)
    values: dict[str, dict[Any, None]] = {}
    first = None
    for result in data["results"]:
        with contextlib.suppress(*MALFORMED):
            configuration = {name: as_tuples(v) for name, v in result["configuration"].items()}
            values = values or {name: {} for name in configuration}
            first = first or [configuration, result["times"], _timestamp(result.get("timestamp"))]
            for name, seen in values.items():
                seen[configuration[name]] = None
    # The format names neither kernel nor device, so the first result stands for both.
    key = digest(["t4", first, list(values)])
    parameters = {name: tuple(seen) for name, seen in values.items()}
    workload = _space(key, path.name.partition(".")[0], "T4", parameters)
    target = ForeignTarget(f"unnamed device {key[:8]}")

    def read(result: Any) -> Record:
        taken = [result["configuration"][name] for name in parameters]
        record, times = Record(foreign_candidate(workload, target, taken)), result["times"]
        measured = {each["name"]: each for each in result.get("measurements") or []}
        unit = measured.get(time, {}).get("unit") or usual_unit
        scale = _seconds_in(file_unit or unit)
        repeats = [scale * amount(each) for each in times.get("runtimes") or []]
        building = times.get("compilation", times.get("compilation_time", 0))
        record.phases = {"build": scale * amount(building), "run": amount(sum(repeats))}
        record.timestamp = _timestamp(result.get("timestamp"))
        if result["invalidity"] != "correct":
            return _failed(record, str(result["invalidity"]))
        if result.get("correctness") == 0:
            return _failed(record, "correctness")
        record.metrics = _numbers({str(k): v.get("value") for k, v in measured.items()}, {time})
        if time in measured:
            return _timed(record, repeats, _seconds_in(unit) * amount(measured[time]["value"]))
        if not repeats:
            raise FormatError("it is correct, but has no time")
        return _timed(record, repeats, sum(repeats) / len(repeats))

    return read


def _space(key: str, name: str, source: str, parameters: dict[str, Any]) -> ForeignWorkload:
    if not parameters:
        raise FormatError("it has no tunable parameters")
    return ForeignWorkload(key, name, name, source, parameters)


def _failed(record: Record, cause: str) -> Record:
    known = (status for start, status in _STATUSES.items() if cause.lower().startswith(start))
    record.status, record.error = next(known, "crash"), cause
    return record


def _timed(record: Record, repeats: list[float], seconds: float) -> Record:
    """The tuner's own figure comes last and is final, so that `seconds` is the published time."""
    record.timings = {(): (*repeats, seconds)}
    record.final = 1
    return record


def _timestamp(text: Any) -> float:
    """Without a zone it is taken as UTC, so that a file gives the same records everywhere."""
    try:
        moment = datetime.datetime.fromisoformat(text.removesuffix(" UTC"))
    except (AttributeError, ValueError):
        return 0.0
    return max(moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp(), 0.0)
