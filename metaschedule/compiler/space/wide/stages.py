"""Which blocks there are: inlining, partial reductions, write caches and packed copies."""

from __future__ import annotations

import contextlib

from metaschedule.compiler.plan.state import BlockState
from metaschedule.compiler.schedule.blocks import why_not_inline
from metaschedule.compiler.schedule.schedule import Schedule
from metaschedule.compiler.schedule.trace import Block
from metaschedule.compiler.space.rules.base import reduced_axes, reuse, spatial_axes, volume
from metaschedule.compiler.space.wide.base import WideRule, either, is_plain, loops_by_axis, pick
from metaschedule.core.errors import ScheduleError

_LONG = 256  # steps of a reduction that are worth sharing


class Inline(WideRule):
    """Inline an elementwise block into its consumers, or keep it."""

    name = "inline"

    def edit(self, sch: Schedule, block: Block, state: BlockState) -> None:
        if why_not_inline(sch._state, state) is None and either(sch, f"{state.name}.inline"):
            with contextlib.suppress(ScheduleError):  # the expression would grow too large
                sch.compute_inline(block)


class Epilogue(WideRule):
    """Apply an elementwise block to a reduction's totals, or keep it."""

    name = "epilogue"

    def edit(self, sch: Schedule, block: Block, state: BlockState) -> None:
        producers = [] if state.reducer else sch._state.producers(state)
        if not producers or not producers[-1].reducer:
            return
        last = producers[-1]
        alike = set(last.buffer.shape) == set(state.buffer.shape)
        if (
            alike
            and last.buffer.dtype == state.buffer.dtype
            and sch._state.consumers(last) == [state]
            and either(sch, f"{state.name}.epilogue")
        ):
            with contextlib.suppress(ScheduleError):  # it is not one to one
                sch.reverse_compute_inline(block)


class Rfactor(WideRule):
    """Cut a reduction with more steps than results into parts, which threads can share."""

    name = "rfactor"

    def edit(self, sch: Schedule, block: Block, state: BlockState) -> None:
        if not state.reducer or not state.reducer.resumes or not is_plain(state):
            return
        info, cores = sch.get(block), sch.target.num_cores
        reduced = reduced_axes(info)
        if volume(reduced) < max(volume(spatial_axes(info)), _LONG):
            return
        parts = pick(sch, f"{info.name}.parts", (1, cores, 4 * cores))
        axis = next((each for each in reduced if each.largest >= 4 * cores), reduced[0])
        if parts > 1:
            loop = loops_by_axis(sch, block, state)[axis.name]
            sch.rfactor(sch.split(loop, [None, -(-axis.largest // parts)])[0])


class WriteCache(WideRule):
    """Let a reduction that reuses its operands write to a buffer of its own."""

    name = "write-cache"

    def edit(self, sch: Schedule, block: Block, state: BlockState) -> None:
        if not state.reducer or state.buffer.name not in sch._state.outputs or not is_plain(state):
            return  # any other block has such a buffer once it is placed
        info = sch.get(block)
        if any(reuse(info, read) > 1 for read in info.reads) and either(sch, f"{info.name}.cache"):
            sch.cache_write(block)


class Pack(WideRule):
    """Read each operand of a reduction that is reused or constant through a packed copy, or not."""

    name = "packing"

    def edit(self, sch: Schedule, block: Block, state: BlockState) -> None:
        if not state.reducer:
            return
        info = sch.get(block)
        sources = [read.buffer for read in info.reads]
        placed = [e.buffer.name for e in sch._state.producers(state) if e.attach is not None]
        for read in info.reads:
            if (
                sources.count(read.buffer) == 1
                and read.buffer not in placed
                and self.options.may_pack(read)
                and (read.constant or reuse(info, read) > 1)
                and any(axis.name in read.strides for axis in reduced_axes(info))
                and either(sch, f"{info.name}.pack.{read.buffer}")
            ):
                with contextlib.suppress(ScheduleError):  # it is read under several conditions
                    sch.cache_read(block, read.index, pack=True)
