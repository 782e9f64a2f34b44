"""A sketch is a schedule with its decisions left open."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from metaschedule.compiler.ir.workload import Workload
from metaschedule.compiler.schedule.schedule import Schedule
from metaschedule.compiler.space.branching import Branches, BranchingSketch, Watched
from metaschedule.compiler.space.replay import Replayer
from metaschedule.compiler.space.rules.base import ScheduleRule, apply_rule, rule_name
from metaschedule.compiler.target import Target
from metaschedule.core.choice import Chooser, likeliest_option
from metaschedule.core.errors import PluginError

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
    for rule in rules:
        if not hasattr(rule, "apply") or isinstance(rule, type):
            raise PluginError(f"a rule is an object with apply(sch, block), not {rule!r:.60}")
    start = Watched(workload, target)
    start._choose = likeliest_option
    schedules: list[Schedule] = [start]
    branching: list[Sketch] = []
    for place, rule in enumerate(rules):
        done: list[Schedule] = []
        waiting = [(sch, sch.block_names) for sch in reversed(schedules)]
        while waiting:
            sch, names = waiting.pop()
            if not names:
                done.append(sch)
                continue
            try:
                results = _apply(rule, sch, names[-1]) if names[-1] in sch.block_names else [sch]
            except Branches:
                branching.append(BranchingSketch(Replayer(sch), rules[place:], names))
                continue
            room = max(MAX_SKETCHES - len(branching) - len(done) - len(waiting), 1)
            waiting += [(each, names[:-1]) for each in reversed(results[:room])]
        if not done and not branching:
            raise PluginError(
                f"the rule {rule_name(rule)} leaves no schedule. Return [sch] to do nothing."
            )
        schedules = done
    return [*map(Replayer, schedules), *branching]


def _apply(rule: ScheduleRule, sch: Schedule, name: str) -> list[Schedule]:
    if getattr(rule, "_wide", False):
        raise Branches
    sch = sch.copy()
    vars(sch)["watching"] = not getattr(rule, "_replayed", False)
    return apply_rule(rule, sch, sch.get_block(name))
