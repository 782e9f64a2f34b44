"""Softmax and normalisations. A `scale` or a `bias` that is None is left out."""

from __future__ import annotations

from collections.abc import Sequence

from metaschedule import te
from metaschedule.compiler.ir.dtypes import DTYPES
from metaschedule.compiler.ir.expr import Expr, Tensor
from metaschedule.models.stages.context import Context, in_float32
from metaschedule.models.stages.movement import reshaped
from metaschedule.models.stages.reductions import kept, log_of_exponentials, mean, square
from metaschedule.ops import stages


@in_float32
def softmax(context: Context, x: Tensor, axes: Sequence[int]) -> Tensor:
    return stages.softmax(x, axes)


@in_float32
def log_softmax(context: Context, x: Tensor, axes: Sequence[int]) -> Tensor:
    peak = kept(x, stages.reduce(te.max, x.shape, axes, x.__getitem__, "peak"), axes)
    gap = context.map(Expr.__sub__, x, peak)
    return context.map(Expr.__sub__, gap, kept(x, log_of_exponentials(context, gap, axes), axes))


def per_channel(values: Tensor, rank: int) -> Tensor:
    """A vector in the shape that broadcasts along the channels of an image."""
    return reshaped(values, [*values.shape, *[1] * (rank - 2)])


def affine(context: Context, x: Tensor, scale: Tensor | None, bias: Tensor | None) -> Tensor:
    y = x if scale is None else context.map(Expr.__mul__, x, scale)
    return y if bias is None else context.map(Expr.__add__, y, bias)


def channel_affine(
    context: Context, x: Tensor, scale: Tensor | None, bias: Tensor | None
) -> Tensor:
    return affine(
        context, x, *[None if e is None else per_channel(e, x.ndim) for e in (scale, bias)]
    )


@in_float32
def batch_norm(
    context: Context, x: Tensor, scale: Tensor, bias: Tensor, average: Tensor, variance: Tensor,
    epsilon: float,
) -> Tensor:  # fmt: skip
    """By stored statistics."""
    factor = context.map(lambda s, v: s / te.sqrt(v + epsilon), scale, variance)
    operands = [per_channel(each, x.ndim) for each in (average, factor, bias)]
    y = context.map(lambda value, m, f, b: (value - m) * f + b, x, *operands)
    return context.cast(y, x.dtype)


def layer_norm(
    context: Context, x: Tensor, scale: Tensor | None, bias: Tensor | None, axes: Sequence[int],
    epsilon: float, dtype: str | None = None,
) -> list[Tensor]:  # fmt: skip
    """The result, the mean and the inverse standard deviation.

    The statistics are in `dtype`: by default that of `x`, and at least float32.
    """
    wide = context.cast(x, dtype or DTYPES[x.dtype].compute)
    average = kept(x, mean(context, wide, axes), axes)
    centred = context.map(Expr.__sub__, wide, average)
    inverse = inverse_root(context, centred, axes, epsilon)
    standard = context.cast(context.map(Expr.__mul__, centred, inverse), x.dtype)
    return [affine(context, standard, scale, bias), average, inverse]


def inverse_root(context: Context, x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    """`1 / sqrt(mean(x * x) + epsilon)`, with a dimension of 1 for each of `axes`."""
    squares = kept(x, mean(context, context.map(square, x), axes), axes)
    return context.map(lambda v: 1 / te.sqrt(v + epsilon), squares)


@in_float32
def group_norm(
    context: Context, x: Tensor, scale: Tensor | None, bias: Tensor | None, groups: int,
    epsilon: float, dtype: str | None = None, per_group: bool = False,
) -> Tensor:  # fmt: skip
    """`scale` and `bias` are for each channel, or `per_group`. `dtype` is as in `layer_norm`."""
    context.equal(x.shape[1] % groups, 0)
    split = reshaped(x, [x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]])
    split = context.cast(split, dtype or x.dtype)
    y = context.cast(stages.standardize(split, range(2, split.ndim), epsilon), x.dtype)
    if per_group:
        return reshaped(channel_affine(context, y, scale, bias), x.shape)
    return channel_affine(context, reshaped(y, x.shape), scale, bias)
