"""The record of what was done to a schedule."""

from __future__ import annotations

import functools
import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypeVar

from metaschedule.compiler.intrinsics import base as intrinsics
from metaschedule.compiler.schedule.kinds import BUILT_IN, KINDS, is_free, is_sampler
from metaschedule.core.errors import FormatError, ScheduleError

FORMAT_VERSION = 1
MAX_INSTRUCTIONS = 20_000
_PLUGIN = "plugin:"  # before the stored name of an instruction that is not built in
_Schedule = TypeVar("_Schedule", bound=Any)  # an `ms.Schedule`, whose module imports this one


@dataclass(frozen=True, slots=True, repr=False)
class Handle:
    """The result of an instruction. It stays valid in copies of its schedule."""

    number: int
    letter: ClassVar[str]

    def __repr__(self) -> str:
        return f"{self.letter}{self.number}"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.number,)  # several times faster than a dataclass's own


class Block(Handle):
    """A stage of a schedule."""

    __slots__ = ()
    letter = "b"


class Loop(Handle):
    """A loop of a schedule, or a sampled place to compute at."""

    __slots__ = ()
    letter = "l"


class Factor(Handle):
    """A sampled value."""

    __slots__ = ()
    letter = "v"


_HANDLES = {kind.letter: kind for kind in (Block, Loop, Factor)}
_NUMBERS = (int, float)
_DATA = (int, bool, str, type(None))
_PLAIN = {*_DATA, Block, Loop, Factor}


class Instruction(NamedTuple):
    """`outputs = sch.kind(*inputs, **attrs)`. Only sampling instructions have a `decision`."""

    kind: str
    inputs: tuple[Any, ...]
    attrs: dict[str, Any]
    outputs: tuple[Handle, ...]
    decision: Any = None

    def renumbered(self, shift: int) -> Instruction:
        """The same, for a schedule that has `shift` handles already."""

        def move(value: Any) -> Any:
            if isinstance(value, Handle):
                return type(value)(value.number + shift)
            return tuple(map(move, value)) if isinstance(value, tuple) else value

        if not shift:
            return self
        attrs = {key: move(value) for key, value in self.attrs.items()}
        return Instruction(self.kind, move(self.inputs), attrs, move(self.outputs), self.decision)

    def __str__(self) -> str:
        attrs = {} if self.kind == "get_block" else dict(self.attrs)
        if self.decision is not None:
            attrs["decision"] = self.decision
        arguments = [*map(repr, self.inputs), *(f"{key}={value!r}" for key, value in attrs.items())]
        call = f"sch.{self.kind}({', '.join(arguments)})"
        if not self.outputs:
            return call
        parts = self.kind == "sample_categorical" and isinstance(self.inputs[0][0], tuple)
        single = self.kind not in BUILT_IN or (KINDS[self.kind].single and not parts)
        comma = "," if len(self.outputs) == 1 and not single else ""
        return f"{', '.join(map(repr, self.outputs))}{comma} = {call}"


class Trace:
    """A series of `instructions`, with the decisions that the sampling ones took. It never changes.

    `str(trace)` is Python that repeats it on a schedule named `sch`. It finds blocks by position,
    so it fits the same workload under any names.
    """

    def __init__(self, instructions: Iterable[Instruction] = ()) -> None:
        self.instructions = tuple(instructions)

    @property
    def decisions(self) -> tuple[Any, ...]:
        """One for each sampling instruction, in order; None where it is still open."""
        return tuple(each.decision for each in self.instructions if is_sampler(each.kind))

    def without_decisions(self) -> Trace:
        """The sketch: applying it samples afresh."""
        return Trace(each._replace(decision=None) for each in self.instructions)

    def with_decision(self, which: int | str | Instruction, decision: Any) -> Trace:
        """Change one decision, given by its place in `decisions`, its name or its instruction."""
        samplers = [i for i, each in enumerate(self.instructions) if is_sampler(each.kind)]
        for place, position in enumerate(samplers):
            each = self.instructions[position]
            if which in (place, each.attrs.get("name"), each):
                changed = list(self.instructions)
                changed[position] = each._replace(decision=frozen(decision))
                return Trace(changed)
        raise ScheduleError(f"no decision {which!r} among the {len(samplers)} of this trace")

    def apply(self, sch: _Schedule, decisions: bool = True) -> _Schedule:
        """Repeat the instructions on `sch`, which is left as it was if one fails."""
        if need := missing_plugins(self.instructions):
            raise ScheduleError(f"this trace {need}")
        sch._replay(self if decisions else self.without_decisions())
        return sch

    def as_json(self) -> dict[str, Any]:
        """The stored form."""
        rows = []
        for kind, inputs, attrs, outputs, decision in self.instructions:
            stored = kind if kind in BUILT_IN else _PLUGIN + kind
            named = {key: _to_json(value) for key, value in attrs.items()}
            rows.append([stored, _to_json(inputs), named, _to_json(outputs), _to_json(decision)])
        return {"version": FORMAT_VERSION, "instructions": rows}

    @staticmethod
    def from_json(data: Any) -> Trace:
        """The trace that `as_json` stored. Reading it runs no code."""
        match data:
            case {"version": 1, "instructions": list(rows)} if len(rows) <= MAX_INSTRUCTIONS:
                return Trace(map(_instruction, rows))
            case {"version": int(version)} if version > FORMAT_VERSION:
                raise FormatError(f"this trace has format {version}. Upgrade metaschedule.")
        raise FormatError(f"not a trace of at most {MAX_INSTRUCTIONS} instructions: {data!r:.100}")

    def __reduce__(self) -> tuple[Any, ...]:
        definitions: list[object] = []
        # All plug-ins go along, since one may call another.
        if any(each.kind not in BUILT_IN or each.kind == "tensorize" for each in self.instructions):
            definitions += intrinsics.outside()
        if any(each.kind not in BUILT_IN for each in self.instructions):
            definitions += [each.definition for each in KINDS.values()]
        return _unpickled, (self.instructions, definitions)

    @functools.cached_property
    def _json_text(self) -> str:
        return json.dumps(self.as_json(), separators=(",", ":"))

    @functools.cached_property
    def _text(self) -> str:
        return "\n".join(map(str, self.instructions))

    def __str__(self) -> str:
        return self._text

    __repr__ = __str__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Trace) and self._text == other._text

    def __hash__(self) -> int:
        return hash(self._text)


