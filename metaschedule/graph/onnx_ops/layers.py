"""ONNX products, convolutions, pooling, reductions and normalisations."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from metaschedule import te
from metaschedule.graph.onnx_ops.context import Context, Unsupported, at, converts, settled, volume
from metaschedule.graph.onnx_ops.movement import reshaped, transposed
from metaschedule.ir.expr import Expr, Tensor
from metaschedule.ir.nodes import is_float
from metaschedule.ops import stages
from metaschedule.ops.stages import Indices, Window, same, stage


@converts("MatMul")
def matmul(context: Context, a: Tensor, b: Tensor) -> Tensor:
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.ndim > 1 else ()
    batch = context.broadcast(a.shape[:-2], b.shape[:-2])
    k = te.reduce_axis(context.equal(a.shape[-1], b.shape[-min(b.ndim, 2)]), "k")

    def body(index: Indices) -> Any:
        outer, middle = len(batch), len(batch) + len(rows)
        return te.sum(at(a, (*index[:middle], k)) * at(b, (*index[:outer], k, *index[middle:])), k)

    return stage([*batch, *rows, *columns], body, "matmul")


def _scaled(context: Context, x: Tensor, factor: Any) -> Tensor:
    return x if factor == 1 else context.map(lambda value: (value * factor).astype(x.dtype), x)


@converts("Gemm")
def gemm(
    context: Context, a: Tensor, b: Tensor, c: Tensor | None = None, *,
    alpha: float = 1.0, beta: float = 1.0, transA: int = 0, transB: int = 0,
) -> Tensor:  # fmt: skip
    a, b = (transposed(x, (1, 0)) if flip else x for x, flip in ((a, transA), (b, transB)))
    y = _scaled(context, matmul(context, a, b), alpha)
    return y if c is None or not beta else context.map(Expr.__add__, y, _scaled(context, c, beta))


def _channels_last(x: Tensor) -> Tensor:
    return transposed(x, [0, *range(2, x.ndim), 1])


def _channels_first(x: Tensor) -> Tensor:
    return transposed(x, [0, x.ndim - 1, *range(1, x.ndim - 1)])


def _per_channel(values: Tensor, rank: int) -> Tensor:
    return reshaped(values, [*values.shape, *[1] * (rank - 2)])


def _windows(
    x: Tensor, kernel: Sequence[Any], auto_pad: str = "NOTSET", dilations: Any = None,
    pads: Any = None, strides: Any = None,
) -> list[Window]:  # fmt: skip
    rank = x.ndim - 2
    pads, ones = pads or [0] * 2 * rank, [1] * rank
    fields = kernel, strides or ones, pads[:rank], pads[rank:], dilations or ones
    windows = [Window(*each) for each in zip(*fields, strict=True)]
    if len(windows) != rank or any(w.stride < 1 or w.dilation < 1 for w in windows):
        raise Unsupported(f"invalid, since the kernel {kernel} does not fit the shape {x.shape}")
    if auto_pad in ("NOTSET", "VALID"):
        return windows
    totals = [
        settled(te.max((n - 1) // w.stride * w.stride + w.reach - n, 0))
        for w, n in zip(windows, x.shape[2:])
    ]
    return [_shared_out(w, total, auto_pad == "SAME_UPPER") for w, total in zip(windows, totals)]


def _shared_out(window: Window, total: Any, more_after: bool) -> Window:
    less, more = settled(total // 2), settled(total - total // 2)
    before, after = (less, more) if more_after else (more, less)
    return window._replace(before=before, after=after)


def _finish(context: Context, y: Tensor, bias: Tensor | None) -> Tensor:
    for extent in y.shape[1:-1]:
        context.require(extent - 1, "the image must not be smaller than the kernel")
    return _channels_first(y if bias is None else context.map(Expr.__add__, y, bias))


@converts("Conv")
def conv(
    context: Context, x: Tensor, w: Tensor, bias: Tensor | None = None, *,
    group: int = 1, kernel_shape: Any = None, **placement: Any,
) -> Tensor:  # fmt: skip
    context.equal(x.shape[1], w.shape[1] * group)
    context.equal(w.shape[0] % group, 0)
    windows = _windows(x, w.shape[2:], **placement)
    kernel = transposed(w, [*range(2, w.ndim), 1, 0])
    return _finish(context, stages.convolution(_channels_last(x), kernel, windows, group), bias)


@converts("ConvTranspose")
def conv_transpose(
    context: Context, x: Tensor, w: Tensor, bias: Tensor | None = None, *,
    group: int = 1, kernel_shape: Any = None, output_padding: Any = None, output_shape: Any = None,
    auto_pad: str = "NOTSET", **placement: Any,
) -> Tensor:  # fmt: skip
    context.equal(x.shape[1], w.shape[0])
    windows, extents = _windows(x, w.shape[2:], **placement), x.shape[2:]
    extra = output_padding or [0] * len(windows)
    if output_shape is None and auto_pad.startswith("SAME"):
        output_shape = [n * each.stride for n, each in zip(extents, windows)]
    if output_shape is not None:
        sizes = output_shape[-len(windows) :]
        for p, (each, n) in enumerate(zip(windows, extents)):
            total = settled(each._replace(before=0, after=-extra[p]).spread(n) - sizes[p])
            if not isinstance(total, int):
                raise Unsupported("output_shape with a symbolic size")
            shared = _shared_out(each, max(total, 0), auto_pad == "SAME_UPPER")
            windows[p] = shared._replace(after=shared.after + min(total, 0))
    windows = [each._replace(after=each.after - more) for each, more in zip(windows, extra)]
    inputs, outputs = w.shape[0] // group, w.shape[1]

    def arranged(i: Indices) -> Expr:
        own = (i[-1] // outputs, i[-1] % outputs) if group > 1 else (0, i[-1])
        return w[own[0] * inputs + i[-2], own[1], *i[:-2]]

    kernel = stage([*w.shape[2:], inputs, outputs * group], arranged, "kernel")
    y = stages.transposed_convolution(_channels_last(x), kernel, windows, group)
    return _finish(context, y, bias)


@converts("MaxPool", "AveragePool")
def pool(
    context: Context, x: Tensor, *, kernel_shape: Any, ceil_mode: int = 0,
    count_include_pad: int = 0, storage_order: int = 0, **placement: Any,
) -> Tensor:  # fmt: skip
    windows = _windows(x, kernel_shape, **placement)
    counted = [(w.before, w.after) for w in windows] if count_include_pad else None
    if ceil_mode and placement.get("auto_pad", "NOTSET") == "NOTSET":
        for p, (w, n) in enumerate(zip(windows, x.shape[2:])):
            # One more window if it is cut short, unless it would start in the padding.
            most = (n + w.before + w.after - w.reach + w.stride - 1) // w.stride
            last = te.min(most, (n + w.before - 1) // w.stride)
            windows[p] = w._replace(after=settled(last * w.stride + w.reach - n - w.before))
    if context.operator == "MaxPool":
        return _finish(context, stages.max_pool(_channels_last(x), windows), None)
    return _finish(context, stages.average_pool(_channels_last(x), windows, counted), None)


def _kept(x: Tensor, y: Tensor, axes: Sequence[int]) -> Tensor:
    return reshaped(y, [1 if p in axes else extent for p, extent in enumerate(x.shape)])


def _mean(context: Context, x: Tensor, axes: Sequence[int]) -> Tensor:
    count = stages.as_number(volume([x.shape[axis] for axis in axes]), x.dtype)
    if not is_float(x.dtype):
        raise Unsupported("a mean of integers")
    return context.map(lambda total: total / count, _total(x, axes))


def _total(x: Tensor, axes: Sequence[int]) -> Tensor:
    return stages.reduce(te.sum, x.shape, axes, x.__getitem__, "sum")


@converts(*[f"Reduce{name}" for name in ("L1", "L2", "Max", "Mean", "Min", "Sum", "SumSquare")])
def reduce(
    context: Context, x: Tensor, which: Any = None, *, axes: Any = None, keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Tensor:  # fmt: skip
    name = context.operator.removeprefix("Reduce")
    axes = sorted(context.axes(axes if which is None else which, x.ndim))
    axes = axes if axes or noop_with_empty_axes else list(range(x.ndim))
    if name in ("Max", "Min"):
        y = stages.reduce(getattr(te, name.lower()), x.shape, axes, x.__getitem__, name)
    elif name in ("Mean", "Sum"):
        y = _mean(context, x, axes) if name == "Mean" else _total(x, axes)
    else:
        y = _total(context.map(lambda v: te.abs(v) if name == "L1" else v * v, x), axes)
        y = context.map(lambda v: te.sqrt(v).astype(x.dtype), y) if name == "L2" else y
    return _kept(x, y, axes) if keepdims else y


@converts("GlobalAveragePool", "GlobalMaxPool")
def global_pool(context: Context, x: Tensor) -> Tensor:
    axes = range(2, x.ndim)
    if context.operator == "GlobalMaxPool":
        return _kept(x, stages.reduce(te.max, x.shape, axes, x.__getitem__, "pool"), axes)
    return _kept(x, _mean(context, x, axes), axes)


@converts("CumSum")
def cumulative_sum(
    context: Context, x: Tensor, which: Tensor, *, exclusive: int = 0, reverse: int = 0
) -> Tensor:
    """Quadratic in the length, which suits the position numbers that it is mostly used for."""
    (axis,) = context.axes(which, x.ndim)
    k = te.reduce_axis(x.shape[axis], "k")

    def body(i: Indices) -> Any:
        behind = k - i[axis] if reverse else i[axis] - k
        return te.sum(te.if_then_else(behind >= exclusive, x[*i[:axis], k, *i[axis + 1 :]], 0), k)

    return stage(x.shape, body, "cumsum")


@converts("Softmax", "LogSoftmax")
def softmax(context: Context, x: Tensor, *, axis: int | None = None) -> Tensor:
    """Before opset 13, all the dimensions from `axis` on are one row."""
    old = context.opset < 13
    first = context.axis((1 if old else -1) if axis is None else axis, x.ndim)
    axes = range(first, x.ndim if old else first + 1)
    return stages.softmax(x, axes, log=context.operator == "LogSoftmax")


def _affine(context: Context, x: Tensor, scale: Tensor, bias: Tensor | None) -> Tensor:
    y = context.map(Expr.__mul__, x, scale)
    return y if bias is None else context.map(Expr.__add__, y, bias)


@converts("BatchNormalization")
def batch_norm(
    context: Context, x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, *,
    epsilon: float = 1e-5, momentum: float = 0.9, training_mode: int = 0, spatial: int = 1,
) -> Tensor:  # fmt: skip
    if training_mode or not spatial or context.outputs > 1:
        raise Unsupported("training mode, or statistics for each position")
    factor = context.map(lambda s, v: s / te.sqrt(v + epsilon), scale, variance)
    operands = [_per_channel(each, x.ndim) for each in (mean, factor, bias)]
    return context.map(lambda value, m, f, b: (value - m) * f + b, x, *operands)


@converts("LayerNormalization")
def layer_norm(
    context: Context, x: Tensor, scale: Tensor, bias: Tensor | None = None, *,
    axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1,
) -> list[Tensor]:  # fmt: skip
    axes = range(context.axis(axis, x.ndim), x.ndim)
    mean = _kept(x, _mean(context, x, axes), axes)
    centred = context.map(Expr.__sub__, x, mean)
    inverse = _inverse_root(context, centred, axes, epsilon)
    standard = context.map(Expr.__mul__, centred, inverse)
    return [_affine(context, standard, scale, bias), mean, inverse]


def _inverse_root(context: Context, x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    squares = _kept(x, _mean(context, context.map(lambda v: v * v, x), axes), axes)
    return context.map(lambda v: 1 / te.sqrt(v + epsilon), squares)


@converts("RMSNormalization")
def rms_norm(
    context: Context, x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:  # fmt: skip
    inverse = _inverse_root(context, x, range(context.axis(axis, x.ndim), x.ndim), epsilon)
    return _affine(context, context.map(Expr.__mul__, x, inverse), scale, None)


@converts("InstanceNormalization")
def instance_norm(
    context: Context, x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5
) -> Tensor:
    standard = stages.standardize(x, range(2, x.ndim), epsilon)
    return _affine(context, standard, _per_channel(scale, x.ndim), _per_channel(bias, x.ndim))


@converts("LRN")
def local_response_norm(
    context: Context, x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75,
    bias: float = 1.0,
) -> Tensor:  # fmt: skip
    padded = stages.pad(x, [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (x.ndim - 2)])
    k = te.reduce_axis(size, "k")

    def body(i: Indices) -> Any:
        value = padded[i[0], i[1] + k, *i[2:]]
        return te.sum(value * value, k)

    squares = stage(x.shape, body, "squares")
    return context.map(lambda v, s: v * te.exp(-beta * te.log(bias + alpha / size * s)), x, squares)


@converts("Attention")
def attention(
    context: Context, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None, *,
    is_causal: int = 0, q_num_heads: int = 0, kv_num_heads: int = 0, scale: float | None = None,
) -> Tensor:  # fmt: skip
    """Without a cache of earlier keys and values. A row that is all masked gives zeros."""
    flat = q.ndim == 3
    if flat:
        q, k, v = (
            transposed(reshaped(x, [*x.shape[:2], heads, x.shape[2] // heads]), (0, 2, 1, 3))
            for x, heads in ((q, q_num_heads), (k, kv_num_heads), (v, kv_num_heads))
        )

    def repeated(x: Tensor) -> Tensor:
        count = settled(q.shape[1] // x.shape[1])
        shape = [x.shape[0], q.shape[1], *x.shape[2:]]
        return x if same(count, 1) else stage(shape, lambda i: x[i[0], i[1] // count, *i[2:]], "kv")

    scores = matmul(context, q, transposed(repeated(k), (0, 1, 3, 2)))
    factor = scale or 1 / math.sqrt(context.numbers(q.shape[-1:])[0])
    shape = scores.shape if mask is None else context.broadcast(scores.shape, mask.shape)
    if mask is not None:
        context.equal(mask.shape[-1], scores.shape[-1])

    def masked(i: Indices) -> Any:
        value, seen = at(scores, i) * factor, [i[3] <= i[2]] if is_causal else []
        if mask is not None and is_float(mask.dtype):
            value = value + at(mask, i)
        elif mask is not None:
            seen.append(at(mask, i) != 0)
        return te.if_then_else(te.all(*seen), value, te.min_value(q.dtype))

    logits = stage(shape, masked, "masked")
    shares = stages.softmax(logits, [3])
    if mask is not None:
        peak = _kept(logits, stages.reduce(te.max, shape, [3], logits.__getitem__, "peak"), [3])
        shares = context.map(lambda p, top: te.if_then_else(top == -math.inf, 0, p), shares, peak)
    y = matmul(context, shares, repeated(v))
    if flat:
        y = reshaped(transposed(y, (0, 2, 1, 3)), [y.shape[0], y.shape[2], y.shape[1] * y.shape[3]])
    return y
