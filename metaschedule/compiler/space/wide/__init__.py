"""The rules of the wide space: what the literature searches, with equal odds for every option.

Each choice is small, and has a name that keeps its meaning when others change. None of the rules
knows an operator by name, or a fast schedule from a slow one.
"""

from __future__ import annotations

from collections.abc import Callable

from metaschedule.compiler.space.rules.base import ScheduleRule
from metaschedule.compiler.space.rules.options import RuleOptions
from metaschedule.compiler.space.wide.base import WideRule
from metaschedule.compiler.space.wide.loops import Parallel, Unroll
from metaschedule.compiler.space.wide.placement import Location
from metaschedule.compiler.space.wide.row_blocks import RowBlocks, SkipMasked
from metaschedule.compiler.space.wide.stages import Epilogue, Inline, Pack, Rfactor, WriteCache
from metaschedule.compiler.space.wide.tensorize import Tensorize
from metaschedule.compiler.space.wide.tiling import Tiling
from metaschedule.compiler.target import Target


def wide_cpu_rules(options: RuleOptions, target: Target) -> list[ScheduleRule]:
    rules: list[Callable[[RuleOptions], WideRule]] = [
        Inline, SkipMasked, Epilogue, RowBlocks, Tensorize, Rfactor, WriteCache, Tiling, Parallel,
        Pack, Unroll, Location,
    ]  # fmt: skip
    threaded = target.num_cores > 1
    return [rule(options) for rule in rules if threaded or rule not in (Rfactor, Parallel)]
