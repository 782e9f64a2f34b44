"""The rules that make the default design space. None of them knows an operator by name."""

from __future__ import annotations

from metaschedule.compiler.space.rules.base import ScheduleRule
from metaschedule.compiler.space.rules.fusion import FuseEpilogue, Inline
from metaschedule.compiler.space.rules.loops import Parallel, Unroll, Vectorize
from metaschedule.compiler.space.rules.options import RuleOptions
from metaschedule.compiler.space.rules.placement import ComputeLocation, Pack
from metaschedule.compiler.space.rules.rfactor import Rfactor
from metaschedule.compiler.space.rules.row_blocks import RowBlocks, SkipMasked
from metaschedule.compiler.space.rules.tensorize import Tensorize
from metaschedule.compiler.space.rules.tiling import MultiLevelTiling
from metaschedule.compiler.target import Target


def cpu_rules(options: RuleOptions, target: Target) -> list[ScheduleRule]:
    sharing = [Rfactor()] if target.num_cores > 1 else []
    return [
        Inline(),
        SkipMasked(),
        FuseEpilogue(),
        RowBlocks(options),
        Tensorize(),
        *sharing,
        MultiLevelTiling(options),
        Vectorize(),
        Parallel(),
        Unroll(),
        Pack(options),
        ComputeLocation(),
    ]
