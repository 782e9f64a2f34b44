"""Stages that make and rearrange elements."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from metaschedule import te
from metaschedule.compiler.ir.expr import Expr, Tensor, as_index
from metaschedule.compiler.ir.linear import linear
from metaschedule.compiler.ir.nodes import Load, is_op, variables
from metaschedule.models.graph import folding
from metaschedule.models.graph.tensors import Alias, Appended, same_shape
from metaschedule.models.stages.context import Context, at
from metaschedule.models.stages.sizes import factorized, quotient, volume
from metaschedule.ops.stages import Indices, same, stage


def replaced(items: Sequence[Any], axis: int, *values: Any) -> list[Any]:
    return [*items[:axis], *values, *items[axis + 1 :]]


def transposed(x: Tensor, order: Sequence[int]) -> Tensor:
    places = np.argsort(order)
    return stage([x.shape[p] for p in order], lambda i: x[[i[p] for p in places]], "transpose")


def reshaped(x: Tensor, shape: Sequence[Any]) -> Tensor:
    """A view if dimensions are only split, so that readers index it linearly; else an alias."""
    long = [p for p, extent in enumerate(shape) if not same(extent, 1)]
    parts: list[list[int]] = []
    for extent in x.shape:
        wanted = factorized([extent])
        counts = [
            n for n in range(len(long) + 1) if factorized([shape[p] for p in long[:n]]) == wanted
        ]
        if not counts or any(isinstance(shape[p], Expr) for p in long[1 : counts[0]]):
            return Alias(x, shape)
        parts.append(long[: counts[0]])
        long = long[counts[0] :]
    if long:
        return Alias(x, shape)

    def place(index: Indices, part: list[int]) -> Any:
        return sum(index[p] * volume([shape[q] for q in part if q > p]) for p in part)

    return stage(shape, lambda index: x[[place(index, part) for part in parts]], "reshape")


def reshape(context: Context, x: Tensor, shape: Sequence[Any]) -> Tensor:
    """`reshaped` to a model's own shape, which is checked. One size may be -1, for the rest."""
    sizes = list(shape)
    for p in [p for p, extent in enumerate(sizes) if same(extent, -1)][:1]:
        sizes[p] = quotient(x.shape, replaced(sizes, p))
    for extent in sizes:
        context.require(extent, f"the size {extent} must not be negative")
    context.equal(volume(x.shape), volume(sizes))
    return _repeated(x, sizes) or _unmerged(x, sizes) or reshaped(x, sizes)


def _repeated(x: Tensor, shape: Sequence[Any]) -> Tensor | None:
    """An expanded axis merged with the one before it, as when heads share their keys."""
    if not isinstance(x._body, Load):
        return None
    for p, count in enumerate(x.shape[1:]):
        if isinstance(count, int) and count > 1 and x._axes[p + 1] not in variables(x._body):
            merged = [*x.shape[:p], x.shape[p] * count, *x.shape[p + 2 :]]
            if same_shape(merged, shape):
                break
    else:
        return None
    return stage(shape, lambda i: x[replaced(i, p, i[p] // count, 0)], "repeat")


def _unmerged(x: Tensor, shape: Sequence[Any]) -> Tensor | None:
    """PyTorch transposes keys by merging the leading axes, swapping the rest, and splitting."""
    if x.ndim != 3 or not isinstance(x._body, Load) or not isinstance(x._body.buffer, Alias):
        return None
    merged, (batch, rows, columns) = x._body.buffer, x._axes
    *outer, last, before = range(max(len(shape), 2))
    if x._body.args != (batch, columns, rows) or len(shape) != merged.source.ndim:
        return None
    result = transposed(merged.source, [*outer, before, last])
    plain = same_shape([x.shape[0], x.shape[2], x.shape[1]], merged.shape)
    fits = same_shape(result.shape, shape) and same_shape(x.shape[1:], shape[-2:])
    return result if plain and fits else None


def squeeze(context: Context, x: Tensor, axes: Sequence[int]) -> Tensor:
    for p in axes:
        context.equal(x.shape[p], 1)
    return reshaped(x, [extent for p, extent in enumerate(x.shape) if p not in axes])


def unsqueeze(x: Tensor, axes: Sequence[int]) -> Tensor:
    """`axes` are places in the result."""
    old = iter(x.shape)
    return reshaped(x, [1 if p in axes else next(old) for p in range(x.ndim + len(axes))])


def expand(context: Context, x: Tensor, shape: Sequence[Any]) -> Tensor:
    return stage(context.broadcast(x.shape, shape), lambda i: at(x, i), "expand")


def tile(x: Tensor, repeats: Sequence[Any]) -> Tensor:
    pairs = list(zip(x.shape, repeats, strict=True))

    def body(index: Indices) -> Expr:
        return x[[i if same(count, 1) else i % n for i, (n, count) in zip(index, pairs)]]

    return stage([volume(pair) for pair in pairs], body, "tile")


def concat(context: Context, parts: Sequence[Tensor], axis: int) -> Tensor:
    """New rows joined to one of `context.caches` are written in place."""
    shape = replaced(parts[0].shape, axis)
    for part in parts:
        shape = [context.equal(*e) for e in zip(shape, replaced(part.shape, axis), strict=True)]
    if len(parts) == 2 and context.caches.get(parts[0]) == axis:
        order = [axis, *replaced(range(parts[0].ndim), axis)]
        rows = parts[0].shape[axis] + parts[1].shape[axis]
        whole = Appended(transposed(parts[1], order), [rows, *shape])
        return transposed(whole, np.argsort(order).tolist())
    parts = tuple(part for part in parts if not same(part.shape[axis], 0)) or parts[:1]
    starts = [0, *itertools.accumulate(part.shape[axis] for part in parts)]

    def body(index: Indices, low: int = 0, high: int = len(parts)) -> Expr:
        if high - low == 1:
            return parts[low][replaced(index, axis, index[axis] - starts[low])]
        middle = (low + high) // 2
        halves = body(index, low, middle), body(index, middle, high)
        return te.if_then_else(index[axis] < starts[middle], *halves)

    # The pieces of a roll add up to the whole. Otherwise each roll would multiply the size's terms.
    length = folding.unclamped(linear(as_index(starts[-1])))
    plain = not any(is_op(each, "min", "max") for each in length.terms)
    total = Expr(length.node()) if plain else starts[-1]
    return stage([*shape[:axis], total, *shape[axis:]], body, "concat")


def triangle(x: Tensor, diagonal: Any, upper: bool) -> Tensor:
    def body(i: Indices) -> Expr:
        above = i[-1] - i[-2] - diagonal
        return te.if_then_else(above >= 0 if upper else above <= 0, x[i], 0)

    return stage(x.shape, body, "trilu")
