"""Stand-ins for the workloads, targets and candidates of other tuners. They are never compiled."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

from metaschedule.compiler.schedule.trace import (
    MAX_INSTRUCTIONS,
    Block,
    Factor,
    Instruction,
    Loop,
    Trace,
)
from metaschedule.compiler.space.candidate import Candidate
from metaschedule.core.digest import digest
from metaschedule.core.errors import FormatError, ScheduleError
from metaschedule.database.stored_trace import StoredTrace, as_tuples, plain_text, to_text

_HANDLE = re.compile(r"[blv][0-9]{1,9}")
_KIND = re.compile(r"[A-Z]\w*", re.ASCII)  # never that of one of our own instructions
_HANDLES = {kind.letter: kind for kind in (Block, Loop, Factor)}


@dataclass(frozen=True)
class ForeignWorkload:
    """A program known only by its identity in the log of `source`.

    `parameters` has the values of each tunable parameter, if the tuner's space is a grid.
    """

    key: str
    name: str = field(compare=False)
    family: str = field(compare=False)
    source: str = field(default="", compare=False)
    parameters: Mapping[str, tuple[Any, ...]] = field(
        default_factory=dict, compare=False, repr=False
    )

    def __post_init__(self) -> None:
        for name in ("key", "name", "family"):
            object.__setattr__(self, name, plain_text(getattr(self, name)))

    @property
    def size_names(self) -> tuple[str, ...]:
        return ()

    @property
    def tuning_sizes(self) -> dict[tuple[int, ...], float]:
        return {(): 1.0}

    def as_json(self) -> dict[str, Any]:
        names = {"foreign": self.source, "key": self.key, "name": self.name, "family": self.family}
        return names | {"parameters": [[k, list(v)] for k, v in self.parameters.items()]}

    @staticmethod
    def from_json(data: Any) -> ForeignWorkload:
        match data:
            case {"foreign": str(source), "key": str(key), "name": str(name), "family": str(kin)}:
                parameters = {str(k): as_tuples(list(v)) for k, v in data["parameters"]}
                return ForeignWorkload(key, name, kin, source, parameters)
        raise FormatError(f"not a foreign workload: {data!r:.100}")

    @functools.cached_property
    def _text(self) -> str:
        return to_text(self.as_json())

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class ForeignTarget:
    """A machine as another tuner's log describes it."""

    key: str

    def __post_init__(self) -> None:
        object.__setattr__(self, "key", plain_text(self.key))

    def as_json(self) -> dict[str, Any]:
        return {"foreign": self.key}

    def __str__(self) -> str:
        return self.key


class ForeignTrace(Trace):
    def apply(self, sch: Any, decisions: bool = True) -> NoReturn:
        raise ScheduleError("this trace comes from another tuner: it can be scored, but not built")


class ForeignCandidate(Candidate):
    """A schedule or a configuration of another tuner. Its trace can be read, but not applied."""

    plan: Any = None

    def __init__(
        self, workload: Any, target: Any, trace: StoredTrace, decisions: tuple[Any, ...], key: str
    ) -> None:
        self.workload, self.target, self.decisions, self.key = workload, target, decisions, key
        self.sizes = {}
        self._trace = self._stored = trace

    @property
    def trace(self) -> Trace:
        if not isinstance(self._trace, Trace):
            self._trace = ForeignTrace(self._stored().instructions)
        return self._trace

    def at(self, **sizes: int) -> Candidate:
        return self


def foreign_candidate(
    workload: ForeignWorkload,
    target: ForeignTarget,
    decisions: list[Any],
    steps: Sequence[Any] = (),
    samples: Sequence[Any] = (),
) -> ForeignCandidate:
    """A candidate from JSON data. `samples` pairs the index of a step with its decision."""
    trace = StoredTrace(to_text(steps), as_tuples(list(samples)), foreign_sketch).checked()
    key = digest([trace.sketch, samples, decisions])
    return ForeignCandidate(workload, target, trace, as_tuples(decisions), key)


@functools.lru_cache(maxsize=512)
def foreign_sketch(text: str) -> tuple[Instruction, ...]:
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
