"""Rules that give loops their kinds."""

from __future__ import annotations

import itertools
import math

from metaschedule.compiler.plan.nest import TRANSPOSED
from metaschedule.compiler.schedule.schedule import Schedule
from metaschedule.compiler.schedule.trace import Block
from metaschedule.compiler.space.rules.base import (
    SketchRule,
    is_untouched,
    loops_by_axis,
    loops_of,
    reduced_axes,
    spatial_axes,
    volume,
)

_TRANSPOSED_ROWS = 4, TRANSPOSED  # blocks to a cache line, and rows to a block
_SHORT_ROWS = 8
# In operations on single elements: where threads cannot pay, and where they surely do.
_TINY, _LARGE = 1 << 12, 1 << 22


class Vectorize(SketchRule):
    """Run the last axis of a block that no rule has tiled in a few vectors at a time."""

    name = "vectorize"

    def apply(self, sch: Schedule, block: Block) -> list[Schedule]:
        info = sch.get(block)
        spatial = spatial_axes(info)
        if not spatial or not is_untouched(sch, block):
            return [sch]
        axis, loops = spatial[-1], loops_by_axis(sch, block)
        widths = [n * info.lanes for n in (1, 2, 4) if n == 1 or n * info.lanes <= axis.largest]
        width = (
            sch.sample_categorical(widths, name=f"{info.name}.width") if widths[1:] else widths[0]
        )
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
                return [sch]
        # A row of a few elements, such as a pixel's colours, costs less than a turn of its loop.
        if 2 * axis.largest <= info.lanes and spatial[1:] and not info.reducer:
            _, rows = sch.split(loops[spatial[-2].name], [None, _SHORT_ROWS])
            sch.reorder(outer, rows)
            sch.unroll(rows)
        return [sch]


class Parallel(SketchRule):
    """Share a block's outer loops among the threads; for small work, perhaps not.

    An untiled block gets a tile of rows first, under which its producers can be computed.
    """

    name = "parallel"

    def apply(self, sch: Schedule, block: Block) -> list[Schedule]:
        info, loops, cores = sch.get(block), loops_of(sch, block), sch.target.num_cores
        leading = list(itertools.takewhile(lambda e: e.kind == "serial" and not e.reduces, loops))
        if info.is_attached or not leading or any(each.kind == "parallel" for each in loops):
            return [sch]
        if not spatial_axes(info):
            return [sch]
        tiled = info.reducer and any(each.kind == "vectorized" for each in loops[-1:])
        outer, *others = sch.get_loops(block)[: len(leading)]
        if not tiled:
            last = spatial_axes(info)[-1].name
            rows = list(itertools.takewhile(lambda each: last not in each.axes, leading))
            leading = rows if math.prod(each.largest for each in rows) >= 2 * cores else leading
            counts = itertools.accumulate(
                [each.extent or 1 for each in leading], lambda a, b: a * b
            )
            needed = sum(count < 8 * cores for count in counts)
            *whole, cut = [outer, *others][: min(needed + 1, len(leading))]
            outer, _ = sch.split(cut, sch.sample_tile(cut, 2, name=f"{info.name}.rows"))
            outer = sch.fuse(*whole, outer) if whole else outer
        work = volume(info.axes) * (info.operations + 1)
        if cores > 1 and work > _TINY:
            sch.parallel(outer)
            if work < _LARGE or any(axis.extent is None for axis in info.axes):
                counts_of = [1 << shift for shift in range((cores - 1).bit_length())] + [cores]
                weights = [0.3 if work > 1 << 17 else 1.5] * (len(counts_of) - 1) + [1]
                threads = sch.sample_categorical(counts_of, weights, name=f"{info.name}.threads")
                sch.annotate(block, "threads", threads)
        return [sch]


class Unroll(SketchRule):
    """Write out some of a reduction's innermost steps, and fetch ahead where operands are large."""

    name = "unroll"

    def apply(self, sch: Schedule, block: Block) -> list[Schedule]:
        info = sch.get(block)
        steps = volume(reduced_axes(info))
        if steps < 2 or volume(info.axes) < _TINY:
            return [sch]
        # 9 and 24 take in whole windows, such as 3 x 3 and 7 x 3.
        options = {1: 1.0, 2: 1.0, 4: 3.0, 9: 1.5} | (
            {24: 1.0} if len(reduced_axes(info)) > 1 else {}
        )
        options = {min(count, steps): weight for count, weight in options.items()}
        count = sch.sample_categorical([*options], [*options.values()], name=f"{info.name}.unroll")
        sch.annotate(block, "unroll", count)
        sizes = [volume([a for a in info.axes if a.name in read.strides]) for read in info.reads]
        if steps >= 64 and 4 * sum(sizes) > sch.target.l2_bytes:
            ahead = sch.sample_categorical([0, 8, 32], [3, 1, 1], name=f"{info.name}.prefetch")
            sch.annotate(block, "prefetch", ahead)
        return [sch]
