"""ONNX operators that take indices."""

from __future__ import annotations

from metaschedule.compiler.ir.expr import Tensor
from metaschedule.models.onnx.operators.context import converts
from metaschedule.models.stages import indexing, scatter
from metaschedule.models.stages.context import Context

converts("GatherND")(indexing.gather_nd)


@converts("Gather")
def gather(context: Context, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return indexing.gather(context, x, indices, context.axis(axis, x.ndim))


@converts("GatherElements")
def gather_elements(context: Context, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return indexing.gather_elements(context, x, indices, context.axis(axis, x.ndim))


@converts("ScatterND")
def scatter_nd(
    context: Context, x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none"
) -> Tensor:
    return scatter.scatter_nd(context, x, indices, updates, reduction)


@converts("ScatterElements")
def scatter_elements(
    context: Context, x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0,
    reduction: str = "none",
) -> Tensor:  # fmt: skip
    axis = context.axis(axis, x.ndim)
    return scatter.scatter_elements(context, x, indices, updates, axis, reduction)


@converts("OneHot")
def one_hot(
    context: Context, x: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1
) -> Tensor:
    (size,) = map(int, context.numbers(depth))
    return indexing.one_hot(x, size, context.axis(axis, x.ndim + 1), values[1], values[0])
