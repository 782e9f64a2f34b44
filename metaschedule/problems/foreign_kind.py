"""How the records of other tuners are read back. Their traces can be scored, but not applied."""

from __future__ import annotations

import functools
import json
import re
from typing import Any, NoReturn

from metaschedule.compiler.schedule.trace import (
    MAX_INSTRUCTIONS,
    Block,
    Factor,
    Instruction,
    Loop,
    Trace,
)
from metaschedule.core.candidate import Candidate
from metaschedule.core.errors import FormatError, ScheduleError
from metaschedule.core.runtime import Runtime
from metaschedule.core.stored import StoredTrace, as_tuples
from metaschedule.core.tunable import FOREIGN, KINDS, Kind
from metaschedule.problems.foreign import ForeignTarget, ForeignWorkload

_HANDLE = re.compile(r"[blv][0-9]{1,9}")
_KIND = re.compile(r"[A-Z]\w*", re.ASCII)  # never that of one of our own instructions
_HANDLES = {kind.letter: kind for kind in (Block, Loop, Factor)}


class ForeignTrace(Trace):
    def apply(self, sch: Any, decisions: bool = True) -> NoReturn:
        raise ScheduleError("this trace comes from another tuner: it can be scored, but not built")


class ForeignKind(Kind):
    def read_workload(self, data: Any) -> ForeignWorkload:
        return ForeignWorkload.from_json(data)

    def read_target(self, data: Any) -> ForeignTarget:
        if not isinstance(data["foreign"], str):
            raise FormatError(f"not a stored target: {data!r:.100}")
        return ForeignTarget(data["foreign"])

    def target(self, spec: Any, runtime: Runtime | None = None) -> ForeignTarget:
        return spec if isinstance(spec, ForeignTarget) else ForeignTarget(str(spec))

    def read_trace(self, stored: StoredTrace) -> Trace:
        return ForeignTrace(stored.filled(_instructions(stored.sketch)))

    def write_trace(self, trace: Trace) -> NoReturn:
        raise FormatError("only a tensor program's candidate can be made from a trace")

    def configuration(self, candidate: Candidate) -> dict[str, Any]:
        if candidate.workload.parameters:
            found: dict[str, Any] = {}
            for name, value in zip(candidate.workload.parameters, candidate.decisions):
                if not candidate.workload._imported and name.endswith("]"):  # of a permutation
                    name = name.rpartition("[")[0]
                    value = (*found.get(name, ()), value)
                found[name] = value
            return found
        steps = enumerate(candidate.trace.instructions)
        return {f"{e.kind}#{place}": e.decision for place, e in steps if e.decision is not None}


KINDS[FOREIGN] = ForeignKind()


@functools.lru_cache(maxsize=512)
def _instructions(text: str) -> tuple[Instruction, ...]:
    """Read `[[kind, inputs, attrs, outputs], ...]`, the form of TVM's traces."""
    rows = json.loads(text)
    if not isinstance(rows, list) or len(rows) > MAX_INSTRUCTIONS:
        raise FormatError(f"not a trace of at most {MAX_INSTRUCTIONS} instructions")
    return tuple(map(_instruction, rows))


def _instruction(row: Any) -> Instruction:
    match row:
        case [str(kind), list(inputs), list(attrs), list(outputs)] if _KIND.fullmatch(kind):
            named = {f"arg{place}": as_tuples(value) for place, value in enumerate(attrs)}
            return Instruction(kind, _operands(inputs), named, _operands(outputs))
    raise FormatError(f"not an instruction: {row!r:.100}")


def _operands(values: list[Any]) -> tuple[Any, ...]:
    return tuple(
        _HANDLES[each[0]](int(each[1:]))
        if isinstance(each, str) and _HANDLE.fullmatch(each)
        else as_tuples(each)
        for each in values
    )
