"""Sketches of rules that branch on what they sample, and so run again for each candidate."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from metaschedule.compiler.plan.plan import Plan
from metaschedule.compiler.plan.state import LoopId
from metaschedule.compiler.schedule.kinds import KINDS
from metaschedule.compiler.schedule.schedule import Schedule
from metaschedule.compiler.schedule.trace import Block, Factor, Handle, Instruction, Loop, Trace
from metaschedule.compiler.schedule.views import LoopInfo, describe_block, describe_loop
from metaschedule.compiler.space.rules.base import ScheduleRule, apply_rule, rule_name
from metaschedule.core.choice import Choice, Chooser, uniform
from metaschedule.core.errors import InvalidCandidate

_SAVED = 768  # unfinished schedules that a sketch keeps, before it starts afresh
_WORTH_SAVING = 4  # decisions


class Branches(BaseException):
    """A rule has asked for something that another decision would change.

    It is no `Exception`, so that it passes through the rule's own handlers.
    """


class _SampledLoop(LoopInfo):
    """A loop whose extent follows from a sample."""

    @property
    def extent(self) -> int | None:
        raise Branches

    @property
    def largest(self) -> int:
        raise Branches


class Watched(Schedule):
    """The schedule that rules get while a space is made. It tells when one of them branches."""

    watching = False

    def get(self, handle: Handle) -> Any:
        found = super().get(handle)  # type: ignore[call-overload]
        if self.watching and isinstance(handle, Factor):
            raise Branches
        if self.watching and isinstance(handle, Loop) and self._is_sampled(handle):
            return _SampledLoop(*found)
        return found

    def _is_sampled(self, loop: Loop) -> bool:
        sampled = set()
        for each in self._instructions:
            if each.kind in ("split", "fuse") and (
                any(isinstance(factor, Factor) for factor in each.attrs.get("factors", ()))
                or any(self._resolve(source) in sampled for source in each.inputs)
            ):
                sampled.update(self._resolve(each.outputs))
        return self._resolve(loop) in sampled


class _Running(Schedule):
    """The space takes every decision. While `trusted`, only the end result is checked."""

    trusted = False

    def _evaluate(self, instruction: Instruction, choose: Chooser | None) -> Any:
        if instruction.decision is not None:
            instruction = instruction._replace(decision=None)
        return super()._evaluate(instruction, choose)

    def _atomically(self, change: Callable[[Self], None], check: bool) -> None:
        if not self.trusted:
            return super()._atomically(change, check)
        self._plan = None
        change(self)


class Untraced(Schedule):
    """Runs the wide rules without a trace. A block's handle is its name, and a loop's is its id."""

    def _do(self, kind: str, /, *inputs: Any, decision: Any = None, **attrs: Any) -> Any:
        return KINDS[kind].run(self._state, *inputs, **attrs)

    def split(self, loop: Loop, factors: Sequence[Any], *_: Any, **__: Any) -> list[Loop]:
        return super().split(loop, tuple(factors))

    def get(self, handle: Any) -> Any:
        describe = describe_loop if isinstance(handle, LoopId) else describe_block
        return describe(self._state, handle)


class _Progress(NamedTuple):
    """A schedule on its way: the `rule` that is next, and the blocks that it has yet to see."""

    sch: _Running
    rule: int
    names: Sequence[str]
    handles: dict[str, Block]


@dataclass(slots=True)
class _Node:
    """A series of decisions, the `choice` that comes after it, and perhaps where it leads."""

    choice: Choice | None = None
    children: dict[Any, _Node] = field(default_factory=dict)
    saved: _Progress | None = None


@dataclass(slots=True)
class _Memory:
    root: _Node = field(default_factory=_Node)
    saved: int = 0


@functools.lru_cache(maxsize=4)
def _memory_of(sketch: BranchingSketch) -> _Memory:
    return _Memory()


@dataclass(frozen=True, eq=False)
class BranchingSketch:
    """The sketch `start`, then the first of `rules` on the blocks `names`, then the other rules.

    A mutant resumes from near where it parts from its parent.
    """

    start: Callable[[Chooser], Schedule]
    rules: Sequence[ScheduleRule]
    names: Sequence[str]

    def __call__(self, choose: Chooser) -> Schedule:
        memory = _memory_of(self)
        if memory.saved > _SAVED:
            memory.root, memory.saved = _Node(), 0
        node, progress = memory.root, None
        repeated: list[Any] = []  # decisions taken since `progress`, the latest first
        unsaved = 0

        def advance(choice: Choice) -> Any:
            nonlocal node
            node.choice, decision = choice, choose(choice)
            if decision not in node.children:
                node.children[decision] = _Node()
            node = node.children[decision]
            return decision

        def decide(choice: Choice) -> Any:
            nonlocal unsaved
            unsaved += 1
            return repeated.pop() if repeated else advance(choice)

        while node.choice is not None:
            repeated.insert(0, advance(node.choice))
            if node.saved is not None:
                progress, repeated = node.saved, []

        sch, first, names, handles = progress or self._begin(decide)
        sch, handles = _like(sch), dict(handles)
        for place, rule in enumerate(self.rules[first:], first):
            while names:
                *names, name = names
                if name in sch._state.blocks:
                    sch = _apply(rule, sch, name, handles, decide)
                if unsaved >= _WORTH_SAVING and not repeated and node.saved is None:
                    sch._choose = None
                    node.saved = _Progress(_like(sch), place, names, dict(handles))
                    memory.saved, unsaved = memory.saved + 1, 0
            names = sch.block_names
        sch.__class__, sch._choose = Schedule, choose  # type: ignore[assignment]
        return sch

    def draft(self, choose: Chooser) -> tuple[Plan, Callable[[], Trace]]:
        """The plan, and a way to the trace, which few candidates ever need."""
        if not all(getattr(rule, "_wide", False) for rule in self.rules):
            sch = self(choose)
            return sch.plan, functools.partial(Trace, sch._instructions)
        taken = []

        def decide(choice: Choice) -> Any:
            taken.append(decision := choose(choice))
            return decision

        sch, names = self.start(decide), self.names
        sch.__class__ = Untraced
        for rule in self.rules:
            for name in reversed(names):
                if name in sch._state.blocks:
                    rule.apply(sch, name)  # type: ignore[arg-type]
            names = sch.block_names
        return sch.plan, functools.partial(self._trace, taken)

    def _trace(self, decisions: Sequence[Any]) -> Trace:
        left = iter(decisions)
        return self(lambda choice: next(left)).trace

    def _begin(self, choose: Chooser) -> _Progress:
        return _Progress(_like(self.start(choose)), 0, self.names, {})


def _like(sch: Schedule) -> _Running:
    other = sch.copy()
    other.__class__ = _Running
    return other  # type: ignore[return-value]


def _apply(
    rule: ScheduleRule, sch: _Running, name: str, handles: dict[str, Block], choose: Chooser
) -> _Running:
    if name not in handles:
        handles[name] = sch.get_block(name)
    sch._choose, sch.trusted = choose, getattr(rule, "_wide", False)
    results = apply_rule(rule, sch, handles[name])
    if not results:
        raise InvalidCandidate(f"the rule {rule_name(rule)} leaves no schedule")
    chosen = results[0]
    if results[1:]:
        chosen = results[choose(uniform(f"{name}.{rule_name(rule)}", tuple(range(len(results)))))]
    return chosen if chosen is sch else _like(chosen)
