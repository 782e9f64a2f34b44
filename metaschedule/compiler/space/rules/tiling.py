"""Tile a reduction for the threads, the caches and the registers."""

from __future__ import annotations

import math

from metaschedule.compiler.space.rules.loops import Vectorize
from metaschedule.compiler.space.rules.register_tiles import register_tiles, row_axes, vector_axes
from metaschedule.rules import AxisInfo, Block, BlockInfo, Loop, Rule, Schedule, attempt, volume

_TINY = 16


class MultiLevelTiling(Rule):
    """One sketch for each axis `v` that could fill the lanes, with the loops in this order:

        for every spatial axis, fused:           shared among the threads
            for the longest reduced axis:        in chunks that fit a cache
                for v, the other axes, v again:  which operand stays in the cache
                    for the reduced axes:
                        a tile of registers

    If `v` is reduced, the kernel is a tile of dot products. No size needs to divide its extent.
    An epilogue too heavy for the registers runs on each tile of the first loop.
    """

    name = "tiling"

    def apply(self, sch: Schedule, block: Block) -> list[Schedule]:
        info = sch.get(block)
        if not info.reduced_axes or volume(info.axes) < _TINY or not info.is_untiled:
            return [sch]
        sketches = []
        vectors = vector_axes(info)
        if not info.reorders:
            vectors = [axis for axis in vectors if not axis.reduces] or info.spatial_axes[-1:]
        for vector in vectors:
            sketch = sch.copy()
            outermost = self._tile(sketch, block, info, vector)
            sketches.append(_with_epilogue(sketch, block, outermost) if outermost else sketch)
        return sketches or [sch]

    def _tile(self, sch: Schedule, block: Block, info: BlockInfo, vector: AxisInfo) -> Loop | None:
        """Gives the outermost loop, if the block has a spatial one."""
        loops, name = sch.get_axis_loops(block), info.name
        rows = row_axes(info, vector)
        tiles = register_tiles(info, rows, vector, sch.target.registers)
        if 1 < (group := math.gcd(*info.divisors[vector.name])) < info.lanes:
            # A part of a register that stays within one group reads one value, and gathers nothing.
            narrow = register_tiles(info._replace(lanes=group), rows, vector, sch.target.registers)
            tiles |= {tile: 2 * weight for tile, weight in narrow.items() if tile[-1] == group}
        if largest := self.options.largest:
            tiles = {tuple([min(n, largest) for n in tile]): odds for tile, odds in tiles.items()}
        sizes = self.sample(sch, f"{name}.tile.{vector.name}", tiles)
        registers = []
        for axis, size in zip([*rows, vector], sizes):
            loops[axis.name], inner = sch.split(loops[axis.name], [None, size])
            registers.append(inner)

        spatial, reduced = info.spatial_axes, info.reduced_axes
        shares = any(info.reuse(read) > 1 for read in info.reads)
        idle = [loops[axis.name] for axis in info.axes if axis.largest <= 1]
        outer: list[Loop] = []
        middle: list[Loop] = []
        for axis in spatial:
            levels = self.options.levels - 1
            if not (axis is vector and shares and len(spatial) > 1):
                levels = min(levels, 2)
            factors = sch.sample_tile(loops[axis.name], levels, name=f"{name}.{axis.name}")
            first, *rest = sch.split(loops[axis.name], factors)
            outer.append(first)
            middle = [*rest[:-1], *middle, *rest[-1:]]
        if middle and vector in spatial[:-1] and not shares:
            middle.append(middle.pop(spatial.index(vector)))

        longest = max(reduced, key=lambda axis: axis.largest)
        chunked = []
        unit = info.lanes if longest is vector else 1
        chunks = _chunks(longest, unit)
        if longest is not vector and (group := math.lcm(*info.divisors[longest.name])) > 1:
            chunks = {-(-size // group) * group: weight for size, weight in chunks.items()}
        if middle and info.resumes and len(chunks) > 1:
            size = self.sample(sch, f"{name}.{longest.name}", chunks)
            first, loops[longest.name] = sch.split(loops[longest.name], [None, size])
            chunked.append(first)
        inner_reduced = [loops[axis.name] for axis in reduced]
        sch.reorder(*outer, *idle, *chunked, *middle, *inner_reduced, *registers)
        for loop in registers[:-1]:
            sch.unroll(loop)
        sch.vectorize(registers[-1])
        return sch.fuse(*outer) if len(outer) > 1 else next(iter(outer), None)


def _chunks(axis: AxisInfo, unit: int) -> dict[int, float]:
    """Lengths that share a reduction evenly. Short ones are rare: each reloads the sums."""
    whole = -(-axis.largest // unit)
    even = {
        -(-whole // (parts << shift)) for shift in range(whole.bit_length()) for parts in (2, 3)
    }
    sizes = {-(-size // 4) * 4 for size in even if size >= 32} | {4, 8, 16}
    weights = {size: 1.0 if size >= 96 else 0.25 for size in sorted(sizes) if 2 * size <= whole + 8}
    return {size: weight for size, weight in weights.items() if size < whole} | {whole: 4.0}


def _with_epilogue(sch: Schedule, block: Block, loop: Loop) -> Schedule:
    info, consumers = sch.get(block), sch.consumers_of(block)
    if len(consumers) != 1 or consumers[0].reducer or not consumers[0].is_plain:
        return sch
    if volume(consumers[0].axes) != volume(info.spatial_axes):
        return sch
    fused = sch.copy()
    epilogue = fused.get_block(consumers[0].name)
    vectorized = attempt(Vectorize().apply, fused, epilogue)
    # It cannot follow the loop if it reads beyond the tile.
    return fused if vectorized and attempt(fused.reverse_compute_at, epilogue, loop) else sch
