"""ONNX operators that put elements where their data says. Each result looks for its source."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from metaschedule import te
from metaschedule.compiler.ir.expr import Expr, Tensor
from metaschedule.models.onnx.operators.context import Context, Unsupported, converts, volume
from metaschedule.models.onnx.operators.movement import position, replaced, reshaped
from metaschedule.models.onnx.operators.reductions import PRODUCT
from metaschedule.ops.stages import Indices, stage

_LONGEST_RANKED = 4096  # ranking is quadratic
_JOINED: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "add": (te.sum, Expr.__add__),
    "mul": (PRODUCT, Expr.__mul__),
    "max": (te.max, te.max),
    "min": (te.min, te.min),
}


def _scattered(
    context: Context,
    x: Tensor,
    count: Any,
    aims: Sequence[int],
    hits: Callable[[Indices, Expr], Expr],
    update: Callable[[Indices, Expr], Expr],
    reduction: str,
) -> Tensor:
    """`hits(index, k)` tells whether update k of `count` is for an element, by its axes `aims`."""
    k = te.reduce_axis(count, "k")
    if reduction in _JOINED:
        reducer, join = _JOINED[reduction]
        total = stage(x.shape, lambda i: reducer(update(i, k), axis=k, where=hits(i, k)), "updates")
        return context.map(join, x, total)
    if reduction != "none":
        raise Unsupported(f"the reduction {reduction!r}")
    shape = [x.shape[axis] for axis in aims]
    last = stage(shape, lambda i: te.max(k, axis=k, where=hits(i, k)), "last")

    def body(i: Indices) -> Expr:
        found = last[[i[axis] for axis in aims]]
        return te.if_then_else(found >= 0, update(i, found), x[i])

    return stage(x.shape, body, "scatter")


@converts("ScatterND")
def scatter_nd(
    context: Context, x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none"
) -> Tensor:
    *outer, last = indices.shape
    (depth,), count = context.numbers([last]), volume(outer)
    context.equal(volume(updates.shape), volume([count, *x.shape[depth:]]))
    indices, updates = (
        reshaped(indices, [count, depth]),
        reshaped(updates, [count, *x.shape[depth:]]),
    )

    def hits(i: Indices, k: Expr) -> Expr:
        return te.all(*[position(indices[k, n], x.shape[n]) == i[n] for n in range(depth)])

    return _scattered(
        context, x, count, range(depth), hits, lambda i, k: updates[k, *i[depth:]], reduction
    )


@converts("ScatterElements")
def scatter_elements(
    context: Context, x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0,
    reduction: str = "none",
) -> Tensor:  # fmt: skip
    axis = context.axis(axis, x.ndim)
    for pair in zip(indices.shape, updates.shape, strict=True):
        context.equal(*pair)

    def hits(i: Indices, k: Expr) -> Any:
        inside = te.all(*[at < n for at, n in replaced(list(zip(i, indices.shape)), axis)])
        aim = position(indices[replaced(i, axis, k)], x.shape[axis])
        return te.if_then_else(inside, aim, -1) == i[axis]

    def update(i: Indices, k: Expr) -> Expr:
        return updates[replaced(i, axis, k)]

    return _scattered(context, x, indices.shape[axis], range(x.ndim), hits, update, reduction)


@converts("TopK")
def top_k(
    context: Context, x: Tensor, count: Any = None, *, axis: int = -1, largest: int = 1,
    sorted: int = 1, k: int | None = None,
) -> list[Tensor]:  # fmt: skip
    """Always sorted. NaN is the largest, and the first of ties comes first."""
    axis = context.axis(axis, x.ndim)
    (kept,), length = context.values([k] if count is None else count), x.shape[axis]
    if isinstance(length, int) and length > _LONGEST_RANKED:
        raise Unsupported(f"more than {_LONGEST_RANKED} elements")
    context.require(length - kept, f"{kept} must be at most {length}")
    r = te.reduce_axis(length, "r")

    def ahead(i: Indices) -> Any:
        high, low = (x[replaced(i, axis, r)], x[i])[:: 1 if largest else -1]
        above = (high > low) | ((high != high) & (low == low))
        not_below = (high >= low) | (high != high)
        return te.sum(te.if_then_else(r < i[axis], not_below, above), r)

    rank, shape = stage(x.shape, ahead, "rank"), replaced(x.shape, axis, kept)
    places = stage(shape, lambda i: te.sum(r, r, rank[replaced(i, axis, r)] == i[axis]), "places")
    return [stage(shape, lambda i: x[replaced(i, axis, places[i])], "top"), places]


@converts("OneHot")
def one_hot(
    context: Context, x: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1
) -> Tensor:
    (size,), axis = map(int, context.numbers(depth)), context.axis(axis, x.ndim + 1)

    def body(i: Indices) -> Expr:
        return te.if_then_else(
            position(x[replaced(i, axis)], size) == i[axis], values[1], values[0]
        )

    return stage([*x.shape[:axis], size, *x.shape[axis:]], body, "one_hot")
