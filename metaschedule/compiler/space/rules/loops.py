"""Rules that give loops their kinds."""

from __future__ import annotations

import itertools
import math
import operator

from metaschedule.rules import (
    TRANSPOSED,
    UNROLLED,
    Block,
    BlockInfo,
    Loop,
    LoopInfo,
    Rule,
    Schedule,
    moves,
    volume,
)

_TRANSPOSED_ROWS = 4, TRANSPOSED  # blocks to a cache line, and rows to a block
_SHORT_ROWS = 8
# In operations on single elements: where threads cannot pay, and where they surely do.
_TINY, _LARGE = 1 << 12, 1 << 22
_STEPS = {1: 1.0, 2: 1.0, 4: 3.0, 8: 0.0, 9: 1.5, 16: 0.0}  # 9 and 24 are windows: 3 x 3, 7 x 3
_AHEAD = {0: 3, 8: 1, 32: 1}
_PREFETCHED_STEPS = 64
_UPDATES = 24  # for each register, in the body of a loop
_Loops = list[LoopInfo]


class Vectorize(Rule):
    """Run the last axis of a block that no rule has tiled in a few vectors at a time."""

    name = "vectorize"

    def edit(self, sch: Schedule, block: Block, info: BlockInfo) -> None:
        spatial = info.spatial_axes
        if not spatial or not info.is_untiled:
            return
        axis, loops = spatial[-1], sch.get_axis_loops(block)
        widths = [n * info.lanes for n in (1, 2, 4) if n == 1 or n * info.lanes <= axis.largest]
        name = f"{info.name}.width"
        width = sch.sample_categorical(widths, name=name) if widths[1:] else widths[0]
        outer, inner = sch.split(loops[axis.name], [None, width])
        sch.vectorize(inner)
        # A transposed read uses each cache line for several rows, so those go together.
        crossing = [read for read in info.reads if read.strides.get(axis.name, 0) not in (0, 1)]
        for other in spatial[:-1]:
            if any(read.strides.get(other.name) == 1 for read in crossing):
                _, rows, block_rows = sch.split(loops[other.name], [None, *_TRANSPOSED_ROWS])
                between = [loops[each.name] for each in spatial[spatial.index(other) + 1 : -1]]
                sch.reorder(*between, outer, rows, block_rows)
                sch.unroll(block_rows)
                return
        # A row of a few elements, such as a pixel's colours, costs less than a turn of its loop.
        if 2 * axis.largest <= info.lanes and spatial[1:] and not info.reducer:
            _, rows = sch.split(loops[spatial[-2].name], [None, _SHORT_ROWS])
            sch.reorder(outer, rows)
            sch.unroll(rows)


class Parallel(Rule):
    """Share a block's outer loops among the threads; for small work, perhaps not among all."""

    name = "parallel"

    def edit(self, sch: Schedule, block: Block, info: BlockInfo) -> None:
        loops, cores = [] if info.is_attached else sch.loops_of(block), sch.target.num_cores
        if not loops or any(each.kind == "parallel" for each in loops):
            return
        outer = (_any_outer_loops if self.wide else _rows_of_tiles)(sch, block, info, loops)
        work = volume(info.axes) * (info.operations + 1)
        if outer is None or not (self.wide or (cores > 1 and work > _TINY)):
            return
        sch.parallel(outer)
        if self.wide or work < _LARGE or any(axis.extent is None for axis in info.axes):
            # The wide space has one thread already: that is to share no loop.
            fewer = [1 << shift for shift in range(self.wide, (cores - 1).bit_length())]
            weights = dict.fromkeys(fewer, 0.3 if work > 1 << 17 else 1.5) | {cores: 1}
            sch.annotate(block, "threads", self.sample(sch, f"{info.name}.threads", weights))


