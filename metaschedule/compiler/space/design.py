"""Spaces of traces: made by rules, by a schedule function, or by joining others."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from metaschedule.compiler.intrinsics.base import outside
from metaschedule.compiler.ir.workload import Workload
from metaschedule.compiler.schedule.schedule import Schedule
from metaschedule.compiler.space.likeliest import likeliest
from metaschedule.compiler.space.rule_sets import built_in_rules, default_rules, wide_rules
from metaschedule.compiler.space.sketches import from_rules, plugin_name
from metaschedule.compiler.space.trace_space import Mutator, Part, Postprocessor, TraceSpace
from metaschedule.compiler.target import Target, TargetLike, as_target
from metaschedule.core.candidate import Candidate
from metaschedule.core.errors import ArgumentError
from metaschedule.core.space import Space
from metaschedule.core.tunable import Tunable
from metaschedule.rules import Rule, RuleOptions, ScheduleRule


def design_space(
    workload: Workload,
    target: TargetLike = None,
    *,
    rules: Sequence[ScheduleRule] | None = None,
    schedule: Callable[[Schedule], object] | None = None,
    mutators: Sequence[Mutator] = (),
    postprocs: Sequence[Postprocessor] = (),
    priors: bool = True,
    levels: int = 4,
    largest: int | None = None,
    pack: str | bool = "all",
) -> Space:
    """The schedules that `rules` generate, or that the function `schedule(sch)` samples.

    `mutator(space, candidate, rng)` gives another candidate of the space or None, and takes turns
    with the built-in mutation. `postproc(sch)` may add to a schedule, or reject it with False.
    Without `priors`, all options of a choice are equally likely. The last three arguments are those
    of `default_rules`. An `ms.Problem` has its own space.
    """
    options = RuleOptions.checked(levels, largest, pack)
    if str(options) and (rules is not None or schedule or not isinstance(workload, Workload)):
        raise ArgumentError("levels, largest and pack are for the built-in rules, not for your own")
    if isinstance(workload, Tunable) and not workload._kind.has_compiler:
        if rules is not None or schedule or mutators or postprocs:
            raise ArgumentError(
                f"{workload.name} is no tensor program, so it has only its own space"
            )
        return workload._own_space(target)  # type: ignore[no-any-return]
    if not isinstance(workload, Workload):
        raise ArgumentError(f"a design space needs an ms.Workload, not {workload!r:.60}")
    if schedule is not None and rules is not None:
        raise ArgumentError("give rules or a schedule function. ms.union joins two spaces.")
    for each in (*mutators, *postprocs, *([] if schedule is None else [schedule])):
        if not callable(each):
            raise ArgumentError(f"expected a function, not {each!r:.60}")
    if priors not in (True, False):
        raise ArgumentError(f"priors is true or false, not {priors!r:.60}")
    goal = as_target(target)
    rules = [] if schedule else built_in_rules(goal, options) if rules is None else list(rules)
    sketches = from_rules(Schedule(workload, goal), rules)
    wide = any(isinstance(each, Rule) and each.wide for each in rules)
    name = plugin_name(schedule) if schedule else _name_of(rules, goal, wide)
    name = "+".join([name, *map(plugin_name, (*mutators, *postprocs))])
    if not priors:
        name += ",priors=false" if ":" in name else ":priors=false"
    kinds = set(map(type, rules))
    complete = any(kinds >= set(map(type, own(goal))) for own in (default_rules, wide_rules))
    parts = [Part(each, schedule, tuple(postprocs), bool(priors), complete) for each in sketches]
    made_of = rules, schedule, tuple(mutators), tuple(postprocs), priors
    return TraceSpace(name, workload, goal, parts, mutators, priors and not wide, made_of)


default_space = design_space  # the space named "default"


def wide_space(
    workload: Workload,
    target: TargetLike = None,
    *,
    levels: int = 4,
    largest: int | None = None,
    pack: str | bool = "all",
    priors: bool = True,
) -> Space:
    """The space named "wide"."""
    goal = target if isinstance(workload, Workload) else None
    rules = wide_rules(goal, levels=levels, largest=largest, pack=pack)
    return design_space(workload, target, rules=rules, priors=priors)


def union(*spaces: Space) -> Space:
    """All the sketches of several spaces for one workload and target."""
    own = [each for each in spaces if isinstance(each, TraceSpace)]
    if len(own) < len(spaces) or len({(e.workload.key, e.target.key) for e in own}) != 1:
        raise ArgumentError("union takes design spaces of one workload and target")
    name = " | ".join(each.name for each in own)
    parts = [part for each in own for part in each.sketches]
    mutators = list(dict.fromkeys(mutator for each in own for mutator in each.mutators))
    has_default = any(each.has_default for each in own)
    return TraceSpace(name, own[0].workload, own[0].target, parts, mutators, has_default, own)


def default_candidate(workload: Workload, target: Target) -> Candidate:
    """What `ms.build` runs without a trace."""
    # Equal workloads may differ in their names, and equal targets in their caches.
    return _remembered(workload, target, workload._text, *target.as_json().items(), *outside())


@functools.lru_cache(maxsize=256)
def _remembered(workload: Workload, target: Target, *details: Any) -> Candidate:
    return likeliest(design_space(workload, target))


def _name_of(rules: Sequence[ScheduleRule], target: Target, wide: bool) -> str:
    """That of a built-in space if they are all its rules, and their parameters in any case."""
    word, own = ("wide", wide_rules(target)) if wide else ("default", default_rules(target))
    if list(map(type, rules)) != list(map(type, own)):
        word = "+".join(map(plugin_name, rules)) or "no rules"
    options = dict.fromkeys(str(each.options) for each in rules if isinstance(each, Rule))
    return ":".join([word, *filter(None, options)])
