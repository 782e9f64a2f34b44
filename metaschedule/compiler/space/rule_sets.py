"""The built-in rules of each kind of target, in the order that they apply."""

from __future__ import annotations

from collections.abc import Callable

from metaschedule.compiler.space.rules import loops, placement, row_blocks, stages
from metaschedule.compiler.space.rules.gpu.pipelines import Pipelines
from metaschedule.compiler.space.rules.gpu.tensor_cores import TensorCores
from metaschedule.compiler.space.rules.gpu.threads import Threads
from metaschedule.compiler.space.rules.gpu.tiling import SharedTiling
from metaschedule.compiler.space.rules.tiling import MultiLevelTiling
from metaschedule.compiler.space.rules.wide_tiling import WideTiling
from metaschedule.compiler.target import TargetLike, as_target
from metaschedule.rules import Rule, RuleOptions, ScheduleRule

_STAGES = [
    stages.Inline,
    row_blocks.SkipMasked,
    stages.Epilogue,
    row_blocks.RowBlocks,
    stages.Tensorize,
    stages.Rfactor,
]
_DEFAULT = [MultiLevelTiling, loops.Vectorize, loops.Parallel, loops.Unroll, stages.Pack]
_WIDE = [stages.WriteCache, WideTiling, loops.Parallel, stages.Pack, loops.Unroll]
_GPU = [TensorCores, SharedTiling, Threads, Pipelines]


def built_in_rules(target: TargetLike, options: RuleOptions, wide: bool) -> list[ScheduleRule]:
    goal = as_target(target)
    rules: list[Callable[[RuleOptions, bool], Rule]]
    if goal.kind == "cuda":
        rules = [stages.Inline, stages.Epilogue, stages.GpuRfactor, *_GPU]
    elif wide:
        rules = [*_STAGES, *_WIDE, placement.WideLocation]
    else:
        rules = [*_STAGES, *_DEFAULT, placement.ComputeLocation]
    threaded = (stages.Rfactor, loops.Parallel) if wide else (stages.Rfactor,)
    idle = threaded if goal.num_cores == 1 else ()
    return [rule(options, wide) for rule in rules if rule not in idle]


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
    return built_in_rules(target, RuleOptions.checked(levels, largest, pack), wide=False)


def wide_rules(
    target: TargetLike = None,
    *,
    levels: int = 4,
    largest: int | None = None,
    pack: str | bool = "all",
) -> list[ScheduleRule]:
    """A fresh list of the wide rules, in the order that they apply. See `default_rules`."""
    return built_in_rules(target, RuleOptions.checked(levels, largest, pack), wide=True)
