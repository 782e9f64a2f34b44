"""ATen's convolutions, pooling and resizing."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from metaschedule import te
from metaschedule.compiler.ir.expr import Expr, Tensor
from metaschedule.models.pytorch.operators.context import (
    AtenContext,
    compute_type,
    converts,
    repeated,
)
from metaschedule.models.stages import convolutions, indexing, movement, reductions, resize
from metaschedule.models.stages.context import Unsupported
from metaschedule.models.stages.movement import replaced
from metaschedule.ops.stages import Indices, Window, as_number, reduction_axes, same, stage

# Windows along one axis: their most taps, an output's first place and its end, and the step.
Span = tuple[Any, Callable[[Any], tuple[Any, Any]], int]
_LONGEST_PROBED = 4096


def _ranks(*names: str) -> str:
    return " ".join(name.replace("#", str(rank)) for name in names for rank in (1, 2, 3))


def _rank(context: AtenContext) -> int:
    return int(next(filter(str.isdigit, context.operator)))


def _windows(rank: int, size: Any, stride: Any, padding: Any, dilation: Any = 1) -> list[Window]:
    fields = size, stride or size, padding, padding, dilation
    return [Window(*each) for each in zip(*[repeated(e, rank) for e in fields], strict=True)]


def _batched(x: Tensor, rank: int) -> Tensor:
    return x if x.ndim == rank + 2 else movement.unsqueeze(x, [0])


@converts("convolution")
def convolution(
    context: AtenContext, x: Tensor, w: Tensor, bias: Any, stride: Any, padding: Any, dilation: Any,
    transposed: bool, extra: Any, groups: int,
) -> Tensor:  # fmt: skip
    windows = _windows(w.ndim - 2, w.shape[2:], stride, padding, dilation)
    if transposed:
        pairs = zip(windows, repeated(extra, len(windows)))
        windows = [each._replace(after=each.after - more) for each, more in pairs]
    function = convolutions.conv_transpose if transposed else convolutions.conv
    return context.to(function(context, x, w, bias, windows, groups), context.dtype)


def _sliding(windows: Sequence[Window]) -> list[Span]:
    def span(w: Window) -> Span:
        return (
            w.size,
            lambda o: (o * w.stride - w.before, o * w.stride - w.before + w.reach),
            w.dilation,
        )

    return list(map(span, windows))


def _adaptive(x: Tensor, sizes: Sequence[Any]) -> list[Span]:
    def span(old: Any, new: Any) -> Span:
        even = isinstance(old, int) and isinstance(new, int) and old % new == 0
        taps = old // new + (0 if even else 2)
        return taps, lambda o: (o * old // new, ((o + 1) * old + new - 1) // new), 1

    return list(map(span, x.shape[-len(sizes) :], sizes))


def _pooled(
    context: AtenContext, x: Tensor, spans: list[Span], reducer: Any, term: Callable[..., Any]
) -> Tensor:
    """`reducer` of `term(element, its place in the plane, the output's index)` over each window."""
    rank = len(spans)
    taps, loops = reduction_axes([span[0] for span in spans], [f"r{n}" for n in range(rank)])

    def body(i: Indices) -> Any:
        places, inside, flat = [], [], te.const(0, "int64")
        for o, tap, extent, (_, ends, step) in zip(i[-rank:], taps, x.shape[-rank:], spans):
            first, end = ends(o)
            places.append(place := first + tap * step)
            inside += [place >= 0, place < end, place < extent]
            flat = flat * extent + place
        return reducer(term(x[*i[:-rank], *places], flat, i), axis=loops, where=te.all(*inside))

    return stage([*x.shape[:-rank], *context.shape[-rank:]], body, "pool")


def _places(context: AtenContext, x: Tensor, spans: list[Span], greatest: Tensor) -> Tensor:
    """Where the maxima are: at the first of ties, but at the last NaN."""

    def score(value: Any, place: Any, i: Indices) -> Any:
        tied = te.if_then_else(value == greatest[i], -1 - place, te.min_value("int64"))
        return te.if_then_else(value != value, place, tied)

    best = _pooled(context, x, spans, te.max, score)
    return context.map(lambda found: te.if_then_else(found < 0, -1 - found, found), best)


@converts(_ranks("max_pool#d", "max_pool#d_with_indices"))
def max_pool(
    context: AtenContext, x: Tensor, size: Any, stride: Any, padding: Any, dilation: Any, ceil: bool
) -> list[Tensor]:
    windows = _windows(_rank(context), size, stride, padding, dilation)
    y = context.fitted(convolutions.max_pool(context, _batched(x, len(windows)), windows, ceil))
    return [y, _places(context, x, _sliding(windows), y)] if "indices" in context.operator else [y]


@converts(_ranks("avg_pool#d"))
def average_pool(
    context: AtenContext, x: Tensor, size: Any, stride: Any, padding: Any, ceil: bool,
    count_padding: bool, divisor: int | None = None,
) -> Tensor:  # fmt: skip
    windows, x = _windows(_rank(context), size, stride, padding), context.wide(x)
    if x.dtype not in ("float32", "float64"):
        raise Unsupported("a mean of integers")
    if divisor is not None:
        total = _pooled(context, x, _sliding(windows), te.sum, lambda value, *_: value)
        return context.map(lambda value: value / divisor, total)
    x = _batched(x, len(windows))
    return context.fitted(convolutions.average_pool(context, x, windows, ceil, count_padding))


@converts(_ranks("adaptive_max_pool#d"))
def adaptive_max_pool(context: AtenContext, x: Tensor, size: Any) -> list[Tensor]:
    spans = _adaptive(x, context.shape[-_rank(context) :])
    y = _pooled(context, x, spans, te.max, lambda value, *_: value)
    return [y, _places(context, x, spans, y)]


@converts(_ranks("adaptive_avg_pool#d", "_adaptive_avg_pool#d"))
def adaptive_average_pool(context: AtenContext, x: Tensor, size: Any) -> Tensor:
    rank, x = _rank(context), context.wide(x)
    if all(same(each, 1) for each in context.shape[-rank:]):
        return reductions.reduce(context, x, "mean", range(x.ndim)[-rank:], keepdims=True)
    spans = _adaptive(x, context.shape[-rank:])
    total = _pooled(context, x, spans, te.sum, lambda value, *_: value)

    def body(i: Indices) -> Any:
        ranges = [ends(o) for o, (_, ends, _) in zip(i[-rank:], spans)]
        return total[i] / as_number(math.prod(b - a for a, b in ranges), x.dtype)

    return stage(total.shape, body, "pool")


_RESIZES = (
    f"{_ranks('upsample_nearest#d', '_upsample_nearest_exact#d')} upsample_linear1d "
    "upsample_bilinear2d upsample_trilinear3d upsample_bicubic2d _upsample_bilinear2d_aa "
    "_upsample_bicubic2d_aa"
)


@converts(_RESIZES)
def upsample(context: AtenContext, x: Tensor, size: Any, *given: Any) -> Tensor:
    """PyTorch's own kernel says which elements to take, and by what weights.

    Its rounding decides which is the nearest, and has special cases that depend on the sizes.
    """
    rank = x.ndim - 2
    flags, scales, old, new = given[:-rank], given[-rank:], x.shape[2:], context.shape[2:]
    dtype = torch.float64 if x.dtype == "float64" else torch.float32
    if any(isinstance(each, Expr) for each in (*old, *new)):
        if "nearest" not in context.operator or any(e is None or e % 1 for e in scales):
            raise Unsupported("a symbolic size, unless its elements are only repeated")
        for axis, scale in enumerate(scales, 2):
            x = resize.repeat_each(x, axis, int(scale))
    elif "nearest" in context.operator:
        grids = torch.meshgrid(*[torch.arange(n, dtype=dtype) for n in old], indexing="ij")
        for axis, grid in enumerate(grids):
            picks = context.op(grid[None, None].contiguous(), new, *scales)[0, 0].long().numpy()
            picks = picks[tuple(replaced([0] * rank, axis, slice(None)))].copy()
            x = indexing.gather(context, x, context.constant(picks), axis + 2, from_end=False)
    elif compute_type(context.dtype) not in ("float32", "float64") or max(old) > _LONGEST_PROBED:
        raise Unsupported(f"integers, or a side of over {_LONGEST_PROBED} elements")
    else:
        x = context.wide(x)
        for axis in reversed(range(rank)):
            # One channel for each input: its weights, and by NaN the outputs that read it at all.
            # The other sides are 2, since the kernel that antialiases is wrong at a width of 1.
            n, twos = old[axis], [2] * rank
            probe = torch.cat([torch.eye(n, dtype=dtype), torch.full([n], math.nan).diag()])
            probe = probe.view(1, 2 * n, *replaced([1] * rank, axis, n))
            probe = probe.expand(1, 2 * n, *replaced(twos, axis, n)).contiguous()
            own = replaced([None] * rank, axis, scales[axis])
            found = context.op(probe, replaced(twos, axis, new[axis]), *flags, *own)[0]
            weights, marks = (
                found.movedim(axis + 1, 1).reshape(2, n, new[axis], -1)[..., 0].mT.numpy()
            )
            x = _weighted(context, x, axis + 2, weights, np.isnan(marks))
    return x


def _weighted(
    context: AtenContext, x: Tensor, axis: int, weights: np.ndarray, read: np.ndarray
) -> Tensor:
    """Along `axis`, the product with a matrix of which only a band is `read`."""
    order = np.argsort(~read, 1, kind="stable")[:, : read.sum(1).max()]
    places, shares = map(context.constant, (order, np.take_along_axis(weights, order, 1)))
    counts, k = context.constant(read.sum(1)), te.reduce_axis(order.shape[1], "k")

    def body(i: Indices) -> Any:
        term = x[replaced(i, axis, places[i[axis], k])] * shares[i[axis], k]
        return te.sum(term, k, where=k < counts[i[axis]])

    return stage(replaced(x.shape, axis, len(weights)), body, "resize")


@converts(" ".join(f"{name}.vec" for name in _RESIZES.split()))
def upsample_by_list(context: AtenContext, x: Tensor, size: Any, *given: Any) -> Tensor:
    context.op = context.op.overloadpacket.default
    return upsample(context, x, size, *given[:-1], *(given[-1] or [None] * (x.ndim - 2)))
