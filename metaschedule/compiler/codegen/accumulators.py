"""The accumulators of a reduction: how they start, take in each step's values, and combine.

The accumulator of a reducer of tuples is one LLVM structure, which loops carry whole.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence

from metaschedule.compiler.codegen import packed_operands
from metaschedule.compiler.codegen.arithmetic import cast, evaluate
from metaschedule.compiler.codegen.expressions import Expressions
from metaschedule.compiler.codegen.function import Function, Value, constant
from metaschedule.compiler.codegen.limits import Point
from metaschedule.compiler.intrinsics.base import intrinsic_of
from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.dtypes import HALVES
from metaschedule.compiler.ir.nodes import Node
from metaschedule.compiler.ir.reducers import SUM, Reducer, operands


def each_part(fn: Function, change: Callable[..., Value], *accumulators: Value) -> Value:
    return fn.pack([change(*own) for own in zip(*map(fn.unpack, accumulators))])


def neutral(fn: Function, reducer: Reducer, dtype: str, lanes: int) -> Value:
    starts, _ = reducer.define(dtype)
    return fn.pack([fn.splat(constant(each.value, each.dtype), lanes) for each in starts])


def combine(fn: Function, reducer: Reducer, accumulator: Value, value: Value) -> Value:
    ours, theirs = fn.unpack(accumulator), fn.unpack(value)
    earlier, later = operands([each.dtype for each in ours])
    known = dict(zip([*earlier, *later], [*ours, *theirs]))
    lanes, steps = max(accumulator.lanes, value.lanes), reducer.define(ours[0].dtype)[1]
    return fn.pack([fn.splat(evaluate(fn, step, known.__getitem__), lanes) for step in steps])


def update(
    e: Expressions, reducer: Reducer, body: Node, tile: Iterable[tuple[Point, Value]], masked: bool
) -> list[Value]:
    """One step, for each point of a `tile` and its accumulator.

    If `masked`, an accumulator keeps its value where a guard fails.
    """
    updated = []
    for point, old in tile:
        if not e.move_to(point).width:
            updated.append(old)
            continue
        new = _advance(e, reducer, body, old)
        if masked:
            new = each_part(e.fn, functools.partial(e.fn.select, e.condition(e.live)), new, old)
        updated.append(new)
    return updated


def _advance(e: Expressions, reducer: Reducer, body: Node, old: Value) -> Value:
    if reducer is SUM and nodes.is_op(body, "mul") and nodes.is_float(body.dtype):
        return e.fn.intrinsic("fmuladd", *[_factor(e, each) for each in body.args], old)
    intrinsic = intrinsic_of(body)
    if intrinsic and intrinsic._kind == "llvm" and not e.frame.module.portable:
        e.frame.module.intrinsics.add(intrinsic)
        return packed_operands.instruction(e.fn, intrinsic, old, *map(e.value, body.args))
    return combine(e.fn, reducer, old, e.value(body))


def _factor(e: Expressions, node: Node) -> Value:
    """A half that all lanes share is widened as a vector: x86 has no quick way for one alone."""
    if nodes.is_op(node, "cast") and node.args[0].dtype in HALVES:
        return cast(e.fn, e.fn.splat(e.value(node.args[0]), e.lanes), node.dtype)
    return e.value(node)


def across_lanes(fn: Function, reducer: Reducer, vector: Value) -> Value:
    """Reduce a vector to a scalar, half by half."""

    def shuffled(first: Value, second: Value, lanes: Sequence[int]) -> Value:
        return each_part(fn, lambda a, b: fn.shuffle(a, b, lanes), first, second)

    width = 1 << (vector.lanes - 1).bit_length()
    if width > vector.lanes:
        vector = shuffled(vector, neutral(fn, reducer, vector.dtype, vector.lanes), range(width))
    while (width := width // 2) > 1:
        low, high = (shuffled(vector, vector, range(at, at + width)) for at in (0, width))
        vector = combine(fn, reducer, low, high)
    low, high = (each_part(fn, lambda part, n=n: fn.extract(part, n), vector) for n in (0, 1))
    return combine(fn, reducer, low, high)