def _unpickled(instructions: Iterable[Instruction], definitions: object) -> Trace:
    """The definitions have registered themselves on their way in."""
    return Trace(instructions)


def missing_plugins(instructions: Sequence[Instruction]) -> str | None:
    """The end of a message, if they use primitives or intrinsics that this process lacks."""
    kinds = {each.kind for each in instructions} - KINDS.keys()
    used = {str(each.attrs.get("intrinsic")) for each in instructions if each.kind == "tensorize"}
    missing = [f"primitive {each}" for each in sorted(kinds)]
    missing += [f"intrinsic {each}" for each in sorted(used - intrinsics.INTRINSICS.keys())]
    if not missing:
        return None
    return (
        f"needs the plug-in {', '.join(missing)}, which is not loaded. Import the module "
        "that defines it, or run `metaschedule --plugin FILE.py COMMAND ...`."
    )


def handles_in(value: Any) -> list[Handle]:
    if isinstance(value, tuple):
        return [handle for each in value for handle in handles_in(each)]
    return [value] if isinstance(value, Handle) else []


def frozen(value: Any, depth: int = 0) -> Any:
    """An argument as a trace holds it: a handle, plain data, or a tuple of those."""
    if type(value) in _PLAIN:
        return value
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple | range) and depth < 4:
        return tuple([frozen(each, depth + 1) for each in value])
    if _is_plain(value) or isinstance(value, Handle):
        return value
    raise ScheduleError(f"a trace holds handles, finite numbers, text and lists, not {value!r:.60}")


def _is_plain(value: Any) -> bool:
    return math.isfinite(value) if isinstance(value, float) else isinstance(value, _DATA)


def _to_json(value: Any) -> Any:
    if isinstance(value, Handle):
        return {value.letter: value.number}
    if isinstance(value, tuple):
        return [each if type(each) in _NUMBERS else _to_json(each) for each in value]
    return value


def _from_json(data: Any, depth: int = 0) -> Any:
    if isinstance(data, list) and depth < 4:
        return tuple([each if type(each) is int else _from_json(each, depth + 1) for each in data])
    if isinstance(data, dict) and len(data) == 1:
        ((letter, number),) = data.items()
        if letter in _HANDLES and type(number) is int and number >= 0:
            return _HANDLES[letter](number)
    if _is_plain(data):
        return data
    raise FormatError(f"not an argument of an instruction: {data!r:.100}")


def _instruction(row: Any) -> Instruction:
    match row:
        case [str(stored), list(inputs), dict(attrs), list(outputs), decision]:
            kind = stored.removeprefix(_PLUGIN)
            known = kind in BUILT_IN if kind == stored else is_free(kind)
            named = {key: _from_json(value) for key, value in attrs.items()}
            given, handles, decision = map(_from_json, (inputs, outputs, decision))
            has_candidates = given and isinstance(given[0], tuple) and given[0]
            if (
                known
                and all(str(key).isidentifier() for key in attrs)
                and (has_candidates or kind != "sample_categorical")
                and (decision is None or is_sampler(kind))
                and all(isinstance(each, Handle) for each in handles)
            ):
                return Instruction(kind, given, named, handles, decision)
    raise FormatError(f"not an instruction: {row!r:.100}")
