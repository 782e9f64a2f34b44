"""Sketches of rules that ran once: their instructions are repeated with other decisions."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from metaschedule.compiler.plan.plan import Plan
from metaschedule.compiler.plan.state import State
from metaschedule.compiler.schedule.kinds import KINDS, SAMPLERS
from metaschedule.compiler.schedule.sampling import Sample
from metaschedule.compiler.schedule.schedule import Schedule
from metaschedule.compiler.schedule.trace import Handle, Instruction, Trace
from metaschedule.core.choice import Choice, Chooser
from metaschedule.core.errors import ScheduleError

_REMEMBERED = 8192  # points, of all spaces together

_Values = dict[int, Any]  # of the handles, by their numbers


class _Step:
    """An instruction, with the places of its handles found once."""

    def __init__(self, instruction: Instruction, position: int) -> None:
        kind, inputs, attrs, outputs, _ = self.instruction = instruction
        self.kind, self.outputs, attrs = kind, [each.number for each in outputs], dict(attrs)
        if kind in SAMPLERS:
            self.name = attrs.pop("name", None) or f"{kind}#{position}"
        self.inputs = (lambda values: inputs) if KINDS[kind].data else _reader(inputs)
        self.fixed = {key: each for key, each in attrs.items() if not _handles(each)}
        self.open = {key: _reader(each) for key, each in attrs.items() if _handles(each)}
        self.constant: tuple[Sample, Choice] | None = None

    def run(self, state: State, values: _Values) -> Any:
        attrs = self.fixed
        if self.open:
            attrs = attrs | {key: read(values) for key, read in self.open.items()}
        return KINDS[self.kind].run(state, *self.inputs(values), **attrs)

    def offer(self, state: State, values: _Values) -> tuple[Sample, Choice]:
        if self.constant:
            return self.constant
        sample = self.run(state, values)
        offer = sample, Choice(self.name, sample.options, sample.prior)
        if self.kind == "sample_categorical":
            self.constant = offer
        return offer

    def note(self, results: Sequence[Any], values: _Values) -> None:
        if len(results) != len(self.outputs):
            raise ScheduleError(f"`{self.instruction}` gives {len(results)} results here")
        values.update(zip(self.outputs, results))


@dataclass(slots=True)
class _Point:
    """Where some decisions lead: the next choice, if any, and the points after it.

    The schedule is `saved` only where walks part or end, and is never edited.
    """

    offer: tuple[Sample, Choice] | None
    after: dict[Any, _Point]
    saved: tuple[State, _Values] | None = None
    plan: Plan | None = None


class _Memory:
    """The walks so far. Kin share their first decisions, and so the work for those."""

    roots: ClassVar[dict[Replayer, _Point]] = {}
    points = 0


class Replayer:
    """Replays a rule's instructions with other decisions, and checks only the end result."""

    def __init__(self, sch: Schedule) -> None:
        self.workload, self.target = sch.workload, sch.target
        self.sketch = Trace(_without_idle(sch.trace.without_decisions().instructions))
        self.samplers: list[_Step] = []
        self.stretches: list[list[_Step]] = [[]]  # before the first sampler, and after each
        for position, each in enumerate(self.sketch.instructions):
            if each.kind in SAMPLERS:
                self.samplers.append(_Step(each, position))
                self.stretches.append([])
            else:
                self.stretches[-1].append(_Step(each, position))

    def __call__(self, choose: Chooser) -> Schedule:
        path, taken = self._walk(choose)
        assert path[-1].saved is not None
        sch, (state, values) = Schedule(self.workload, self.target), path[-1].saved
        sch._state, sch._values, sch._choose = state.copy(), dict(values), choose
        sch._instructions = list(self._trace([each.offer for each in path], taken).instructions)
        return sch

    def draft(self, choose: Chooser) -> tuple[Plan, Callable[[], Trace]]:
        """The plan, and a way to the trace, which few candidates ever need."""
        path, taken = self._walk(choose)
        end = path[-1]
        assert end.saved is not None
        end.plan = end.plan or Plan(end.saved[0])._checked()
        return end.plan, functools.partial(self._trace, [each.offer for each in path], taken)

    def _walk(self, choose: Chooser) -> tuple[list[_Point], list[Any]]:
        """Follow earlier walks as far as they go, and then run on from the last saved schedule."""
        if _Memory.points > _REMEMBERED:
            _Memory.roots, _Memory.points = {}, 0
        point: _Point | None = _Memory.roots.get(self) or self._begin()
        path: list[_Point] = []
        taken: list[Any] = []
        while point is not None:
            path.append(point)
            if point.saved:
                start, (state, values) = len(taken), point.saved
            if point.offer is None:
                return path, taken
            taken.append(choose(point.offer[1]))
            point = point.after.get(taken[-1])

        state, values, fork = state.copy(), dict(values), len(path) - 1
        for depth in range(start, len(self.samplers)):
            point = path[depth]
            assert point.offer is not None
            if depth > fork:
                taken.append(choose(point.offer[1]))
            elif depth == fork > start:
                point.saved = state.copy(), dict(values)
            self.samplers[depth].note(point.offer[0].taking(taken[depth])[0], values)
            for step in self.stretches[depth + 1]:
                step.note(step.run(state, values) or (), values)
            if depth >= fork:
                path.append(self._point(depth + 1, state, values))
                point.after[taken[depth]] = path[-1]
        return path, taken

    def _begin(self) -> _Point:
        state, values = State(self.workload, self.target), _Values()
        for step in self.stretches[0]:
            step.note(step.run(state, values) or (), values)
        root = self._point(0, state, values)
        root.saved = state, values
        return _Memory.roots.setdefault(self, root)

    def _point(self, depth: int, state: State, values: _Values) -> _Point:
        _Memory.points += 1
        if depth == len(self.samplers):
            return _Point(None, {}, (state, values))
        return _Point(self.samplers[depth].offer(state, values), {})

    def _trace(self, offers: list[Any], taken: list[Any]) -> Trace:
        left = (sample.taking(option)[1] for option, (sample, _) in zip(taken, offers[:-1]))
        trace = Trace(
            each._replace(decision=next(left)) if each.kind in SAMPLERS else each
            for each in self.sketch.instructions
        )
        trace._sketch = self.sketch
        return trace


def _handles(value: Any) -> list[Handle]:
    if isinstance(value, tuple):
        return [handle for each in value for handle in _handles(each)]
    return [value] if isinstance(value, Handle) else []


def _reader(value: Any) -> Callable[[_Values], Any]:
    """A function that gives `value` with its handles resolved."""
    if isinstance(value, Handle):
        return operator.itemgetter(value.number)
    if not _handles(value):
        return lambda values: value
    if len(value) > 1 and all(isinstance(each, Handle) for each in value):
        return operator.itemgetter(*[each.number for each in value])
    parts = list(map(_reader, value))
    return lambda values: tuple([read(values) for read in parts])


def _without_idle(instructions: Sequence[Instruction]) -> list[Instruction]:
    """Drop the look-ups whose results nothing uses."""
    used: set[Handle] = set()
    kept = []
    for each in reversed(instructions):
        if not each.kind.startswith("get_") or used.intersection(each.outputs):
            kept.append(each)
            used.update(_handles((*each.inputs, *each.attrs.values())))
    return kept[::-1]
