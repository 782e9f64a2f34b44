"""Cut every axis of a block on several levels, and order the loops of each level."""

from __future__ import annotations

import functools

from metaschedule.rules import AxisInfo, Block, BlockInfo, Loop, Rule, Schedule, tile_sizes

SCALAR = ""  # in place of the vector axis
_MOST_VECTORS = 8
_POINTS = 8  # in the tile of a block that reduces nothing; twice that if it transposes


class WideTiling(Rule):
    """With four levels, a block's loops stand in these bands, each in any order:

        spatial axes, level 0
            spatial axes, level 1, and reduced axes, level 0
                spatial axes, level 2
                    reduced axes, level 1
                        the tile: spatial axes, unrolled or not, and last any axis in vector lanes

    No size needs to divide its extent. The tile has at most a quarter more values than there are
    registers, which bounds the time to compile. A block that reduces nothing and reads in order
    has nothing to keep in a cache, and gets one level fewer.
    """

    name = "tiling"
    branches = True

    def edit(self, sch: Schedule, block: Block, info: BlockInfo) -> None:
        axes = [axis for axis in info.axes if axis.largest > 1]
        if not axes or not info.is_untiled:
            return
        names = [axis.name for axis in axes if info.reorders or not axis.reduces]
        vector = sch.choose(f"{info.name}.vector", (SCALAR, *names))
        tile = self._tile(sch, info, vector)
        middle = self.options.levels - 2
        if middle > 1 and not info.reducer and not _crosses(info, axes[-1]):
            middle -= 1

        # The bands 0 to `middle` are followed by that of the reduced axes, and by the tile.
        bands: list[dict[str, Loop]] = [{} for _ in range(middle + 3)]
        idle, whole = [], sch.get_axis_loops(block)
        for axis in info.axes:
            loop = whole[axis.name]
            if axis.largest <= 1:
                idle.append(loop)
                continue
            levels = [*range(middle + 1)]
            if axis.reduces:
                levels = [1, middle + 1] if middle and info.resumes else [middle + 1]
            sizes = {middle + 2: tile.get(axis.name, 1)}
            left = -(-axis.largest // sizes[middle + 2])
            for level in reversed(levels[1:]):
                options = _sizes(left, axis.reduces)
                sizes[level] = sch.choose(f"{info.name}.{axis.name}.size{level}", options)
                left = -(-left // sizes[level])
            inner = {level: size for level, size in sorted(sizes.items()) if size > 1}
            outer, *loops = sch.split(loop, [None, *inner.values()]) if inner else [loop]
            if left > 1 or axis.extent is None:
                bands[levels[0]][axis.name] = outer
            else:
                idle.append(outer)
            for level, each in zip(inner, loops):
                bands[level][axis.name] = each

        lanes = bands[-1].pop(vector, None)
        ordered: list[Loop] = []
        for level, band in enumerate(bands):
            free = info.reorders or level != middle + 1
            ordered += _order(sch, f"{info.name}.order{level}", band) if free else band.values()
        sch.reorder(*idle, *ordered, *filter(None, [lanes]))
        for name, loop in bands[-1].items():
            if sch.choose(f"{info.name}.{name}.unroll", (False, True)):
                sch.unroll(loop)
        if lanes is not None:
            sch.vectorize(lanes)

    def _tile(self, sch: Schedule, info: BlockInfo, vector: str) -> dict[str, int]:
        axes, registers = [axis for axis in info.axes if axis.largest > 1], sch.target.registers
        room = registers * 5 // 4 if info.reducer else _POINTS << _crosses(info, axes[-1])
        largest, tile = self.options.largest or room * info.lanes, {}
        for axis in axes:
            if axis.name == vector:
                widths = _widths(axis.largest, info.lanes, largest)
                tile[vector] = sch.choose(f"{info.name}.width", widths)
                room //= -(-tile[vector] // info.lanes)
        for axis in reversed(axes):
            if axis.name != vector and not axis.reduces:
                most = min(axis.largest, room, largest, registers)
                tile[axis.name] = sch.choose(f"{info.name}.{axis.name}.tile", range(1, most + 1))
                room //= tile[axis.name]
        return tile


def _crosses(info: BlockInfo, last: AxisInfo) -> bool:
    return any(read.strides.get(last.name, 0) not in (0, 1) for read in info.reads)


@functools.lru_cache(maxsize=1024)
def _widths(extent: int, lanes: int, largest: int) -> tuple[int, ...]:
    """Parts of a register and whole ones, up to the first that covers the extent."""
    parts = [1 << shift for shift in range(1, lanes.bit_length() - 1)]
    widths = [*parts, *range(lanes, _MOST_VECTORS * lanes + 1, lanes)]
    useful = [width for width, before in zip(widths, [0, *widths]) if before < extent]
    return tuple([width for width in useful if width <= largest]) or (1,)


@functools.lru_cache(maxsize=4096)
def _sizes(extent: int, reduces: bool) -> tuple[int, ...]:
    """A long part of a reduction is a multiple of four, so that its unrolled steps come out."""
    sizes = tile_sizes(extent)
    if reduces:
        sizes = {min(-(-size // 4) * 4, extent) if size >= 32 else size for size in sizes}
    return tuple(sorted(sizes))


def _order(sch: Schedule, name: str, band: dict[str, Loop]) -> list[Loop]:
    """Fill the places from the innermost, which matters most, outwards."""
    left = list(band)[::-1]
    order: list[Loop] = []
    while left:
        axis = sch.choose(f"{name}.{len(order)}", left)
        left.remove(axis)
        order.append(band[axis])
    return order[::-1]
