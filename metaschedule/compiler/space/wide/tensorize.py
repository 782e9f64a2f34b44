"""Which instruction a reduction uses, if any."""

from __future__ import annotations

import contextlib

from metaschedule.compiler.plan.state import BlockState
from metaschedule.compiler.schedule.schedule import Schedule
from metaschedule.compiler.schedule.trace import Block
from metaschedule.compiler.space.rules.base import reduced_axes
from metaschedule.compiler.space.rules.tensorize import fitting
from metaschedule.compiler.space.wide.base import WideRule, either, is_plain, loops_by_axis, pick
from metaschedule.core.errors import ScheduleError

PLAIN = ""


class Tensorize(WideRule):
    """Map any reduced axis onto any instruction that fits, and inline its words or keep them."""

    name = "tensorize"

    def edit(self, sch: Schedule, block: Block, state: BlockState) -> None:
        names = [each.name for each in fitting(sch, state)]
        axes = [each.name for each in reduced_axes(sch.get(block))] if names else []
        if not axes or not is_plain(state):
            return
        if name := pick(sch, f"{state.name}.intrinsic", (PLAIN, *names)):
            axis = pick(sch, f"{state.name}.words", axes)
            sch.tensorize(loops_by_axis(sch, block, state)[axis], name)
            for read in sch.get(block).reads:
                if either(sch, f"{read.buffer}.inline"):
                    with contextlib.suppress(ScheduleError):  # the expression would grow too large
                        sch.compute_inline(sch.get_block(read.buffer))
