"""ONNX operators on quantised tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from metaschedule import te
from metaschedule.compiler.ir.dtypes import INTEGERS, limits
from metaschedule.compiler.ir.expr import Expr, Tensor
from metaschedule.models.onnx.operators.context import converts, dtype_of
from metaschedule.models.onnx.operators.layers import conv
from metaschedule.models.stages.context import Context, Unsupported, scalar
from metaschedule.models.stages.movement import replaced, reshaped
from metaschedule.models.stages.products import matmul
from metaschedule.ops import stages
from metaschedule.ops.quantized import quantized_product
from metaschedule.ops.stages import Indices, same, stage


def _parameter(
    context: Context, x: Tensor, values: Tensor | None, axis: int, block: int
) -> Callable[[Indices], Any]:
    """A scale or a zero point for each element: one in all, for each slice, or each block."""
    if values is None or all(same(extent, 1) for extent in values.shape):
        return lambda _: scalar(values, 0)
    axis = context.axis(axis, x.ndim)
    extent = x.shape[axis]
    wanted = replaced(x.shape, axis, (extent + block - 1) // block) if block else [extent]
    for pair in zip(values.shape, wanted, strict=True):
        context.equal(*pair)
    return lambda i: values[replaced(i, axis, i[axis] // block) if block else i[axis]]


@converts("QuantizeLinear")
def quantize(
    context: Context, x: Tensor, scale: Tensor, zero: Tensor | None = None, *, axis: int = 1,
    block_size: int = 0, output_dtype: int = 0, saturate: int = 1, precision: int = 0,
) -> Tensor:  # fmt: skip
    """`saturate` applies only to 8-bit floats, which are refused."""
    dtype = dtype_of(output_dtype) if output_dtype else "uint8" if zero is None else zero.dtype
    if dtype not in INTEGERS:
        raise Unsupported(f"type {dtype}")
    step, offset = (_parameter(context, x, each, axis, block_size) for each in (scale, zero))
    (low, high), divided = limits(dtype), dtype_of(precision) if precision else scale.dtype

    def body(i: Indices) -> Expr:
        ratio = (x[i].astype(divided) / step(i).astype(divided)).astype(divided)
        steps = te.round(ratio.astype("float32")) + offset(i)
        return te.min(te.max(steps, low), high).astype(dtype)  # type: ignore[no-any-return]

    return stage(x.shape, body, "quantize")


@converts("DequantizeLinear")
def dequantize(
    context: Context, x: Tensor, scale: Tensor, zero: Tensor | None = None, *, axis: int = 1,
    block_size: int = 0, output_dtype: int = 0,
) -> Tensor:  # fmt: skip
    step, offset = (_parameter(context, x, each, axis, block_size) for each in (scale, zero))
    dtype = dtype_of(output_dtype) if output_dtype else scale.dtype
    return stage(
        x.shape,
        lambda i: ((x[i].astype("int32") - offset(i)) * step(i)).astype(dtype),
        "dequantize",
    )


def _centred(context: Context, x: Tensor, zero: Tensor | None, axis: int) -> Tensor:
    """As narrow as it can be, so that a dot-product instruction takes it."""
    if zero is None or (zero in context.constants and not np.any(context.constants[zero])):
        return x
    if zero.ndim > 1:
        return context.map(lambda value, offset: value.astype("int16") - offset, x, zero)
    offset = _parameter(context, x, zero, axis, 0)
    return stage(x.shape, lambda i: x[i].astype("int16") - offset(i), "centred")


@converts("MatMulInteger")
def matmul_integer(
    context: Context, a: Tensor, b: Tensor, a_zero: Any = None, b_zero: Any = None
) -> Tensor:
    b = _centred(context, b, b_zero, -1)
    if a_zero is None or b.ndim != 2 or not all(same(extent, 1) for extent in a_zero.shape):
        return matmul(context, _centred(context, a, a_zero, -2), b)
    # One zero point for all of `a` comes off afterwards, so that its bytes stay bytes.
    sums = stages.reduce(te.sum, b.shape, [0], lambda i: b[i].astype("int32"), "sums")
    y = matmul(context, a, b)
    return context.map(lambda total, column: total - column * scalar(a_zero), y, sums)


@converts("ConvInteger")
def conv_integer(
    context: Context, x: Tensor, w: Tensor, x_zero: Any = None, w_zero: Any = None, **placement: Any
) -> Tensor:
    x, w = _centred(context, x, x_zero, 1), _centred(context, w, w_zero, 0)
    return conv(context, x, w, **placement)


@converts("com.microsoft.MatMulNBits")
def matmul_n_bits(
    context: Context, x: Tensor, w: Tensor, scales: Tensor, zeros: Tensor | None = None,
    order: Tensor | None = None, bias: Tensor | None = None, *, K: int, N: int, block_size: int,
    bits: int = 4, accuracy_level: int = 0,
) -> Tensor:  # fmt: skip
    """`accuracy_level` is the least precision that will do, and ours is never less."""
    if bits not in (4, 8) or order is not None or (zeros is not None and zeros.dtype != "uint8"):
        raise Unsupported("other than 4 or 8 bits, g_idx, or zero points that are not packed")
    context.equal(x.shape[-1], K)
    groups = -(-K // block_size)
    w, scales = reshaped(w, [N, groups, block_size * bits // 8]), reshaped(scales, [N, groups])
    zeros = None if zeros is None else reshaped(zeros, [N, -(-groups * bits // 8)])
    y = quantized_product(x, w, scales, bits, zeros)
    return y if bias is None else context.map(Expr.__add__, y, bias)
