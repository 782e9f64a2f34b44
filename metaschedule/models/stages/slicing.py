"""Stages that cut pieces out of an axis, or add to its ends."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from metaschedule import te
from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.expr import Expr, Tensor, as_index
from metaschedule.compiler.ir.linear import linear
from metaschedule.compiler.ir.program import MAX_EXTENT
from metaschedule.models.stages.context import Context, Unsupported
from metaschedule.models.stages.movement import replaced
from metaschedule.models.stages.sizes import settled
from metaschedule.ops import stages
from metaschedule.ops.stages import stage


def piece(x: Tensor, axis: int, start: Any, count: Any, step: int = 1) -> Tensor:
    shape = replaced(x.shape, axis, count)
    return stage(shape, lambda i: x[replaced(i, axis, start + i[axis] * step)], "slice")


def split(context: Context, x: Tensor, axis: int, sizes: Sequence[Any]) -> list[Tensor]:
    for extent in sizes:
        context.require(extent, f"the size {extent} must not be negative")
    context.equal(x.shape[axis], settled(sum(sizes)))
    return [piece(x, axis, start, n) for start, n in zip([0, *itertools.accumulate(sizes)], sizes)]


def sliced(context: Context, x: Tensor, axis: int, start: Any, end: Any, step: int = 1) -> Tensor:
    """As in Python, but a backward slice that starts before the first element takes that one."""
    n = x.shape[axis]
    if step > 0:
        first = _clamped(context, start, n, 0, n)
        span = _clamped(context, end, n, 0, n) - first
    else:
        first = _clamped(context, start, n, 0, n - 1)
        span = first - _clamped(context, end, n, -1, n - 1)
    if abs(step) >= MAX_EXTENT:
        span, step = te.min(span, 1), 1
    return piece(x, axis, first, settled(te.max((span - 1) // abs(step) + 1, 0)), step)


def _clamped(context: Context, bound: Any, extent: Any, low: int, high: Any) -> Any:
    """A bound of a slice as a position. A negative one counts from the end."""
    if isinstance(bound, int) and abs(bound) >= MAX_EXTENT:  # such as the ends of int64
        return settled(high if bound > 0 else te.min(low, high))
    negative = settled(bound < 0)
    if not isinstance(negative, Expr):
        bound = bound + extent if negative else bound
    elif _negative_when_tuned(bound):
        bound = bound + extent * te.min(te.max(-bound, 0), 1)
    else:  # a plain size, which those of other tensors can be seen to equal
        context.require(bound, f"the bound {bound} must not be negative")
    return settled(te.min(te.max(bound, low), high))


def _negative_when_tuned(bound: Expr) -> bool:
    """Whether it is negative at the least sizes to tune for, or at the greatest."""
    node = as_index(bound)
    sizes: Any = nodes.variables(node)
    ends = [{n.name: getattr(n.domain, end, 1) for n in sizes} for end in ("low", "high")]
    return any(linear(node).evaluate(each) < 0 for each in ends)


def pad(
    context: Context, x: Tensor, widths: Sequence[tuple[int, int]], mode: str = "constant",
    fill: Any = 0,
) -> Tensor:  # fmt: skip
    """`widths` is (before, after) for each axis. A negative one removes, before any is added."""
    if mode not in ("constant", "edge", "reflect", "wrap"):
        raise Unsupported(f"mode {mode!r}")
    edges = list(widths)
    for axis, (n, (before, after)) in enumerate(zip(x.shape, edges)):
        left = n + min(before, 0) + min(after, 0)
        if min(before, after) < 0:
            copies = mode != "constant" and max(before, after) > 0
            slack = left - 1 if copies else n + before + after
            context.require(slack, f"the widths {before} and {after} remove too much of {n}")
            if mode != "constant":
                x = piece(x, axis, max(-before, 0), left)
                edges[axis] = max(before, 0), max(after, 0)
    if mode == "constant":
        return stages.pad(x, edges, fill)

    def source(i: Any, n: Any, before: int, after: int) -> Any:
        if not before and not after:
            return i
        if mode == "reflect":
            period = te.max(2 * n - 2, 1)
            return te.min((i - before) % period, period - (i - before) % period)
        return te.min(te.max(i - before, 0), n - 1) if mode == "edge" else (i - before) % n

    shape = [n + before + after for n, (before, after) in zip(x.shape, edges)]
    return stage(
        shape, lambda at: x[[source(i, n, *e) for i, n, e in zip(at, x.shape, edges)]], "pad"
    )
