"""ONNX products, convolutions, pooling and attention."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from metaschedule import te
from metaschedule.compiler.ir.expr import Expr, Tensor
from metaschedule.compiler.ir.nodes import is_float
from metaschedule.models.onnx.operators.context import (
    Context,
    Unsupported,
    at,
    converts,
    dtype_of,
    in_float32,
    settled,
)
from metaschedule.models.onnx.operators.movement import reshaped, transposed
from metaschedule.models.onnx.operators.reductions import kept
from metaschedule.ops import stages
from metaschedule.ops.stages import Indices, Window, same, stage


@converts("MatMul")
def matmul(context: Context, a: Tensor, b: Tensor) -> Tensor:
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.ndim > 1 else ()
    batch = context.broadcast(a.shape[:-2], b.shape[:-2])
    k = te.reduce_axis(context.equal(a.shape[-1], b.shape[-min(b.ndim, 2)]), "k")

    def body(index: Indices) -> Any:
        outer, middle = len(batch), len(batch) + len(rows)
        left, right = at(a, (*index[:middle], k)), at(b, (*index[:outer], k, *index[middle:]))
        return te.sum(stages.product(left, right), k)

    return stage([*batch, *rows, *columns], body, "matmul")


@converts("Einsum")
def einsum(context: Context, *operands: Tensor, equation: str) -> Tensor:
    return context.cast(te.einsum(equation, *operands), operands[0].dtype)


def _scaled(context: Context, x: Tensor, factor: float) -> Tensor:
    """Integers stay exact under a whole factor, and become float64 under another."""
    if not is_float(x.dtype) and factor % 1 == 0:
        factor = int(factor)
    elif not is_float(x.dtype):
        x = context.cast(x, "float64")
    return x if factor == 1 else context.map(lambda value: value * factor, x)


@converts("Gemm")
@in_float32
def gemm(
    context: Context, a: Tensor, b: Tensor, c: Tensor | None = None, *,
    alpha: float = 1.0, beta: float = 1.0, transA: int = 0, transB: int = 0,
) -> Tensor:  # fmt: skip
    a, b = (transposed(x, (1, 0)) if flip else x for x, flip in ((a, transA), (b, transB)))
    y = _scaled(context, matmul(context, a, b), alpha)
    if c is not None and beta:
        y = context.map(Expr.__add__, y, _scaled(context, c, beta))
    return context.cast(y, a.dtype)


def _channels_last(x: Tensor) -> Tensor:
    return transposed(x, [0, *range(2, x.ndim), 1])


def _channels_first(x: Tensor) -> Tensor:
    return transposed(x, [0, x.ndim - 1, *range(1, x.ndim - 1)])


def _windows(
    x: Tensor, kernel: Sequence[Any], auto_pad: str = "NOTSET", dilations: Any = None,
    pads: Any = None, strides: Any = None,
) -> list[Window]:  # fmt: skip
    rank = x.ndim - 2
    if auto_pad not in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
        raise Unsupported(f"auto_pad {auto_pad!r}")
    pads, ones = pads if pads and auto_pad != "VALID" else [0] * 2 * rank, [1] * rank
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
    unless_same = "NOTSET" if auto_pad in ("SAME_UPPER", "SAME_LOWER") else auto_pad
    windows, extents = _windows(x, w.shape[2:], unless_same, **placement), x.shape[2:]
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
@in_float32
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


@converts("Attention")
@in_float32
def attention(
    context: Context, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None, *,
    is_causal: int = 0, q_num_heads: int = 0, kv_num_heads: int = 0, scale: float | None = None,
    softmax_precision: int = 0, softcap: float = 0.0, left_window_size: int = -1,
    right_window_size: int = -1, qk_matmul_output_mode: int = 0,
) -> Tensor:  # fmt: skip
    """A row that is all masked gives zeros.

    With a cache, a window, a cap or further outputs, ONNX's function is expanded in its place.
    """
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
    factor = 1 / math.sqrt(context.numbers(q.shape[-1:])[0]) if scale is None else scale
    shape = scores.shape if mask is None else context.broadcast(scores.shape, mask.shape)
    if mask is not None:
        context.equal(mask.shape[-1], scores.shape[-1])

    def masked(i: Indices) -> Any:
        value, seen = at(scores, i) * factor, [i[3] <= i[2]] if is_causal else []
        if mask is not None and mask.dtype != "uint8":  # which stands for bool
            value = value + at(mask, i).astype(q.dtype)
        elif mask is not None:
            seen.append(at(mask, i) != 0)
        return te.if_then_else(te.all(*seen), value, te.min_value(q.dtype))

    logits = stage(shape, masked, "masked")
    logits = context.cast(logits, dtype_of(softmax_precision) if softmax_precision else q.dtype)
    shares = stages.softmax(logits, [3])
    if mask is not None:
        peak = kept(logits, stages.reduce(te.max, shape, [3], logits.__getitem__, "peak"), [3])
        shares = context.map(lambda p, top: te.if_then_else(top == -math.inf, 0, p), shares, peak)
    y = context.cast(matmul(context, context.cast(shares, q.dtype), repeated(v)), q.dtype)
    if flat:
        y = reshaped(transposed(y, (0, 2, 1, 3)), [y.shape[0], y.shape[2], y.shape[1] * y.shape[3]])
    return y
