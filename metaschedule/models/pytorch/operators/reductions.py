"""ATen's reductions, running totals, and operators that rank elements."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch

from metaschedule import te
from metaschedule.compiler.ir.expr import Tensor
from metaschedule.models.pytorch.operators.context import (
    AtenContext,
    converted,
    converts,
    dtype_name,
)
from metaschedule.models.stages import indexing, reductions, slicing
from metaschedule.models.stages.context import at
from metaschedule.models.stages.movement import replaced, reshaped
from metaschedule.models.stages.reductions import kept, reduce
from metaschedule.models.stages.sizes import volume
from metaschedule.ops.stages import Indices, stage

_KINDS = {"amax": "max", "amin": "min", "any": "max", "all": "min"}


@converts("sum sum.dim_IntList mean mean.dim prod prod.dim_int amax amin max min logsumexp")
def total(context: AtenContext, x: Tensor, dims: Any = None, keepdim: bool = False) -> Tensor:
    kind = _KINDS.get(context.operator, context.operator)
    y = reduce(context, context.wide(x), kind, context.dims(dims, x))
    return context.fitted(context.to(y, context.dtype))


@converts("any any.dim any.dims all all.dim all.dims")
def truth(context: AtenContext, x: Tensor, dims: Any = None, keepdim: bool = False) -> Tensor:
    axes = [] if dims == [] else context.dims(dims, x)
    y = reduce(context, context.to(x, "bool"), _KINDS[context.operator], axes)
    return context.fitted(context.to(y, "bool"))


@converts("var.correction std.correction var_mean.correction std_mean.correction")
def variance(
    context: AtenContext, x: Tensor, dims: Any, *, correction: Any = None, keepdim: bool = False
) -> list[Tensor]:
    """In float64, as PyTorch has it."""
    axes, x = context.dims(dims, x), context.cast(x, "float64")
    mean = reduce(context, x, "mean", axes, keepdims=True)
    squares = reduce(context, context.map(te.Expr.__sub__, x, mean), "sumsquare", axes)
    count = converted(volume([x.shape[axis] for axis in axes]), "float64")
    freedom = te.max(count - (1 if correction is None else correction), 0)
    y = context.map(lambda value: value / freedom, squares)
    y = context.map(te.sqrt, y) if context.operator.startswith("std") else y
    results = [y, mean] if context.operator.endswith("mean") else [y]
    return [context.fitted(context.to(each, context.dtype)) for each in results]


@converts("linalg_vector_norm")
def norm(context: AtenContext, x: Tensor, p: float, dims: Any, keepdim: bool) -> Tensor:
    axes, x = context.dims(dims, x), context.wide(x)
    if p in (1, 2):
        y = reduce(context, x, f"l{p:g}", axes)
    elif math.isinf(p):
        y = reduce(context, context.map(te.abs, x), "max" if p > 0 else "min", axes)
    elif p == 0:
        y = reduce(context, context.map(lambda v: (v != 0).astype(x.dtype), x), "sum", axes)
    else:
        powers = context.map(lambda v: te.abs(v).astype("float64") ** float(p), x)
        y = context.map(lambda v: v ** (1 / p), reduce(context, powers, "sum", axes))
    return context.fitted(context.to(y, context.dtype))


@converts("_cdist_forward")
def distances(context: AtenContext, a: Tensor, b: Tensor, p: float, mode: Any) -> Tensor:
    """`mode` only chooses among PyTorch's algorithms."""
    a = reshaped(context.wide(a), [*a.shape[:-1], 1, a.shape[-1]])
    b = reshaped(context.wide(b), [*b.shape[:-2], 1, *b.shape[-2:]])
    return norm(context, context.map(te.Expr.__sub__, a, b), p, -1, False)


@converts("_pdist_forward")
def pair_distances(context: AtenContext, x: Tensor, p: float) -> Tensor:
    pairs = map(context.constant, np.triu_indices(context.numbers(x.shape[:1])[0], 1))
    rows = [indexing.gather(context, context.wide(x), each, 0) for each in pairs]
    return norm(context, context.map(te.Expr.__sub__, *rows), p, -1, False)


