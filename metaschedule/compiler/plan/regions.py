"""Decide what part of its tensor each block computes, and refuse blocks that are out of place."""

from __future__ import annotations

import functools
from typing import Any

from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.linear import ZERO, Linear, linear
from metaschedule.compiler.ir.nodes import Node, Var
from metaschedule.compiler.plan.kinds import MATRIX, THREADS, TOGETHER
from metaschedule.compiler.plan.levels import count_levels
from metaschedule.compiler.plan.machines import MACHINES
from metaschedule.compiler.plan.needs import needs
from metaschedule.compiler.plan.nest import Nest, Tile
from metaschedule.compiler.plan.packing import follow_consumer
from metaschedule.compiler.plan.state import BlockState, LoopId, State
from metaschedule.core.errors import ScheduleError

# In a symbolic dimension, a wider box comes from the bound on a counter and not from real sizes.
_WIDEST_BOX = 1 << 16


def place_blocks(state: State) -> dict[str, Nest]:
    """A nest for each block, producers first, with its levels, values and guards."""
    placer = _Placer(state)
    return {name: placer.nest(block) for name, block in state.blocks.items()}


@functools.lru_cache(maxsize=512)
def _known(causes: tuple[Any, ...]) -> list[Nest]:
    """Room for the nest with these causes. A mutant has most of the nests of its parent."""
    return []


class _Placer:
    def __init__(self, state: State) -> None:
        self.state, self.machine = state, MACHINES[state.target.kind]
        self.nests: dict[str, Nest] = {}
        self.started: set[str] = set()
        self.hosts = {block.attach for block in state.blocks.values()}
        self.needs = needs(state)

    def nest(self, block: BlockState) -> Nest:
        if block.name in self.nests:
            return self.nests[block.name]
        if block.name in self.started:
            raise ScheduleError(f"block {block.name!r} would be computed inside its own loops")
        self.started.add(block.name)
        host = None if block.attach is None else self.nest(self.state.find(block.attach)[0])
        consumers = self.state.consumers(block) if host or block.packs else []
        if block.attach is not None and not block.after:
            self._check_encloses_consumers(block, block.attach, consumers)
        if block.packs:
            _check_packed(block, consumers)
        if block.after:  # rare, and it depends on more than its consumers
            nest = self._resolve(block, host, [])
        else:
            readers = [self.nest(each) for each in consumers]
            known = _known(self._causes(block, host, readers))
            if not known:
                known.append(self._resolve(block.copy(), host, readers))
            nest = known[0].of(block)
        self.nests[block.name] = nest
        return nest

    def _causes(self, block: BlockState, host: Nest | None, readers: list[Nest]) -> tuple[Any, ...]:
        """All that a nest follows from. The notes of another nest stand for that nest."""
        target, option = self.state.target, block.annotations.get
        return (
            block.name, block.buffer, block.axes, block.body, block.reducer, block.finish,
            block.predicates, block.loops, block.attach, block.packs,
            *block.extents, *block.extents.values(), tuple(self.needs.get(block.name, ())),
            option("threads"), option("unroll"), option("prefetch"), option("storage_scope"),
            target.kind, target.vector_bytes, target.num_cores,
            tuple([loop.id for loop in block.loops if loop.id in self.hosts]),
            host and host.notes, *[each.notes for each in readers],
        )  # fmt: skip

    def _resolve(self, block: BlockState, host: Nest | None, readers: list[Nest]) -> Nest:
        nest, target = Nest(block, []), self.state.target
        if host is not None and block.attach is not None:
            nest.host = host.block.name
            nest.outer = host.outer + host.levels[: host.depths[block.attach]]
        self.machine.join(self.state, nest, host, readers)
        if block.packs:
            follow_consumer(nest, readers[0], target)
            return nest
        nest.region = dict(block.extents)
        if host is not None and block.after:
            self._take_finished_tile(nest, host)
        elif host is not None:
            _cover_consumers(nest, readers)
        self.machine.settle(nest, target, count_levels(nest, target, self.hosts))
        nest.needed = [each.substitute(nest.values) for each in self.needs.get(block.name, ())]
        return nest

    def _check_encloses_consumers(
        self, block: BlockState, loop: LoopId, consumers: list[BlockState]
    ) -> None:
        what = f"cannot compute block {block.name!r} at that loop"
        if block.buffer.name in self.state.outputs:
            raise ScheduleError(f"{what}: it writes an output. Use reverse_compute_at.")
        owner = self.state.owners[loop]
        for consumer in consumers:
            if consumer.name != owner and all(
                loop != each.id for _, each in self.state.enclosing(consumer)
            ):
                raise ScheduleError(
                    f"{what}: its consumer {consumer.name!r} is outside it. "
                    "Move the consumers there first."
                )

    def _take_finished_tile(self, nest: Nest, host: Nest) -> None:
        """The region is the tile that the producers at this loop have just finished."""
        block = nest.block
        what = f"cannot compute block {block.name!r} after that loop of {host.block.name!r}"
        if host.block.attach is not None and not host.block.after:
            raise ScheduleError(f"{what}: that block is computed only in part, by compute_at")
        tiles, whole = [], dict[Node, Linear](zip(block.axes, block.buffer.shape))
        for producer in self.state.producers(block):
            if producer is host.block:
                tile = _finished_tile(host, len(nest.outer) - len(host.outer), what, nest.leads)
            elif producer.after and producer.attach == block.attach:
                tile = _finished_tile(self.nest(producer), 0, what, nest.leads)
            else:
                continue
            nest.finished[producer.name] = tile
            for access in block.reads(producer.buffer):
                cut = [(a, index) for a, index in zip(producer.axes, access.args) if a in tile]
                mapped = {index: tile[axis] for axis, index in cut}
                resized = any(whole.get(index) != producer.extents[a] for a, index in cut)
                if len(mapped) < len(cut) or resized:
                    raise ScheduleError(
                        f"{what}: it reads {nodes.show(access)}, beyond the finished tile. "
                        "Use compute_at on the producer."
                    )
                tiles.append(mapped)
        if not tiles or tiles.count(tiles[0]) != len(tiles):
            raise ScheduleError(f"{what}: it must read one and the same tile of what is done there")
        for axis in block.axes:
            if axis in tiles[0]:
                nest.origin[axis], nest.region[axis], limits = tiles[0][axis]
                nest.guards[axis] = list(limits)  # `count_levels` completes them


