"""The innermost part of a nest: a tile of values in registers, and the reduction into them.

is the sum long? which case is this tile: full and interior, full, or one of the edges?
    accumulators = identity
    for the reduction loops: compute the blocks placed there, and update every accumulator
    store them: merged with earlier passes, and finished in the last
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from metaschedule.compiler.codegen import arithmetic, blocked, limits, lookahead, memory
from metaschedule.compiler.codegen.accumulators import across_lanes, combine, neutral, update
from metaschedule.compiler.codegen.expressions import Expressions, Facts, branches
from metaschedule.compiler.codegen.frame import Counters, Frame
from metaschedule.compiler.codegen.function import TRUE, Value, as_value, constant
from metaschedule.compiler.codegen.grouped import Group
from metaschedule.compiler.codegen.limits import Case, Point, axes_of, extreme, loop_limits
from metaschedule.compiler.intrinsics.grouped import grouped
from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.linear import Linear, inequalities
from metaschedule.compiler.ir.nodes import Load, Node, Var
from metaschedule.compiler.plan import long_sums
from metaschedule.compiler.plan.kinds import SPREAD, UNROLLED
from metaschedule.compiler.plan.nest import Level, Nest
from metaschedule.compiler.plan.state import total
from metaschedule.compiler.plan.text import resolve

# Among the counters: the steps taken, and still to take, by the reduction loops further out.
DONE, LEFT = Var("<done>"), Var("<left>")
_MAX_CASES = 20  # a tile of 6 rows and 4 vectors then computes no whole vector in vain
_MAX_UPDATES = 600  # in all cases of a tile together: bounds the time to compile
_INLINE_LANES = 1280  # of strided loads and stores in a nest, past which they become calls
_Emit = Callable[[Frame, Nest, Counters], None]


class _Case(NamedTuple):
    """One version of the micro-kernel, inside the loops that have `counters`.

    A `rare` one has less code, and a `wide` one sums in float64. `guards` are those on the tile.
    Inside a quantised `group`, the accumulators are that group's.
    """

    frame: Frame
    counters: Counters
    body: Node
    guards: Sequence[Linear]
    facts: Facts
    rare: bool
    wide: bool
    points: Sequence[Point] = ()
    group: Group | None = None

    def expressions(self, vector: Level | None = None) -> Expressions:
        e = Expressions(self.frame, self.counters, vector)
        e.facts = self.facts
        return e


class MicroKernel:
    """`reducing` are the guards on its steps. `emit_nest` writes the blocks inside its loops."""

    def __init__(self, nest: Nest, frame: Frame, reducing: list[Linear], emit_nest: _Emit) -> None:
        self.nest, self.emit_nest, block = nest, emit_nest, nest.block
        self.vector, self.reducer, self.reducing = nest.vector, block.reducer, reducing
        self.lanes_left = _INLINE_LANES
        self.body = resolve(block.body, nest, frame.storages)
        self.finish = block.finish and resolve(block.finish, nest, frame.storages)
        result = resolve(nodes.load(block.buffer, block.axes), nest, frame.storages)
        assert isinstance(result, Load)
        self.result = result
        self.lookahead = lookahead.find(nest, self.body)
        inner = nest.levels[nest.kernel :]
        self.steps = [e for e in inner if e.reduces and e.kind not in SPREAD]
        self.tile = [level for level in inner if level not in self.steps]
        self.unrolled = [level for level in self.tile if level is not self.vector]
        # The operand with fewer values waits in registers while the other one streams past.
        stripes = [level for level in self.unrolled if level.kind == "striped"]
        if stripes and stripes[0].steps ** 2 > math.prod(level.steps for level in self.unrolled):
            self.unrolled = stripes + [level for level in self.unrolled if level not in stripes]

    def emit(self, frame: Frame, counters: Counters, spatial: list[Linear]) -> None:
        of_host, frame.lanes_left = frame.lanes_left, self.lanes_left
        self._by_length(_Case(frame, counters, self.body, spatial, {}, rare=False, wide=False))
        self.lanes_left, frame.lanes_left = frame.lanes_left, of_host

    def _by_length(self, case: _Case) -> None:
        frame, excess = case.frame, long_sums.excess(self.nest)
        if excess is None or not excess.terms:
            return self._by_edges(case._replace(wide=excess is not None))
        sizes = frame.module.workload._program.sizes
        expected = excess.evaluate({size.name: each.high for size, each in sizes.items()}) > 0
        short = frame.fn.compare("eq", as_value(frame.size(excess)), 0)
        long = case._replace(rare=not expected, wide=True)
        frame.fn.branch(short, lambda: self._by_edges(case), lambda: self._by_edges(long))

    def _by_edges(self, case: _Case) -> None:
        e = case.expressions()
        updates = math.prod(level.steps for level in self.unrolled)
        most = 1 if case.rare else max(min(_MAX_CASES, _MAX_UPDATES // updates), 2)
        cases = limits.tile_cases(e, self.tile, case.guards, most)

        def choose(groups: list[tuple[Linear, list[Case]]], facts: Facts, rare: bool) -> None:
            if not groups:
                return self._by_interior(case._replace(facts=facts, rare=rare))
            (varying, ranges), *others = groups
            if ranges:
                low, high = ranges[0]
                e.fn.branch(
                    e.all_hold([varying - int(low)]),
                    lambda: choose(others, facts | {varying: (low, high)}, rare),
                    lambda: choose([(varying, ranges[1:]), *others], facts, True),
                )

        choose(list(cases.items()), {}, case.rare)

    def _by_interior(self, case: _Case) -> None:
        """Away from the borders of a padded tensor, its conditions need no testing."""
        e = case.expressions()
        interior, settled = TRUE, {}
        for test, outcome in () if case.rare else _comparisons(self.body).items():
            worst = extreme(inequalities(test, outcome)[0], self.steps + self.tile, best=False)
            if worst is not None and (mask := e.holds(worst)).width:
                interior = e.fn.both(interior, mask.uniform)
                settled[test] = nodes.const(outcome, "bool")
        inside = case._replace(body=nodes.substitute(self.body, settled)) if settled else case
        e.fn.branch(interior, lambda: self._run(inside), lambda: self._run(case))

    def _in_tile(self, case: _Case, more: Sequence[Linear] = ()) -> Expressions:
        """With those guards of the case, and of `more`, that may fail somewhere in the tile."""
        e = case.expressions(self.vector)
        for guard in (*case.guards, *more):
            worst = extreme(guard, self.tile, best=False)
            if worst is None or e.range_of(e.bind(worst))[0] < 0:
                e.guards.append((guard, axes_of(guard, self.tile)))
        return e

    def _run(self, case: _Case) -> None:
        e = self._in_tile(case)
        points = [point for point in limits.points_of(self.unrolled) if e.move_to(point).width]
        case = case._replace(guards=[guard for guard, _ in e.guards], points=points)
        if self.reducer is None:
            cut = {var for guard in case.guards for var in guard.variables()}
            e.whole = [] if branches(case.body) else [v for v in self.unrolled if v.var not in cut]
            for point in points:
                live = e.move_to(point)
                memory.store(e.frame, e.address(self.result), e.value(case.body), live, e.lanes)
            return
        dtype = long_sums.WIDE if case.wide else self.body.dtype
        starts = [neutral(e.fn, self.reducer, dtype, e.lanes)] * len(points)
        self._store(case, self._reduce(case, self.steps, self.reducing, starts))

    def _reduce(
        self, case: _Case, steps: list[Level], guards: Sequence[Linear], accumulators: list[Value]
    ) -> list[Value]:
        """The reduction loops `steps`."""
        e, fn = case.expressions(), case.frame.fn
        open_counters = {level.var for level in steps + self.tile}
        if closed := [guard for guard in guards if open_counters.isdisjoint(guard.variables())]:
            others = [guard for guard in guards if guard not in closed]
            go_on = functools.partial(self._reduce, case, steps, others, accumulators)
            return fn.branch(e.all_hold(closed), go_on, lambda: accumulators)
        if case.wide and blocked.is_block(steps):
            block = functools.partial(self._reduce, case._replace(wide=False), steps, guards)
            return blocked.add_block(fn, accumulators, block)
        if not guards and (group := self._group(case, steps)):
            zeros = [group.zero(fn, accumulators[0].lanes)] * len(accumulators)
            sums = self._reduce(case._replace(group=group), steps, guards, zeros)
            e, updated = self._in_tile(case), []
            for point, whole, old in zip(case.points, sums, accumulators):
                e.move_to(point)
                updated.append(group.finish(e, whole, old))
            return updated
        if not steps:
            return self._update(case, guards, accumulators)
        level, *rest = steps
        low, high, left = loop_limits(e, level, rest + self.tile, guards)
        depth = self.nest.levels.index(level) + 1
        hosts = depth <= self.nest.floor
        unrolled = level.kind == "unrolled" and not case.rare

        def run(
            low: Value | int, high: Value | int, guards: list[Linear], accumulators: list[Value]
        ) -> list[Value]:
            def body(counter: Value | int, carried: list[Value], case: _Case = case) -> list[Value]:
                inside = case._replace(counters=case.counters | {level.var: counter})
                for child in self.nest.before.get(depth, ()):
                    self.emit_nest(case.frame, child, inside.counters)
                return self._reduce(inside, rest, guards, carried)

            known = range(low, high) if isinstance(low, int) and isinstance(high, int) else None
            if known is not None and not hosts and (unrolled or len(known) == 1):
                for step in known:
                    accumulators = body(step, accumulators)
                return accumulators
            if not (case.wide and blocked.is_block(rest)):
                return fn.loop(low, high, body, accumulators, hoists=not hosts)
            narrow = functools.partial(body, case=case._replace(wide=False))
            return blocked.loop(fn, low, high, narrow, accumulators, rest, hoists=not hosts)

        # The steps at which everything inside is full get a loop of their own.
        real = {each.var for each in rest if each.kind not in UNROLLED}
        tails = [g for g in left if level.var in g.terms and real.isdisjoint(g.variables())]
        tails = [guard for guard in tails if extreme(guard, [level, *rest, *self.tile], True)]
        if not tails or level.kind == "unrolled":
            return run(low, high, left, accumulators)
        settled = [guard for guard in guards if guard not in left]
        start, full, _ = loop_limits(e, level, rest + self.tile, tails + settled, best=False)
        if full != high:
            full = fn.fold("smin", full, high)
        if start or low:
            start = fn.fold("smin", fn.fold("smax", start, low), high)
            accumulators = run(low, start, left, accumulators)
            full = fn.fold("smax", full, start)
        accumulators = run(start, full, [each for each in left if each not in tails], accumulators)
        return accumulators if full == high else run(full, high, left, accumulators)

    def _group(self, case: _Case, steps: list[Level]) -> Group | None:
        """If `steps` can run in integers. They must host no block, which might make the scale."""
        term = grouped(case.body)
        if not term or case.group or case.wide or case.frame.module.portable or not case.points:
            return None
        if steps and self.nest.levels.index(steps[0]) < self.nest.floor:
            return None
        group = Group(term, steps, self.vector.steps if self.vector else 1)
        if steps and not group.has_one_scale:
            return None
        # An inner loop may be short enough for 16-bit sums, which are faster.
        return None if group.overflows_16_bits and len(steps) > 1 else group

    def _update(self, case: _Case, guards: Sequence[Linear], old: list[Value]) -> list[Value]:
        assert self.reducer is not None
        e = self._in_tile(case, guards)
        masked = any(guard in guards for guard, _ in e.guards)
        if distance := self.nest.block.annotations.get("prefetch"):
            loops = [each for each in self.steps if isinstance(e.counters[each.var], Value)]
            unrolled = math.prod(each.steps for each in self.steps if each not in loops)
            e.prefetch = (loops[-1].var, -(-distance // unrolled)) if loops else None
        if self.lookahead:
            self.lookahead.emit(e)
        if case.group:
            updated = case.group.update(e, case.points, old)
        else:
            updated = update(e, self.reducer, case.body, zip(case.points, old), masked)
        # No instruction, but LLVM would else load the next step's operands early, and spill.
        e.fn.write('fence syncscope("singlethread") acq_rel')
        return updated

    def _store(self, case: _Case, accumulators: list[Value]) -> None:
        frame, fn, reducer = case.frame, case.frame.fn, self.reducer
        assert reducer is not None
        merged: dict[tuple[tuple[Var, int], ...], Value] = {}
        for point, value in zip(case.points, accumulators):
            key = tuple([(each.var, point[each.var]) for each in self.unrolled if not each.reduces])
            merged[key] = combine(fn, reducer, merged[key], value) if key in merged else value
        if self.vector and self.vector.reduces:
            merged = {key: across_lanes(fn, reducer, each) for key, each in merged.items()}

        merged = {key: fn.unpack(each)[reducer.pick] for key, each in merged.items()}
        partial = self.result  # where the accumulators wait between passes
        wide = frame.storages.get(long_sums.accumulators_name(partial.buffer.name))
        if case.wide and wide:
            partial = nodes.load(wide, (nodes.const(0), *partial.args))

        def write(first: bool, last: bool) -> None:
            e = self._in_tile(case)
            for key, value in merged.items():
                live, address = e.move_to(dict(key)), e.address(self.result if last else partial)
                if not first:
                    earlier = memory.load(frame, e.address(partial), live, e.lanes, changing=True)
                    earlier = arithmetic.cast(fn, earlier, value.dtype)
                    value = combine(fn, reducer, earlier, value)
                if last and self.finish is not None:
                    e.counters[total(self.body.dtype)] = arithmetic.cast(fn, value, self.body.dtype)
                    value = e.value(self.finish)
                memory.store(frame, address, value, live, e.lanes)

        def is_zero(counter: Value | int) -> Value:
            if isinstance(counter, int):
                return constant(counter == 0, "bool")
            return fn.compare("eq", counter, 0)

        def by_last(first: bool) -> None:
            alike = self.finish is None and partial is self.result
            last = TRUE if alike else is_zero(case.counters[LEFT])
            fn.branch(last, lambda: write(first, True), lambda: write(first, False))

        fn.branch(is_zero(case.counters[DONE]), lambda: by_last(True), lambda: by_last(False))


def _comparisons(body: Node) -> dict[Node, bool]:
    """The comparisons of indices that choose the busier branch of an `if_then_else`, and how."""

    def parts(test: Node, outcome: bool) -> Iterator[tuple[Node, bool]]:
        if nodes.is_op(test, "not"):
            yield from parts(test.args[0], not outcome)
        elif nodes.is_op(test, "and" if outcome else "or"):
            for each in test.args:
                yield from parts(each, outcome)
        elif nodes.is_op(test, "lt", "le") and not nodes.loads(test) and inequalities(test):
            yield test, outcome

    outcomes: dict[Node, bool] = {}
    for node in nodes.walk(body):
        if nodes.is_op(node, "select") and nodes.loads(node):
            for test, outcome in parts(node.args[0], node.args[1].size >= node.args[2].size):
                outcomes.setdefault(test, outcome)
    return outcomes
