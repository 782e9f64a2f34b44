"""The loops of a nest down to its micro-kernel, and the nests that run inside them."""

from __future__ import annotations

from metaschedule.compiler.codegen import balance
from metaschedule.compiler.codegen.expressions import Expressions
from metaschedule.compiler.codegen.frame import Counters, Frame
from metaschedule.compiler.codegen.function import Value
from metaschedule.compiler.codegen.limits import loop_limits
from metaschedule.compiler.codegen.lookahead import PASS, PASSES
from metaschedule.compiler.codegen.microkernel import DONE, LEFT, MicroKernel
from metaschedule.compiler.ir.linear import Linear
from metaschedule.compiler.plan.kinds import COPIED
from metaschedule.compiler.plan.nest import Nest


def emit_nest(frame: Frame, nest: Nest, counters: Counters) -> None:
    spatial, reducing = nest.split_guards()
    with frame.fn.scope():
        _Loops(nest, frame, reducing).inside(frame, 0, counters | {DONE: 0, LEFT: 0}, spatial)


class _Loops:
    def __init__(self, nest: Nest, frame: Frame, reducing: list[Linear]) -> None:
        self.nest, self.reducing = nest, reducing
        self.balance = balance.find(nest, frame.storages)
        seen = self.balance.shifted() if self.balance else nest
        self.microkernel = MicroKernel(seen, frame, reducing, emit_nest)

    def inside(self, frame: Frame, depth: int, counters: Counters, guards: list[Linear]) -> None:
        """All that runs inside the first `depth` levels, where `guards` are still in doubt."""
        nest, e = self.nest, Expressions(frame, counters)
        for child in nest.before.get(depth, ()):
            emit_nest(frame, child, counters)
        # A consumer further in may have elements even where this block has none.
        unbound = {level.var for level in nest.levels[depth:]}
        may_skip = depth < nest.kernel and all(inner <= depth for inner in nest.after)
        closed = [guard for guard in guards if may_skip and unbound.isdisjoint(guard.variables())]
        left = [guard for guard in guards if guard not in closed]
        frame.fn.branch(e.all_hold(closed), lambda: self._level(frame, depth, counters, left))
        for child in nest.after.get(depth, ()):
            emit_nest(frame, child, counters)

    def _level(self, frame: Frame, depth: int, counters: Counters, guards: list[Linear]) -> None:
        nest, fn, e = self.nest, frame.fn, Expressions(frame, counters)
        if depth == nest.kernel:
            if self.balance:
                counters, guards = self.balance.place(e, guards)
            return self.microkernel.emit(frame, counters, guards)
        level, inner = nest.levels[depth], nest.levels[depth + 1 :]
        if level.kind == "parallel":
            return self._parallel(frame, depth, counters, guards)
        low: Value | int = 0
        high: Value | int = level.steps
        if level.kind == "serial" and level.reduces:
            # At least one pass, since the first is what initialises the result.
            low, high, _ = loop_limits(e, level, inner, self.reducing)
            high = fn.fold("smax", high, 1)
            low = low and fn.fold("smin", low, fn.fold("sub", high, 1))
        elif level.kind == "serial":
            needed = nest.needed if all(each <= depth for each in nest.after) else []
            low, high, left = loop_limits(e, level, inner, [*guards, *needed])
            guards = [guard for guard in guards if guard in left]

        def body(counter: Value | int, _: object = None) -> None:
            inside = counters | {level.var: counter}
            if level.reduces:
                taken = fn.fold("sub", counter, low) if low else counter
                inside[DONE] = fn.fold("add", counters[DONE], taken)
                remaining = fn.fold("sub", fn.fold("sub", high, 1), counter)
                inside[LEFT] = fn.fold("add", counters[LEFT], remaining)
            if (ahead := self.microkernel.lookahead) and level in ahead.reusing:
                first = level == ahead.reusing[0]
                so_far, passes = (0, 1) if first else (counters[PASS], counters[PASSES])
                inside[PASS] = fn.fold("add", fn.fold("mul", so_far, high), counter)
                inside[PASSES] = fn.fold("mul", passes, high)
            self.inside(frame, depth + 1, inside, guards)

        steps = range(low, high) if isinstance(low, int) and isinstance(high, int) else None
        if steps is None or (level.kind not in COPIED and len(steps) > 1):
            fn.loop(low, high, body, hoists=depth >= nest.floor)
            return
        for step in steps:
            with fn.scope():
                body(step)

    def _parallel(self, frame: Frame, depth: int, counters: Counters, guards: list[Linear]) -> None:
        shared = [level for level in self.nest.levels if level.kind == "parallel"]
        bind = Expressions(frame, counters).bind
        extents = {level.var: bind(level.extent) for level in shared}
        single = {var: 0 for var, extent in extents.items() if extent == Linear(1)}
        counters, depth = counters | single, depth + len(shared)
        if not (several := [var for var in extents if var not in single]):
            return self.inside(frame, depth, counters, guards)
        count: Value | int = 1
        for var in several:
            count = frame.fn.fold("mul", count, frame.size(extents[var]))

        def body(task: Frame, index: Value, outer: Counters) -> None:
            inside = dict(outer)
            for var in reversed(several[1:]):
                steps = task.size(extents[var])
                inside[var] = task.fn.binary("urem", index, steps)
                index = task.fn.binary("udiv", index, steps)
            self.inside(task, depth, inside | {several[0]: index}, guards)

        frame.launch(count, self.nest.threads, counters, body)
