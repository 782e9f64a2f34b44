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
from metaschedule.compiler.schedule.kinds import SAMPLERS as SAMPLERS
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
_PLAIN = {int, bool, str, type(None), Block, Loop, Factor}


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
    """Instructions, with the decisions that the sampling ones took. Never changed once made.

    `str(trace)` is Python that repeats it on a schedule named `sch`.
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
        if missing := missing_plugins(self.instructions):
            raise ScheduleError(f"this trace {needs(missing)}")
        sch._replay(self if decisions else self.without_decisions())
        return sch

    def as_json(self) -> dict[str, Any]:
        rows = [
            [
                kind if kind in BUILT_IN else _PLUGIN + kind,
                _to_json(inputs),
                {k: _to_json(v) for k, v in attrs.items()},
                _to_json(out),
                _to_json(decision),
            ]
            for kind, inputs, attrs, out, decision in self.instructions
        ]
        return {"version": FORMAT_VERSION, "instructions": rows}

    @staticmethod
    def from_json(data: Any) -> Trace:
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


def missing_plugins(instructions: Sequence[Instruction]) -> list[str]:
    """The primitives and intrinsics that no code in this process defines."""
    kinds = {each.kind for each in instructions} - KINDS.keys()
    used = {str(each.attrs.get("intrinsic")) for each in instructions if each.kind == "tensorize"}
    return [f"primitive {each}" for each in sorted(kinds)] + [
        f"intrinsic {each}" for each in sorted(used - intrinsics.INTRINSICS.keys())
    ]


def needs(missing: Iterable[str]) -> str:
    return (
        f"needs the plug-in {', '.join(missing)}, which is not loaded. Import the module "
        "that defines it, or run `metaschedule --plugin FILE.py COMMAND ...`."
    )


def frozen(value: Any, depth: int = 0) -> Any:
    """An argument as a trace holds it: a handle, plain data, or a tuple of those."""
    if type(value) in _PLAIN:
        return value
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple | range) and depth < 4:
        return tuple([frozen(each, depth + 1) for each in value])
    if isinstance(value, Handle | str | int | None) or (
        isinstance(value, float) and math.isfinite(value)
    ):
        return value
    raise ScheduleError(f"a trace holds handles, finite numbers, text and lists, not {value!r:.60}")


def _to_json(value: Any) -> Any:
    if isinstance(value, Handle):
        return {value.letter: value.number}
    if isinstance(value, tuple):
        return [each if type(each) in _NUMBERS else _to_json(each) for each in value]
    return value


def _from_json(data: Any, depth: int = 0) -> Any:
    if type(data) is str or (type(data) is float and math.isfinite(data)):
        return data
    if isinstance(data, list) and depth < 4:
        return tuple([each if type(each) is int else _from_json(each, depth + 1) for each in data])
    if isinstance(data, dict) and len(data) == 1:
        ((letter, number),) = data.items()
        if letter in _HANDLES and type(number) is int and number >= 0:
            return _HANDLES[letter](number)
    if isinstance(data, str | int | None) or (isinstance(data, float) and math.isfinite(data)):
        return data
    raise FormatError(f"not an argument of an instruction: {data!r:.100}")


def _instruction(row: Any) -> Instruction:
    match row:
        case [str(stored), list(inputs), dict(attrs), list(outputs), decision] if (
            stored in BUILT_IN or (stored.startswith(_PLUGIN) and is_free(stored[len(_PLUGIN) :]))
        ) and all(str(key).isidentifier() for key in attrs):
            kind = stored.removeprefix(_PLUGIN)
            values = {key: _from_json(value) for key, value in attrs.items()}
            result = Instruction(
                kind, _from_json(inputs), values, _from_json(outputs), _from_json(decision)
            )
            lists = result.inputs[:1] if kind == "sample_categorical" else ((None,),)
            if (
                lists
                and isinstance(lists[0], tuple)
                and lists[0]
                and (decision is None or is_sampler(kind))
                and all(isinstance(each, Handle) for each in result.outputs)
            ):
                return result
    raise FormatError(f"not an instruction: {row!r:.100}")
