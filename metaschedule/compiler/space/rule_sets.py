"""The built-in rules of each kind of target, in the order that they apply."""

from __future__ import annotations

from metaschedule.compiler.space.rules import stages
from metaschedule.compiler.space.rules.gpu.pipelines import Pipelines
from metaschedule.compiler.space.rules.gpu.tensor_cores import TensorCores
from metaschedule.compiler.space.rules.gpu.threads import Threads
from metaschedule.compiler.space.rules.gpu.tiling import SharedTiling
from metaschedule.compiler.space.rules.loops import Parallel, Unroll, Vectorize
from metaschedule.compiler.space.rules.placement import ComputeLocation, WideLocation
from metaschedule.compiler.space.rules.row_blocks import RowBlocks, SkipMasked
from metaschedule.compiler.space.rules.tiling import MultiLevelTiling
from metaschedule.compiler.space.rules.wide_tiling import WideTiling
from metaschedule.compiler.target import Target, TargetLike, as_target
from metaschedule.rules import RuleOptions, ScheduleRule

_STAGES = [stages.Inline, SkipMasked, stages.Epilogue, RowBlocks, stages.Tensorize, stages.Rfactor]
_DEFAULT = [MultiLevelTiling, Vectorize, Parallel, Unroll, stages.Pack, ComputeLocation]
_WIDE = [stages.WriteCache, WideTiling, Parallel, stages.Pack, Unroll, WideLocation]
_GPU_STAGES = [stages.Inline, stages.Epilogue, stages.GpuRfactor]
_GPU = [*_GPU_STAGES, TensorCores, SharedTiling, Threads, Pipelines]


def built_in_rules(target: Target, options: RuleOptions, wide: bool = False) -> list[ScheduleRule]:
    rules = _GPU if target.kind == "cuda" else [*_STAGES, *(_WIDE if wide else _DEFAULT)]
    threaded = (stages.Rfactor, Parallel) if wide else (stages.Rfactor,)
    idle = threaded if target.num_cores == 1 else ()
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
    return built_in_rules(as_target(target), RuleOptions.checked(levels, largest, pack), wide=False)


def wide_rules(
    target: TargetLike = None,
    *,
    levels: int = 4,
    largest: int | None = None,
    pack: str | bool = "all",
) -> list[ScheduleRule]:
    """A fresh list of the wide rules, in the order that they apply. See `default_rules`."""
    return built_in_rules(as_target(target), RuleOptions.checked(levels, largest, pack), wide=True)
