"""Compute and store the points of one thread's tile: all at once if all exist, else one by one."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

from metaschedule.compiler.codegen.frame import Counters
from metaschedule.compiler.codegen.function import Value, constant
from metaschedule.compiler.codegen.gpu.expressions import Guards, ThreadExpressions, Values
from metaschedule.compiler.codegen.gpu.frame import DeviceFrame
from metaschedule.compiler.codegen.limits import points_of
from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.nodes import Load, Node
from metaschedule.compiler.plan.nest import Level

_Evaluate: TypeAlias = Callable[[ThreadExpressions, int], Value]
_Visit: TypeAlias = Callable[[ThreadExpressions, int], Values | None]


class Tile:
    def __init__(self, frame: DeviceFrame, levels: Sequence[Level]) -> None:
        self.frame, self.levels = frame, levels
        self.points = points_of(levels)

    def zeros(self, dtype: str) -> Values:
        return [constant(0, dtype)] * len(self.points)

    def compute(self, counters: Counters, guards: Guards, body: Node) -> Values:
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

    def map(self, counters: Counters, guards: Guards, evaluate: _Evaluate, dtype: str) -> Values:
        """`evaluate(e, number)` at each point, and zero where a guard fails."""
        return self._visit(counters, guards, lambda e, n: [evaluate(e, n)], [constant(0, dtype)])

    def store(self, counters: Counters, guards: Guards, result: Load, values: Values) -> None:
        self._visit(counters, guards, lambda e, number: e.store(result, values[number]), [])

    def _visit(self, counters: Counters, guards: Guards, visit: _Visit, idle: Values) -> Values:
        """What `visit(e, number)` gives at each point, or `idle` where a guard fails."""
        cutting = [guard for guard in guards if self._varies(guard.variables())]
        settled = [guard for guard in guards if guard not in cutting]

        def each_point(at_edge: bool) -> Values:
            e, values = ThreadExpressions(self.frame, counters), []
            for number, point in enumerate(self.points):
                e.move_to(point)
                here = functools.partial(visit, e, number)
                values += e.fn.branch(e.all_hold(cutting if at_edge else ()), here, lambda: idle)
            return values

        e = ThreadExpressions(self.frame, counters)
        return e.by_guards(settled, cutting, self.levels, each_point, idle * len(self.points))

    def _varies(self, variables: Sequence[nodes.Var]) -> bool:
        return any(level.var in variables for level in self.levels)
