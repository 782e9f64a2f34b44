"""Which launches there are: epilogues join their reduction, and a long reduction may take two."""

from __future__ import annotations

import contextlib

from metaschedule.compiler.plan.state import BlockState
from metaschedule.compiler.schedule import blocks
from metaschedule.compiler.schedule.schedule import Schedule
from metaschedule.compiler.schedule.trace import Block
from metaschedule.compiler.space.gpu.base import GpuRule
from metaschedule.compiler.space.rules.base import reduced_axes, reuse, spatial_axes, volume
from metaschedule.compiler.space.wide.base import is_plain, loops_by_axis
from metaschedule.core.errors import ScheduleError

_SHORTEST_PART = 64


class Epilogue(GpuRule):
    """Apply an elementwise block to a reduction's totals while they are in registers."""

    name = "epilogue"

    def edit(self, sch: Schedule, block: Block, state: BlockState) -> None:
        producers = [] if state.reducer else sch._state.producers(state)
        if not producers or not producers[-1].reducer:
            return
        with contextlib.suppress(ScheduleError):  # it is not one to one
            blocks.reverse_compute_inline(sch._state.copy(), state.name)
            if self.choose(sch, f"{state.name}.epilogue", {True: 1.0, False: 0.0}):
                sch.reverse_compute_inline(block)


class Rfactor(GpuRule):
    """Share a reduction among blocks where its results are too few to fill the GPU."""

    name = "rfactor"

    def edit(self, sch: Schedule, block: Block, state: BlockState) -> None:
        if not state.reducer or not state.reducer.resumes or not is_plain(state):
            return
        info, sms = sch.get(block), sch.target.num_cores
        reduced, results = reduced_axes(info), volume(spatial_axes(info))
        if volume(reduced) < 8 * _SHORTEST_PART or results > 1024 * sms:
            return
        # Results that share operands, or that lie side by side in them, go into one block.
        last = spatial_axes(info)[-1:]
        beside = any(read.strides.get(axis.name) == 1 for read in info.reads for axis in last)
        shared = sum(reuse(info, read) > 1 for read in info.reads) > 1
        count = max(results / (1024 if shared else 32 if beside else 1), 1)
        axis = max(reduced, key=lambda each: each.largest)
        options = {1: 1.0 if volume(reduced) < 1 << 16 or count > sms else 0.1}
        for parts in (2, 4, 8, 16, 64, 256, 1024):
            if parts <= axis.largest and parts * _SHORTEST_PART <= volume(reduced):
                options[parts] = 0.3 if count < sms and count * parts <= 8 * sms else 0.0
        if (parts := self.choose(sch, f"{info.name}.parts", options)) > 1:
            size = -(-axis.largest // parts)
            size = -(-size // 16) * 16 if size > 16 else size
            sch.rfactor(sch.split(loops_by_axis(sch, block, state)[axis.name], [None, size])[0])
