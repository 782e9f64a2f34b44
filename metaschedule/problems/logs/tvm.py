"""The records of TVM's two tuners: MetaSchedule, and Ansor, whose format TenSet's logs have."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from metaschedule.core.digest import digest
from metaschedule.core.errors import FormatError
from metaschedule.core.record import Record
from metaschedule.database import files
from metaschedule.database.rows import amount
from metaschedule.problems.foreign import ForeignTarget, ForeignWorkload, foreign_candidate

RECORDS, WORKLOADS = "tuning_record", "workload"
_FAILED_SECONDS = 1e9  # both tuners write 1e10 for a failure
_ANSOR_ERRORS = {
    1: ("build_error", "InstantiationError"),
    2: ("build_error", "CompileHostError"),
    3: ("build_error", "CompileDeviceError"),
    4: ("crash", "RuntimeDeviceError"),
    5: ("wrong_result", "WrongAnswerError"),
    6: ("build_error", "BuildTimeoutError"),
    7: ("timeout", "RunTimeoutError"),
}


def companion(path: Path, own: str, other: str) -> Path:
    """The other file of a MetaSchedule database: the name that has `other` in place of `own`."""
    name = re.sub(rf"(?i){own}(?!.*{own})", other, path.name)
    name = f"database_{other}.json" if name == path.name else name
    plain = path.with_name(name.removesuffix(".gz"))
    for each in (path.with_name(name), plain, plain.with_name(f"{plain.name}.gz")):
        if each != path and each.is_file():
            return each
    raise FormatError(f"{path} is half of a TVM MetaSchedule database. Put {name} beside it.")


class MetaScheduleReader:
    """Called with each line of the records file at `path`."""

    def __init__(self, path: Path) -> None:
        self._file = companion(path, RECORDS, WORKLOADS)
        self._keys = [_workload_key(line) for _, line in files.lines(self._file)]
        if not any(self._keys):
            files.start(self._file)  # raises if the cause is its encoding
        self._workloads: dict[int, ForeignWorkload] = {}

    def __call__(self, line: str) -> Record:
        match files.parse(line):
            case [int(index), [[list(steps), list(decisions)], times, target, *arguments]]:
                pass
            case _:
                raise FormatError("not a record of TVM MetaSchedule")
        key = self._keys[index] if 0 <= index < len(self._keys) else None
        if key is None:
            raise FormatError(f"its workload, number {index} of {self._file.name}, is unreadable")
        steps = [[kind.replace("SBlock", "Block"), *rest] for kind, *rest in steps]
        if index not in self._workloads:
            family = _main_block(steps)
            name = _name(family, [info[2:] for info in (arguments and arguments[0]) or []][:1])
            self._workloads[index] = ForeignWorkload(key, name, family, "TVM MetaSchedule")
        taken = [value for _, value in decisions]
        workload, goal = self._workloads[index], _target(target)
        candidate = foreign_candidate(workload, goal, taken, steps, decisions)
        seconds = () if times is None else tuple(map(amount, times))
        if not seconds:
            return Record(candidate, "crash", error="TVM has no times for it")
        if max(seconds) >= _FAILED_SECONDS:
            return Record(candidate, "crash", error="it failed in TVM, which does not say why")
        return Record(candidate, timings={(): seconds})


def _workload_key(line: str) -> str | None:
    try:
        data = files.parse(line)
    except FormatError:
        return None
    return digest(["metaschedule", data]) if is_workload(data) else None


def is_workload(data: Any) -> bool:
    return isinstance(data, list) and [type(each) for each in data] == [str, str]


def _main_block(steps: list[Any]) -> str:
    """The name of the block that is tiled, or else of the last one that the trace begins with."""
    names: dict[str, str] = {}
    for kind, inputs, attrs, outputs in steps:
        if kind == "EnterPostproc":
            break
        if kind == "GetBlock" and attrs[0] != "root":
            names[outputs[0]] = str(attrs[0])
        elif attrs == ["meta_schedule.tiling_structure"] and inputs[0] in names:
            return names[inputs[0]]
    return [*names.values()][-1] if names else "main"


def _target(data: Any) -> ForeignTarget:
    if not isinstance(data, dict):
        return ForeignTarget("unknown" if data is None else str(data))
    flags = [
        f"-{name}={','.join(map(str, value)) if isinstance(value, list) else value}"
        for name, value in sorted(data.items())
        if name not in ("kind", "host") and value != ""
    ]
    return ForeignTarget(" ".join([str(data.get("kind", "unknown")), *flags]))


def ansor_record(line: str) -> Record:
    match files.parse(line):
        case {
            "i": [[str(key), str(target), *details], [_, list(steps)]],
            "r": [list(times), int(code), spent, timestamp],
        }:
            pass
        case _:
            raise FormatError("not a record of Ansor")
    cores = f" -num-cores={details[0][0]}" if details and details[0] else ""
    candidate = foreign_candidate(
        _ansor_workload(key),
        ForeignTarget(target.strip() + cores),
        [step[4] for step in steps if step[0] == "SP"],
        [[kind, fields, [], []] for kind, *fields in steps],
    )
    record = Record(candidate, phases={"run": amount(spent)}, timestamp=amount(timestamp))
    seconds = tuple(map(amount, times))
    if code or not seconds or max(seconds) >= _FAILED_SECONDS:
        record.status, record.error = _ANSOR_ERRORS.get(code, ("crash", "UnknownError"))
    else:
        record.timings = {(): seconds}
    return record


@functools.lru_cache(maxsize=1024)
def _ansor_workload(text: str) -> ForeignWorkload:
    """The key is JSON: a function's name or a graph's hash, then its arguments."""
    try:
        function, *arguments = json.loads(text) if text.startswith("[") else [text]
    except ValueError:
        raise FormatError(f"not a workload key: {text!r:.100}") from None
    family = str(function)
    name = _name(family[:8] if re.fullmatch(r"[0-9a-f]{32}", family) else family, arguments)
    return ForeignWorkload(digest(["ansor", function, arguments]), name, family, "Ansor")


def _name(family: str, arguments: list[Any]) -> str:
    """Such as conv2d_1x3x224x224: a list of sizes says more than any name in these logs."""
    first = next((each for each in arguments if isinstance(each, list)), arguments)
    return f"{family}_{'x'.join(map(str, _sizes(first)))}".rstrip("_")[:80]


def _sizes(data: Any) -> Iterator[int]:
    if isinstance(data, list):
        for each in data:
            yield from _sizes(each)
    elif isinstance(data, int):
        yield data
