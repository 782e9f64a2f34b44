"""One step of a reduction: how the accumulators of a register tile take in their values."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from metaschedule.compiler.codegen import packed_operands
from metaschedule.compiler.codegen.accumulators import combine, each_part
from metaschedule.compiler.codegen.expressions import Expressions
from metaschedule.compiler.codegen.function import Value
from metaschedule.compiler.codegen.limits import Point
from metaschedule.compiler.intrinsics.base import intrinsic_of
from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.nodes import Node
from metaschedule.compiler.ir.reducers import SUM, Reducer


class Step(NamedTuple):
    """Each of `points` has an accumulator. If `masked`, it keeps its value where a guard fails."""

    e: Expressions
    reducer: Reducer
    body: Node
    points: Sequence[Point]
    masked: bool


def update(step: Step, accumulators: list[Value]) -> list[Value]:
    e, updated = step.e, []
    for point, old in zip(step.points, accumulators):
        if not e.move_to(point).width:
            updated.append(old)
            continue
        new = _advance(e, step.reducer, step.body, old)
        if step.masked:
            new = each_part(e.fn, functools.partial(e.fn.select, e.condition(e.live)), new, old)
        updated.append(new)
    return updated


def _advance(e: Expressions, reducer: Reducer, body: Node, old: Value) -> Value:
    if reducer is SUM and nodes.is_op(body, "mul") and nodes.is_float(body.dtype):
        return e.fn.intrinsic("fmuladd", *map(e.value, body.args), old)
    intrinsic = intrinsic_of(body)
    if intrinsic and intrinsic._kind == "llvm" and not e.frame.module.portable:
        e.frame.module.intrinsics.add(intrinsic)
        return packed_operands.instruction(e.fn, intrinsic, old, *map(e.value, body.args))
    return combine(e.fn, reducer, old, e.value(body))
