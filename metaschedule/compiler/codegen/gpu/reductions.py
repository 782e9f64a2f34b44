"""A thread's reduction loops, whose totals stay in registers from the first step to the last."""

from __future__ import annotations

from typing import TYPE_CHECKING

from metaschedule.compiler.codegen import arithmetic, blocked
from metaschedule.compiler.codegen.accumulators import neutral
from metaschedule.compiler.codegen.frame import Counters
from metaschedule.compiler.codegen.function import Value, as_value, constant
from metaschedule.compiler.codegen.gpu import products, threads
from metaschedule.compiler.codegen.gpu.expressions import ThreadExpressions, is_safe
from metaschedule.compiler.codegen.limits import Limits, axes_of
from metaschedule.compiler.codegen.updates import Step, update
from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.linear import Linear
from metaschedule.compiler.plan import long_sums
from metaschedule.compiler.plan.gpu import launches
from metaschedule.compiler.plan.gpu.thread_groups import across
from metaschedule.compiler.plan.kinds import WRITTEN_OUT
from metaschedule.compiler.plan.state import total
from metaschedule.compiler.plan.text import resolve

if TYPE_CHECKING:
    from metaschedule.compiler.codegen.gpu.nests import NestWriter


class Reduction:
    """`spatial` are the guards on the tile that are still in doubt."""

    def __init__(self, writer: NestWriter, spatial: list[Linear]) -> None:
        self.writer, self.spatial = writer, spatial
        self.frame, self.fn, self.nest, self.tile = (
            writer.frame,
            writer.fn,
            writer.nest,
            writer.tile,
        )
        assert self.nest.block.reducer is not None
        self.reducer = self.nest.block.reducer
        self.product = self.frame.launched.products.get(self.nest)

    def run(self, counters: Counters) -> tuple[list[Value], list[Linear]]:
        """The finished values, and the guards on storing them."""
        frame, fn, nest, body = self.frame, self.fn, self.nest, self.writer.body
        wide = self.writer.wide and launches.excess(nest) is not None
        start = neutral(fn, self.reducer, long_sums.WIDE if wide else body.dtype, 1)
        # Totals that are never stored may take in anything that is safe to read.
        safe = all(is_safe(frame, each) for each in nodes.loads(body)) and not nodes.can_fail(body)
        guards = [*self.writer.reducing, *([] if safe or self.product else self.spatial)]
        totals = self._reduce(nest.kernel, counters, guards, [start] * len(self.tile.points), wide)

        guards = self.spatial
        if crossing := frame.launched.crossings.get(nest):
            levels = across(nest.levels)
            guards = [*guards, Linear(0, {level.var: -1 for level in levels if level.reduces})]
            is_first = ThreadExpressions(frame, counters).may_hold(guards, self.tile.levels)
            totals = threads.pool(frame, self.reducer, levels, crossing, totals, is_first)
        totals = [
            arithmetic.cast(fn, fn.unpack(each)[self.reducer.pick], body.dtype) for each in totals
        ]
        if nest.block.finish is None:
            return totals, guards
        finish = resolve(nest.block.finish, nest, frame.storages)

        def finished(e: ThreadExpressions, number: int) -> Value:
            e.counters[total(body.dtype)] = totals[number]
            return e.value(finish)

        return self.tile.map(counters, guards, finished, finish.dtype), guards

    def _reduce(
        self,
        depth: int,
        counters: Counters,
        guards: list[Linear],
        totals: list[Value],
        wide: bool,
        rare: bool = False,
    ) -> list[Value]:
        """The steps inside `depth` levels. A `rare` version, at an edge, is kept short."""
        fn, steps = self.fn, launches.steps_of(self.nest.levels[depth:])
        if wide and blocked.is_block(steps):
            return blocked.add_block(
                fn, totals, lambda zeros: self._reduce(depth, counters, guards, zeros, False, rare)
            )

        def go_on(guards: list[Linear], rare: bool) -> list[Value]:
            return self._level(depth, counters, guards, totals, wide, rare)

        if depth < self.nest.floor:
            return go_on(guards, rare)
        e, levels = ThreadExpressions(self.frame, counters), [*steps, *self.tile.levels]
        looping = {level.var for level in steps if level.kind not in WRITTEN_OUT}
        closed = [g for g in guards if {each.var for each in levels}.isdisjoint(g.variables())]
        left = [guard for guard in guards if guard not in closed]
        cutting = [] if rare else [guard for guard in left if looping.isdisjoint(guard.variables())]
        return fn.branch(
            e.all_hold(closed),
            lambda: fn.branch(
                e.hold_throughout(cutting, levels),
                lambda: go_on([guard for guard in left if guard not in cutting], rare),
                lambda: go_on(left, True),
            ),
            lambda: totals,
        )

    def _level(
        self,
        depth: int,
        counters: Counters,
        guards: list[Linear],
        totals: list[Value],
        wide: bool,
        rare: bool,
    ) -> list[Value]:
        nest, writer = self.nest, self.writer
        if depth == len(nest.levels):
            return self._update(counters, guards, totals)
        level, rest = nest.levels[depth], launches.steps_of(nest.levels[depth + 1 :])
        if self.product and level.kind == "mma.steps":
            return products.update(writer, self.product, counters, guards, totals)
        in_blocks, hosts = wide and blocked.is_block(rest), depth < nest.floor
        if not launches.steps_of([level]):
            writer.run_before(depth + 1, counters)
            return self._reduce(depth + 1, counters, guards, totals, wide, rare)
        limits = writer.limits(depth, counters, guards, hosts)
        if hosts and limits.high != level.steps:  # the finish may read what is computed inside
            high = self.fn.intrinsic("smax", as_value(limits.high), constant(1))
            limits = Limits(0, high, guards)

        def body(inside: Counters, carried: list[Value]) -> list[Value]:
            writer.run_before(depth + 1, inside)
            narrow = in_blocks or not wide
            return self._reduce(depth + 1, inside, limits.guards, carried, not narrow, rare)

        written_out = level.kind in WRITTEN_OUT and not (rare or hosts or wide)
        size = max(long_sums.BLOCK // launches.volume(rest), 1) if in_blocks else 0
        return writer.loop(depth, limits, counters, body, totals, written_out, size)

    def _update(self, counters: Counters, guards: list[Linear], totals: list[Value]) -> list[Value]:
        e, levels = ThreadExpressions(self.frame, counters), self.tile.levels
        e.guards = [(guard, axes_of(guard, levels)) for guard in guards]
        masked = any(guard in self.writer.reducing for guard in guards)
        step = Step(e, self.reducer, self.writer.body, self.tile.points, masked)
        return e.fn.branch(e.may_hold(guards, levels), lambda: update(step, totals), lambda: totals)
