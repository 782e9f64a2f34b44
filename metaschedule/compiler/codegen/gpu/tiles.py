"""Compute and store the points of one thread's tile: all at once if all exist, else one by one."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

from metaschedule.compiler.codegen.frame import Counters
from metaschedule.compiler.codegen.function import Value, constant
from metaschedule.compiler.codegen.gpu.expressions import ThreadExpressions
from metaschedule.compiler.codegen.gpu.frame import DeviceFrame
from metaschedule.compiler.codegen.limits import points_of
from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.linear import Linear
from metaschedule.compiler.ir.nodes import Load, Node
from metaschedule.compiler.plan.nest import Level

_Evaluate: TypeAlias = Callable[[ThreadExpressions, int], Value]
_Visit: TypeAlias = Callable[[ThreadExpressions, int], list[Value] | None]


class Tile:
    def __init__(self, frame: DeviceFrame, levels: Sequence[Level]) -> None:
        self.frame, self.levels = frame, levels
        self._counters = [level.var for level in levels]
        self.points = points_of(levels)

    def zeros(self, dtype: str) -> list[Value]:
        return [constant(0, dtype)] * len(self.points)

    def compute(self, counters: Counters, guards: Sequence[Linear], body: Node) -> list[Value]:
        """The values, and zero where a guard fails."""
        if not nodes.is_op(body, "select") or self._varies(nodes.variables(body.args[0])):
            return self.map(counters, guards, lambda e, _: e.value(body), body.dtype)
        # One test for the whole tile leaves its loads side by side.
        test, *choices = body.args
        e = ThreadExpressions(self.frame, counters)
        then, otherwise = (
            lambda each=each: self.compute(counters, guards, each) for each in choices
        )
        return e.fn.branch(
            e.may_hold(guards, self.levels),
            lambda: e.fn.branch(e.value(test), then, otherwise),
            lambda: self.zeros(body.dtype),
        )

    def map(
        self, counters: Counters, guards: Sequence[Linear], evaluate: _Evaluate, dtype: str
    ) -> list[Value]:
        """`evaluate(e, number)` at each point, and zero where a guard fails."""
        return self._visit(counters, guards, lambda e, n: [evaluate(e, n)], [constant(0, dtype)])

    def store(
        self, counters: Counters, guards: Sequence[Linear], result: Load, values: list[Value]
    ) -> None:
        self._visit(counters, guards, lambda e, number: e.store(result, values[number]), [])

    def _visit(
        self, counters: Counters, guards: Sequence[Linear], visit: _Visit, nothing: list[Value]
    ) -> list[Value]:
        """What `visit(e, number)` gives at each point, or `nothing` where a guard fails."""

        def each_point(guards: Sequence[Linear]) -> list[Value]:
            e, values = ThreadExpressions(self.frame, counters), []
            for number, point in enumerate(self.points):
                e.move_to(point)
                here = functools.partial(visit, e, number)
                values += e.fn.branch(e.all_hold(guards), here, lambda: nothing)
            return values

        e = ThreadExpressions(self.frame, counters)
        cutting = [guard for guard in guards if self._varies(guard.variables())]
        return e.fn.branch(
            e.all_hold(guard for guard in guards if guard not in cutting),
            lambda: e.fn.branch(
                e.hold_throughout(cutting, self.levels),
                lambda: each_point(()),
                lambda: each_point(cutting),
            ),
            lambda: nothing * len(self.points),
        )

    def _varies(self, variables: Sequence[nodes.Var]) -> bool:
        return any(var in variables for var in self._counters)
