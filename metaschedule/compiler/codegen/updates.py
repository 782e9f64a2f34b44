"""One step of a reduction: how the totals of a register tile take in their values.

An update gets the whole tile, so an instruction that spans several points is one more `UPDATES`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from metaschedule.compiler.codegen import packed_operands
from metaschedule.compiler.codegen.accumulators import combine, each_part
from metaschedule.compiler.codegen.expressions import Expressions
from metaschedule.compiler.codegen.function import Value
from metaschedule.compiler.intrinsics.base import intrinsic_of
from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.nodes import Node, Var
from metaschedule.compiler.ir.reducers import SUM, Reducer

Point: TypeAlias = dict[Var, int]


class Step(NamedTuple):
    """Each of `points` has a total. If `masked`, it must stay as it is where a guard fails."""

    e: Expressions
    reducer: Reducer
    body: Node
    points: Sequence[Point]
    masked: bool


def update(step: Step, totals: list[Value]) -> list[Value]:
    return next(emit for fits, emit in UPDATES if fits(step))(step, totals)


def _each_point(step: Step, totals: list[Value], advance: Callable[[Value], Value]) -> list[Value]:
    e, updated = step.e, []
    for point, old in zip(step.points, totals):
        if not e.move_to(point).width:
            updated.append(old)
            continue
        new = advance(old)
        if step.masked:
            new = each_part(e.fn, functools.partial(e.fn.select, e.condition(e.live)), new, old)
        updated.append(new)
    return updated


def _sums_products(step: Step) -> bool:
    return step.reducer is SUM and nodes.is_op(step.body, "mul") and nodes.is_float(step.body.dtype)


def _multiply_add(step: Step, totals: list[Value]) -> list[Value]:
    e, (left, right) = step.e, step.body.args
    return _each_point(
        step, totals, lambda old: e.fn.intrinsic("fmuladd", e.value(left), e.value(right), old)
    )


def _has_instruction(step: Step) -> bool:
    intrinsic = intrinsic_of(step.body)
    return bool(intrinsic and intrinsic._kind == "llvm" and not step.e.frame.module.portable)


def _instruction(step: Step, totals: list[Value]) -> list[Value]:
    e, intrinsic = step.e, intrinsic_of(step.body)
    assert intrinsic is not None
    e.frame.module.intrinsics.add(intrinsic)
    return _each_point(
        step,
        totals,
        lambda old: packed_operands.instruction(
            e.fn, intrinsic, old, *map(e.value, step.body.args)
        ),
    )


def _combine(step: Step, totals: list[Value]) -> list[Value]:
    e = step.e
    return _each_point(
        step, totals, lambda old: combine(e.fn, step.reducer, old, e.value(step.body))
    )


# The first that fits a step writes it.
UPDATES: list[tuple[Callable[[Step], bool], Callable[[Step, list[Value]], list[Value]]]] = [
    (_sums_products, _multiply_add),
    (_has_instruction, _instruction),
    (lambda _: True, _combine),
]
