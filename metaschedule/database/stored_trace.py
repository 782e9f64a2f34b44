"""A trace as it is stored: a sketch that many records share, and the values that fill it in."""

from __future__ import annotations

import functools
import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from metaschedule.compiler.schedule.kinds import is_sampler
from metaschedule.compiler.schedule.trace import Instruction, Trace
from metaschedule.core.errors import FormatError

_MAX_DEPTH = 8

to_text = json.JSONEncoder(separators=(",", ":")).encode


def plain_text(value: Any) -> str:
    """Text that SQLite can hold: JSON and file names can also spell half of a surrogate pair."""
    return str.encode(value, errors="replace").decode()


def as_tuples(data: Any, depth: int = 0) -> Any:
    """JSON data as a hashable value. An object becomes its text."""
    if isinstance(data, list) and depth < _MAX_DEPTH:
        values = []
        for each in data:
            values.append(each if type(each) is int else as_tuples(each, depth + 1))
        return tuple(values)
    if isinstance(data, str | int | None) or (isinstance(data, float) and math.isfinite(data)):
        return data
    if isinstance(data, dict):
        return json.dumps(data, sort_keys=True)
    raise FormatError(f"not a value of a trace: {data!r:.60}")


@functools.lru_cache(maxsize=512)
def own_sketch(text: str) -> tuple[Instruction, ...]:
    return Trace.from_json(json.loads(text)).instructions


@dataclass(slots=True)
class StoredTrace:
    """Gives the trace when called. `samples` pairs the index of an instruction with its decision.

    `renamed` holds the stages' names as stored and as the caller has them, if they differ.
    """

    sketch: str
    samples: Sequence[tuple[int, Any]]
    parse: Callable[[str], tuple[Instruction, ...]] = own_sketch
    renamed: Mapping[str, str] | None = None

    @staticmethod
    def of(trace: Trace) -> StoredTrace:
        samples = [(i, e.decision) for i, e in enumerate(trace.instructions) if is_sampler(e.kind)]
        return StoredTrace(trace.without_decisions()._json_text, samples)

    def checked(self) -> StoredTrace:
        """Refuse now what would fail when the trace is needed."""
        count = len(self.parse(self.sketch))
        for index, _ in self.samples:
            if type(index) is not int or not 0 <= index < count:
                raise FormatError(f"a decision is for instruction {index!r:.20} of {count}")
        return self

    def __call__(self) -> Trace:
        instructions = list(self.checked().parse(self.sketch))
        for index, decision in self.samples:
            instructions[index] = instructions[index]._replace(decision=decision)
        if self.renamed:
            instructions = [_rename(each, self.renamed) for each in instructions]
        return Trace(instructions)


def _rename(instruction: Instruction, names: Mapping[str, str]) -> Instruction:
    """A block that the schedule made is named after its tensor, so it follows that one's name."""
    if instruction.kind != "get_block" or len(instruction.inputs) != 1:
        return instruction
    name = str(instruction.inputs[0])
    old = max((each for each in names if name.startswith(each)), key=len, default="")
    return instruction._replace(inputs=(names.get(old, "") + name[len(old) :],))
