"""A nest as one thread sees it: its counters, tile and guards, and how it runs as a copy."""

from __future__ import annotations

import functools
from typing import TypeAlias

from metaschedule.compiler.codegen.frame import Counters
from metaschedule.compiler.codegen.function import TRUE, Value
from metaschedule.compiler.codegen.gpu import threads
from metaschedule.compiler.codegen.gpu.expressions import ThreadExpressions
from metaschedule.compiler.codegen.gpu.frame import DeviceFrame
from metaschedule.compiler.codegen.gpu.tiles import Tile
from metaschedule.compiler.codegen.limits import points_of
from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.linear import Linear, atom
from metaschedule.compiler.ir.nodes import ITEM_BYTES, Load
from metaschedule.compiler.plan.gpu import launches, transfers
from metaschedule.compiler.plan.gpu.thread_groups import across
from metaschedule.compiler.plan.kinds import BLOCKS, BOUND, DISTRIBUTED
from metaschedule.compiler.plan.nest import Nest
from metaschedule.compiler.plan.text import resolve

_Site: TypeAlias = tuple[Counters, list[Linear]]  # where a tile is, and the guards on it


class BoundNest:
    """A nest whose loads and result are resolved to the buffers of a launch."""

    def __init__(self, frame: DeviceFrame, nest: Nest) -> None:
        self.frame, self.fn, self.nest = frame, frame.fn, nest
        block, storages = nest.block, frame.storages
        self.tile = Tile(frame, launches.tile_of(nest))
        self.body = resolve(block.body, nest, storages)
        result = resolve(nodes.load(block.buffer, block.axes), nest, storages)
        assert isinstance(result, Load)
        self.result = result
        self.spatial, self.reducing = nest.split_guards()
        self.distributed = [level for level in nest.levels if level.kind == DISTRIBUTED]
        self.borders: list[Linear] = []
        if launches.is_filled(nest):
            # Zeros beyond the tensor let the readers go without guards.
            self.borders = nest.borders
            self.spatial = [guard for guard in self.spatial if guard not in self.borders]
            frame.filled[result.buffer] = [nest.region[axis].offset for axis in block.axes]

    def _enter(self, counters: Counters) -> _Site:
        """The counters of the bound loops, and the guards that tell which threads have work."""
        frame, count = self.frame, self.frame.launched.threads
        counters = counters | {frame.thread_var: frame.widened(frame.thread)}
        counters |= threads.digits(frame, across(self.nest.levels, BLOCKS), frame.block, 0, False)
        if self.distributed:
            return counters, []
        bound = across(self.nest.levels)
        used = launches.volume(bound)
        counters |= threads.digits(frame, bound, frame.thread, 0, used < count)
        return counters, [Linear(used - 1) - atom(frame.thread_var)] * (used < count)

    # A short copy is unrolled whole: first all its loads, and then all its stores.

    def _sites(self, counters: Counters) -> list[_Site]:
        frame, count = self.frame, self.frame.launched.threads
        counters, active = self._enter(counters)
        whole = launches.volume(self.distributed)
        outer = [e for e in self.nest.levels[: self.nest.kernel] if e.kind not in BOUND]
        sites = []
        for first in range(0, whole, count):
            distributed = threads.digits(
                frame, self.distributed, frame.thread, first, first + count > whole
            )
            due = [Linear(whole - 1 - first) - atom(frame.thread_var)] * bool(self.distributed)
            for own in points_of(outer):
                sites.append((counters | distributed | own, [*self.spatial, *active, *due]))
        return sites

    def fetch(self, counters: Counters, wanted: Value = TRUE) -> list[Value]:
        sites, tile = self._sites(counters), self.tile
        return self.fn.branch(
            wanted,
            lambda: [v for at, g in sites for v in tile.compute(at, g + self.borders, self.body)],
            lambda: tile.zeros(self.body.dtype) * len(sites),
        )

    def put(self, counters: Counters, values: list[Value]) -> None:
        size = len(self.tile.points)
        for number, (at, guards) in enumerate(self._sites(counters)):
            self.tile.store(at, guards, self.result, values[number * size : (number + 1) * size])

    def start(self, counters: Counters, wanted: Value) -> None:
        """Copy asynchronously, one tile at a time. Unless `wanted`, it writes zeros."""
        source, conditions = transfers.source(self.body)
        assert isinstance(source, Load)
        nbytes = len(self.tile.points) * ITEM_BYTES[source.dtype]
        for at, guards in self._sites(counters):
            e = ThreadExpressions(self.frame, at | self.tile.points[0])
            tests = [e.all_hold(self.borders), *map(e.value, conditions)]
            ends = [(each.buffer, e.address(each).pointer) for each in (self.result, source)]
            exists = functools.reduce(self.fn.both, tests, wanted)
            copy = functools.partial(self.frame.copy_async, ends[0], ends[1], nbytes, exists)
            self.fn.branch(e.all_hold(guards), copy)
