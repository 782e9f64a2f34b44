"""Values and traces as they are stored."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from metaschedule.core.errors import FormatError

_MAX_DEPTH = 8

to_text = json.JSONEncoder(separators=(",", ":")).encode


def plain_text(value: Any) -> str:
    """Text that SQLite can hold: JSON and file names can also spell half of a surrogate pair."""
    return str.encode(value, errors="replace").decode()


def as_tuples(data: Any, depth: int = 0) -> Any:
    """JSON data as a hashable value. An object becomes its text."""
    if isinstance(data, list | tuple) and depth < _MAX_DEPTH:
        values = []
        for each in data:
            values.append(each if type(each) is int else as_tuples(each, depth + 1))
        return tuple(values)
    if isinstance(data, str | int | None) or (isinstance(data, float) and math.isfinite(data)):
        return data
    if isinstance(data, dict):
        return json.dumps(data, sort_keys=True)
    raise FormatError(f"not a value of a trace: {data!r:.60}")


@dataclass(frozen=True, slots=True)
class StoredTrace:
    """A `sketch` that many records share, and the `samples` that fill it in.

    Each sample pairs the index of an instruction with its decision. `renamed` holds the stages'
    names as stored and as the caller has them, if they differ. One that is `shipped` needs no
    plug-in, so what follows from it may be cached.
    """

    sketch: str
    samples: Sequence[tuple[int, Any]]
    renamed: Mapping[str, str] | None = None
    shipped: bool = False

    def filled(self, instructions: Sequence[Any]) -> list[Any]:
        """The sketch's parsed instructions, with their decisions."""
        found = list(instructions)
        for index, decision in self.samples:
            if type(index) is not int or not 0 <= index < len(found):
                raise FormatError(f"a decision is for instruction {index!r:.20} of {len(found)}")
            found[index] = found[index]._replace(decision=decision)
        return found
