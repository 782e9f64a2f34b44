"""ONNX operators that make, select and rearrange elements."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from metaschedule import te
from metaschedule.graph.onnx_ops.context import (
    Context,
    Unsupported,
    at,
    converts,
    factorized,
    quotient,
    settled,
    vector,
    volume,
)
from metaschedule.graph.tensors import Alias
from metaschedule.ir.expr import Expr, Tensor, as_index
from metaschedule.ops import stages
from metaschedule.ops.stages import Indices, same, stage

_FAR = 2**41  # beyond any extent, and safe to add to


def _with(items: Sequence[Any], axis: int, *values: Any) -> list[Any]:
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
    if isinstance(step, float):
        count = max(int(np.ceil(np.dtype(start.dtype).type(last - first) / step)), 0)
    else:
        count = settled(te.max(((last - first) * (1 if step > 0 else -1) - 1) // abs(step) + 1, 0))
    return stage([count], lambda i: first + i[0].astype(start.dtype) * step, "range")


@converts("Reshape")
def reshape(context: Context, x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    sizes = context.values(shape)
    sizes = [x.shape[p] if same(n, 0) and not allowzero else n for p, n in enumerate(sizes)]
    for p in [p for p, extent in enumerate(sizes) if same(extent, -1)][:1]:
        sizes[p] = quotient(x.shape, _with(sizes, p))
    for extent in sizes:
        context.require(extent, f"the size {extent} must not be negative")
    context.equal(volume(x.shape), volume(sizes))
    return reshaped(x, sizes)


@converts("Flatten")
def flatten(context: Context, x: Tensor, *, axis: int = 1) -> Tensor:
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
    shape = _with(parts[0].shape, axis)
    for part in parts:
        shape = [context.equal(*e) for e in zip(shape, _with(part.shape, axis), strict=True)]
    parts = tuple(part for part in parts if not same(part.shape[axis], 0)) or parts[:1]
    starts = [0, *itertools.accumulate(part.shape[axis] for part in parts)]

    def body(index: Indices, low: int = 0, high: int = len(parts)) -> Expr:
        if high - low == 1:
            return parts[low][_with(index, axis, index[axis] - starts[low])]
        middle = (low + high) // 2
        halves = body(index, low, middle), body(index, middle, high)
        return te.if_then_else(index[axis] < starts[middle], *halves)

    return stage([*shape[:axis], starts[-1], *shape[axis:]], body, "concat")


def _piece(x: Tensor, axis: int, start: Any, count: Any, step: int = 1) -> Tensor:
    return stage(
        _with(x.shape, axis, count), lambda i: x[_with(i, axis, start + i[axis] * step)], "slice"
    )


@converts("Split")
def split(
    context: Context, x: Tensor, widths: Any = None, *, axis: int = 0, split: Any = None,
    num_outputs: int | None = None,
) -> list[Tensor]:  # fmt: skip
    axis, count = context.axis(axis, x.ndim), context.outputs
    total = x.shape[axis]
    sizes = context.values(split if widths is None else widths)
    if not sizes:
        width = settled((total + count - 1) // count)
        sizes = [width] * (count - 1) + [settled(total - width * (count - 1))]
    for extent in sizes:
        context.require(extent, f"the size {extent} must not be negative")
    context.equal(total, settled(sum(sizes)))
    return [_piece(x, axis, start, n) for start, n in zip([0, *itertools.accumulate(sizes)], sizes)]


@converts("Slice")
def slice_(
    context: Context, x: Tensor, *given: Any, starts: Any = None, ends: Any = None, axes: Any = None
) -> Tensor:
    starts, ends, axes, steps = [*(given or (starts, ends, axes)), None, None][:4]
    starts, ends = context.values(starts), context.values(ends)
    axes = context.axes(axes, x.ndim) or range(len(starts))
    steps = context.numbers(steps) or [1] * len(starts)

    def clamp(position: Any, extent: Any, low: int, high: Any) -> Any:
        if isinstance(position, Expr):
            negative = settled(position < 0)
            if isinstance(negative, Expr):
                context.require(position, f"the bound {position} must not be negative")
        else:
            position, negative = min(max(position, -_FAR), _FAR), position < 0
        return settled(
            te.min(te.max(position + extent if negative is True else position, low), high)
        )

    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        n = x.shape[axis]
        if step > 0:
            first = clamp(start, n, 0, n)
            span = clamp(end, n, 0, n) - first
        else:
            first = clamp(start, n, 0, n - 1)
            span = first - clamp(end, n, -1, n - 1)
        step = min(max(step, -_FAR), _FAR)
        x = _piece(x, axis, first, settled(te.max((span - 1) // abs(step) + 1, 0)), step)
    return x


def _position(index: Expr, extent: Any) -> Expr:
    index = index.astype("int64")
    return te.if_then_else(index < 0, index + extent, index)


@converts("Gather")
def gather(context: Context, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = context.axis(axis, x.ndim)
    end = axis + indices.ndim

    def body(i: Indices) -> Expr:
        return x[*i[:axis], _position(indices[i[axis:end]], x.shape[axis]), *i[end:]]

    return stage(_with(x.shape, axis, *indices.shape), body, "gather")


@converts("GatherElements")
def gather_elements(context: Context, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = context.axis(axis, x.ndim)
    for have, need in _with(list(zip(x.shape, indices.shape, strict=True)), axis):
        context.require(have - need, f"the size {need} must be at most {have}")
    return stage(
        indices.shape, lambda i: x[_with(i, axis, _position(indices[i], x.shape[axis]))], "gather"
    )


@converts("Trilu")
def trilu(context: Context, x: Tensor, k: Any = None, *, upper: int = 1) -> Tensor:
    def body(i: Indices) -> Expr:
        above = i[-1] - i[-2] - (0 if k is None else k[[0] * k.ndim])
        return te.if_then_else(above >= 0 if upper else above <= 0, x[i], 0)

    return stage(x.shape, body, "trilu")


@converts("Pad")
def pad(
    context: Context, x: Tensor, widths: Any = None, fill: Any = None, axes: Any = None, *,
    mode: str = "constant", pads: Any = None, value: float = 0.0,
) -> Tensor:  # fmt: skip
    given = context.numbers(pads if widths is None else widths)
    which = context.axes(axes, x.ndim) or range(x.ndim)
    pairs = dict(zip(which, zip(given, given[len(which) :]), strict=True))
    edges = [pairs.get(axis, (0, 0)) for axis in range(x.ndim)]
    if mode == "constant":
        return stages.pad(
            x, edges, te.const(value, x.dtype) if fill is None else fill[[0] * fill.ndim]
        )
    if mode not in ("edge", "reflect", "wrap") or min(given) < 0:
        raise Unsupported(f"mode {mode!r} with the widths {given}")

    def source(i: Any, n: Any, before: int, after: int) -> Any:
        if not before and not after:
            return i
        if mode == "reflect":
            period = te.max(2 * n - 2, 1)
            return te.min((i - before) % period, period - (i - before) % period)
        return te.min(te.max(i - before, 0), n - 1) if mode == "edge" else (i - before) % n

    shape = [n + before + after for n, (before, after) in zip(x.shape, edges)]
    return stage(
        shape, lambda at: x[[source(i, n, *e) for i, n, e in zip(at, x.shape, edges)]], "pad"
    )
