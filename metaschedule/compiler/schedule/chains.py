"""Find a product whose large result goes, row by row, into a second product, as in attention."""

from __future__ import annotations

from typing import NamedTuple

from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.nodes import Node
from metaschedule.compiler.ir.reducers import SUM
from metaschedule.compiler.plan.state import BlockState, State
from metaschedule.compiler.schedule.masks import masks_of
from metaschedule.compiler.schedule.views import AxisInfo, BlockInfo, describe_block, volume

_FEWEST_ROWS = 16


class Link(NamedTuple):
    """A block's axis for the rows, and that for the columns, which it may reduce or lack."""

    row: str
    column: str | None


class Chain(NamedTuple):
    """`links` has its blocks, producers first. The `last` sums over the columns.

    Of that one's axes, the blocks before it depend on `row` and `batch`, and not on `own`.
    A `tail` takes its results one by one, and reads those blocks too, as to divide by a sum.
    """

    links: dict[str, Link]
    last: BlockInfo
    row: AxisInfo
    batch: list[AxisInfo]
    own: list[AxisInfo]
    tail: str | None


def chain_into(state: State, last: BlockState) -> Chain | None:
    """Between the products there must be a mask or a reduction of each row.

    Two dense layers have neither, and are better off with tiles that suit their weights.
    """
    if last.reducer is not SUM or len(last.reduced_axes) != 1 or not state.producers(last):
        return None
    info = describe_block(state, last.name)
    for row in sorted(info.spatial_axes, key=lambda axis: -axis.largest):
        if row.largest < _FEWEST_ROWS or all(row.name in read.strides for read in info.reads):
            continue
        links, tail = _links(state, last, row.name)
        inner = [state.blocks[name] for name in links][:-1]
        buffers = {each.buffer.name for each in inner}
        used = {axis for read in info.reads if read.buffer in buffers for axis in read.strides}
        own = [axis for axis in info.spatial_axes if axis.name not in used]
        if not links or not own or volume(info.reduced_axes) < 2 * volume(own):
            continue
        by_rows = any(each.reducer and not _is_wide(each, links[each.name]) for each in inner)
        masked = by_rows or last.predicates or masks_of(state, last)
        if masked and all(describe_block(state, e).is_plain for e in filter(None, [*links, tail])):
            batch = [a for a in info.axes if not a.reduces and a not in (row, *own)]
            return Chain(links, info, row, batch, own, tail)
    return None


def _is_wide(block: BlockState, link: Link) -> bool:
    """Whether it has a result for each row and column."""
    return any(axis.name == link.column for axis in block.axes)


def _is_product(block: BlockState, link: Link) -> bool:
    return block.reducer is not None and _is_wide(block, link)


def _links(state: State, last: BlockState, row: str) -> tuple[dict[str, Link], str | None]:
    """Empty unless a row needs just that row of the blocks before it, which nothing else reads."""
    reached = {last.name: Link(row, last.reduced_axes[0].name)}
    tail = _follower(state, last)
    if tail:
        index = tail.reads(last.buffer)[0].args[last.axes.index(nodes.named(row))]
        reached[tail.name] = Link(next(a.name for a in tail.axes if a is index), None)
    for block in reversed(state.blocks.values()):
        found = {
            _link(block, access.args, reached[reader.name])
            for reader in state.consumers(block)
            if reader.name in reached and not _is_product(reader, reached[reader.name])
            for access in reader.reads(block.buffer)
        }
        if len(found) == 1 and (link := found.pop()):
            reached[block.name] = link

    links: dict[str, Link] = {}
    for block in state.blocks.values():
        link = None if block in (last, tail) else reached.get(block.name)
        if link and (_is_wide(block, link) or any(e.name in links for e in state.producers(block))):
            links[block.name] = link
    inner = [state.blocks[name] for name in links]
    readers = {reader for each in inner for reader in state.consumers(each)}
    is_output = any(each.buffer.name in state.outputs for each in inner)
    private = readers <= {*inner, last, tail} and not is_output
    if not (private and last in readers and any(_is_product(e, links[e.name]) for e in inner)):
        return {}, None
    return links | {last.name: reached[last.name]}, tail.name if tail and tail in readers else None


def _follower(state: State, block: BlockState) -> BlockState | None:
    """The only reader of a block, if it reads each element once, by its own axes."""
    match state.consumers(block):
        case [reader] if not reader.reducer and len(reads := reader.reads(block.buffer)) == 1:
            read = dict(zip(reads[0].args, block.buffer.shape))
            return reader if read == reader.extents and len(read) == len(block.axes) else None
    return None


def _link(block: BlockState, indices: tuple[Node, ...], reader: Link) -> Link | None:
    row, column = nodes.named(reader.row), reader.column and nodes.named(reader.column)
    rows, columns = (
        [(own.name, e) for own, e in zip(block.axes, indices) if axis in nodes.variables(e)]
        for axis in (row, column)
    )
    if len(rows) != 1 or rows[0][1] is not row:
        return None
    if not columns:
        return Link(rows[0][0], next((axis.name for axis in reversed(block.reduced_axes)), None))
    plain = len(columns) == 1 and columns[0][1] is column
    return Link(rows[0][0], columns[0][0]) if plain else None
