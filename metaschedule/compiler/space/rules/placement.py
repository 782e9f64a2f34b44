"""Rules that decide where each block is computed."""

from __future__ import annotations

from metaschedule.compiler.space.rules.stages import vector_axis
from metaschedule.rules import UNROLLED, Block, BlockInfo, Rule, Schedule, moves

_INLINE, _ROOT = -1, 0  # the wide rule's other places are depths


class ComputeLocation(Rule):
    """Let the search put each intermediate block at the root, in a consumer's loop, or inline."""

    name = "location"

    def edit(self, sch: Schedule, block: Block, info: BlockInfo) -> None:
        consumers = sch.consumers_of(block)
        if info.is_output or info.is_attached or not consumers:
            return
        inline, root = (1.0 if info.operations < 8 else 0.2), 0.7
        if info.is_packed:
            stride = info.reads[0].strides.get(str(vector_axis(sch, consumers[0].name)), 0)
            inline = {0: 6.0, 1: 2.0}.get(stride or 0, 0.1)
            inline = inline if info.dtype == info.reads[0].dtype else 0.1
        if info.is_constant or (info.is_packed and info.reads[0].constant):
            inline, root = min(inline, 1.0), 20.0
        # The sketch goes on with the block at the root (-1), so its producers keep their consumer.
        place = sch.sample_compute_location(block, -1, f"{info.name}.location", inline, root)
        sch.compute_at(block, place)


class WideLocation(Rule):
    """Put a block at the root, in any loop around its consumers, or after a tile of its producer.

    A place is the number of loops around it, those that run once apart. An unrolled loop hosts
    nothing, as each of its copies would need the block's code. What only a packed copy reads may
    also be inlined there.
    """

    name = "location"
    branches = True

    def edit(self, sch: Schedule, block: Block, info: BlockInfo) -> None:
        if info.is_attached:
            return
        consumers = sch.consumers_of(block)
        around = [sch.loops_around(each.name) for each in consumers]
        if any(path and path[-1].block == info.name for path in around):
            return  # a consumer runs after its tiles
        if self._after_producer(sch, block, info) or info.is_output or not consumers:
            return
        places = []
        paths = [path + sch.loops_of(each.name) for path, each in zip(around, consumers)]
        for place, (loop, *others) in enumerate(zip(*paths)):
            if loop.kind in UNROLLED or any(other != loop for other in others):
                break
            if moves(loop):
                places.append(place)
        inlines = all(each.is_packed for each in consumers) and sch.can_inline(block)
        options = range(_INLINE if inlines else _ROOT, len(places) + 1)
        depth = sch.choose(f"{info.name}.location", options)
        if depth == _INLINE:
            sch.compute_inline(block)
        elif depth != _ROOT:
            loops = sch.get_loops(sch.get_block(consumers[0].name))
            sch.compute_at(block, loops[places[depth - 1]])

    def _after_producer(self, sch: Schedule, block: Block, info: BlockInfo) -> bool:
        """Perhaps run an elementwise block on each tile of the one reduction that it reads."""
        producers = [] if info.reducer or info.is_packed else sch.producers_of(block)
        if len(producers) != 1 or not (producer := producers[0]).reducer or producer.is_attached:
            return False
        indices = [read.indices for read in info.reads if read.buffer == producer.buffer]
        if indices != [info.dimensions] or producer.shape != info.shape:
            return False
        places = []
        for place, loop in enumerate(sch.loops_of(producer.name)):
            if moves(loop):
                if loop.kind in UNROLLED or loop.reduces:
                    break
                places.append(place)
        if depth := sch.choose(f"{info.name}.after", range(len(places) + 1)):
            loops = sch.get_loops(sch.get_block(producer.name))
            sch.reverse_compute_at(block, loops[places[depth - 1]])
        return depth > 0
