"""Tile a reduction that reuses its operands, for blocks, threads, shared memory and registers."""

from __future__ import annotations

import math
from typing import NamedTuple

from metaschedule.compiler.space.rules.gpu.base import Cuts, GpuRule, arrange, product, share, up_to
from metaschedule.rules import AxisInfo, Block, BlockInfo, Loop, Schedule, volume

_POINTS = {1: 0.4, 2: 0.6, 4: 1.5, 8: 1.5}
_COLUMNS = {4: 0.1, 8: 0.6, 16: 1.5, 32: 0.8, 64: 0.1}
_THREADS = {32: 0.1, 64: 0.5, 128: 1.0, 256: 1.2, 512: 0.1}
_DEPTHS = {1: 0.0, 2: 0.0, 4: 0.2, 8: 1.0, 16: 1.0, 32: 0.6, 64: 0.1}
_UNROLLED = {1: 0.0, 2: 0.0, 4: 0.5, 8: 1.0, 16: 1.0, 32: 0.3}
_MOST_POINTS, _MOST_UPDATES = 128, 1024
_WINDOW = 8  # an axis this short can be staged whole


class _Sizes(NamedTuple):
    """By axis, from the inside: neighbours in one thread, threads, and strips of those."""

    inner: dict[str, int]
    threads: dict[str, int]
    strips: dict[str, int]


