"""The rules that make the default design space. None of them knows an operator by name."""

from __future__ import annotations

from metaschedule.space.rules.base import ScheduleRule
from metaschedule.space.rules.fusion import FuseEpilogue, Inline
from metaschedule.space.rules.loops import Parallel, Unroll, Vectorize
from metaschedule.space.rules.placement import ComputeLocation, Pack
from metaschedule.space.rules.rfactor import Rfactor
from metaschedule.space.rules.tiling import MultiLevelTiling
from metaschedule.target import TargetLike, as_target

__all__ = ["ScheduleRule", "default_rules"]


def default_rules(target: TargetLike = None) -> list[ScheduleRule]:
    """A fresh list of the rules for a target, in the order that they apply."""
    sharing = [Rfactor()] if as_target(target).num_cores > 1 else []
    return [
        Inline(),
        FuseEpilogue(),
        *sharing,
        MultiLevelTiling(),
        Vectorize(),
        Parallel(),
        Unroll(),
        Pack(),
        ComputeLocation(),
    ]
