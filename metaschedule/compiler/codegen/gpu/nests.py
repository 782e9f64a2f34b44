"""The loops of a nest as one thread runs them, the nests inside, and the barriers between those.

Wherever a barrier or a warp's instruction may follow, all threads of a block take the same path.
So guards decide nothing there but the loops' limits, which are the widest that any thread needs.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import TypeAlias

from metaschedule.compiler.codegen import blocked
from metaschedule.compiler.codegen.frame import Counters
from metaschedule.compiler.codegen.function import TRUE, Value, as_value, constant
from metaschedule.compiler.codegen.gpu import threads
from metaschedule.compiler.codegen.gpu.expressions import ThreadExpressions
from metaschedule.compiler.codegen.gpu.frame import DeviceFrame
from metaschedule.compiler.codegen.gpu.pipelines import Pipeline
from metaschedule.compiler.codegen.gpu.reductions import Reduction
from metaschedule.compiler.codegen.gpu.tiles import Tile
from metaschedule.compiler.codegen.limits import Limits, loop_limits
from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.linear import Linear, atom
from metaschedule.compiler.ir.nodes import ITEM_BYTES, Load, Var
from metaschedule.compiler.plan.gpu import launches, transfers
from metaschedule.compiler.plan.gpu.thread_groups import across
from metaschedule.compiler.plan.kinds import BLOCKS, BOUND, COPIED
from metaschedule.compiler.plan.nest import Level, Nest
from metaschedule.compiler.plan.text import resolve

Body: TypeAlias = Callable[[Counters, list[Value]], list[Value]]
_Site: TypeAlias = tuple[Counters, list[Linear]]  # where a tile is, and the guards on it


class NestWriter:
    """With `wide`, long sums have wide totals."""

    def __init__(self, frame: DeviceFrame, nest: Nest, wide: bool) -> None:
        self.frame, self.fn, self.nest, self.wide = frame, frame.fn, nest, wide
        block, storages = nest.block, frame.storages
        self.tile = Tile(frame, launches.tile_of(nest))
        self.body = resolve(block.body, nest, storages)
        result = resolve(nodes.load(block.buffer, block.axes), nest, storages)
        assert isinstance(result, Load)
        self.result = result
        self.spatial, self.reducing = nest.split_guards()
        self.dealt = [level for level in nest.levels if level.kind == "dealt"]
        self.borders: list[Linear] = []
        if launches.is_filled(nest):
            # Zeros beyond the tensor let the readers go without guards.
            self.borders = nest.borders
            self.spatial = [guard for guard in self.spatial if guard not in self.borders]
            frame.filled[result.buffer] = [nest.region[axis].offset for axis in block.axes]
        self._children = {
            child: NestWriter(frame, child, wide)
            for group in (*nest.before.values(), *nest.after.values())
            for child in group
        }

    def emit(self, counters: Counters, active: Sequence[Linear] = ()) -> None:
        """`active` fails in the threads that have no part in the nests around this one."""
        if launches.fetched(self.nest, self.frame.launched.threads):
            return self.put(counters, self.fetch(counters))
        if self.nest.leads:
            counters, active = self._enter(counters)
        if not self.dealt:
            return self._inside(0, counters, self.spatial, active)
        self._run_children(self.nest.before.get(0, ()), counters)
        frame, fn, count = self.frame, self.fn, self.frame.launched.threads
        whole = functools.reduce(Linear.__mul__, [level.extent for level in self.dealt])
        size, turn = as_value(frame.size(whole)), Var("<turn>")
        due = whole - 1 - atom(turn) * count - atom(frame.thread_var)

        def take(number: Value, _: object) -> None:
            first = fn.binary("mul", number, constant(count))
            place = fn.binary("add", first, frame.widened(frame.thread))
            if not whole.terms and whole.offset < 2**31:
                place = fn.convert("trunc", place, "uint32")
            inside = counters | threads.digits(frame, self.dealt, place) | {turn: number}
            with frame.repeating():
                self._inside(len(self.dealt), inside, self.spatial, [due])

        turns = fn.binary("udiv", fn.binary("add", size, constant(count - 1)), constant(count))
        fn.loop(0, turns if whole.terms else -(-whole.offset // count), take)
        self._run_children(self.nest.after.get(0, ()), counters, after=True)

    def _enter(self, counters: Counters) -> _Site:
        """Give a team's leader the counters that are bound, and tell which threads have any."""
        frame, count = self.frame, self.frame.launched.threads
        counters = counters | {frame.thread_var: frame.widened(frame.thread)}
        counters |= threads.digits(frame, across(self.nest.levels, BLOCKS), frame.block, 0, False)
        if self.dealt:
            return counters, []
        bound = across(self.nest.levels)
        used = launches.volume(bound)
        counters |= threads.digits(frame, bound, frame.thread, 0, used < count)
        return counters, [Linear(used - 1) - atom(frame.thread_var)] * (used < count)

    def _inside(
        self, depth: int, counters: Counters, guards: list[Linear], active: Sequence[Linear]
    ) -> None:
        """All that runs inside the first `depth` levels, where `guards` are still in doubt."""
        nest, e = self.nest, ThreadExpressions(self.frame, counters)
        self.run_before(depth, counters)
        holds, left, own = TRUE, guards, active
        if not self._is_uniform(depth):
            unbound = {level.var for level in nest.levels[depth:] if level.kind not in BOUND}
            left = [guard for guard in guards if not unbound.isdisjoint(guard.variables())]
            holds, own = e.all_hold([*active, *(g for g in guards if g not in left)]), ()
        self.fn.branch(holds, lambda: self._level(depth, counters, left, own))
        self._run_children(nest.after.get(depth, ()), counters, active, after=True)

    def _is_uniform(self, depth: int) -> bool:
        nest, launch = self.nest, self.frame.launched
        return depth < nest.floor or nest in launch.crossings or nest in launch.products

    def _level(
        self, depth: int, counters: Counters, guards: list[Linear], active: Sequence[Linear]
    ) -> None:
        nest = self.nest
        if depth == nest.kernel:
            guards = [*guards, *active]
            if nest.block.reducer:
                values, guards = Reduction(self, guards).run(counters)
            else:
                values = self.tile.compute(counters, guards + self.borders, self.body)
            return self.tile.store(counters, guards, self.result, values)
        level = nest.levels[depth]
        if level.kind in BOUND:
            return self._inside(depth + 1, counters, guards, active)
        limits = self.limits(depth, counters, guards, self._is_uniform(depth))

        def body(inside: Counters, _: object) -> list[Value]:
            self._inside(depth + 1, inside, limits.guards, active)
            return []

        self.loop(depth, limits, counters, body, [], level.kind in COPIED)

    def limits(self, depth: int, counters: Counters, guards: list[Linear], uniform: bool) -> Limits:
        nest, level = self.nest, self.nest.levels[depth]
        if level.kind != "serial":
            return Limits(0, level.steps, guards)
        earlier = [e for e in nest.levels[nest.kernel : depth] if e in self.tile.levels]
        inner = [e for e in nest.levels[depth + 1 :] if e.kind not in BOUND] + earlier
        inner += across(nest.outer + nest.levels) if uniform else []
        return loop_limits(ThreadExpressions(self.frame, counters), level, inner, guards)

    def loop(
        self,
        depth: int,
        limits: Limits,
        counters: Counters,
        body: Body,
        totals: list[Value],
        written_out: bool,
        block_steps: int = 0,
    ) -> list[Value]:
        """`totals = body(counters, totals)` over a level, in float32 blocks of `block_steps`."""
        frame, fn, var, (low, high, _) = self.frame, self.fn, self.nest.levels[depth].var, limits
        group = self.nest.before.get(depth + 1, ())
        pipeline = Pipeline(frame, [self._children[each] for each in group], counters, var, limits)

        def turn(step: Value, carried: list[Value]) -> list[Value]:
            with pipeline.turn(step):
                return body(counters | {var: step}, carried)

        with pipeline.running(), frame.repeating():
            if written_out and isinstance(low, int) and isinstance(high, int):
                for step in range(low, high):
                    totals = body(counters | {var: step}, totals)
                return totals
            if not block_steps:
                return fn.loop(low, high, turn, totals)
            return blocked.in_blocks(
                fn, low, high, block_steps, totals, lambda a, b, zeros: fn.loop(a, b, turn, zeros)
            )

    def run_before(self, depth: int, counters: Counters) -> None:
        group, launch = self.nest.before.get(depth, ()), self.frame.launched
        due = [each for each in group if each not in launch.doubled and each not in launch.stages]
        self._run_children(due, counters)

    def _run_children(
        self,
        group: Sequence[Nest],
        counters: Counters,
        active: Sequence[Linear] = (),
        after: bool = False,
    ) -> None:
        """Barriers keep a team's writes after the earlier reads, and ahead of the later ones."""
        frame = self.frame
        if any(each.leads for each in group) and (after or frame.repeats):
            frame.barrier()
        fresh: set[str] = set()
        for child in group:
            if any(fresh.intersection(each.block.sources) for each in child.tree()):
                frame.barrier()
                fresh.clear()
            self._children[child].emit(counters, active)
            if child.leads:
                fresh.add(child.block.buffer.name)
        if fresh and (frame.repeats or not after):
            frame.barrier()

    # A short copy is written out whole: first all its loads, and then all its stores.

    def _sites(self, counters: Counters) -> list[_Site]:
        frame, count = self.frame, self.frame.launched.threads
        counters, active = self._enter(counters)
        whole = launches.volume(self.dealt)
        outer: list[Level] = [
            e for e in self.nest.levels[: self.nest.kernel] if e.kind not in BOUND
        ]
        sites = []
        for first in range(0, whole, count):
            dealt = threads.digits(frame, self.dealt, frame.thread, first, first + count > whole)
            due = [Linear(whole - 1 - first) - atom(frame.thread_var)] * bool(self.dealt)
            for steps in itertools.product(*[range(level.steps) for level in outer]):
                own = dict(zip([level.var for level in outer], steps))
                sites.append((counters | dealt | own, [*self.spatial, *active, *due]))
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