class SharedTiling(GpuRule):
    """The loops come in this order:

        for every spatial axis, fused:           blocks
            for the rows, and the columns:       threads
                for chunks of the reduction:     the block copies its operands to shared memory
                    for the steps of a chunk:
                        a tile of registers

    The columns are the axes that an operand lacks together with the last; the rows are the others.
    """

    name = "tiling"

    def edit(self, sch: Schedule, block: Block, info: BlockInfo) -> None:
        if not info.reducer or not info.reorders or not info.is_untiled:
            return
        spatial, reduced = info.spatial_axes, info.reduced_axes
        lacking = {
            read.index: [axis for axis in spatial if axis.name not in read.strides]
            for read in info.reads
            if any(axis.name in read.strides for axis in reduced)
        }
        lacking = {index: axes for index, axes in lacking.items() if axes}
        if not lacking:
            return
        many = len({tuple(axes) for axes in lacking.values() if volume(axes) >= 8}) > 1
        if not self.choose(sch, f"{info.name}.tiled", {True: 6.0 if many else 0.3, False: 1.0}):
            return
        columns = next((axes for axes in lacking.values() if spatial[-1] in axes), spatial[-1:])
        rows = [axis for axis in spatial if axis not in columns]
        rows.sort(key=lambda axis: any(axis in axes for axes in lacking.values()))
        sizes = (self._by_axis if self.wide else self._by_group)(sch, info, rows, columns)

        cuts, depths = Cuts(sch, block), self._depths(sch, info, reduced)
        inner = cuts.cut(sizes.inner)
        ys = cuts.cut({axis.name: sizes.threads[axis.name] for axis in rows})
        xs = cuts.cut({axis.name: sizes.threads[axis.name] for axis in columns})
        strips, steps = cuts.cut(sizes.strips), cuts.cut(depths)
        chunks = cuts.rest([axis for axis in info.axes if axis.reduces])
        outer = cuts.rest([axis for axis in info.axes if not axis.reduces])
        arrange(sch, outer, ys, xs, chunks + steps, strips + inner)
        room = _MOST_UPDATES // (product(sizes.inner) * product(sizes.strips))
        counts = up_to(min(product(depths), room), _UNROLLED)
        sch.annotate(block, "unroll", self.choose(sch, f"{info.name}.unroll", counts))

        if (resident := self.choose(sch, f"{info.name}.resident", {1: 1.0, 2: 1.0, 4: 0.2})) > 1:
            sch.annotate(block, "resident", resident)

        doubled = self.choose(sch, f"{info.name}.double", {0: 1.0, 1: 1.0})
        threads = product(sizes.threads)
        for index, source in {read.index: read.buffer for read in info.reads}.items():
            reads = [read for read in info.reads if read.index == index]
            gathered = any(None in read.strides.values() for read in reads)
            odds = {True: 1.0 if index in lacking else 0.2, False: 1.0 if gathered else 0.1}
            name = f"{info.name}.{source}"
            moves = any(axis.name in read.strides for read in reads for axis in reduced)
            if moves and self.choose(sch, f"{name}.shared", odds):
                copy = sch.cache_read(block, index, storage_scope="shared")
                self._stage(sch, copy, chunks[-1], name, doubled * threads)

    def _by_group(
        self, sch: Schedule, info: BlockInfo, rows: list[AxisInfo], columns: list[AxisInfo]
    ) -> _Sizes:
        sizes = _Sizes({}, {}, {})
        for name, axes in (("columns", columns), ("rows", rows)):
            name, whole = f"{info.name}.{name}", volume(axes)
            points = self.choose(sch, f"{name}.points", up_to(self._largest(whole), _POINTS))
            near = {1: 1.0, 2: 0.2, 4: 4.0 if axes is columns else 1.0}
            inner = share(self.choose(sch, f"{name}.near", up_to(points, near)), axes, {})
            sizes.inner.update(inner)
            points //= product(inner)
            left = -(-whole // (points * product(inner)))
            if axes is columns:
                wide = _COLUMNS | {128: 1.0} if volume(rows) < 8 else _COLUMNS
                count = self.choose(sch, f"{name}.threads", up_to(left, wide))
            else:
                count = self.choose(sch, f"{info.name}.threads", _THREADS) // product(sizes.threads)
            sizes.threads.update(share(max(min(count, left), 1), axes, sizes.inner))
            cut = {name: size * sizes.threads[name] for name, size in sizes.inner.items()}
            sizes.strips.update(share(points, axes, cut))
        return sizes

    def _by_axis(
        self, sch: Schedule, info: BlockInfo, rows: list[AxisInfo], columns: list[AxisInfo]
    ) -> _Sizes:
        sizes = _Sizes({}, {}, {})
        for axis in reversed(rows + columns):
            left = axis.largest
            for level, own in zip(sizes._fields, sizes):
                if own is sizes.threads:
                    most = 1024 // product(own)
                    options = {*(1 << n for n in range(11)), *range(3, 33)}
                else:
                    room = _MOST_POINTS // product(sizes.inner) // product(sizes.strips)
                    most = self._largest(room)
                    options = {1, 2, 3, 4, 5, 6, 7, 8, 16} if own is sizes.inner else {1, 2, 4}
                # A size is a power of two, or divides what is left.
                even = [n for n in sorted(options) if n.bit_count() == 1 or left % n == 0]
                fitting = [size for size in even if size <= most and size < 2 * left]
                name = f"{info.name}.{axis.name}.{level}"
                own[axis.name] = self.choose(sch, name, dict.fromkeys(fitting or [1], 1.0))
                left = -(-left // own[axis.name])
        return sizes

    def _largest(self, size: int) -> int:
        return min(size, self.options.largest or size)

    def _depths(self, sch: Schedule, info: BlockInfo, reduced: list[AxisInfo]) -> dict[str, int]:
        """How much of each reduced axis one chunk has."""
        longest = max(reversed(reduced), key=lambda axis: axis.largest)
        size = self.choose(sch, f"{info.name}.depth", up_to(longest.largest, _DEPTHS))
        depths = {longest.name: min(size, longest.largest)}
        for axis in reduced:
            if axis is not longest and axis.largest <= _WINDOW:
                name = f"{info.name}.{axis.name}.depth"
                depths[axis.name] = self.choose(sch, name, {1: 1.0, axis.largest: 1.5})
        return depths

    def _stage(self, sch: Schedule, copy: Block, loop: Loop, name: str, threads: int) -> None:
        """With `threads`, the copy is double-buffered if they can hold it."""
        sch.compute_at(copy, loop)
        info, shape = sch.get(copy), list(sch.region_of(copy).extents.values())
        lanes, whole = info.lanes, info.axes[-1].extent
        width = math.gcd(shape[-1] or 1, whole or 1, lanes)
        if width > 1 and self.choose(sch, f"{name}.vector", {True: 4.0, False: 1.0}):
            sch.vectorize(sch.split(sch.get_own_loops(copy)[-1], [None, width])[1])
        pads = {0: 1.0, 1: 0.3, lanes: 1.0}
        if len(shape) > 1 and (pad := self.choose(sch, f"{name}.pad", pads)):
            sch.annotate(copy, "shared_pad", pad)
        if 0 < math.prod([each or 0 for each in shape]) <= 32 * threads:
            sch.annotate(copy, "double_buffer", 1)
