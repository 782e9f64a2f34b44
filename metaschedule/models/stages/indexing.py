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
from metaschedule.models.graph import folding, tensors
from metaschedule.models.stages.context import Context
from metaschedule.models.stages.movement import replaced
from metaschedule.ops.stages import Indices, reduce, same, stage

_MAX_FORMULA_DEPTH = 16  # in stages
_MAX_FORMULA_TERMS = 64


def position(index: Expr, extent: Any, from_end: bool = True) -> Expr:
    index = index.astype("int64")
    return te.if_then_else(index < 0, index + extent, index) if from_end else index


def checked(context: Context, indices: Tensor, extent: Any, from_end: bool = True) -> Tensor:
    """The indices as positions below `extent`, for a stage that does not read at them itself."""
    return gather(context, stage([extent], lambda i: i[0], "positions"), indices, 0, from_end)


def require_inside(
    context: Context,
    indices: Tensor,
    last: Sequence[int],
    extent: Any,
    from_end: bool,
    is_stored: bool = False,
) -> None:
    """Require indices that are a formula in the sizes, such as a range, to be in range.

    No kernel could tell, unless the indexed axis `is_stored`: the formula takes the place of the
    indices, and a slice or a broadcast that it reads from loses its own shape. A linear formula is
    judged by its ends, and any other in each call. `last` fixes the last axes of `indices`.
    """
    meaning, least = f"no index may be outside the size {extent}", -extent if from_end else 0

    def outside(i: Indices) -> Any:
        index = indices[*i, *last].astype("int64")
        return ((index < least) | (index >= extent)).astype("uint8")

    if ends := _ends(context, indices, last):
        context.require(ends[0] - least, meaning)
        context.require(extent - 1 - ends[1], meaning)
    elif not is_stored and _follows_from_sizes(indices):
        shape = indices.shape[: indices.ndim - len(last)]
        context.checks.append((meaning, reduce(te.max, shape, range(len(shape)), outside, "check")))


def _follows_from_sizes(x: Tensor) -> bool:
    """Whether `x` depends on a symbolic size, and on no input."""
    behind = tensors.in_order([x])
    sources = [each for each in map(tensors.producer, behind) if each._body is None]
    return all(each.constant for each in sources) and bool(tensors.symbols(behind))


def _ends(context: Context, indices: Tensor, last: Sequence[int]) -> tuple[Expr, Expr] | None:
    """The lowest and the highest of indices that are a linear formula, and never empty."""
    axes = {Var(f"i{p}"): n for p, n in enumerate(indices._shape[: indices.ndim - len(last)])}
    form = linear(_formula(context, indices, (*axes, *map(nodes.const, last)), {}))
    lowest = highest = form.without(axes.__contains__)
    if any(map(nodes.loads, lowest.terms)) or axes.keys() & lowest.variables():
        return None
    if any(folding.interval(linear(count), 1)[0] <= 0 for count in axes.values()):
        return None
    for axis, count in axes.items():
        step = form.terms.get(axis, 0)
        lowest = lowest.plus(linear(count) - 1, min(step, 0))
        highest = highest.plus(linear(count) - 1, max(step, 0))
    return Expr(lowest.node()), Expr(highest.node())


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
    # An input or a weight keeps its shape, except that an axis of 1 is dropped.
    is_stored = tensors.producer(x)._body is None and not same(x.shape[axis], 1)
    require_inside(context, indices, (), x.shape[axis], from_end, is_stored)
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


def gather_nd(context: Context, x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    """The last dimension of `indices` holds places in the leading axes after the batch's."""
    *outer, last = indices.shape
    (depth,) = context.numbers([last])
    extents = [x.shape[batch_dims + n] for n in range(depth)]
    for pair in zip(x.shape[:batch_dims], outer):
        context.equal(*pair)
    for n, extent in enumerate(extents):
        require_inside(context, indices, [n], extent, from_end=True)

    def body(i: Indices) -> Expr:
        own = i[: len(outer)]
        picked = [position(indices[*own, n], extent) for n, extent in enumerate(extents)]
        return x[*i[:batch_dims], *picked, *i[len(outer) :]]

    return stage([*outer, *x.shape[batch_dims + depth :]], body, "gather")


def one_hot(x: Tensor, size: int, axis: int, on: Any, off: Any) -> Tensor:
    """An index that is out of range gives `off` throughout."""

    def body(i: Indices) -> Expr:
        return te.if_then_else(position(x[replaced(i, axis)], size) == i[axis], on, off)

    return stage([*x.shape[:axis], size, *x.shape[axis:]], body, "one_hot")
