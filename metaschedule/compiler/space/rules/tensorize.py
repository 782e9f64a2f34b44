"""Find where an instruction fits a reduction."""

from __future__ import annotations

from metaschedule.compiler.intrinsics.base import BUILT_IN, INTRINSICS, Intrinsic
from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.dtypes import INTEGERS
from metaschedule.compiler.ir.nodes import Node
from metaschedule.compiler.plan.state import BlockState
from metaschedule.compiler.schedule.schedule import Schedule
from metaschedule.compiler.schedule.tensorize import lacking, ways_to_sum, why_not
from metaschedule.compiler.schedule.trace import Block
from metaschedule.compiler.schedule.views import AxisInfo, BlockInfo
from metaschedule.compiler.space.rules.base import (
    SketchRule,
    is_untouched,
    loops_by_axis,
    reduced_axes,
)


def fitting(sch: Schedule, state: BlockState) -> list[Intrinsic]:
    """The target's instructions for a block, those that do the most first."""
    if not state.reducer or not _may_be_narrow(state.body):
        return []
    found = [
        each
        for each in INTRINSICS.values()
        if not lacking(each, sch.target) and why_not(sch._state, state, each) is None
    ]

    def speed(each: Intrinsic) -> tuple[float, bool]:
        plain = ways_to_sum(sch._state, state, each)[0].flipped is None
        return each._lanes * each._steps / each._instructions, plain

    return sorted(found, key=speed, reverse=True)


def _may_be_narrow(term: Node) -> bool:
    """A quick test, since the wide space asks for each candidate."""
    return term.dtype in INTEGERS or any(nodes.ITEM_BYTES[e.dtype] <= 2 for e in nodes.walk(term))


def word_axis(info: BlockInfo, intrinsic: Intrinsic) -> AxisInfo | None:
    """The reduced axis that wastes least of its words, and then one that runs along memory."""

    def use(axis: AxisInfo) -> tuple[float, int]:
        words = -(-axis.largest // intrinsic._steps)
        along = sum(read.strides.get(axis.name) == 1 for read in info.reads)
        return round(axis.largest / words / intrinsic._steps, 1), along

    return max(reduced_axes(info), key=use, default=None)


class Tensorize(SketchRule):
    """Beside a plain sum, offer one by the target's best instruction, and by each of the user's."""

    name = "tensorize"

    def apply(self, sch: Schedule, block: Block) -> list[Schedule]:
        info, sketches = sch.get(block), [sch]
        found = fitting(sch, sch._state.block(info.name))
        for each in [e for e in found if e.name in BUILT_IN][:1] + [
            e for e in found if e.name not in BUILT_IN
        ]:
            if (axis := word_axis(info, each)) and is_untouched(sch, block):
                sketches.append(sketch := sch.copy())
                sketch.tensorize(loops_by_axis(sketch, block)[axis.name], each.name)
        return sketches
