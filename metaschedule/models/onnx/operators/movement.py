"""ONNX operators that make, select and rearrange elements."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from metaschedule import te
from metaschedule.compiler.ir.expr import Expr, Tensor, as_index
from metaschedule.compiler.ir.linear import linear
from metaschedule.compiler.ir.nodes import Load, is_float, is_op, variables
from metaschedule.models.graph import folding
from metaschedule.models.graph.tensors import Alias, Appended, same_shape
from metaschedule.models.onnx.operators.context import (
    Context,
    at,
    converts,
    factorized,
    quotient,
    scalar,
    settled,
    vector,
    volume,
)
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


@converts("Constant")
def constant(
    context: Context, *, value: Any = None, value_float: Any = None, value_floats: Any = None,
    value_int: Any = None, value_ints: Any = None,
) -> Tensor:  # fmt: skip
    given = [(value, None), (value_float, "f4"), (value_floats, "f4")]
    given += [(value_int, "i8"), (value_ints, "i8")]
    (array,) = [np.asarray(each, dtype) for each, dtype in given if each is not None]
    return context.constant(array)


@converts("ConstantOfShape")
def constant_of_shape(context: Context, shape: Tensor, *, value: Any = None) -> Tensor:
    fill = context.constant(np.float32(0) if value is None else value.reshape(()))
    return stage(context.values(shape), lambda _: fill[()], "fill")


@converts("Shape")
def shape_of(context: Context, x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return vector(x.shape[start:end])


@converts("Size")
def size(context: Context, x: Tensor) -> Tensor:
    return stage((), lambda _: Expr(as_index(volume(x.shape))), "size")


@converts("Range")
def arange(
    context: Context, start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1
) -> Tensor:
    (first,), (last,), (step,) = (
        context.values(start),
        context.values(limit),
        context.numbers(delta),
    )
    wide = "float64" if is_float(start.dtype) else start.dtype  # as ONNX's reference computes
    if is_float(wide):
        count = max(math.ceil((last - first) / step), 0)
    else:
        count = settled(te.max(((last - first) * (1 if step > 0 else -1) - 1) // abs(step) + 1, 0))
    return stage([count], lambda i: (first + i[0].astype(wide) * step).astype(start.dtype), "range")


@converts("Reshape")
def reshape(context: Context, x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    sizes = context.values(shape)
    sizes = [x.shape[p] if same(n, 0) and not allowzero else n for p, n in enumerate(sizes)]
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


@converts("Flatten")
def flatten(context: Context, x: Tensor, *, axis: int = 1) -> Tensor:
    axis = axis if axis == x.ndim else context.axis(axis, x.ndim)
    return reshaped(x, [volume(x.shape[:axis]), volume(x.shape[axis:])])


@converts("Squeeze")
def squeeze(context: Context, x: Tensor, which: Any = None, *, axes: Any = None) -> Tensor:
    if which is None and axes is None:
        for extent in (each for each in x.shape if isinstance(each, Expr)):
            context.require(extent - 2, f"{extent} = 1 would change the rank")
        axes = [p for p, extent in enumerate(x.shape) if same(extent, 1)]
    gone = context.axes(axes if which is None else which, x.ndim)
    for p in gone:
        context.equal(x.shape[p], 1)
    return reshaped(x, [extent for p, extent in enumerate(x.shape) if p not in gone])


@converts("Unsqueeze")
def unsqueeze(context: Context, x: Tensor, which: Any = None, *, axes: Any = None) -> Tensor:
    given = context.numbers(axes if which is None else which)
    rank, old = x.ndim + len(given), iter(x.shape)
    added = context.axes(given, rank)
    return reshaped(x, [1 if p in added else next(old) for p in range(rank)])


@converts("Transpose")
def transpose(context: Context, x: Tensor, *, perm: Any = None) -> Tensor:
    return transposed(x, range(x.ndim)[::-1] if perm is None else context.axes(perm, x.ndim))


@converts("Expand")
def expand(context: Context, x: Tensor, shape: Tensor) -> Tensor:
    return stage(context.broadcast(x.shape, context.values(shape)), lambda i: at(x, i), "expand")


@converts("Tile")
def tile(context: Context, x: Tensor, repeats: Tensor) -> Tensor:
    pairs = list(zip(x.shape, context.values(repeats), strict=True))

    def body(index: Indices) -> Expr:
        return x[[i if same(count, 1) else i % n for i, (n, count) in zip(index, pairs)]]

    return stage([volume(pair) for pair in pairs], body, "tile")


@converts("Concat")
def concat(context: Context, *parts: Tensor, axis: int) -> Tensor:
    axis = context.axis(axis, parts[0].ndim)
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


def position(index: Expr, extent: Any) -> Expr:
    index = index.astype("int64")
    return te.if_then_else(index < 0, index + extent, index)


@converts("Gather")
def gather(context: Context, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = context.axis(axis, x.ndim)
    end = axis + indices.ndim

    def body(i: Indices) -> Expr:
        return x[*i[:axis], position(indices[i[axis:end]], x.shape[axis]), *i[end:]]

    return stage(replaced(x.shape, axis, *indices.shape), body, "gather")


@converts("GatherElements")
def gather_elements(context: Context, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = context.axis(axis, x.ndim)
    for have, need in replaced(list(zip(x.shape, indices.shape, strict=True)), axis):
        context.require(have - need, f"the size {need} must be at most {have}")
    return stage(
        indices.shape,
        lambda i: x[replaced(i, axis, position(indices[i], x.shape[axis]))],
        "gather",
    )


@converts("GatherND")
def gather_nd(context: Context, x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    *outer, last = indices.shape
    (depth,) = context.numbers([last])
    for pair in zip(x.shape[:batch_dims], outer):
        context.equal(*pair)

    def body(i: Indices) -> Expr:
        own = i[: len(outer)]
        picked = [position(indices[*own, n], x.shape[batch_dims + n]) for n in range(depth)]
        return x[*i[:batch_dims], *picked, *i[len(outer) :]]

    return stage([*outer, *x.shape[batch_dims + depth :]], body, "gather")


@converts("Trilu")
def trilu(context: Context, x: Tensor, k: Any = None, *, upper: int = 1) -> Tensor:
    def body(i: Indices) -> Expr:
        above = i[-1] - i[-2] - scalar(k, 0)
        return te.if_then_else(above >= 0 if upper else above <= 0, x[i], 0)

    return stage(x.shape, body, "trilu")
