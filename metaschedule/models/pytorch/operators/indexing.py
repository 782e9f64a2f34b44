"""ATen operators that read or write where their data says.

Only Python's indexing, `take`, `put` and `index_fill` count a negative index from the end.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from metaschedule import te
from metaschedule.compiler.ir.expr import Tensor
from metaschedule.compiler.ir.nodes import is_float
from metaschedule.models.pytorch.operators.context import AtenContext, converts
from metaschedule.models.pytorch.operators.elementwise import where
from metaschedule.models.stages import indexing, movement, reductions, scatter, slicing
from metaschedule.models.stages.context import Unsupported, at
from metaschedule.models.stages.movement import replaced, reshaped
from metaschedule.models.stages.sizes import volume
from metaschedule.ops.stages import Indices, stage

_JOINS = {
    None: "none", "sum": "add", "add": "add", "mean": "add", "prod": "mul", "multiply": "mul",
    "amax": "max", "amin": "min",
}  # fmt: skip
_MOST_COMPARISONS = 2**34  # each element of a scatter looks through all the updates


def _flat(x: Tensor) -> Tensor:
    return reshaped(x, [volume(x.shape)])


@converts("embedding")
def embedding(
    context: AtenContext, table: Tensor, ids: Tensor, padding_idx: int, by_frequency: bool,
    sparse: bool,
) -> Tensor:  # fmt: skip
    """The last three arguments are for gradients."""
    return indexing.gather(context, table, ids, 0, from_end=False)


@converts("index_select")
def index_select(context: AtenContext, x: Tensor, dim: int, index: Tensor) -> Tensor:
    axis, x, index = context.along(dim, x, index)
    return context.fitted(indexing.gather(context, x, index, axis, from_end=False))


@converts("gather")
def gather(
    context: AtenContext, x: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False
) -> Tensor:
    axis, x, index = context.along(dim, x, index)
    return context.fitted(indexing.gather_elements(context, x, index, axis, from_end=False))


@converts("one_hot")
def one_hot(context: AtenContext, x: Tensor, count: Any) -> Tensor:
    places = indexing.checked(context, x, count, from_end=False)
    return context.cast(indexing.one_hot(places, count, x.ndim, 1, 0), "int64")


def _indexed(context: AtenContext, x: Tensor, given: Any) -> tuple[dict[int, Tensor], Any, int]:
    """The index of each axis that has one, their common shape, and its place in the result."""
    if any(e is not None and e.dtype in (torch.bool, torch.uint8) for e in context.examples[1]):
        raise Unsupported("a mask, where the shape depends on data")
    indices = {axis: each for axis, each in enumerate(given) if each is not None}
    together = max(indices) - min(indices) == len(indices) - 1
    shape = context.broadcast(*[each.shape for each in indices.values()])
    return indices, shape, min(indices) if together else 0


@converts("index _unsafe_index")
def index(context: AtenContext, x: Tensor, given: Any) -> Tensor:
    indices, shape, start = _indexed(context, x, given)
    for axis, each in indices.items():
        indexing.require_inside(context, each, (), x.shape[axis], True)

    def body(i: Indices) -> Any:
        own, rest = i[start : start + len(shape)], iter(i[:start] + i[start + len(shape) :])
        places = {p: indexing.position(at(e, own), x.shape[p]) for p, e in indices.items()}
        return x[[places[p] if p in places else next(rest) for p in range(x.ndim)]]

    others = [extent for axis, extent in enumerate(x.shape) if axis not in indices]
    return stage([*others[:start], *shape, *others[start:]], body, "gather")


def _reduced(
    context: AtenContext, put: Callable[[Tensor, Tensor, str], Tensor], x: Tensor, updates: Tensor,
    reduce: str | None, include_self: bool = True,
) -> Tensor:  # fmt: skip
    """The scatter `put(x, updates, reduction)` with one of PyTorch's reductions."""
    if reduce is None:
        return put(x, context.to(updates, context.dtype), "none")
    x, updates, join = context.wide(x), context.wide(updates), _JOINS[reduce]
    if not include_self:
        neutral = {"add": 0, "mul": 1, "max": te.min_value(x.dtype), "min": te.max_value(x.dtype)}
        x = put(x, context.full(updates.shape, neutral[join], x.dtype), "none")
    y = put(x, updates, join)
    if reduce == "mean":
        start = context.full(x.shape, int(include_self), "int64")
        counts = put(start, context.full(updates.shape, 1, "int64"), "add")
        divide = te.Expr.__truediv__ if is_float(x.dtype) else te.floordiv
        y = context.map(lambda total, n: divide(total, te.max(n, 1).astype(x.dtype)), y, counts)
    return context.to(y, context.dtype)


def _require_affordable(*sizes: Any) -> None:
    if math.prod(each for each in sizes if isinstance(each, int)) > _MOST_COMPARISONS:
        raise Unsupported("so many updates of so many elements, since each looks through them all")


