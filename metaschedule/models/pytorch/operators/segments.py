"""ATen operators that total or count runs of elements, where the runs depend on data."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from metaschedule import te
from metaschedule.compiler.ir.expr import Tensor
from metaschedule.models.pytorch.operators.context import AtenContext, converted, converts
from metaschedule.models.stages import indexing, reductions
from metaschedule.models.stages.movement import replaced, reshaped
from metaschedule.models.stages.sizes import volume
from metaschedule.models.stages.slicing import piece
from metaschedule.ops import stages
from metaschedule.ops.stages import Indices, stage

_REDUCERS: dict[str, tuple[Any, Callable[[Any, Any], Any]]] = {
    "sum": (te.sum, te.Expr.__add__),
    "mean": (te.sum, te.Expr.__add__),
    "prod": (reductions.PRODUCT, te.Expr.__mul__),
    "max": (te.max, te.max),
    "min": (te.min, te.min),
}


def _segments(
    context: AtenContext, x: Tensor, offsets: Tensor, kind: str, counted: Any = lambda k: True
) -> tuple[Tensor, Tensor]:
    """The reduction and the length of each run between two offsets along their last axis."""
    axis, runs = offsets.ndim - 1, offsets.shape[-1] - 1
    starts, ends = (piece(offsets, axis, first, runs) for first in (0, 1))
    wrong = context.map(lambda a, b: (a < 0) | (a > b) | (b > x.shape[axis]), starts, ends)
    context.check(wrong, "the offsets must rise, and lie within the data")
    k, shape = te.reduce_axis(x.shape[axis], "k"), replaced(x.shape, axis, runs)

    def inside(i: Indices) -> Any:
        return te.all(starts[i[: axis + 1]] <= k, k < ends[i[: axis + 1]], counted(k))

    y = stage(
        shape, lambda i: _REDUCERS[kind][0](x[replaced(i, axis, k)], k, where=inside(i)), kind
    )
    counts = stage(starts.shape, lambda i: te.sum(inside(i), k), "count")
    return y, reshaped(counts, [*counts.shape, *[1] * (x.ndim - axis - 1)])


@converts("segment_reduce")
def segment_reduce(
    context: AtenContext, x: Tensor, kind: str, *, lengths: Any = None, offsets: Any = None,
    axis: int = 0, unsafe: bool = False, initial: Any = None,
) -> Tensor:  # fmt: skip
    axis = context.axis(axis, x.ndim)
    if offsets is None:
        padded = stages.pad(context.cast(lengths, "int64"), [*[(0, 0)] * axis, (1, 0)])
        offsets = reductions.cumulative_sum(padded, axis)
        if not unsafe:
            totals = piece(offsets, axis, lengths.shape[axis], 1)
            short = context.map(lambda total: total != x.shape[axis], totals)
            context.check(short, "the lengths must add up to that of the data")

    def finished(value: Any, count: Any) -> Any:
        value = value if initial is None else _REDUCERS[kind][1](value, initial)
        if kind != "mean":
            return value
        return te.if_then_else(count > 0, value / count, math.nan if initial is None else value)

    return context.map(finished, *_segments(context, context.wide(x), offsets, kind))


@converts("_embedding_bag_forward_only _embedding_bag")
def embedding_bag(
    context: AtenContext, table: Tensor, ids: Tensor, offsets: Tensor, by_frequency: bool,
    mode: int, sparse: bool, weights: Any, has_last: bool, padding: int,
) -> list[Any]:  # fmt: skip
    """An empty bag gives zeros."""
    rows = context.wide(indexing.gather(context, table, ids, 0, from_end=False))
    if weights is not None:
        rows = context.map(te.Expr.__mul__, rows, context.wide(reshaped(weights, [*ids.shape, 1])))
    offsets, kind = context.cast(offsets, "int64"), ("sum", "mean", "max")[mode]
    if has_last:
        last = piece(offsets, 0, offsets.shape[0] - 1, 1)
        context.check(context.map(lambda e: e != ids.shape[0], last), "the last offset is the end")
    else:
        offsets = stages.pad(offsets, [(0, 1)], ids.shape[0])

    def finished(value: Any, count: Any) -> Any:
        return te.if_then_else(count > 0, value / count if kind == "mean" else value, 0)

    found = _segments(context, rows, offsets, kind, lambda k: ids[k] != padding)
    return [context.map(finished, *found), None, None, None]


@converts("nonzero_static")
def nonzero(context: AtenContext, x: Tensor, *, size: Any, fill_value: int = -1) -> Tensor:
    length = volume(x.shape)
    flags = context.cast(context.to(reshaped(x, [length]), "bool"), "int64")
    counts, k = reductions.cumulative_sum(flags, 0), te.reduce_axis(length, "k")
    places = stage([size], lambda i: te.sum((counts[k] <= i[0]).astype("int64"), k), "places")

    def body(i: Indices) -> Any:
        place, value = places[i[0]], converted(fill_value, "int64")
        for axis, extent in enumerate(x.shape):
            own = place // te.max(volume(x.shape[axis + 1 :]), 1) % te.max(extent, 1)
            value = te.if_then_else((i[1] == axis) & (place < length), own, value)
        return value

    return stage([size, x.ndim], body, "nonzero")


@converts("histc")
def histogram(context: AtenContext, x: Tensor, bins: int, least: Any, most: Any) -> Any:
    """Equal ends stand for those of the data. PyTorch works out a half's bin in half precision."""
    if x.dtype not in ("float32", "float64"):
        return NotImplemented
    x, k = reshaped(x, [volume(x.shape)]), te.reduce_axis(volume(x.shape), "k")
    low, high = (context.full((), end) for end in (least, most))
    if least == most:
        ends = [reductions.reduce(context, x, kind, [0]) for kind in ("min", "max")]
        low = context.map(lambda a, b: te.if_then_else(a == b, a - 1, a), *ends)
        high = context.map(lambda a, b: te.if_then_else(a == b, b + 1, b), *ends)
    unbounded = context.map(lambda a, b: ~((a < b) & (b - a < math.inf)), low, high)
    context.check(unbounded, "a histogram's range must be finite")

    def bin_of(value: Any, a: Any, b: Any) -> Any:
        place = te.min(((value - a) * bins / (b - a)).astype("int64"), bins - 1)
        return te.if_then_else((value >= a) & (value <= b), place, -1)

    places = context.map(bin_of, x, low, high)
    return stage([bins], lambda i: te.sum((places[k] == i[0]).astype(x.dtype), k), "histogram")
