"""Reductions, running totals and ranking. Reduced axes disappear: `kept` puts them back."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from metaschedule import te
from metaschedule.compiler.ir.expr import Expr, Tensor
from metaschedule.compiler.ir.nodes import is_float
from metaschedule.models.stages import accurate
from metaschedule.models.stages.context import Context, Unsupported, at, in_float32
from metaschedule.models.stages.movement import replaced, reshaped
from metaschedule.models.stages.sizes import volume
from metaschedule.ops import stages
from metaschedule.ops.stages import Indices, stage

_LONGEST_QUADRATIC = 4096
_MAX_RANK = 16
PRODUCT = te.comm_reducer(Expr.__mul__, lambda dtype: te.const(1, dtype))
_REDUCERS: dict[str, Callable[..., Any]] = {"max": te.max, "min": te.min, "prod": PRODUCT}


def kept(x: Tensor, y: Tensor, axes: Sequence[int]) -> Tensor:
    """`y`, a reduction of `x` over `axes`, with a dimension of 1 for each."""
    return reshaped(y, [1 if p in axes else extent for p, extent in enumerate(x.shape)])


def total(x: Tensor, axes: Sequence[int]) -> Tensor:
    return stages.reduce(te.sum, x.shape, axes, x.__getitem__, "sum")


def mean(context: Context, x: Tensor, axes: Sequence[int]) -> Tensor:
    count = stages.as_number(volume([x.shape[axis] for axis in axes]), x.dtype)
    if not is_float(x.dtype):
        raise Unsupported("a mean of integers")
    return context.map(lambda value: value / count, total(x, axes))


@in_float32
def reduce(
    context: Context, x: Tensor, kind: str, axes: Sequence[int], keepdims: bool = False
) -> Tensor:
    """`kind` is "sum", "mean", "max", "min", "prod", "l1", "l2", "sumsquare", "logsum" or
    "logsumexp".
    """
    axes = sorted(axes)
    if kind in ("sum", "prod") and axes and _holds_sizes(context, x):
        terms = [x[p] for p in range(len(context.values(x)))]
        value = functools.reduce(operator.add if kind == "sum" else operator.mul, terms)
        y = stage((), lambda _: value, kind)
    elif kind == "logsumexp":
        y = log_sum_exp(context, x, axes)
    elif kind == "logsum":
        y = context.map(lambda v: te.log(v).astype(x.dtype), total(x, axes))
    elif kind in _REDUCERS:
        y = stages.reduce(_REDUCERS[kind], x.shape, axes, x.__getitem__, kind)
    elif kind in ("mean", "sum"):
        y = mean(context, x, axes) if kind == "mean" else total(x, axes)
    else:
        term = {"l1": te.abs, "l2": square, "sumsquare": square}[kind]
        y = total(context.map(term, x), axes)
    if kind == "l2":
        wide = x.dtype if is_float(x.dtype) else "float64"
        y = context.map(lambda v: te.sqrt(v.astype(wide)).astype(x.dtype), y)
    return kept(x, y, axes) if keepdims else y


def _holds_sizes(context: Context, x: Tensor) -> bool:
    """Whether `x` is part of a shape. A later shape may need its product as an expression."""
    if x.ndim != 1 or is_float(x.dtype):
        return False
    try:
        return 0 < len(context.values(x)) <= _MAX_RANK
    except Unsupported:
        return False


def log_of_exponentials(context: Context, gaps: Tensor, axes: Sequence[int]) -> Tensor:
    """`log(sum(exp(gaps)))` where the greatest gap is 0.

    The terms of 1 are counted apart, since they would round the small terms away.
    """
    ones = context.map(lambda v: (v == 0).astype(gaps.dtype), gaps)
    small = context.map(lambda v: te.if_then_else(v == 0, 0, te.exp(v)), gaps)
    return context.map(
        lambda count, rest: accurate.log1p(count - 1 + rest), total(ones, axes), total(small, axes)
    )


@in_float32
def log_sum_exp(context: Context, x: Tensor, axes: Sequence[int]) -> Tensor:
    wide = x if is_float(x.dtype) else context.cast(x, "float64")
    peak = stages.reduce(te.max, x.shape, axes, wide.__getitem__, "peak")
    rest = log_of_exponentials(context, context.map(Expr.__sub__, wide, kept(x, peak, axes)), axes)
    y = context.map(lambda p, r: te.if_then_else(te.abs(p) == math.inf, p, p + r), peak, rest)
    return context.cast(y, x.dtype)


def square(value: Any) -> Any:
    return value * value


def cumulative_sum(x: Tensor, axis: int, exclusive: bool = False, reverse: bool = False) -> Tensor:
    """Quadratic in the length, which suits position numbers, unless that is known to be long."""
    if (
        isinstance(length := x.shape[axis], int)
        and length > _LONGEST_QUADRATIC
        and not (exclusive or reverse)
    ):
        return te.cumsum(x, axis)
    k = te.reduce_axis(x.shape[axis], "k")

    def body(i: Indices) -> Any:
        behind = k - i[axis] if reverse else i[axis] - k
        return te.sum(
            te.if_then_else(behind >= int(exclusive), x[*i[:axis], k, *i[axis + 1 :]], 0), k
        )

    return stage(x.shape, body, "cumsum")


def arg_extreme(x: Tensor, axis: int, largest: bool = True, last: bool = False) -> Tensor:
    """Where `x` is largest or least, in int64. NaN wins, and the first or the `last` of ties."""
    reducer = te.max if largest else te.min
    best = kept(x, stages.reduce(reducer, x.shape, [axis], x.__getitem__, "best"), [axis])
    choose, other = (te.max, 0) if last else (te.min, x.shape[axis])

    def place(i: Indices) -> Any:
        found = (x[i] == at(best, i)) | (x[i] != x[i])
        return te.if_then_else(found, i[axis], other).astype("int64")

    return stages.reduce(choose, x.shape, [axis], place, "place")


def top_k(context: Context, x: Tensor, count: Any, axis: int, largest: bool = True) -> list[Tensor]:
    """Sorted values and their places. NaN is the largest, and the first of ties comes first."""
    length = x.shape[axis]
    if isinstance(length, int) and length > _LONGEST_QUADRATIC:
        raise Unsupported(f"more than {_LONGEST_QUADRATIC} elements")
    context.require(length - count, f"{count} must be at most {length}")
    r = te.reduce_axis(length, "r")

    def ahead(i: Indices) -> Any:
        high, low = (x[replaced(i, axis, r)], x[i])[:: 1 if largest else -1]
        above = (high > low) | ((high != high) & (low == low))
        not_below = (high >= low) | (high != high)
        return te.sum(te.if_then_else(r < i[axis], not_below, above), r)

    rank, shape = stage(x.shape, ahead, "rank"), replaced(x.shape, axis, count)
    places = stage(shape, lambda i: te.sum(r, r, rank[replaced(i, axis, r)] == i[axis]), "places")
    return [stage(shape, lambda i: x[replaced(i, axis, places[i])], "top"), places]
