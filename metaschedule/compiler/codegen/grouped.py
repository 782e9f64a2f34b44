"""Sum a quantised group in integers, and scale it once. See `intrinsics/grouped.py`."""

from __future__ import annotations

import math
from collections.abc import Sequence

from metaschedule.compiler.codegen import packed_operands
from metaschedule.compiler.codegen.arithmetic import cast
from metaschedule.compiler.codegen.expressions import Expressions
from metaschedule.compiler.codegen.function import Function, Value, constant
from metaschedule.compiler.codegen.limits import Point
from metaschedule.compiler.intrinsics.base import NibbleDot
from metaschedule.compiler.intrinsics.grouped import Grouped
from metaschedule.compiler.ir import nodes
from metaschedule.compiler.plan.nest import Level

_MOST_DOTS = 128  # of bytes, whose sum float32 still holds exactly
_MOST_NIBBLE_DOTS = 8  # whose halves a 16-bit sum holds: 8 * 2 * 15 * 128 < 2**15


class Group:
    """The integer accumulators of a tile of `lanes` lanes, through the reduction loops `steps`."""

    def __init__(self, term: Grouped, steps: Sequence[Level], lanes: int) -> None:
        self.term, self.count = term, math.prod(level.steps for level in steps)
        dots, intrinsic = self.count * len(term.dots), term.intrinsic
        fits = dots <= _MOST_NIBBLE_DOTS and lanes == intrinsic._lanes
        self._nibbles = intrinsic if isinstance(intrinsic, NibbleDot) and fits else None
        shared = {var for part in (term.scale, *term.offsets) for var in nodes.variables(part)}
        self.has_one_scale = dots <= _MOST_DOTS and shared.isdisjoint(e.var for e in steps)
        self.overflows_16_bits = isinstance(intrinsic, NibbleDot) and dots > _MOST_NIBBLE_DOTS

    def zero(self, fn: Function, lanes: int) -> Value:
        if self._nibbles:
            return fn.splat(constant(0, "int16"), 2 * lanes)
        return fn.splat(constant(0, "int32"), lanes)

    def update(self, e: Expressions, points: Sequence[Point], sums: list[Value]) -> list[Value]:
        """One step. Each dot product goes through the whole tile, so few operands wait."""
        fn, intrinsic, sums = e.fn, self.term.intrinsic, list(sums)
        e.frame.module.intrinsics.add(intrinsic)
        for dot in self.term.dots:
            for place, point in enumerate(points):
                e.move_to(point)
                a, b = map(e.value, dot.args)
                if self._nibbles:
                    pairs = [fn.splat(each, e.lanes) for each in (a, b)]
                    parts = [fn.convert("bitcast", each, "int8", 4 * e.lanes) for each in pairs]
                    halves = fn.call(self._nibbles.multiply, "int16", 2 * e.lanes, *parts)
                    sums[place] = fn.binary("add", sums[place], halves)
                else:
                    sums[place] = packed_operands.instruction(fn, intrinsic, sums[place], a, b)
        return sums

    def finish(self, e: Expressions, whole: Value, accumulator: Value) -> Value:
        """Add the group's sum at the present point to that point's accumulator."""
        fn = e.fn
        if self._nibbles:
            ones = fn.splat(constant(1, "int16"), whole.lanes)
            whole = fn.call(self._nibbles.widen, "int32", e.lanes, whole, ones)
        for each in self.term.offsets:
            whole = fn.binary("add", whole, fn.scaled(fn.splat(e.value(each), e.lanes), self.count))
        scale = e.value(self.term.scale)
        return fn.intrinsic("fmuladd", cast(fn, whole, "float32"), scale, accumulator)