def _put(
    context: AtenContext, x: Tensor, indices: dict[int, Tensor], updates: Tensor,
    reduce: str | None, include_self: bool = True, from_end: bool = True,
) -> Tensor:  # fmt: skip
    """`updates` has the indices' common shape, and then the axes of `x` that have no index."""
    shape = context.broadcast(*[each.shape for each in indices.values()])
    _require_affordable(*shape, *x.shape)
    order = [*indices, *[axis for axis in range(x.ndim) if axis not in indices]]
    columns = [context.full(shape, each, "int64") for each in indices.values()]
    places = movement.concat(context, [reshaped(e, [*shape, 1]) for e in columns], len(shape))

    def put(target: Tensor, values: Tensor, join: str) -> Tensor:
        return scatter.scatter_nd(context, target, places, values, join, from_end)

    y = _reduced(context, put, movement.transposed(x, order), updates, reduce, include_self)
    return movement.transposed(y, np.argsort(order).tolist())


@converts("index_put _unsafe_index_put")
def index_put(context: AtenContext, x: Tensor, given: Any, values: Tensor, add: bool) -> Tensor:
    *skipped, last = context.examples[1]
    if all(e is None for e in skipped) and last.dtype == torch.bool and not values.ndim and not add:
        mask = given[-1]
        mask = reshaped(mask, [*mask.shape, *[1] * (x.ndim - len(skipped) - mask.ndim)])
        return where(context, mask, values, x)
    indices, shape, start = _indexed(context, x, given)
    others = [extent for axis, extent in enumerate(x.shape) if axis not in indices]
    whole = [*others[:start], *shape, *others[start:]]
    values = context.full(whole, reshaped(values, values.shape[max(values.ndim - len(whole), 0) :]))
    end = start + len(shape)
    values = movement.transposed(
        values, [*range(start, end), *range(start), *range(end, len(whole))]
    )
    return _put(context, x, indices, values, "sum" if add else None)


@converts("masked_scatter")
def masked_scatter(context: AtenContext, x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    flags, source = _flat(context.full(context.shape, mask, "int64")), _flat(source)
    counts, x = reductions.cumulative_sum(flags, 0), _flat(context.full(context.shape, x))
    y = stage(x.shape, lambda i: te.if_then_else(flags[i], source[counts[i] - 1], x[i]), "scatter")
    return reshaped(y, context.shape)


@converts("put")
def put(context: AtenContext, x: Tensor, index: Tensor, source: Tensor, add: bool) -> Tensor:
    y = _put(context, _flat(x), {0: _flat(index)}, _flat(source), "sum" if add else None)
    return reshaped(y, x.shape)


@converts("index_copy index_reduce")
def index_reduce(
    context: AtenContext, x: Tensor, dim: int, index: Tensor, source: Tensor,
    reduce: str | None = None, *, include_self: bool = True,
) -> Tensor:  # fmt: skip
    axis, x, index, source = context.along(dim, x, index, source)
    source = movement.transposed(source, [axis, *replaced(range(x.ndim), axis)])
    return context.fitted(_put(context, x, {axis: index}, source, reduce, include_self, False))


@converts("index_add")
def index_add(
    context: AtenContext, x: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Any = 1
) -> Tensor:
    source = context.map(
        te.Expr.__mul__, context.wide(source), context.wide(context.full((), alpha))
    )
    return index_reduce(context, x, dim, index, source, "sum")


@converts("scatter.src scatter.value scatter.reduce scatter.value_reduce scatter_reduce.two")
def scatter_reduce(
    context: AtenContext, x: Tensor, dim: int, index: Tensor, source: Any,
    reduce: str | None = None, *, include_self: bool = True,
) -> Tensor:  # fmt: skip
    if 0 in context.examples[2].shape:
        return x
    axis, x, index, source = context.along(dim, x, index, source)
    _require_affordable(index.shape[axis], *x.shape)
    if not isinstance(source, Tensor):
        source = context.full(index.shape, source)
    for p, extent in enumerate(index.shape):
        source = slicing.piece(source, p, 0, extent)

    def put(target: Tensor, values: Tensor, join: str) -> Tensor:
        return scatter.scatter_elements(context, target, index, values, axis, join, from_end=False)

    return context.fitted(_reduced(context, put, x, source, reduce, include_self))


@converts("scatter_add")
def scatter_add(context: AtenContext, x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return scatter_reduce(context, x, dim, index, source, "sum")


def _unpooled(context: AtenContext, x: Tensor, index: Tensor, rank: int, join: str) -> Tensor:
    """`x` put into planes of zeros, at places that count through the last `rank` dimensions."""

    def planes(shape: Sequence[Any]) -> list[Any]:
        return [volume(shape[:-rank]), volume(shape[-rank:])]

    x, index = (reshaped(each, planes(each.shape)) for each in (x, index))
    zeros = context.full(planes(context.shape), 0)
    _require_affordable(index.shape[1], *zeros.shape)
    y = scatter.scatter_elements(context, zeros, index, x, 1, join, from_end=False)
    return reshaped(y, context.shape)


@converts("max_unpool2d max_unpool3d")
def unpool(context: AtenContext, x: Tensor, index: Tensor, size: Any, *window: Any) -> Tensor:
    """The window has only served to work out the size."""
    return _unpooled(context, x, index, len(size), "none")


@converts("max_pool2d_with_indices_backward")
def pool_gradient(context: AtenContext, gradient: Tensor, *given: Any) -> Tensor:
    """The last argument, the places of the maxima, says all that the others do."""
    return _unpooled(context, gradient, given[-1], 2, "add")
