"""Rules that decide which copies there are, and where each block is computed."""

from __future__ import annotations

import contextlib

from metaschedule.compiler.schedule.schedule import Schedule
from metaschedule.compiler.schedule.trace import Block
from metaschedule.compiler.schedule.views import AccessInfo, BlockInfo
from metaschedule.compiler.space.rules.base import (
    SketchRule,
    consumers_of,
    loops_of,
    reduced_axes,
    reuse,
    volume,
)
from metaschedule.core.errors import ScheduleError

_ROOT = -1


def _vector_axis(sch: Schedule, block: Block | str) -> str | None:
    return next((each.axes[-1] for each in loops_of(sch, block) if each.kind == "vectorized"), None)


class Pack(SketchRule):
    """Offer a packed copy of each operand that a vectorised reduction reads many times.

    `ComputeLocation` then places the copy, or inlines it, which is not to pack at all.
    """

    name = "packing"

    def apply(self, sch: Schedule, block: Block) -> list[Schedule]:
        info = sch.get(block)
        vector = _vector_axis(sch, block) if reduced_axes(info) else None
        for read in info.reads if vector else ():
            if self.options.may_pack(read) and self._may_pay(sch, info, read, str(vector)):
                # Positions stay as they are: the copy takes the place of its source.
                with contextlib.suppress(ScheduleError):  # it is read at several indices
                    sch.cache_read(block, read.index, pack=True)
        return [sch]

    def _may_pay(self, sch: Schedule, info: BlockInfo, read: AccessInfo, vector: str) -> bool:
        used = [axis for axis in info.axes if axis.name in read.strides and axis.largest > 1]
        stride = read.strides.get(vector, 0)
        if stride is None or not any(axis.reduces for axis in used):
            return False
        if stride > 1 or stride < 0:
            return read.constant or reuse(info, read) > 1
        if stride == 1:
            return (read.constant or reuse(info, read) >= 8) and volume(used) > 512
        # A broadcast operand: a matrix that outgrows the cache, or is read across its rows.
        along = any(read.strides[axis.name] == 1 for axis in used if axis.reduces)
        large = 4 * volume(used) > (sch.target.l2_bytes if along else sch.target.l1_bytes)
        return large and len(reduced_axes(info)) == 1 and reuse(info, read) >= 64


class ComputeLocation(SketchRule):
    """Let the search put each intermediate block at the root, in a consumer's loop, or inline."""

    name = "location"

    def apply(self, sch: Schedule, block: Block) -> list[Schedule]:
        info, consumers = sch.get(block), consumers_of(sch, block)
        if info.is_output or info.is_attached or not consumers:
            return [sch]
        inline, root = (1.0 if info.operations < 8 else 0.2), 0.7
        if info.is_packed:
            vector = _vector_axis(sch, consumers[0].name)
            stride = info.reads[0].strides.get(str(vector), 0)
            inline = {0: 6.0, 1: 2.0}.get(stride or 0, 0.1)
        if info.is_constant or (info.is_packed and info.reads[0].constant):
            inline, root = min(inline, 1.0), 20.0
        name = f"{info.name}.location"
        # The sketch goes on with the block at the root, so that its producers keep their consumer.
        sch.compute_at(block, sch.sample_compute_location(block, _ROOT, name, inline, root))
        return [sch]
