"""Stages that read where their data says.

A negative index counts from the end, unless `from_end` is false. An index that is out of range is
an error: a kernel checks each read whose place comes from memory.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from metaschedule import te
from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.expr import Expr, Tensor
from metaschedule.compiler.ir.linear import linear
from metaschedule.compiler.ir.nodes import Node, Var
from metaschedule.models.graph import folding
from metaschedule.models.stages.context import Context
from metaschedule.models.stages.movement import replaced
from metaschedule.ops.stages import Indices, stage

_MAX_FORMULA_DEPTH = 16  # in stages
_MAX_FORMULA_TERMS = 64


def position(index: Expr, extent: Any, from_end: bool = True) -> Expr:
    index = index.astype("int64")
    return te.if_then_else(index < 0, index + extent, index) if from_end else index


def checked(context: Context, indices: Tensor, extent: Any, from_end: bool = True) -> Tensor:
    """The indices as positions below `extent`, for a stage that does not read at them itself."""
    return gather(context, stage([extent], lambda i: i[0], "positions"), indices, 0, from_end)


def require_inside(
    context: Context, indices: Tensor, last: Sequence[int], extent: Any, from_end: bool
) -> None:
    """Require the ends of indices that are a linear formula, such as a range, to be in range.

    No kernel could tell: the formula takes the place of the indices, and a slice or a broadcast
    that it reads from loses its own shape. `last` fixes the last axes of `indices`.
    """
    axes = {Var(f"i{p}"): n for p, n in enumerate(indices._shape[: indices.ndim - len(last)])}
    form = linear(_formula(context, indices, (*axes, *map(nodes.const, last)), {}))
    lowest = highest = form.without(axes.__contains__)
    if any(map(nodes.loads, lowest.terms)) or axes.keys() & lowest.variables():
        return
    for axis, count in axes.items():
        step = form.terms.get(axis, 0)
        lowest = lowest.plus(linear(count) - 1, min(step, 0))
        highest = highest.plus(linear(count) - 1, max(step, 0))
    if all(folding.interval(linear(count), 1)[0] > 0 for count in axes.values()):
        meaning = f"no index may be outside the size {extent}"
        context.require(Expr(lowest.node()) + (extent if from_end else 0), meaning)
        context.require(extent - 1 - Expr(highest.node()), meaning)


def _formula(
    context: Context, x: Tensor, index: tuple[Node, ...], done: dict[Node, Node], depth: int = 0
) -> Node:
    """An element of `x`, written out as far as it is arithmetic on integers."""
    load = nodes.load(x, index)
    if x in context.constants:
        return folding.element(x, index, context.constants)
    if not isinstance(x._body, Node) or nodes.is_float(x.dtype) or depth > _MAX_FORMULA_DEPTH:
        return load
    if load not in done:
        node = nodes.substitute(x._body, dict(zip(x._axes, index)))
        node = folding.simplify(node, lambda y, at: _formula(context, y, at, done, depth + 1))
        done[load] = node if node.size <= _MAX_FORMULA_TERMS else load
    return done[load]


def gather(
    context: Context, x: Tensor, indices: Tensor, axis: int, from_end: bool = True
) -> Tensor:
    """The dimensions of `indices` take the place of `axis`."""
    require_inside(context, indices, (), x.shape[axis], from_end)
    end = axis + indices.ndim

    def body(i: Indices) -> Expr:
        return x[*i[:axis], position(indices[i[axis:end]], x.shape[axis], from_end), *i[end:]]

    return stage(replaced(x.shape, axis, *indices.shape), body, "gather")


def require_within(context: Context, x: Tensor, indices: Tensor, axis: int) -> None:
    """Apart from `axis`, each index must have its own place in `x`."""
    for have, need in replaced(list(zip(x.shape, indices.shape, strict=True)), axis):
        context.require(have - need, f"the size {need} must be at most {have}")


def gather_elements(
    context: Context, x: Tensor, indices: Tensor, axis: int, from_end: bool = True
) -> Tensor:
    """An element for each of `indices`, from its own place in the other axes."""
    require_within(context, x, indices, axis)
    require_inside(context, indices, (), x.shape[axis], from_end)

    def body(i: Indices) -> Expr:
        return x[replaced(i, axis, position(indices[i], x.shape[axis], from_end))]

    return stage(indices.shape, body, "gather")


def gather_nd(
    context: Context, x: Tensor, indices: Tensor, batch_dims: int = 0, from_end: bool = True
) -> Tensor:
    """The last dimension of `indices` holds places in the leading axes after the batch's."""
    *outer, last = indices.shape
    (depth,) = context.numbers([last])
    extents = [x.shape[batch_dims + n] for n in range(depth)]
    for pair in zip(x.shape[:batch_dims], outer):
        context.equal(*pair)
    for n, extent in enumerate(extents):
        require_inside(context, indices, [n], extent, from_end)

    def body(i: Indices) -> Expr:
        own = i[: len(outer)]
        picked = [position(indices[*own, n], extent, from_end) for n, extent in enumerate(extents)]
        return x[*i[:batch_dims], *picked, *i[len(outer) :]]

    return stage([*outer, *x.shape[batch_dims + depth :]], body, "gather")


def one_hot(x: Tensor, size: int, axis: int, on: Any, off: Any) -> Tensor:
    """An index that is out of range gives `off` throughout."""

    def body(i: Indices) -> Expr:
        return te.if_then_else(position(x[replaced(i, axis)], size) == i[axis], on, off)

    return stage([*x.shape[:axis], size, *x.shape[axis:]], body, "one_hot")
