"""Stages that read where their data says. A negative index counts from the end."""

from __future__ import annotations

from typing import Any

from metaschedule import te
from metaschedule.compiler.ir.expr import Expr, Tensor
from metaschedule.models.stages.context import Context
from metaschedule.models.stages.movement import replaced
from metaschedule.ops.stages import Indices, stage


def position(index: Expr, extent: Any) -> Expr:
    index = index.astype("int64")
    return te.if_then_else(index < 0, index + extent, index)


def gather(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """The dimensions of `indices` take the place of `axis`."""
    end = axis + indices.ndim

    def body(i: Indices) -> Expr:
        return x[*i[:axis], position(indices[i[axis:end]], x.shape[axis]), *i[end:]]

    return stage(replaced(x.shape, axis, *indices.shape), body, "gather")


def gather_elements(context: Context, x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """An element for each of `indices`, from its own place in the other axes."""
    for have, need in replaced(list(zip(x.shape, indices.shape, strict=True)), axis):
        context.require(have - need, f"the size {need} must be at most {have}")
    return stage(
        indices.shape,
        lambda i: x[replaced(i, axis, position(indices[i], x.shape[axis]))],
        "gather",
    )


def gather_nd(context: Context, x: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    """The last dimension of `indices` holds places in the leading axes after the batch's."""
    *outer, last = indices.shape
    (depth,) = context.numbers([last])
    for pair in zip(x.shape[:batch_dims], outer):
        context.equal(*pair)

    def body(i: Indices) -> Expr:
        own = i[: len(outer)]
        picked = [position(indices[*own, n], x.shape[batch_dims + n]) for n in range(depth)]
        return x[*i[:batch_dims], *picked, *i[len(outer) :]]

    return stage([*outer, *x.shape[batch_dims + depth :]], body, "gather")


def one_hot(x: Tensor, size: int, axis: int, on: Any, off: Any) -> Tensor:
    """An index that is out of range gives `off` throughout."""

    def body(i: Indices) -> Expr:
        return te.if_then_else(position(x[replaced(i, axis)], size) == i[axis], on, off)

    return stage([*x.shape[:axis], size, *x.shape[axis:]], body, "one_hot")
