"""Stages that put elements where their data says. Each result looks for its source.

A `reduction` is "add", "mul", "max" or "min", and includes the old element. With "none", the last
update wins. Indices are as in `indexing`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from metaschedule import te
from metaschedule.compiler.ir.expr import Expr, Tensor
from metaschedule.models.stages.context import Context, Unsupported
from metaschedule.models.stages.indexing import checked, require_within
from metaschedule.models.stages.movement import replaced, reshaped
from metaschedule.models.stages.reductions import PRODUCT
from metaschedule.models.stages.sizes import volume
from metaschedule.models.stages.slicing import piece
from metaschedule.ops.stages import Indices, rounded, stage, widened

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
        total = stage(
            x.shape, lambda i: reducer(widened(update(i, k)), axis=k, where=hits(i, k)), "updates"
        )
        return context.map(lambda old, new: rounded(join(old, new), x.dtype), x, total)
    if reduction != "none":
        raise Unsupported(f"the reduction {reduction!r}")
    shape = [x.shape[axis] for axis in aims]
    last = stage(shape, lambda i: te.max(k, axis=k, where=hits(i, k)), "last")

    def body(i: Indices) -> Expr:
        found = last[[i[axis] for axis in aims]]
        return te.if_then_else(found >= 0, update(i, found), x[i])

    return stage(x.shape, body, "scatter")


def scatter_nd(
    context: Context, x: Tensor, indices: Tensor, updates: Tensor, reduction: str = "none",
    from_end: bool = True,
) -> Tensor:  # fmt: skip
    *outer, last = indices.shape
    (depth,), count = context.numbers([last]), volume(outer)
    context.equal(volume(updates.shape), volume([count, *x.shape[depth:]]))
    updates = reshaped(updates, [count, *x.shape[depth:]])
    columns = [piece(indices, len(outer), n, 1) for n in range(depth)]
    places = [
        reshaped(checked(context, each, x.shape[n], from_end), [count])
        for n, each in enumerate(columns)
    ]

    def hits(i: Indices, k: Expr) -> Expr:
        return te.all(*[each[k] == at for each, at in zip(places, i)])

    return _scattered(
        context, x, count, range(depth), hits, lambda i, k: updates[k, *i[depth:]], reduction
    )


def scatter_elements(
    context: Context, x: Tensor, indices: Tensor, updates: Tensor, axis: int,
    reduction: str = "none", from_end: bool = True,
) -> Tensor:  # fmt: skip
    require_within(context, x, indices, axis)
    places = checked(context, indices, x.shape[axis], from_end)
    for pair in zip(indices.shape, updates.shape, strict=True):
        context.equal(*pair)

    def hits(i: Indices, k: Expr) -> Any:
        inside = te.all(*[at < n for at, n in replaced(list(zip(i, indices.shape)), axis)])
        return te.if_then_else(inside, places[replaced(i, axis, k)], -1) == i[axis]

    def update(i: Indices, k: Expr) -> Expr:
        return updates[replaced(i, axis, k)]

    return _scattered(context, x, indices.shape[axis], range(x.ndim), hits, update, reduction)