def _check_packed(block: BlockState, consumers: list[BlockState]) -> None:
    reads = [access.args for each in consumers for access in each.reads(block.buffer)]
    names = [each.name for each in consumers]
    if block.after or names != [block.packs] or reads != [block.axes]:
        raise ScheduleError(
            f"the packed block {block.name!r} must stay ahead of {block.packs!r}, as it was. "
            "Inline or rfactor before packing."
        )


def _cover_consumers(nest: Nest, readers: list[Nest]) -> None:
    """The region is the box around everything that the consumers read in one step."""
    block = nest.block
    fixed = {level.var for level in nest.outer if level.kind != TOGETHER}
    reads = [(each, access) for each in readers for access in each.block.reads(block.buffer)]

    def moves(term: Node) -> bool:
        counters = [var for var in nodes.variables(term) if var.count is not None]
        return not fixed.issuperset(counters) or bool(term.args and nodes.loads(term))

    for dimension, axis in enumerate(block.axes if reads else ()):
        indices = [linear(e.args[dimension]).substitute(reader.values) for reader, e in reads]
        bases = [Linear(0, index.without(moves).terms) for index in indices]
        lows, highs = zip(*[(index - base).interval() for index, base in zip(indices, bases)])
        width = max(highs) - min(lows) + 1
        extent = block.extents[axis]
        whole = _WIDEST_BOX if extent.terms else extent.offset
        if nest.leads:  # a box in shared memory is read without guards, even beyond the tensor
            padded = any(level.kind in MATRIX for each in readers for level in each.levels)
            whole = _WIDEST_BOX if padded else 2 * whole
        if bases.count(bases[0]) == len(bases) and width < whole:
            nest.origin[axis] = bases[0] + int(min(lows))
            nest.region[axis] = Linear(int(width))


def _finished_tile(nest: Nest, depth: int, what: str, all_threads: bool) -> dict[Var, Tile]:
    """What a nest completes inside its first `depth` levels, for each axis that is not whole."""
    inner = {level.var for level in nest.levels[depth:]}
    if all_threads:
        inner.update(level.var for level in nest.levels if level.kind in THREADS)
    if any(level.reduces for level in nest.levels[:depth]):
        raise ScheduleError(
            f"{what}: its {nest.block.reducer} is not finished there. Choose an outer loop."
        )
    tile = {}
    for axis in nest.block.axes:
        digits = sorted(digit for digit in nest.counters if digit.axis is axis)
        inside = [nest.counters[digit] in inner for digit in digits]
        if inside != sorted(inside):
            raise ScheduleError(f"{what}: the part of axis {axis.name} that is done there has gaps")
        if axis not in nest.origin and all(inside):
            continue
        origin = nest.values[axis].without(inner.__contains__)
        outside = [digit.stride for digit, within in zip(digits, inside) if not within]
        limits = []
        for guard in nest.guards[axis]:
            # A guard on just some of the inner digits stops their overlap, and not the tile.
            limit = guard.without(inner.__contains__)
            if guard - limit + nest.values[axis] - origin == ZERO:
                limits.append(limit)
        tile[axis] = Tile(origin, Linear(outside[-1]) if outside else nest.region[axis], (*limits,))
    return tile
