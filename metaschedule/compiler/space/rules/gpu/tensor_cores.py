"""Put sums of narrow products on the tensor cores."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from metaschedule.compiler.space.rules.gpu.base import Cuts, GpuRule, arrange, product, up_to
from metaschedule.rules import (
    ITEM_BYTES,
    MMA_COLUMNS,
    MMA_ROWS,
    AccessInfo,
    AxisInfo,
    Block,
    BlockInfo,
    Loop,
    Schedule,
    volume,
)

# Instructions side by side in a warp's tile, warps in a block, and instructions in a chunk.
_REPEATS = {
    "rows": {1: 0.4, 2: 1.0, 3: 0.0, 4: 1.5, 6: 0.0, 8: 0.0},
    "columns": {1: 0.4, 2: 1.0, 3: 0.0, 4: 1.5, 6: 0.0, 8: 1.0, 16: 0.0},
}
_WARPS = {1: 0.6, 2: 1.5, 3: 0.0, 4: 0.8, 8: 0.0}
_DEPTHS = {1: 0.3, 2: 1.5, 3: 0.0, 4: 1.0, 8: 0.0}
_MOST_REPEATS, _MOST_WARPS = 32, 16
_WINDOW = 8  # an axis this short can be staged whole


class _Tiles:
    """Cuts for a group of axes, from the inside. Each goes where it adds the least padding.

    The tile of an axis in `periods` must divide that number.
    """

    def __init__(self, axes: Sequence[AxisInfo], periods: Mapping[str, int] | None = None) -> None:
        self.axes, self.periods = axes, periods or {}
        self.sizes = {axis.name: 1 for axis in axes}

    @property
    def left(self) -> int:
        """How many tiles there are."""
        return math.prod(-(-axis.largest // self.sizes[axis.name]) for axis in self.axes)

    def take(self, count: int, among: Sequence[AxisInfo] = ()) -> dict[str, int]:
        """Factors of `count`, by axis. They fall short of it only at the periods."""
        found = dict.fromkeys(self.sizes, 1)
        for factor in (2, 3):
            while count % factor == 0:
                count //= factor
                if fitting := [e for e in reversed(among or self.axes) if self._allows(e, factor)]:
                    name = min(fitting, key=lambda axis: self._growth(axis, factor)).name
                    found[name] *= factor
                    self.sizes[name] *= factor
        return found

    def _allows(self, axis: AxisInfo, factor: int) -> bool:
        return self.periods.get(axis.name, 0) % (self.sizes[axis.name] * factor) == 0

    def _growth(self, axis: AxisInfo, factor: int) -> float:
        count = -(-axis.largest // self.sizes[axis.name])
        return -(-count // factor) * factor / count


class _Side(NamedTuple):
    """An operand, and the axes that the other one lacks. Its neighbours are along the last."""

    read: AccessInfo
    tiles: _Tiles


class TensorCores(GpuRule):
    """The loops come in this order:

        for every spatial axis, fused:           blocks
            for the rows, and the columns:       warps
                for chunks of the reduction:     the block copies both operands to shared memory
                    for the steps of a chunk:
                        a warp's tile of instructions

    Rows are the axes that only one operand has, and columns those of the other.
    """

    name = "tensor-cores"

    def edit(self, sch: Schedule, block: Block, info: BlockInfo) -> None:
        fitting = sch.intrinsics_for(block) if info.is_untiled else []
        sides = _sides(info) if fitting else None
        reduced = [a for a in info.reduced_axes if all(e.strides.get(a.name) for e in info.reads)]
        if sides is None or not reduced:
            return
        rows, columns = sides
        small = min(volume(rows.tiles.axes), volume(columns.tiles.axes), volume(reduced)) < 8
        odds = {True: 1.0, False: 1.0 if small else 0.05}
        if not self.choose(sch, f"{info.name}.tensor_cores", odds):
            return

        mma = next(e for e in fitting if e.operands == (rows.read.dtype, columns.read.dtype))
        cuts = Cuts(sch, block)

        def cut(sizes: Mapping[str, int]) -> list[Loop]:
            return [loop for name, size in sizes.items() for loop in cuts.cut({name: size})]

        reduced.sort(key=lambda e: (any(r.strides[e.name] == 1 for r in info.reads), e.largest))
        steps = _Tiles(reduced)
        twins = [loop for side in sides for loop in cut(_twins(side, sch.target.vector_bytes))]
        shape = (steps, mma.steps), (rows.tiles, MMA_ROWS), (columns.tiles, MMA_COLUMNS)
        fragments = [cut(tiles.take(size)) for tiles, size in shape]
        repeats, warps = self._share(sch, info.name, sides, _MOST_REPEATS >> len(twins))
        tile = [loop for each in repeats for loop in cut(each)] + twins
        ys, xs = map(cut, warps)
        depth = self.choose(sch, f"{info.name}.depth", up_to(steps.left, _DEPTHS))
        unrolled = cut(steps.take(depth, reduced[-1:]))
        taps = cut(self._taps(sch, info.name, steps))
        others = [axis for axis in info.axes if axis.reduces and axis not in reduced]
        chunks = cuts.rest(others + reduced)
        outer = cuts.rest([axis for axis in info.axes if not axis.reduces])
        inner = [*chunks, *taps, *unrolled, *tile, *(loop for e in fragments for loop in e)]
        arrange(sch, outer, ys, xs, inner, ())
        for loop in unrolled:
            sch.unroll(loop)
        for loop in tile:
            sch.bind(loop, "vthread")
        first, *_ = [sch.fuse(*each) if each[1:] else each[0] for each in fragments]
        sch.tensorize(first, mma.name)

        if (resident := self.choose(sch, f"{info.name}.resident", {1: 1.0, 2: 0.5, 4: 0.0})) > 1:
            sch.annotate(block, "resident", resident)
        for read in info.reads:
            copy = sch.cache_read(block, read.index, storage_scope="shared")
            self._copy(sch, copy, chunks[-1], f"{info.name}.{read.buffer}")

    def _share(
        self, sch: Schedule, name: str, sides: Sequence[_Side], room: int
    ) -> tuple[list[dict[str, int]], list[dict[str, int]]]:
        """For the rows and the columns: the instructions of one warp, and the warps."""
        repeats, warps, crowd = [], [], _MOST_WARPS
        for side, (_, tiles) in zip(_REPEATS, sides):
            most = min(room, self.options.largest or room)
            options = {n: weight for n, weight in _REPEATS[side].items() if n <= most}
            count = self.choose(sch, f"{name}.{side}.repeats", up_to(tiles.left, options))
            repeats.append(tiles.take(count))
            options = {n: weight for n, weight in _WARPS.items() if n <= crowd}
            count = self.choose(sch, f"{name}.{side}.warps", up_to(tiles.left, options))
            warps.append(tiles.take(count))
            room, crowd = room // product(repeats[-1]), crowd // product(warps[-1])
        return repeats, warps

    def _taps(self, sch: Schedule, name: str, steps: _Tiles) -> dict[str, int]:
        """A chunk may have all of a short axis, and its operands then share a window."""
        found = {}
        for axis in steps.axes[:-1]:
            if 1 < (count := -(-axis.largest // steps.sizes[axis.name])) <= _WINDOW:
                found[axis.name] = self.choose(sch, f"{name}.{axis.name}.depth", {1: 1, count: 1.5})
        return found

    def _copy(self, sch: Schedule, copy: Block, loop: Loop, name: str) -> None:
        sch.compute_at(copy, loop)
        info, region = sch.get(copy), sch.region_of(copy)
        row = region.extents[info.dimensions[-1]] or 1
        lanes = sch.target.vector_bytes // ITEM_BYTES[info.dtype]
        if (width := math.gcd(row, lanes, region.row_multiple)) > 1:
            sch.vectorize(sch.split(sch.get_own_loops(copy)[-1], [None, width])[1])
        # Rows of an odd number of vectors begin in different banks.
        if row % (2 * lanes) == 0 and self.choose(sch, f"{name}.pad", {True: 1.0, False: 0.0}):
            sch.annotate(copy, "shared_pad", lanes)


def _sides(info: BlockInfo) -> tuple[_Side, _Side] | None:
    """The rows, and then the columns. Those may be channels that the other reads in groups."""
    if [read.index for read in info.reads] != [0, 1]:
        return None
    spatial, sides = info.spatial_axes, []
    for own, other in ((0, 1), (1, 0)):
        read, periods = info.reads[own], {}
        axes = [axis for axis in spatial if read.strides.get(axis.name)]
        for axis in [each for each in axes if each.name in info.reads[other].strides]:
            if (period := info.reads[other].periods[axis.name]) % MMA_COLUMNS == 0:
                periods[axis.name] = period
            else:
                axes.remove(axis)
        if not axes:
            return None
        axes.sort(key=lambda axis: read.strides[axis.name] == 1)
        sides.append(_Side(read, _Tiles(axes, periods)))
    rows, columns = sorted(
        sides, key=lambda e: (bool(e.tiles.periods), max(map(spatial.index, e.tiles.axes)))
    )
    return None if rows.tiles.periods else (rows, columns)


def _twins(side: _Side, vector_bytes: int) -> dict[str, int]:
    """Bytes that lie side by side across the steps are loaded for two instructions at once."""
    last = side.tiles.axes[-1]
    beside = ITEM_BYTES[side.read.dtype] == 1 and side.read.strides[last.name] == 1
    whole = (side.tiles.periods.get(last.name) or 0) % vector_bytes == 0
    return side.tiles.take(2, [last]) if beside and whole and last.largest > MMA_COLUMNS else {}
