"""ONNX reductions and normalisations."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from metaschedule import te
from metaschedule.compiler.ir.expr import Expr, Tensor
from metaschedule.compiler.ir.nodes import is_float
from metaschedule.models.onnx.operators import accurate
from metaschedule.models.onnx.operators.context import (
    Context,
    Unsupported,
    at,
    converts,
    dtype_of,
    in_float32,
    single,
    volume,
)
from metaschedule.models.onnx.operators.movement import reshaped
from metaschedule.ops import stages
from metaschedule.ops.stages import Indices, same, stage

_LONGEST_QUADRATIC = 4096
_EPSILON, _LRN_ALPHA = single(1e-5), single(1e-4)


def per_channel(values: Tensor, rank: int) -> Tensor:
    return reshaped(values, [*values.shape, *[1] * (rank - 2)])


def kept(x: Tensor, y: Tensor, axes: Sequence[int]) -> Tensor:
    return reshaped(y, [1 if p in axes else extent for p, extent in enumerate(x.shape)])


def _mean(context: Context, x: Tensor, axes: Sequence[int]) -> Tensor:
    count = stages.as_number(volume([x.shape[axis] for axis in axes]), x.dtype)
    if not is_float(x.dtype):
        raise Unsupported("a mean of integers")
    return context.map(lambda total: total / count, _total(x, axes))


def _total(x: Tensor, axes: Sequence[int]) -> Tensor:
    return stages.reduce(te.sum, x.shape, axes, x.__getitem__, "sum")


PRODUCT = te.comm_reducer(Expr.__mul__, lambda dtype: te.const(1, dtype))
_REDUCERS: dict[str, Callable[..., Any]] = {"Max": te.max, "Min": te.min, "Prod": PRODUCT}


@converts(*[f"Reduce{name}" for name in ("L1", "L2", "Mean", "Sum", "SumSquare", *_REDUCERS)])
@in_float32
def reduce(
    context: Context, x: Tensor, which: Any = None, *, axes: Any = None, keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Tensor:  # fmt: skip
    name = context.operator.removeprefix("Reduce")
    axes = sorted(context.axes(axes if which is None else which, x.ndim))
    axes = axes if axes or noop_with_empty_axes else list(range(x.ndim))
    if name in _REDUCERS:
        y = stages.reduce(_REDUCERS[name], x.shape, axes, x.__getitem__, name)
    elif name in ("Mean", "Sum"):
        y = _mean(context, x, axes) if name == "Mean" else _total(x, axes)
    else:
        y = _total(context.map(lambda v: te.abs(v) if name == "L1" else v * v, x), axes)
    if name == "L2":
        wide = x.dtype if is_float(x.dtype) else "float64"
        y = context.map(lambda v: te.sqrt(v.astype(wide)).astype(x.dtype), y)
    return kept(x, y, axes) if keepdims else y


@converts("GlobalAveragePool", "GlobalMaxPool")
@in_float32
def global_pool(context: Context, x: Tensor) -> Tensor:
    axes = range(2, x.ndim)
    if context.operator == "GlobalMaxPool":
        return kept(x, stages.reduce(te.max, x.shape, axes, x.__getitem__, "pool"), axes)
    return kept(x, _mean(context, x, axes), axes)


@converts("CumSum")
def cumulative_sum(
    context: Context, x: Tensor, which: Tensor, *, exclusive: int = 0, reverse: int = 0
) -> Tensor:
    """Quadratic in the length, which suits position numbers, unless that is known to be long."""
    (axis,) = context.axes(which, x.ndim)
    if (
        isinstance(length := x.shape[axis], int)
        and length > _LONGEST_QUADRATIC
        and not (exclusive or reverse)
    ):
        return te.cumsum(x, axis)
    k = te.reduce_axis(x.shape[axis], "k")

    def body(i: Indices) -> Any:
        behind = k - i[axis] if reverse else i[axis] - k
        return te.sum(te.if_then_else(behind >= exclusive, x[*i[:axis], k, *i[axis + 1 :]], 0), k)

    return stage(x.shape, body, "cumsum")


@converts("Softmax", "LogSoftmax")
@in_float32
def softmax(context: Context, x: Tensor, *, axis: int | None = None) -> Tensor:
    """Before opset 13, all the dimensions from `axis` on are one row."""
    old = context.opset < 13
    first = context.axis((1 if old else -1) if axis is None else axis, x.ndim)
    axes = range(first, x.ndim if old else first + 1)
    return (
        stages.softmax(x, axes) if context.operator == "Softmax" else _log_softmax(context, x, axes)
    )


def _log_softmax(context: Context, x: Tensor, axes: Sequence[int]) -> Tensor:
    """The peaks' terms of 1 are counted apart, since they would round the small terms away."""
    peak = kept(x, stages.reduce(te.max, x.shape, axes, x.__getitem__, "peak"), axes)
    gap = context.map(Expr.__sub__, x, peak)
    ones = context.map(lambda v: (v == 0).astype(x.dtype), gap)
    small = context.map(lambda v: te.if_then_else(v == 0, 0, te.exp(v)), gap)
    offset = context.map(
        lambda count, rest: accurate.log1p(count - 1 + rest),
        _total(ones, axes),
        _total(small, axes),
    )
    return context.map(Expr.__sub__, gap, kept(x, offset, axes))


