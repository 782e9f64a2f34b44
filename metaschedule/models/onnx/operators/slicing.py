"""ONNX operators that cut pieces out of an axis, or add to its ends."""

from __future__ import annotations

import itertools
from typing import Any

from metaschedule import te
from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.expr import Expr, Tensor, as_index
from metaschedule.compiler.ir.linear import linear
from metaschedule.compiler.ir.program import MAX_EXTENT
from metaschedule.models.onnx.operators.context import (
    Context,
    Unsupported,
    converts,
    scalar,
    settled,
)
from metaschedule.models.onnx.operators.movement import replaced
from metaschedule.ops import stages
from metaschedule.ops.stages import stage


def _piece(x: Tensor, axis: int, start: Any, count: Any, step: int = 1) -> Tensor:
    shape = replaced(x.shape, axis, count)
    return stage(shape, lambda i: x[replaced(i, axis, start + i[axis] * step)], "slice")


@converts("Split")
def split(
    context: Context, x: Tensor, widths: Any = None, *, axis: int = 0, split: Any = None,
    num_outputs: int | None = None,
) -> list[Tensor]:  # fmt: skip
    axis, count = context.axis(axis, x.ndim), len(context.outputs)
    total = x.shape[axis]
    sizes = context.values(split if widths is None else widths)
    if not sizes:
        width = settled((total + count - 1) // count)
        sizes = [width] * (count - 1) + [settled(total - width * (count - 1))]
    for extent in sizes:
        context.require(extent, f"the size {extent} must not be negative")
    context.equal(total, settled(sum(sizes)))
    return [_piece(x, axis, start, n) for start, n in zip([0, *itertools.accumulate(sizes)], sizes)]


@converts("Slice")
def slice_(
    context: Context, x: Tensor, *given: Any, starts: Any = None, ends: Any = None, axes: Any = None
) -> Tensor:
    starts, ends, axes, steps = [*(given or (starts, ends, axes)), None, None][:4]
    starts, ends = context.values(starts), context.values(ends)
    axes = context.axes(axes, x.ndim) or context.axes(range(len(starts)), x.ndim)
    steps = context.numbers(steps) or [1] * len(starts)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        n = x.shape[axis]
        if step > 0:
            first = _clamped(context, start, n, 0, n)
            span = _clamped(context, end, n, 0, n) - first
        else:
            first = _clamped(context, start, n, 0, n - 1)
            span = first - _clamped(context, end, n, -1, n - 1)
        if abs(step) >= MAX_EXTENT:
            span, step = te.min(span, 1), 1
        x = _piece(x, axis, first, settled(te.max((span - 1) // abs(step) + 1, 0)), step)
    return x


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


@converts("Pad")
def pad(
    context: Context, x: Tensor, widths: Any = None, fill: Any = None, axes: Any = None, *,
    mode: str = "constant", pads: Any = None, value: float = 0.0,
) -> Tensor:  # fmt: skip
    """A negative width removes elements, before any are added."""
    if mode not in ("constant", "edge", "reflect", "wrap"):
        raise Unsupported(f"mode {mode!r}")
    given = context.numbers(pads if widths is None else widths)
    which = context.axes(axes, x.ndim) or range(x.ndim)
    pairs = dict(zip(which, zip(given, given[len(which) :]), strict=True))
    edges = [pairs.get(axis, (0, 0)) for axis in range(x.ndim)]
    for axis, (n, (before, after)) in enumerate(zip(x.shape, edges)):
        left = n + min(before, 0) + min(after, 0)
        if min(before, after) < 0:
            copies = mode != "constant" and max(before, after) > 0
            slack = left - 1 if copies else n + before + after
            context.require(slack, f"the widths {before} and {after} remove too much of {n}")
            if mode != "constant":
                x = _piece(x, axis, max(-before, 0), left)
                edges[axis] = max(before, 0), max(after, 0)
    if mode == "constant":
        return stages.pad(x, edges, scalar(fill, te.const(value, x.dtype)))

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