@converts("cumsum cumprod")
def running(context: AtenContext, x: Tensor, dim: int) -> Tensor:
    axis, x = context.along(dim, context.wide(x))
    if context.operator == "cumsum":
        return context.fitted(reductions.cumulative_sum(x, axis))
    k = te.reduce_axis(x.shape[axis], "k")

    def body(i: Indices) -> Any:
        return reductions.PRODUCT(x[replaced(i, axis, k)], k, where=k <= i[axis])

    return context.fitted(stage(x.shape, body, "cumprod"))


@converts("argmax argmin")
def extreme_place(context: AtenContext, x: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    axis, x = context.along(dim or 0, reshaped(x, [volume(x.shape)]) if dim is None else x)
    return context.fitted(reductions.arg_extreme(x, axis, largest="max" in context.operator))


@converts("max.dim min.dim")
def extreme(context: AtenContext, x: Tensor, dim: int, keepdim: bool) -> list[Tensor]:
    return [total(context, x, dim), extreme_place(context, x, dim, keepdim)]


@converts("topk")
def top_k(
    context: AtenContext, x: Tensor, count: Any, dim: int, largest: bool, in_order: bool
) -> list[Tensor]:
    """Always in order. PyTorch leaves open which of equal elements it takes: we take the first."""
    axis, x = context.along(dim, x)
    return list(map(context.fitted, reductions.top_k(context, x, count, axis, largest)))


@converts("sort sort.stable")
def sort(
    context: AtenContext, x: Tensor, dim: int = -1, descending: bool = False, *, stable: Any = None
) -> list[Tensor]:
    return top_k(context, x, x.shape[dim] if x.ndim else 1, dim, descending, True)


@converts("kthvalue")
def kth_value(context: AtenContext, x: Tensor, k: Any, dim: int, keepdim: bool) -> list[Tensor]:
    axis, x = context.along(dim, x)
    least = reductions.top_k(context, x, k, axis, largest=False)
    return [context.fitted(slicing.piece(each, axis, k - 1, 1)) for each in least]


@converts("median median.dim nanmedian nanmedian.dim")
def median(
    context: AtenContext, x: Tensor, dim: int | None = None, keepdim: bool = False
) -> list[Tensor]:
    """NaN sorts last. The first of them is the median, unless they are left out."""
    axis, x = context.along(dim or 0, reshaped(x, [volume(x.shape)]) if dim is None else x)
    length = x.shape[axis]
    numbers = reductions.total(context.map(lambda v: (v == v).astype("int64"), x), [axis])

    def middle(count: Any) -> Any:
        if context.operator == "nanmedian":
            return te.max(count - 1, 0) // 2
        return te.if_then_else(count < length, count, (length - 1) // 2)

    place = kept(x, context.map(middle, numbers), [axis])
    ranked = reductions.top_k(context, x, length, axis, largest=False)[: 1 if dim is None else 2]
    return [context.fitted(indexing.gather_elements(context, e, place, axis)) for e in ranked]


@converts("searchsorted bucketize")
def search(
    context: AtenContext, first: Any, second: Any, *, out_int32: bool = False, right: bool = False,
    side: str | None = None, sorter: Any = None,
) -> Tensor:  # fmt: skip
    """It counts the smaller boundaries, which needs no `sorter`. NaN is past them all."""
    dtype = dtype_name(torch.result_type(*context.examples[:2]))
    edges, x = (first, second) if context.operator == "searchsorted" else (second, first)
    edges, x = context.to(edges, dtype), context.full(context.shape, x, dtype)
    k = te.reduce_axis(edges.shape[-1], "k")

    def body(i: Indices) -> Any:
        edge = at(edges, (*i[:-1], k))
        before = edge <= x[i] if right or side == "right" else edge < x[i]
        return te.sum((before | (x[i] != x[i])).astype(context.dtype), k)

    return stage(x.shape, body, "search")