def _rows_of_tiles(sch: Schedule, block: Block, info: BlockInfo, loops: _Loops) -> Loop | None:
    """The outermost loop. An untiled block first gets a tile of rows, to host its producers."""
    leading = list(itertools.takewhile(lambda e: e.kind == "serial" and not e.reduces, loops))
    if not leading or not info.spatial_axes:
        return None
    handles, cores = sch.get_loops(block), sch.target.num_cores
    if info.reducer and loops[-1].kind == "vectorized":
        return handles[0]
    last = info.spatial_axes[-1].name
    rows = list(itertools.takewhile(lambda each: last not in each.axes, leading))
    leading = rows if volume(rows) >= 2 * cores else leading
    counts = itertools.accumulate([each.extent or 1 for each in leading], operator.mul)
    needed = sum(count < 8 * cores for count in counts)
    *whole, cut = handles[: min(needed + 1, len(leading))]
    outer, _ = sch.split(cut, sch.sample_tile(cut, 2, name=f"{info.name}.rows"))
    return sch.fuse(*whole, outer) if whole else outer


def _any_outer_loops(sch: Schedule, block: Block, info: BlockInfo, loops: _Loops) -> Loop | None:
    """Some of the outermost loops, each of another axis, fused; or none."""
    places: list[int] = []
    seen: set[str] = set()
    for place, loop in enumerate(loops):
        if loop.kind != "serial" or (moves(loop) and (loop.reduces or seen & {*loop.axes})):
            break
        if moves(loop):
            places.append(place)
            seen.update(loop.axes)
    if not (count := sch.choose(f"{info.name}.parallel", range(len(places) + 1))):
        return None
    shared = sch.get_loops(block)[places[0] : places[count - 1] + 1]
    return sch.fuse(*shared) if shared[1:] else shared[0]


class Unroll(Rule):
    """Unroll some of a reduction's innermost steps, and prefetch where its operands are large."""

    name = "unroll"

    def edit(self, sch: Schedule, block: Block, info: BlockInfo) -> None:
        if not info.reducer:
            return
        steps, loops = volume(info.reduced_axes), sch.loops_of(block)
        vector = next((each.axes[-1] for each in loops if each.kind == "vectorized"), None)
        if self.wide:
            most, prefetches = _most_steps(sch, info, loops, vector), vector is not None
        else:
            sizes = [volume(a for a in info.axes if a.name in read.strides) for read in info.reads]
            most = steps if volume(info.axes) >= _TINY and steps > 1 else 0
            prefetches = 4 * sum(sizes) > sch.target.l2_bytes
        if not most:
            return
        counts: dict[int, float] = {}
        for count, weight in (_STEPS | {24: float(len(info.reduced_axes) > 1)}).items():
            if (count := min(count, steps)) <= most:
                counts[count] = weight or counts.get(count, 0.0)
        sch.annotate(block, "unroll", self.sample(sch, f"{info.name}.unroll", counts))
        if prefetches and steps >= _PREFETCHED_STEPS:
            sch.annotate(block, "prefetch", self.sample(sch, f"{info.name}.prefetch", _AHEAD))


def _most_steps(sch: Schedule, info: BlockInfo, loops: _Loops, vector: str | None) -> int:
    """How many may be unrolled for a short time to compile. 0 if no reduction loop is innermost."""
    rolled = [loop for loop in loops if loop.kind not in UNROLLED]
    if not rolled or not rolled[-1].reduces:
        return 0
    updates = math.prod(
        -(-loop.largest // info.lanes) if loop.kind == "vectorized" else loop.largest
        for loop in loops
        if loop.kind in UNROLLED
    )
    packed = [each.buffer for each in sch.producers_of(info.name) if each.is_packed]
    strides = [read.strides.get(str(vector), 0) for read in info.reads if read.buffer not in packed]
    gathers = sum(stride not in (0, 1, None) for stride in strides)
    weight = max(info.operations // 2, 1) + gathers * info.lanes
    return max(_UPDATES * sch.target.registers // max(updates * weight, 1), 1)
