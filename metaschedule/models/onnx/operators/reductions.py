"""ONNX reductions and normalisations."""

from __future__ import annotations

from typing import Any

from metaschedule import te
from metaschedule.compiler.ir.expr import Expr, Tensor
from metaschedule.compiler.ir.nodes import is_float
from metaschedule.models.onnx.operators.context import OnnxContext, converts, dtype_of, single
from metaschedule.models.stages import normalizations, reductions
from metaschedule.models.stages.context import Context, Unsupported, in_float32
from metaschedule.ops import stages
from metaschedule.ops.stages import Indices, same, stage

_EPSILON, _LRN_ALPHA, _MVN_EPSILON = single(1e-5), single(1e-4), single(1e-9)
_KINDS = "L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"


@converts(*[f"Reduce{kind}" for kind in _KINDS])
def reduce(
    context: Context, x: Tensor, axes: Any = None, *, keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Tensor:  # fmt: skip
    axes = context.axes(axes, x.ndim)
    axes = axes if axes or noop_with_empty_axes else range(x.ndim)
    kind = context.operator.removeprefix("Reduce").lower()
    return reductions.reduce(context, x, kind, axes, bool(keepdims))


@converts("GlobalAveragePool", "GlobalMaxPool")
def global_pool(context: Context, x: Tensor) -> Tensor:
    kind = "max" if context.operator == "GlobalMaxPool" else "mean"
    return reductions.reduce(context, x, kind, range(2, x.ndim), keepdims=True)


@converts("CumSum")
def cumulative_sum(
    context: Context, x: Tensor, which: Tensor, *, exclusive: int = 0, reverse: int = 0
) -> Tensor:
    (axis,) = context.axes(which, x.ndim)
    return reductions.cumulative_sum(x, axis, bool(exclusive), bool(reverse))


@converts("ArgMax", "ArgMin")
def arg_extreme(
    context: Context, x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Tensor:
    axis = context.axis(axis, x.ndim)
    y = reductions.arg_extreme(x, axis, context.operator == "ArgMax", bool(select_last_index))
    return reductions.kept(x, y, [axis]) if keepdims else y


@converts("TopK")
def top_k(
    context: Context, x: Tensor, k: Any, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> list[Tensor]:
    (wanted,) = context.values(k) if isinstance(k, Tensor) else [k]
    return reductions.top_k(context, x, wanted, context.axis(axis, x.ndim), bool(largest))


@converts("Softmax", "LogSoftmax")
def softmax(context: OnnxContext, x: Tensor, *, axis: int | None = None) -> Tensor:
    """Before opset 13, all the dimensions from `axis` on are one row."""
    old = context.opset < 13
    first = context.axis((1 if old else -1) if axis is None else axis, x.ndim)
    axes = range(first, x.ndim if old else first + 1)
    if context.operator == "Softmax":
        return normalizations.softmax(context, x, axes)
    return normalizations.log_softmax(context, x, axes)


@converts("BatchNormalization")
def batch_norm(
    context: OnnxContext, x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, *,
    epsilon: float = _EPSILON, momentum: float = 0.9, training_mode: int = 0, spatial: int = 1,
) -> Tensor:  # fmt: skip
    if training_mode or not spatial or any(context.outputs[1:]):
        raise Unsupported("training mode, or statistics for each position")
    return normalizations.batch_norm(context, x, scale, bias, mean, variance, epsilon)


def _stash_dtype(code: int, x: Tensor) -> str:
    """The type in which `x` is standardised. Runtimes do not narrow float64 for the default."""
    if not is_float(dtype := dtype_of(code)):
        raise Unsupported(f"the stash_type {dtype}")
    return "float64" if x.dtype == "float64" else dtype


@converts("LayerNormalization")
def layer_norm(
    context: Context, x: Tensor, scale: Tensor, bias: Tensor | None = None, *,
    axis: int = -1, epsilon: float = _EPSILON, stash_type: int = 1,
) -> list[Tensor]:  # fmt: skip
    axes, dtype = range(context.axis(axis, x.ndim), x.ndim), _stash_dtype(stash_type, x)
    y, *statistics = normalizations.layer_norm(context, x, scale, bias, axes, epsilon, dtype)
    return [y, *[context.cast(each, dtype_of(stash_type)) for each in statistics]]


@converts("RMSNormalization")
def rms_norm(
    context: Context, x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = _EPSILON,
    stash_type: int = 1,
) -> Tensor:  # fmt: skip
    """The result has the type of `scale`."""
    axes = range(context.axis(axis, x.ndim), x.ndim)
    wide = context.cast(x, _stash_dtype(stash_type, x))
    y = context.map(Expr.__mul__, wide, normalizations.inverse_root(context, wide, axes, epsilon))
    return context.map(Expr.__mul__, context.cast(y, scale.dtype), scale)


@converts("InstanceNormalization")
@in_float32
def instance_norm(
    context: Context, x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = _EPSILON
) -> Tensor:
    standard = stages.standardize(x, range(2, x.ndim), epsilon)
    return normalizations.channel_affine(context, standard, scale, bias)


@converts("GroupNormalization")
def group_norm(
    context: OnnxContext, x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int,
    epsilon: float = _EPSILON, stash_type: int = 1,
) -> Tensor:  # fmt: skip
    """Before opset 21 there is no `stash_type`, and each group has one scale and one bias."""
    dtype = None if context.opset < 21 else _stash_dtype(stash_type, x)
    per_group = context.opset < 21 and not same(scale.shape[0], x.shape[1])
    return normalizations.group_norm(context, x, scale, bias, num_groups, epsilon, dtype, per_group)


@converts("MeanVarianceNormalization")
@in_float32
def mean_variance_norm(
    context: Context, x: Tensor, *, axes: Any = (0, 2, 3), epsilon: float = _MVN_EPSILON
) -> Tensor:
    """Unlike in the other norms, `epsilon` is added to the standard deviation."""
    axes = context.axes(axes, x.ndim)
    mean = reductions.reduce(context, x, "mean", axes, keepdims=True)
    centred = context.map(Expr.__sub__, x, mean)
    squares = context.map(reductions.square, centred)
    variance = reductions.reduce(context, squares, "mean", axes, keepdims=True)
    return context.map(lambda value, v: value / (te.sqrt(v) + epsilon), centred, variance)


@converts("LRN")
@in_float32
def local_response_norm(
    context: Context, x: Tensor, *, size: int, alpha: float = _LRN_ALPHA, beta: float = 0.75,
    bias: float = 1.0,
) -> Tensor:  # fmt: skip
    padded = stages.pad(x, [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (x.ndim - 2)])
    k = te.reduce_axis(size, "k")

    def body(i: Indices) -> Any:
        return te.sum(reductions.square(padded[i[0], i[1] + k, *i[2:]]), k)

    squares = stage(x.shape, body, "squares")
    return context.map(lambda v, s: v * te.exp(-beta * te.log(bias + alpha / size * s)), x, squares)
