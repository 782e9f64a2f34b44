"""Take a block of rows through both products of a chain, so that no whole result lies between."""

from __future__ import annotations

from typing import Any

from metaschedule.compiler.space.rules.register_tiles import register_tiles
from metaschedule.rules import (
    ITEM_BYTES,
    AxisInfo,
    Block,
    BlockInfo,
    Chain,
    Link,
    Rule,
    Schedule,
    volume,
)

_SHORTEST = 16
_HEIGHTS = (32, 48, 64, 96)
_CHUNKS = {32: 0.3, 64: 1.0, 128: 1.0, 256: 0.3}
_MOST_TILES = 12
_CONTENDER = 0.35  # of the best tile's weight


class SkipMasked(Rule):
    """Let the reductions of a chain leave out the steps that are masked."""

    name = "masks"

    def apply(self, sch: Schedule, block: Block) -> list[Schedule]:
        chain = sch.chain_into(block)
        names = [name for name in chain.links if sch.is_masked(name)] if chain else []
        if chain and names and self.choose(sch, f"{chain.last.name}.skip", {False: 0, True: 1}):
            for name in names:
                sch.skip_masked(sch.get_block(name))
        return [sch]


class RowBlocks(Rule):
    """Give a chain these loops. All but the last product have the rows in their vector lanes.

        for the batch and each block of `height` rows, fused:
            the first product, and each block after it, stored as [column, row]
            for each chunk of columns:
                the blocks that only the last product reads
                the last product, in tiles of registers

    Where the whole result of the first product is large, the default space has no other way.
    """

    name = "row-blocks"

    def apply(self, sch: Schedule, block: Block) -> list[Schedule]:
        chain = sch.chain_into(block)
        if chain is None:
            return [sch]
        name = chain.last.name
        if self.wide and not sch.choose(f"{name}.by_rows", (False, True)):
            return [sch]
        heights = [each for each in _HEIGHTS if each < chain.row.largest + _SHORTEST] or [_SHORTEST]
        forks = self.fork(sch, f"{name}.rows.height", dict.fromkeys(heights, 1.0))
        for own, height in forks:
            self._arrange(own, chain, height)
        sketches = [own for own, _ in forks]
        return sketches if self.wide or _is_always_large(sch, chain) else [*sketches, sch]

    def _arrange(self, sch: Schedule, chain: Chain, height: int) -> None:
        *inner, name = chain.links
        short = chain.row._replace(extent=height, largest=height)
        column, own = chain.last.reduced_axes[0], chain.own[-1]
        count, width = self._tile(sch, chain.last, short, own, 0)
        loops = sch.get_axis_loops(sch.get_block(name))
        outer, rest = sch.split(loops[short.name], [None, height])
        middle, rows = sch.split(rest, [None, count])
        across, vector = sch.split(loops[own.name], [None, width])
        chunk = self.sample(sch, f"{name}.rows.chunk", _CHUNKS)
        chunks, steps = sch.split(loops[column.name], [None, chunk])
        batch, others = ([loops[axis.name] for axis in e] for e in (chain.batch, chain.own[:-1]))
        sch.reorder(*batch, outer, chunks, *others, across, middle, steps, rows, vector)
        sch.unroll(rows)
        sch.vectorize(vector)
        outer = sch.fuse(*batch, outer) if batch else outer
        if chain.tail:
            tail = sch.get_block(chain.tail)
            sch.vectorize(sch.split(sch.get_loops(tail)[-1], [None, chain.last.lanes])[1])
            sch.reverse_compute_at(tail, outer)

        late = {name}
        for each in reversed(inner):
            info, link, block = sch.get(each), chain.links[each], sch.get_block(each)
            readers = {reader.name for reader in sch.consumers_of(each)}
            if link.column in info.dimensions and not info.reducer and readers <= late:
                late.add(each)
            self._rows_in_lanes(sch, block, link, height)
            sch.compute_at(block, chunks if each in late else outer)

    def _rows_in_lanes(self, sch: Schedule, block: Block, link: Link, height: int) -> None:
        info, loops = sch.get(block), sch.get_axis_loops(block)
        others = [name for name in info.dimensions if name not in link]
        reduced = [loops[axis.name] for axis in info.axes if axis.reduces]
        columns = [name for name in info.dimensions if name == link.column]
        if columns:
            order = [info.dimensions.index(name) for name in (*others, *columns, link.row)]
            sch.reorder_storage(block, order)
        along, tile = [loops[name] for name in columns], []
        if columns and info.reducer:
            axes = {axis.name: axis for axis in info.axes}
            short = axes[link.row]._replace(extent=height, largest=height)
            count, width = self._tile(sch, info, axes[columns[0]], short, 1)
            along[0], *tile = sch.split(along[0], [None, count])
        else:
            most = min(4 * info.lanes, self.options.largest or height)
            width = max(size for size in range(1, most + 1) if height % size == 0)
        first, vector = sch.split(loops[link.row], [None, width])
        sch.reorder(*[loops[name] for name in others], *along, first, *reduced, *tile, vector)
        for loop in tile:
            sch.unroll(loop)
        sch.vectorize(vector)

    def _tile(
        self, sch: Schedule, info: BlockInfo, rows: AxisInfo, vector: AxisInfo, cut: int
    ) -> Any:
        """One of the best register tiles whose size in place `cut` divides the block of rows."""
        height, most = (rows, vector)[cut].largest, self.options.largest or 1 << 30
        tiles = {
            tuple([min(size, most) for size in tile]): weight
            for tile, weight in register_tiles(info, [rows], vector, sch.target.registers).items()
        }
        even = sorted([e for e in tiles if height % e[cut] == 0], key=lambda each: -tiles[each])
        best = [tile for tile in even[:_MOST_TILES] if tiles[tile] > _CONTENDER * tiles[even[0]]]
        name, options = f"{info.name}.rows.tile", {tile: tiles[tile] for tile in sorted(best)}
        options = options or {(1, 1): 1.0}
        if not self.wide:
            return self.sample(sch, name, options)
        width = sch.choose(f"{name}.width", sorted({width for _, width in options}))
        return sch.choose(f"{name}.count", [n for n, own in options if own == width]), width


def _is_always_large(sch: Schedule, chain: Chain) -> bool:
    """Symbolic rows may be one or two against many columns, and then fill no vector."""
    row, (column,) = chain.row, chain.last.reduced_axes
    whole = volume([*chain.batch, row, column]) * ITEM_BYTES[chain.last.dtype]
    cached = whole <= sch.target.l2_bytes * sch.target.num_cores
    square = chain.last.extents[row.name] == chain.last.extents[column.name]
    return not cached and row.largest > max(_HEIGHTS) and (row.extent is not None or square)
