"""A sketch is a schedule with its decisions left open."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from metaschedule.errors import PluginError
from metaschedule.ir.workload import Workload
from metaschedule.schedule.schedule import Schedule
from metaschedule.schedule.trace import SAMPLERS, Handle, Instruction
from metaschedule.space.base import Choice, Chooser
from metaschedule.space.rules import ScheduleRule
from metaschedule.target import Target

Sketch: TypeAlias = Callable[[Chooser], Schedule]
MAX_SKETCHES = 64


def from_function(
    workload: Workload, target: Target, function: Callable[[Schedule], object]
) -> Sketch:
    """The function runs for each candidate, so it may branch on what it samples."""

    def sketch(choose: Chooser) -> Schedule:
        sch = Schedule(workload, target)
        sch._choose = choose
        result = function(sch)
        return result if isinstance(result, Schedule) else sch

    return sketch


def from_rules(workload: Workload, target: Target, rules: Sequence[ScheduleRule]) -> list[Sketch]:
    """Apply each rule to each block, consumers first. Past the limit, only first results count."""
    start = Schedule(workload, target)
    start._choose = _likeliest
    schedules = [start]
    for rule in rules:
        if not hasattr(rule, "apply") or isinstance(rule, type):
            raise PluginError(f"a rule is an object with apply(sch, block), not {rule!r:.60}")
        done: list[Schedule] = []
        waiting = [(sch, sch.block_names) for sch in reversed(schedules)]
        while waiting:
            sch, names = waiting.pop()
            if not names:
                done.append(sch)
                continue
            results = _apply(rule, sch, names[-1]) if names[-1] in sch.block_names else [sch]
            room = max(MAX_SKETCHES - len(done) - len(waiting), 1)
            waiting += [(each, names[:-1]) for each in reversed(results[:room])]
        if not done:
            raise PluginError(
                f"the rule {_name(rule)} leaves no schedule. Return [sch] to do nothing."
            )
        schedules = done
    return [_replayer(workload, target, sch) for sch in schedules]


def _likeliest(choice: Choice) -> Any:
    return choice.options[choice.prior.index(max(choice.prior))]


def _name(rule: ScheduleRule) -> str:
    return str(getattr(rule, "name", type(rule).__name__))


def _apply(rule: ScheduleRule, sch: Schedule, name: str) -> list[Schedule]:
    sch = sch.copy()
    results = rule.apply(sch, sch.get_block(name))
    if not isinstance(results, Sequence) or not all(isinstance(each, Schedule) for each in results):
        raise PluginError(
            f"{_name(rule)}.apply must return a list of schedules, not {results!r:.60}"
        )
    return list(results)


def _replayer(workload: Workload, target: Target, sch: Schedule) -> Sketch:
    """What comes before the first decision is done once. The rest is checked only at the end."""
    instructions = _without_idle(sch.trace.without_decisions().instructions)
    first = next(
        (n for n, each in enumerate(instructions) if each.kind in SAMPLERS), len(instructions)
    )
    prefix = Schedule(workload, target)
    prefix._execute(instructions[:first], None)

    def sketch(choose: Chooser) -> Schedule:
        sch = prefix.copy()
        sch._choose = choose
        sch._execute(instructions[first:], choose)
        return sch

    return sketch


def _without_idle(instructions: Sequence[Instruction]) -> list[Instruction]:
    """Drop the look-ups whose results nothing uses."""
    used: set[Handle] = set()

    def note(value: Any) -> None:
        if isinstance(value, Handle):
            used.add(value)
        for each in value if isinstance(value, tuple) else ():
            note(each)

    kept = []
    for each in reversed(instructions):
        if not each.kind.startswith("get_") or used.intersection(each.outputs):
            kept.append(each)
            note((*each.inputs, *each.attrs.values()))
    return kept[::-1]
