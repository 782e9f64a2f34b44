"""The built-in rules of each kind of target."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from metaschedule.compiler.space.gpu import gpu_rules
from metaschedule.compiler.space.rules import cpu_rules
from metaschedule.compiler.space.rules.base import ScheduleRule
from metaschedule.compiler.space.rules.options import RuleOptions
from metaschedule.compiler.space.wide import wide_cpu_rules
from metaschedule.compiler.target import Target, TargetLike, as_target


class _RuleSet(NamedTuple):
    default: Callable[[RuleOptions, Target], list[ScheduleRule]]
    wide: Callable[[RuleOptions, Target], list[ScheduleRule]]


_RULE_SETS = {
    "llvm": _RuleSet(cpu_rules, wide_cpu_rules),
    "cuda": _RuleSet(lambda own, _: gpu_rules(own, False), lambda own, _: gpu_rules(own, True)),
}


def default_rules(
    target: TargetLike = None,
    *,
    levels: int = 4,
    largest: int | None = None,
    pack: str | bool = "all",
) -> list[ScheduleRule]:
    """A fresh list of the rules for a target, in the order that they apply.

    An axis of a reduction block is cut into at most `levels` loops, the innermost of at most
    `largest` steps. `pack` says which operands may be packed: "all", "constants" or "none".
    On a GPU, only `largest` applies.
    """
    goal = as_target(target)
    return _RULE_SETS[goal.kind].default(RuleOptions.checked(levels, largest, pack), goal)


def wide_rules(
    target: TargetLike = None,
    *,
    levels: int = 4,
    largest: int | None = None,
    pack: str | bool = "all",
) -> list[ScheduleRule]:
    """A fresh list of the wide rules, in the order that they apply. See `default_rules`."""
    goal = as_target(target)
    return _RULE_SETS[goal.kind].wide(RuleOptions.checked(levels, largest, pack), goal)
