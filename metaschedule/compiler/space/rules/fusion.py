"""Rules that remove elementwise blocks where that can only gain."""

from __future__ import annotations

import contextlib

from metaschedule.compiler.schedule.blocks import why_not_inline
from metaschedule.compiler.schedule.schedule import Schedule
from metaschedule.compiler.schedule.trace import Block
from metaschedule.compiler.space.rules.base import SketchRule, consumers_of, producers_of, volume
from metaschedule.core.errors import ScheduleError

_CHEAP = 2  # operations that cost less than storing their result and loading it again
LIGHT = 12  # operations that fit beside a full register tile


class Inline(SketchRule):
    """Inline a block whose elements are each read once, or cost next to nothing.

    Where it is a trade, as for padding, `ComputeLocation` leaves it to the search.
    """

    name = "inline"

    def apply(self, sch: Schedule, block: Block) -> list[Schedule]:
        info = sch.get(block)
        if info.reducer or info.is_output or info.is_packed:
            return [sch]
        consumers = consumers_of(sch, block)
        reads = sum(
            volume(each.axes) * max(sum(read.buffer == info.name for read in each.reads), 1)
            for each in consumers
        )
        once = reads <= volume(info.axes)
        reduced = any(each.reducer for each in consumers)
        if info.is_constant and info.operations and not all(e.is_constant for e in consumers):
            worth = False  # it can be computed ahead
        elif info.operations and (reduced or not once) and _follows_reduction(sch, block):
            worth = False  # it is better off as an epilogue
        elif once:
            worth = not (reduced and info.is_conditional)
        else:
            few = info.operations <= _CHEAP and reads <= 4 * volume(info.axes)
            worth = not info.is_conditional and (info.operations == 0 or few)
        if worth and why_not_inline(sch._state, sch._state.block(info.name)) is None:
            with contextlib.suppress(ScheduleError):  # a block that is placed there needs it
                sch.compute_inline(block)
        return [sch]


def _follows_reduction(sch: Schedule, block: Block) -> bool:
    size = volume(sch.get(block).axes)
    return any(
        each.reducer and volume([axis for axis in each.axes if not axis.reduces]) == size
        for each in producers_of(sch, block)
    )


class FuseEpilogue(SketchRule):
    """Apply a light elementwise block to a reduction's totals while they are in registers."""

    name = "epilogue"

    def apply(self, sch: Schedule, block: Block) -> list[Schedule]:
        info, producers = sch.get(block), producers_of(sch, block)
        if info.reducer or not producers or not producers[-1].reducer:
            return [sch]
        if info.dtype != producers[-1].dtype:  # the result could not hold partial totals
            return [sch]
        if info.operations <= LIGHT or len(producers[-1].reads) == 1:
            with contextlib.suppress(ScheduleError):  # it is not one to one
                sch.reverse_compute_inline(block)
        return [sch]
