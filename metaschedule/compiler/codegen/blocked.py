"""The loops of a long sum: float32 blocks, added up in float64. See `plan/long_sums.py`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from metaschedule.compiler.codegen.arithmetic import cast
from metaschedule.compiler.codegen.function import Function, Value, as_value, constant
from metaschedule.compiler.plan import long_sums
from metaschedule.compiler.plan.kinds import COPIED
from metaschedule.compiler.plan.nest import Level


def is_block(steps: Sequence[Level]) -> bool:
    """Whether these reduction loops run whole in float32. What is unrolled is short enough."""
    return math.prod(e.steps for e in steps) <= long_sums.BLOCK or all(
        e.kind in COPIED for e in steps
    )


def add_block(
    fn: Function, accumulators: list[Value], block: Callable[[list[Value]], list[Value]]
) -> list[Value]:
    """The wide `accumulators`, plus what `block` adds to zeros."""
    sums = block([fn.splat(constant(0, "float32"), each.lanes) for each in accumulators])
    return [
        fn.binary("fadd", old, cast(fn, new, old.dtype)) for old, new in zip(accumulators, sums)
    ]


def loop(
    fn: Function,
    low: Value | int,
    high: Value | int,
    body: Callable[[Value, list[Value]], list[Value]],
    accumulators: list[Value],
    inner: Sequence[Level],
    hoists: bool = False,
) -> list[Value]:
    """Like `Function.loop`, but `body` adds to float32 zeros anew in each block.

    A block has about `BLOCK` steps, counting those of the reduction loops `inner`.
    """
    size = max(long_sums.BLOCK // math.prod(level.steps for level in inner), 1)
    first, last = as_value(low), as_value(high)
    span = fn.binary("add", fn.binary("sub", last, first), size - 1)

    def block(number: Value, carried: list[Value]) -> list[Value]:
        start = fn.binary("add", first, fn.binary("mul", number, size))
        stop = fn.intrinsic("smin", fn.binary("add", start, size), last)
        return add_block(fn, carried, lambda zeros: fn.loop(start, stop, body, zeros, hoists))

    return fn.loop(0, fn.binary("sdiv", span, size), block, accumulators)
