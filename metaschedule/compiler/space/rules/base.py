"""What a rule is, and the questions that the built-in ones ask of a schedule."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

from metaschedule.compiler.ir.reducers import Reducer
from metaschedule.compiler.schedule.schedule import Schedule
from metaschedule.compiler.schedule.trace import Block, Loop
from metaschedule.compiler.schedule.views import AccessInfo, AxisInfo, BlockInfo, LoopInfo
from metaschedule.compiler.space.rules.options import RuleOptions
from metaschedule.core.errors import PluginError


class ScheduleRule(ABC):
    """One step from a workload to its sketches. Rules apply in turn, each to every block.

    A rule runs once, when the space is made, and its instructions are replayed with other
    decisions. One that reads a sampled value, or the extent of a loop that such a value has cut,
    runs again for each candidate instead, and so do the rules after it.
    """

    @property
    def name(self) -> str:
        return type(self).__name__

    @abstractmethod
    def apply(self, sch: Schedule, block: Block) -> Sequence[Schedule]:
        """The schedules that `sch` leads to: `[sch]`, changed or not, or copies that differ."""

    def __repr__(self) -> str:
        return f"<rule {self.name}>"


class SketchRule(ScheduleRule):
    """A default rule. What it does at the likeliest decisions holds for all."""

    _replayed = True

    def __init__(self, options: RuleOptions | None = None) -> None:
        self.options = options or RuleOptions()


def rule_name(rule: ScheduleRule) -> str:
    return str(getattr(rule, "name", type(rule).__name__))


def apply_rule(rule: ScheduleRule, sch: Schedule, block: Block) -> list[Schedule]:
    results = rule.apply(sch, block)
    if not isinstance(results, Sequence) or not all(isinstance(each, Schedule) for each in results):
        raise PluginError(
            f"{rule_name(rule)}.apply must return a list of schedules, not {results!r:.60}"
        )
    return list(results)


# These look at a copy, so that the question does not lengthen the trace.


def consumers_of(sch: Schedule, block: Block) -> list[BlockInfo]:
    probe = sch.copy()
    return [probe.get(each) for each in probe.get_consumers(block)]


def producers_of(sch: Schedule, block: Block) -> list[BlockInfo]:
    probe = sch.copy()
    return [probe.get(each) for each in probe.get_producers(block)]


def loops_of(sch: Schedule, block: Block | str) -> list[LoopInfo]:
    """A block's own loops."""
    probe = sch.copy()
    handle = probe.get_block(block) if isinstance(block, str) else block
    name = probe.get(handle).name
    return [info for loop in probe.get_loops(handle) if (info := probe.get(loop)).block == name]


def reducer_in(sch: Schedule, info: BlockInfo) -> Reducer:
    reducer = sch._state.block(info.name).reducer
    assert reducer is not None
    return reducer


def is_untouched(sch: Schedule, block: Block) -> bool:
    """Whether the block stands at the root, with one serial loop for each axis."""
    info, loops = sch.get(block), loops_of(sch, block)
    plain = all(len(each.axes) == 1 and each.kind == "serial" for each in loops)
    return plain and len(loops) == len(info.axes) and not (info.is_attached or info.is_packed)


def loops_by_axis(sch: Schedule, block: Block) -> dict[str, Loop]:
    """The loops of an untouched block."""
    return {sch.get(loop).axes[0]: loop for loop in sch.get_loops(block)}


def volume(axes: Sequence[AxisInfo]) -> int:
    return math.prod(axis.largest for axis in axes)


def spatial_axes(info: BlockInfo) -> list[AxisInfo]:
    """Those that take more than one step."""
    return [axis for axis in info.axes if not axis.reduces and axis.largest > 1]


def reduced_axes(info: BlockInfo) -> list[AxisInfo]:
    """Those that take more than one step."""
    return [axis for axis in info.axes if axis.reduces and axis.largest > 1]


def reuse(info: BlockInfo, read: AccessInfo) -> int:
    """How often a block reads the same element, for the axes that the read lacks."""
    return volume([axis for axis in info.axes if axis.name not in read.strides])
