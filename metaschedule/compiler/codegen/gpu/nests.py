"""The loops of a nest as one thread runs them, the nests inside, and the barriers between those.

Wherever a barrier or a warp's instruction may follow, all threads of a block take the same path.
There, guards do not branch: they only set the loops' limits, to the widest that any thread needs.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from metaschedule.compiler.codegen import arithmetic, blocked
from metaschedule.compiler.codegen.accumulators import neutral, update
from metaschedule.compiler.codegen.frame import Counters
from metaschedule.compiler.codegen.function import TRUE, Value, as_value
from metaschedule.compiler.codegen.gpu import products, threads
from metaschedule.compiler.codegen.gpu.bound_nest import BoundNest
from metaschedule.compiler.codegen.gpu.expressions import Guards, ThreadExpressions, Values, is_safe
from metaschedule.compiler.codegen.gpu.frame import DeviceFrame
from metaschedule.compiler.codegen.gpu.pipelines import Pipeline
from metaschedule.compiler.codegen.limits import Limits, axes_of, loop_limits
from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.linear import Linear, atom
from metaschedule.compiler.ir.nodes import Var
from metaschedule.compiler.plan import long_sums
from metaschedule.compiler.plan.gpu import launches
from metaschedule.compiler.plan.gpu.thread_groups import across
from metaschedule.compiler.plan.kinds import BOUND, COPIED, UNROLLED
from metaschedule.compiler.plan.nest import Level, Nest
from metaschedule.compiler.plan.state import total
from metaschedule.compiler.plan.text import resolve

Body: TypeAlias = Callable[[Counters, Values], Values]


class NestWriter(BoundNest):
    """With `wide`, long sums have wide accumulators."""

    def __init__(self, frame: DeviceFrame, nest: Nest, wide: bool) -> None:
        super().__init__(frame, nest)
        self.wide = wide
        self._children = {
            child: NestWriter(frame, child, wide)
            for group in (*nest.before.values(), *nest.after.values())
            for child in group
        }

    def emit(self, counters: Counters, active: Guards = ()) -> None:
        """`active` fails in the threads that have no part in the nests around this one."""
        if launches.fetched(self.nest, self.frame.launched.threads):
            return self.put(counters, self.fetch(counters))
        if self.nest.leads:
            counters, active = self._enter(counters)
        if not self.distributed:
            return self._inside(0, counters, self.spatial, active)
        self._run_children(self.nest.before.get(0, ()), counters)
        frame, fn, count = self.frame, self.fn, self.frame.launched.threads
        whole = functools.reduce(Linear.__mul__, [level.extent for level in self.distributed])
        size, turn = as_value(frame.size(whole)), Var("<turn>")
        due = whole - 1 - atom(turn) * count - atom(frame.thread_var)

        def take(number: Value, _: object) -> None:
            first = fn.binary("mul", number, count)
            place = fn.binary("add", first, frame.widened(frame.thread))
            if not whole.terms and whole.offset < 2**31:
                place = fn.convert("trunc", place, "uint32")
            inside = counters | threads.digits(frame, self.distributed, place) | {turn: number}
            with frame.repeating():
                self._inside(len(self.distributed), inside, self.spatial, [due])

        turns = fn.binary("udiv", fn.binary("add", size, count - 1), count)
        fn.loop(0, turns if whole.terms else -(-whole.offset // count), take)
        self._run_children(self.nest.after.get(0, ()), counters, after=True)

    def _inside(self, depth: int, counters: Counters, guards: list[Linear], active: Guards) -> None:
        """All that runs inside the first `depth` levels, where `guards` are still undecided."""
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

    def _level(self, depth: int, counters: Counters, guards: list[Linear], active: Guards) -> None:
        nest = self.nest
        if depth == nest.kernel:
            guards = [*guards, *active]
            if nest.block.reducer:
                values, guards = _Reduction(self, guards).run(counters)
            else:
                values = self.tile.compute(counters, guards + self.borders, self.body)
            return self.tile.store(counters, guards, self.result, values)
        level = nest.levels[depth]
        if level.kind in BOUND:
            return self._inside(depth + 1, counters, guards, active)
        limits = self.limits(depth, counters, guards, self._is_uniform(depth))

        def body(inside: Counters, _: object) -> Values:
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
        accumulators: Values,
        unrolled: bool,
        inner: Sequence[Level] | None = None,
    ) -> Values:
        """Carry the accumulators through `body` over a level. For `inner`, see `blocked.loop`."""
        frame, fn, var, (low, high, _) = self.frame, self.fn, self.nest.levels[depth].var, limits
        group = self.nest.before.get(depth + 1, ())
        copies = [self._children[each] for each in group]
        pipeline = Pipeline(frame, copies, lambda step: counters | {var: step}, limits)

        def turn(step: Value, carried: Values) -> Values:
            with pipeline.turn(step):
                return body(pipeline.at(step), carried)

        with pipeline.running(), frame.repeating():
            if unrolled and isinstance(low, int) and isinstance(high, int):
                for step in range(low, high):
                    accumulators = body(pipeline.at(step), accumulators)
                return accumulators
            if inner is None:
                return fn.loop(low, high, turn, accumulators)
            return blocked.loop(fn, low, high, turn, accumulators, inner)

    def run_before(self, depth: int, counters: Counters) -> None:
        group, launch = self.nest.before.get(depth, ()), self.frame.launched
        due = [each for each in group if each not in launch.doubled and each not in launch.stages]
        self._run_children(due, counters)

    def _run_children(
        self, group: Sequence[Nest], counters: Counters, active: Guards = (), after: bool = False
    ) -> None:
        """Barriers keep shared writes after the earlier reads, and ahead of the later ones."""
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


class _Place(NamedTuple):
    """Inside `depth` levels of a reduction, where `guards` may still fail.

    The accumulators of a `wide` one are float64. A `rare` one, at an edge, has less code.
    """

    depth: int
    counters: Counters
    guards: list[Linear]
    wide: bool
    rare: bool = False


class _Reduction:
    """A thread's reduction loops, whose accumulators stay in registers from first step to last.

    `spatial` are the guards on the tile that may still fail.
    """

    def __init__(self, writer: NestWriter, spatial: list[Linear]) -> None:
        self.writer, self.spatial = writer, spatial
        self.frame, self.fn = writer.frame, writer.fn
        self.nest, self.tile = writer.nest, writer.tile
        assert self.nest.block.reducer is not None
        self.reducer = self.nest.block.reducer
        self.product = self.frame.launched.products.get(self.nest)

    def run(self, counters: Counters) -> tuple[Values, list[Linear]]:
        """The finished values, and the guards on storing them."""
        frame, fn, nest, body = self.frame, self.fn, self.nest, self.writer.body
        wide = self.writer.wide and launches.excess(nest) is not None
        start = neutral(fn, self.reducer, long_sums.WIDE if wide else body.dtype, 1)
        # Accumulators that are never stored may take in anything that is safe to read.
        safe = all(is_safe(frame, each) for each in nodes.loads(body)) and not nodes.can_fail(body)
        guards = [*self.writer.reducing, *([] if safe or self.product else self.spatial)]
        starts = [start] * len(self.tile.points)
        accumulators = self._reduce(_Place(nest.kernel, counters, guards, wide), starts)

        guards = self.spatial
        if nest in frame.launched.crossings:
            levels = across(nest.levels)
            guards = [*guards, Linear(0, {level.var: -1 for level in levels if level.reduces})]
            is_first = ThreadExpressions(frame, counters).may_hold(guards, self.tile.levels)
            accumulators = threads.combine_across(frame, nest, accumulators, is_first)
        accumulators = [
            arithmetic.cast(fn, fn.unpack(each)[self.reducer.pick], body.dtype)
            for each in accumulators
        ]
        if nest.block.finish is None:
            return accumulators, guards
        finish = resolve(nest.block.finish, nest, frame.storages)

        def finished(e: ThreadExpressions, number: int) -> Value:
            e.counters[total(body.dtype)] = accumulators[number]
            return e.value(finish)

        return self.tile.map(counters, guards, finished, finish.dtype), guards

    def _reduce(self, place: _Place, accumulators: Values) -> Values:
        depth, counters, guards, wide, rare = place
        fn, steps = self.fn, launches.steps_of(self.nest.levels[depth:])
        if wide and blocked.is_block(steps):
            narrow = functools.partial(self._reduce, place._replace(wide=False))
            return blocked.add_block(fn, accumulators, narrow)
        if depth < self.nest.floor:
            return self._level(place, accumulators)
        e, levels = ThreadExpressions(self.frame, counters), [*steps, *self.tile.levels]
        looping = {level.var for level in steps if level.kind not in UNROLLED}
        closed = [g for g in guards if {each.var for each in levels}.isdisjoint(g.variables())]
        left = [guard for guard in guards if guard not in closed]
        cutting = [] if rare else [guard for guard in left if looping.isdisjoint(guard.variables())]

        def go_on(at_edge: bool) -> Values:
            own = left if at_edge else [guard for guard in left if guard not in cutting]
            return self._level(place._replace(guards=own, rare=rare or at_edge), accumulators)

        return e.by_guards(closed, cutting, levels, go_on, accumulators)

    def _level(self, place: _Place, accumulators: Values) -> Values:
        depth, counters, guards, wide, rare = place
        nest, writer = self.nest, self.writer
        if depth == len(nest.levels):
            return self._update(place, accumulators)
        level, rest = nest.levels[depth], launches.steps_of(nest.levels[depth + 1 :])
        if self.product and level.kind == "mma.steps":
            return products.update(writer, counters, guards, accumulators)
        in_blocks, hosts = wide and blocked.is_block(rest), depth < nest.floor
        if not launches.steps_of([level]):
            writer.run_before(depth + 1, counters)
            return self._reduce(place._replace(depth=depth + 1), accumulators)
        limits = writer.limits(depth, counters, guards, hosts)
        if hosts and limits.high != level.steps:  # the finish may read what is computed inside
            limits = Limits(0, self.fn.intrinsic("smax", as_value(limits.high), 1), guards)

        def body(inside: Counters, carried: Values) -> Values:
            writer.run_before(depth + 1, inside)
            inner = _Place(depth + 1, inside, limits.guards, wide and not in_blocks, rare)
            return self._reduce(inner, carried)

        unrolled = level.kind in UNROLLED and not (rare or hosts or wide)
        inner = rest if in_blocks else None
        return writer.loop(depth, limits, counters, body, accumulators, unrolled, inner)

    def _update(self, place: _Place, accumulators: Values) -> Values:
        e, levels = ThreadExpressions(self.frame, place.counters), self.tile.levels
        e.guards = [(guard, axes_of(guard, levels)) for guard in place.guards]
        masked = any(guard in self.writer.reducing for guard in place.guards)
        tile = zip(self.tile.points, accumulators)
        step = functools.partial(update, e, self.reducer, self.writer.body, tile, masked)
        return e.fn.branch(e.may_hold(place.guards, levels), step, lambda: accumulators)
