"""Take a block of rows through both products of a chain, so that no whole result lies between."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

from metaschedule.compiler.ir.nodes import ITEM_BYTES
from metaschedule.compiler.plan.state import BlockState
from metaschedule.compiler.schedule.masks import masks_of
from metaschedule.compiler.schedule.schedule import Schedule
from metaschedule.compiler.schedule.trace import Block, Loop
from metaschedule.compiler.schedule.views import AxisInfo, BlockInfo, describe_block
from metaschedule.compiler.space.rules.base import SketchRule, reduced_axes, volume
from metaschedule.compiler.space.rules.chains import (
    FEWEST_ROWS,
    Chain,
    Link,
    chain_into,
    is_product,
    is_wide,
)
from metaschedule.compiler.space.rules.options import RuleOptions
from metaschedule.compiler.space.rules.register_tiles import register_tiles

# From a name and the options with their weights, to one of them or the factors for it.
Choose: TypeAlias = Callable[[str, dict[Any, float]], Any]

_HEIGHTS = (32, 48, 64, 96)
_CHUNKS = {32: 0.3, 64: 1.0, 128: 1.0, 256: 0.3}
_MOST_TILES = 12
_CONTENDER = 0.35  # of the best tile's weight


class SkipMasked(SketchRule):
    """Let the reductions of a chain leave out the steps that are masked."""

    name = "masks"

    def apply(self, sch: Schedule, block: Block) -> list[Schedule]:
        for name in masked_blocks(sch, sch._state.block(sch._resolve(block))):
            sch.skip_masked(sch.get_block(name))
        return [sch]


class RowBlocks(SketchRule):
    """One sketch of `arrange` for each height. Where the whole result is large, no other."""

    name = "row-blocks"

    def apply(self, sch: Schedule, block: Block) -> list[Schedule]:
        chain = chain_into(sch._state, sch._state.block(sch._resolve(block)))
        if chain is None:
            return [sch]
        sketches = []
        for height in heights(chain):
            sketches.append(fused := sch.copy())
            arrange(fused, chain, height, functools.partial(_sample, fused), self.options)
        return sketches if _is_always_large(sch, chain) else [*sketches, sch]


def _is_always_large(sch: Schedule, chain: Chain) -> bool:
    """Symbolic rows may be one or two against many columns, and then fill no vector."""
    whole = volume([*chain.batch, chain.row, *reduced_axes(chain.last)])
    cached = whole * ITEM_BYTES[chain.last.dtype] <= sch.target.l2_bytes * sch.target.num_cores
    extents = sch._state.blocks[chain.last.name].extents
    rows, columns = (extents[axis] for axis in chain.links[chain.last.name] if axis)
    return not cached and chain.row.largest > max(_HEIGHTS) and (not rows.terms or rows == columns)


def _sample(sch: Schedule, name: str, options: dict[Any, float]) -> Any:
    return sch.sample_categorical([*options], [*options.values()], name=name)


def masked_blocks(sch: Schedule, last: BlockState) -> list[str]:
    """Those with steps to skip, of the chain that ends in `last`."""
    chain, state = chain_into(sch._state, last), sch._state
    return [name for name in (chain.links if chain else ()) if masks_of(state, state.blocks[name])]


def heights(chain: Chain) -> list[int]:
    return [each for each in _HEIGHTS if each < chain.row.largest + FEWEST_ROWS] or [FEWEST_ROWS]


def arrange(sch: Schedule, chain: Chain, height: int, choose: Choose, options: RuleOptions) -> None:
    """Give a chain these loops. All but the last product have the rows in their vector lanes.

    for the batch and each block of `height` rows, fused:
        the first product, and each block after it, stored as [column, row]
        for each chunk of columns:
            the blocks that only the last product reads
            the last product, in tiles of registers
    """
    *inner, name = chain.links
    short = chain.row._replace(extent=height, largest=height)
    column, own = reduced_axes(chain.last)[0], chain.own[-1]
    tiles = _tiles(sch, chain.last, short, own, 0, options)
    count, width = choose(f"{name}.rows.tile", tiles)
    loops = _loops(sch, name)
    outer, rest = sch.split(loops[short.name], [None, height])
    middle, rows = sch.split(rest, [None, count])
    across, vector = sch.split(loops[own.name], [None, width])
    chunks, steps = sch.split(loops[column.name], [None, choose(f"{name}.rows.chunk", _CHUNKS)])
    batch, others = ([loops[axis.name] for axis in each] for each in (chain.batch, chain.own[:-1]))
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
        block, link = sch._state.blocks[each], chain.links[each]
        readers = {reader.name for reader in sch._state.consumers(block)}
        if is_wide(block, link) and not block.reducer and readers <= late:
            late.add(each)
        _rows_in_lanes(sch, block, link, height, choose, options)
        sch.compute_at(sch.get_block(each), chunks if each in late else outer)


def _rows_in_lanes(
    sch: Schedule, block: BlockState, link: Link, height: int, choose: Choose, options: RuleOptions
) -> None:
    info, loops = describe_block(sch._state, block.name), _loops(sch, block.name)
    others = [axis for axis in block.axes if axis not in link]
    reduced = [loops[axis.name] for axis in info.axes if axis.reduces]
    along = [loops[link.column.name]] if link.column and is_wide(block, link) else []
    if along:
        order = [block.axes.index(axis) for axis in (*others, link.column, link.row)]
        sch.reorder_storage(sch.get_block(block.name), tuple(order))
    tile = []
    if link.column and is_product(block, link):
        axes = {axis.name: axis for axis in info.axes}
        short = axes[link.row.name]._replace(extent=height, largest=height)
        tiles = _tiles(sch, info, axes[link.column.name], short, 1, options)
        count, width = choose(f"{block.name}.rows.tile", tiles)
        along[0], *tile = sch.split(along[0], [None, count])
    else:
        most = min(4 * info.lanes, options.largest or height)
        width = max(size for size in range(1, most + 1) if height % size == 0)
    first, vector = sch.split(loops[link.row.name], [None, width])
    sch.reorder(*[loops[axis.name] for axis in others], *along, first, *reduced, *tile, vector)
    for loop in tile:
        sch.unroll(loop)
    sch.vectorize(vector)


def _loops(sch: Schedule, name: str) -> dict[str, Loop]:
    axes = [axis.name for axis in sch._state.blocks[name].extents]
    return dict(zip(axes, sch.get_loops(sch.get_block(name))))


def _tiles(
    sch: Schedule, info: BlockInfo, rows: AxisInfo, vector: AxisInfo, cut: int, options: RuleOptions
) -> dict[tuple[int, ...], float]:
    """The best register tiles whose size in place `cut` divides the block of rows."""
    height, most = (rows, vector)[cut].largest, options.largest or 1 << 30
    tiles = {
        tuple([min(size, most) for size in tile]): weight
        for tile, weight in register_tiles(info, [rows], vector, sch.target.registers).items()
    }
    even = sorted([e for e in tiles if height % e[cut] == 0], key=lambda each: -tiles[each])
    best = [tile for tile in even[:_MOST_TILES] if tiles[tile] > _CONTENDER * tiles[even[0]]]
    return {tile: tiles[tile] for tile in sorted(best)} or {(1, 1): 1.0}
