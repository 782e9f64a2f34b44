"""Where each block is computed."""

from __future__ import annotations

import itertools

from metaschedule.compiler.plan.kinds import UNROLLED
from metaschedule.compiler.plan.state import BlockState, LoopState, State
from metaschedule.compiler.schedule.blocks import why_not_inline
from metaschedule.compiler.schedule.loops import reduces
from metaschedule.compiler.schedule.schedule import Schedule
from metaschedule.compiler.schedule.trace import Block
from metaschedule.compiler.space.wide.base import WideRule, moves, pick

INLINE = -1
ROOT = 0


class Location(WideRule):
    """Put a block at the root, in any loop around its consumers, or after a tile of its producer.

    A place is the number of loops around it, those that run once apart. A loop that is written out
    hosts nothing, as each of its copies would need the block's code. What only a packed copy reads
    may also be inlined there.
    """

    name = "location"

    def edit(self, sch: Schedule, block: Block, state: BlockState) -> None:
        whole = sch._state
        own = [loop.id for loop in state.loops]
        if state.attach is not None or any(
            e.after and e.attach in own for e in whole.blocks.values()
        ):
            return
        if producer := _feeder(whole, state):
            moving = [pair for pair in enumerate(producer.loops) if moves(producer, pair[1])]
            tiles = itertools.takewhile(
                lambda pair: _hosts(pair[1]) and not reduces(producer, pair[1]), moving
            )
            places = [place for place, _ in tiles]
            if depth := pick(sch, f"{state.name}.after", range(len(places) + 1)):
                loops = sch.get_loops(sch.get_block(producer.name))
                sch.reverse_compute_at(block, loops[places[depth - 1]])
                return
        consumers = whole.consumers(state)
        if state.buffer.name in whole.outputs or not consumers:
            return
        places = _places(whole, consumers)
        inlined = all(each.packs for each in consumers) and why_not_inline(whole, state) is None
        options = range(INLINE if inlined else ROOT, len(places) + 1)
        depth = pick(sch, f"{state.name}.location", options)
        if depth == INLINE:
            sch.compute_inline(block)
        elif depth != ROOT:
            loops = sch.get_loops(sch.get_block(consumers[0].name))
            sch.compute_at(block, loops[places[depth - 1]])


def _hosts(loop: LoopState) -> bool:
    return loop.kind not in UNROLLED


def _feeder(whole: State, block: BlockState) -> BlockState | None:
    """The reduction whose results are all that an elementwise block reads of other blocks."""
    if block.reducer or block.packs:
        return None
    match whole.producers(block):
        case [producer] if producer.reducer and producer.attach is None:
            reads = block.reads(producer.buffer)
            one_to_one = len(reads) == 1 and reads[0].args == block.axes
            return producer if one_to_one and producer.buffer.shape == block.buffer.shape else None
    return None


def _places(whole: State, consumers: list[BlockState]) -> list[int]:
    """The positions, among the loops around the first consumer, of those around all of them."""
    paths = [whole.enclosing(each) + [(each, loop) for loop in each.loops] for each in consumers]
    places = []
    for place, ((owner, loop), *others) in enumerate(zip(*paths)):
        if not _hosts(loop) or any(other.id != loop.id for _, other in others):
            break
        if moves(owner, loop):
            places.append(place)
    return places