def _affine(context: Context, x: Tensor, scale: Tensor, bias: Tensor | None) -> Tensor:
    y = context.map(Expr.__mul__, x, scale)
    return y if bias is None else context.map(Expr.__add__, y, bias)


@converts("BatchNormalization")
@in_float32
def batch_norm(
    context: Context, x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, *,
    epsilon: float = _EPSILON, momentum: float = 0.9, training_mode: int = 0, spatial: int = 1,
) -> Tensor:  # fmt: skip
    if training_mode or not spatial or any(context.outputs[1:]):
        raise Unsupported("training mode, or statistics for each position")
    factor = context.map(lambda s, v: s / te.sqrt(v + epsilon), scale, variance)
    operands = [per_channel(each, x.ndim) for each in (mean, factor, bias)]
    y = context.map(lambda value, m, f, b: (value - m) * f + b, x, *operands)
    return context.cast(y, x.dtype)


@converts("LayerNormalization")
def layer_norm(
    context: Context, x: Tensor, scale: Tensor, bias: Tensor | None = None, *,
    axis: int = -1, epsilon: float = _EPSILON, stash_type: int = 1,
) -> list[Tensor]:  # fmt: skip
    axes = range(context.axis(axis, x.ndim), x.ndim)
    stashed = _stashed(context, x, stash_type)
    mean = kept(x, _mean(context, stashed, axes), axes)
    centred = context.map(Expr.__sub__, stashed, mean)
    inverse = _inverse_root(context, centred, axes, epsilon)
    standard = context.cast(context.map(Expr.__mul__, centred, inverse), x.dtype)
    return [_affine(context, standard, scale, bias), mean, inverse]


def _stashed(context: Context, x: Tensor, stash_type: int) -> Tensor:
    """`x` in the type in which it is standardised."""
    if not is_float(dtype := dtype_of(stash_type)):
        raise Unsupported(f"the stash_type {dtype}")
    return context.cast(x, dtype)


def _inverse_root(context: Context, x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    squares = kept(x, _mean(context, context.map(lambda v: v * v, x), axes), axes)
    return context.map(lambda v: 1 / te.sqrt(v + epsilon), squares)


@converts("RMSNormalization")
def rms_norm(
    context: Context, x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = _EPSILON,
    stash_type: int = 1,
) -> Tensor:  # fmt: skip
    x = _stashed(context, x, stash_type)
    inverse = _inverse_root(context, x, range(context.axis(axis, x.ndim), x.ndim), epsilon)
    standard = context.cast(context.map(Expr.__mul__, x, inverse), scale.dtype)
    return _affine(context, standard, scale, None)


@converts("InstanceNormalization")
@in_float32
def instance_norm(
    context: Context, x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = _EPSILON
) -> Tensor:
    standard = stages.standardize(x, range(2, x.ndim), epsilon)
    return _affine(context, standard, per_channel(scale, x.ndim), per_channel(bias, x.ndim))


@converts("LRN")
@in_float32
def local_response_norm(
    context: Context, x: Tensor, *, size: int, alpha: float = _LRN_ALPHA, beta: float = 0.75,
    bias: float = 1.0,
) -> Tensor:  # fmt: skip
    padded = stages.pad(x, [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (x.ndim - 2)])
    k = te.reduce_axis(size, "k")

    def body(i: Indices) -> Any:
        value = padded[i[0], i[1] + k, *i[2:]]
        return te.sum(value * value, k)

    squares = stage(x.shape, body, "squares")
    return context.map(lambda v, s: v * te.exp(-beta * te.log(bias + alpha / size * s)), x, squares)


@converts("ArgMax", "ArgMin")
def arg_extreme(
    context: Context, x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Tensor:
    axis = context.axis(axis, x.ndim)
    reducer = te.max if context.operator == "ArgMax" else te.min
    best = kept(x, stages.reduce(reducer, x.shape, [axis], x.__getitem__, "best"), [axis])
    choose, other = (te.max, 0) if select_last_index else (te.min, x.shape[axis])

    def place(i: Indices) -> Any:
        found = (x[i] == at(best, i)) | (x[i] != x[i])
        return te.if_then_else(found, i[axis], other).astype("int64")

    y = stages.reduce(choose, x.shape, [axis], place, "place")
    return kept(x, y, [axis]) if keepdims else y


@converts("GroupNormalization")
@in_float32
def group_norm(
    context: Context, x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int,
    epsilon: float = _EPSILON, stash_type: int = 1,
) -> Tensor:  # fmt: skip
    """Before opset 21 there is no `stash_type`, and each group has one scale and one bias."""
    context.equal(x.shape[1] % num_groups, 0)
    split = reshaped(x, [x.shape[0], num_groups, x.shape[1] // num_groups, *x.shape[2:]])
    split = split if context.opset < 21 else _stashed(context, split, stash_type)
    y = context.cast(stages.standardize(split, range(2, split.ndim), epsilon), x.dtype)
    per_group = context.opset < 21 and not same(scale.shape[0], x.shape[1])
    y = y if per_group else reshaped(y, x.shape)
    y = _affine(context, y, per_channel(scale, y.ndim), per_channel(bias, y.ndim))
    return reshaped(y, x.shape) if per_group else y
