"""Which loops threads share, and how many reduction steps are written out."""

from __future__ import annotations

import math

from metaschedule.compiler.plan.kinds import UNROLLED
from metaschedule.compiler.plan.state import BlockState, LoopState
from metaschedule.compiler.schedule.loops import reduces
from metaschedule.compiler.schedule.schedule import Schedule
from metaschedule.compiler.schedule.trace import Block
from metaschedule.compiler.space.rules.base import reduced_axes, volume
from metaschedule.compiler.space.wide.base import WideRule, moves, own_loops, pick

_STEPS = (1, 2, 4, 8, 9, 16, 24)  # 9 and 24 take in whole windows, such as 3 x 3 and 7 x 3
_AHEAD = (0, 8, 32)
_PREFETCHED_STEPS = 64
_UPDATES = 24  # for each register, in the body of a loop: bounds the time to compile


class Parallel(WideRule):
    """Fuse some of the outermost loops, or none, and share them among some of the threads."""

    name = "parallel"

    def edit(self, sch: Schedule, block: Block, state: BlockState) -> None:
        if state.attach is not None or any(loop.kind == "parallel" for loop in state.loops):
            return
        ends = [0]
        seen: set[object] = set()
        for place, loop in enumerate(state.loops, 1):
            if moves(state, loop):
                axes = {digit.axis for digit in loop.digits}
                if loop.kind != "serial" or reduces(state, loop) or axes & seen:
                    break
                ends.append(place)
                seen |= axes
            elif loop.kind != "serial":
                break
        count = pick(sch, f"{state.name}.parallel", range(len(ends)))
        if not count:
            return
        loops, cores = own_loops(sch, block, state)[ends[1] - 1 : ends[count]], sch.target.num_cores
        sch.parallel(sch.fuse(*loops) if loops[1:] else loops[0])
        counts = [1 << shift for shift in range(1, (cores - 1).bit_length())] + [cores]
        if (threads := pick(sch, f"{state.name}.threads", counts)) < cores:
            sch.annotate(block, "threads", threads)


class Unroll(WideRule):
    """Write out some of the innermost reduction steps, and fetch ahead, or do not."""

    name = "unroll"

    def edit(self, sch: Schedule, block: Block, state: BlockState) -> None:
        inner = [loop for loop in state.loops if loop.kind not in UNROLLED][-1:]
        if not inner or not reduces(state, inner[0]):
            return
        info = sch.get(block)
        steps, target = volume(reduced_axes(info)), sch.target
        updates = math.prod(_copies(loop, info.lanes) for loop in state.loops)
        vector = next((e.digits[-1].axis for e in state.loops if e.kind == "vectorized"), None)
        packed = {each.name for each in sch._state.blocks.values() if each.packs}
        gathers = vector and sum(
            read.buffer not in packed and read.strides.get(vector.name, 0) not in (0, 1, None)
            for read in info.reads
        )
        weight = max(info.operations // 2, 1) + (gathers or 0) * info.lanes
        most = max(_UPDATES * target.registers // (updates * weight), 1)
        options = sorted({min(count, steps) for count in _STEPS if min(count, steps) <= most})
        if (count := pick(sch, f"{info.name}.unroll", options)) > 1:
            sch.annotate(block, "unroll", count)
        distances = _AHEAD if vector and steps >= _PREFETCHED_STEPS else _AHEAD[:1]
        if ahead := pick(sch, f"{info.name}.prefetch", distances):
            sch.annotate(block, "prefetch", ahead)


def _copies(loop: LoopState, lanes: int) -> int:
    if loop.kind not in UNROLLED:
        return 1
    steps = math.prod((digit.span or digit.stride) // digit.stride for digit in loop.digits)
    return -(-steps // lanes) if loop.kind == "vectorized" else steps
