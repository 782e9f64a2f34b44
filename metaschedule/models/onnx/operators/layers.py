"""ONNX products, convolutions, pooling and attention."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from metaschedule import te
from metaschedule.compiler.ir.expr import Expr, Tensor
from metaschedule.compiler.ir.nodes import is_float
from metaschedule.models.onnx.operators.context import converts, dtype_of
from metaschedule.models.stages import convolutions, products
from metaschedule.models.stages.attention import attention
from metaschedule.models.stages.context import Context, Unsupported, in_float32
from metaschedule.models.stages.movement import reshaped, transposed
from metaschedule.models.stages.sizes import settled
from metaschedule.ops.stages import Window

converts("MatMul")(products.matmul)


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
    """`alpha * a @ b + beta * c`. If `beta` is 0, `c` is not read."""
    a, b = (transposed(x, (1, 0)) if flip else x for x, flip in ((a, transA), (b, transB)))
    y = _scaled(context, products.matmul(context, a, b), alpha)
    if c is not None and beta:
        y = context.map(Expr.__add__, y, _scaled(context, c, beta))
    return context.cast(y, a.dtype)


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
    more_after = auto_pad == "SAME_UPPER"
    return [convolutions.same_padding(w, n, more_after) for w, n in zip(windows, x.shape[2:])]


@converts("Conv")
def conv(
    context: Context, x: Tensor, w: Tensor, bias: Tensor | None = None, *,
    group: int = 1, kernel_shape: Any = None, **placement: Any,
) -> Tensor:  # fmt: skip
    return convolutions.conv(context, x, w, bias, _windows(x, w.shape[2:], **placement), group)


@converts("ConvTranspose")
def conv_transpose(
    context: Context, x: Tensor, w: Tensor, bias: Tensor | None = None, *,
    group: int = 1, kernel_shape: Any = None, output_padding: Any = None, output_shape: Any = None,
    auto_pad: str = "NOTSET", **placement: Any,
) -> Tensor:  # fmt: skip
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
            shared = convolutions.with_padding(each, max(total, 0), auto_pad == "SAME_UPPER")
            windows[p] = shared._replace(after=shared.after + min(total, 0))
    windows = [each._replace(after=each.after - more) for each, more in zip(windows, extra)]
    return convolutions.conv_transpose(context, x, w, bias, windows, group)


@converts("MaxPool", "AveragePool")
def pool(
    context: Context, x: Tensor, *, kernel_shape: Any, ceil_mode: int = 0,
    count_include_pad: int = 0, storage_order: int = 0, **placement: Any,
) -> Tensor:  # fmt: skip
    windows = _windows(x, kernel_shape, **placement)
    ceil = bool(ceil_mode) and placement.get("auto_pad", "NOTSET") == "NOTSET"
    if context.operator == "MaxPool":
        return convolutions.max_pool(context, x, windows, ceil)
    return convolutions.average_pool(context, x, windows, ceil, bool(count_include_pad))


@converts("Attention")
@in_float32
def attention_(
    context: Context, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None, *,
    is_causal: int = 0, q_num_heads: int = 0, kv_num_heads: int = 0, scale: float | None = None,
    softmax_precision: int = 0, softcap: float = 0.0, left_window_size: int = -1,
    right_window_size: int = -1, qk_matmul_output_mode: int = 0,
) -> Tensor:  # fmt: skip
    """With a cache, a window, a cap or further outputs, ONNX's function is expanded instead."""
    flat = q.ndim == 3
    if flat:
        q, k, v = (
            transposed(reshaped(x, [*x.shape[:2], heads, x.shape[2] // heads]), (0, 2, 1, 3))
            for x, heads in ((q, q_num_heads), (k, kv_num_heads), (v, kv_num_heads))
        )
    if mask is not None:  # ONNX pads a shorter one, and does not broadcast it
        context.equal(mask.shape[-1], k.shape[2])
    precision = dtype_of(softmax_precision) if softmax_precision else None
    y = attention(context, q, k, v, mask, bool(is_causal), scale, precision)
    if flat:
        y = reshaped(transposed(y, (0, 2, 1, 3)), [y.shape[0], y.shape[2], y.shape[1] * y.shape[3]])
    return y
