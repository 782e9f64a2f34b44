"""The accumulator of a reduction. A tuple's is one LLVM structure, which loops carry whole."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from metaschedule.compiler.codegen.arithmetic import evaluate
from metaschedule.compiler.codegen.function import Function, Value, constant
from metaschedule.compiler.ir.reducers import Reducer, operands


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
