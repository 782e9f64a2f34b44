"""Operators of language models."""

from __future__ import annotations

from typing import Any

from metaschedule import te
from metaschedule.compiler.ir.expr import Expr, Size
from metaschedule.compiler.ir.workload import Workload
from metaschedule.core.errors import WorkloadError
from metaschedule.ops import normalizations, products, quantized, stages
from metaschedule.ops.greatest import first_greatest
from metaschedule.ops.parameters import check_epsilon, check_float, check_sizes, whole

_RUNNING_TOTALS = {"int8": "int32", "uint8": "int32", "int16": "int64", "uint16": "int64"}


def rms_norm(m: Size, n: Size, epsilon: float = 1e-6, dtype: str = "float32") -> Workload:
    """Each row of x (m, n) over its root mean square, times scale (n,)."""
    check_sizes(m=m, n=n)
    check_float("rms_norm", dtype)
    check_epsilon(epsilon)
    x, scale = te.placeholder((m, n), dtype, "x"), te.placeholder((n,), dtype, "scale")
    k, wide = te.reduce_axis(n, "k"), "float64" if dtype == "float64" else "float32"
    squares = te.compute((m,), lambda i: te.sum(x[i, k].astype(wide) ** 2, k), "squares")
    count = stages.as_number(n, wide)
    factor = te.compute((m,), lambda i: te.rsqrt(squares[i] / count + epsilon), "factor")
    y = te.compute((m, n), lambda i, j: (x[i, j] * factor[i] * scale[j]).astype(dtype), "y")
    return Workload([x, scale], [y], "rms_norm")


def rotary_embedding(
    heads: Size, t: Size, dim: int, base: float = 10000.0, dtype: str = "float32"
) -> Workload:
    """x (heads, t, dim) with elements d and d + dim / 2 turned by `position * base ** (-2d / dim)`.

    The integer argument `start` is the position of the first row.
    """
    check_sizes(heads=heads, t=t)
    check_float("rotary_embedding", dtype)
    if whole("dim", dim) % 2 or not isinstance(base, int | float) or not 0 < base < 1e30:
        raise WorkloadError(f"dim must be even and base positive, not {dim} and {base!r:.60}")
    x, start = te.placeholder((heads, t, dim), dtype, "x"), te.scalar("int32", "start")
    half = dim // 2
    wide = "float64" if dtype == "float64" else "float32"
    rate = te.compute((half,), lambda d: te.power(base, d * (-1 / half)).astype(wide), "rate")
    cos, sin = (
        te.compute((t, half), lambda i, d, f=f: f((start + i) * rate[d]), f.__name__)
        for f in (te.cos, te.sin)
    )

    def turned(h: Expr, i: Expr, d: Expr) -> Any:
        first = x[h, i, d] * cos[i, d] - x[h, i, d + half] * sin[i, d]
        second = x[h, i, d] * cos[i, d - half] + x[h, i, d - half] * sin[i, d - half]
        return te.if_then_else(d < half, first, second).astype(dtype)

    return Workload([x, start], [te.compute(x.shape, turned, "y")], "rotary_embedding")


def quantized_dense(
    m: Size, n: int, k: int, bits: int = 4, group: int = 32, dtype: str = "float32",
    activations: str = "float32",
) -> Workload:  # fmt: skip
    """x (m, k) times constant weights in the layout of ONNX Runtime's `MatMulNBits`.

    w (n, groups, group * bits / 8) is bytes, low half first, and scales is (n, groups). A weight is
    `(its bits - 2 ** (bits - 1)) * scale`. With `activations="int8"`, x is first rounded to bytes,
    with a scale for each group or each 32 values of a longer one. That is faster, and less exact.
    """
    check_sizes(m=m)
    check_float("quantized_dense", dtype)
    if reason := quantized.refusal(bits, whole("group", group), activations):
        raise WorkloadError(reason)
    groups, each = -(-whole("k", k) // group), 8 // bits
    x = te.placeholder((m, k), dtype, "x")
    w = te.placeholder((whole("n", n), groups, group // each), "uint8", "w", constant=True)
    scales = te.placeholder((n, groups), dtype, "scales", constant=True)
    if activations == "int8":
        operands = quantized.to_bytes(x, bits, group), quantized.to_words(w, bits)
        y = quantized.integer_product(*operands, scales, x.dtype)
    else:
        y = quantized.quantized_product(x, w, scales, bits)
    return Workload([x, w, scales], [y], "quantized_dense")


def argmax(m: Size, n: Size, dtype: str = "float32") -> Workload:
    """Where each row of (m, n) is greatest, in int32. NaN wins, and the first of ties.

    An empty row gives 2³¹ − 1.
    """
    check_sizes(m=m, n=n)
    x = te.placeholder((m, n), dtype, "x")
    return Workload([x], [first_greatest(x)], "argmax")


def cumsum(m: Size, n: Size, dtype: str = "float32") -> Workload:
    """The running totals of each row of (m, n). Bytes give int32, and 16-bit integers int64."""
    check_sizes(m=m, n=n)
    terms = x = te.placeholder((m, n), dtype, "x")
    if wide := _RUNNING_TOTALS.get(x.dtype):
        terms = te.compute((m, n), lambda i, j: x[i, j].astype(wide), "terms")
    return Workload([x], [te.cumsum(terms, 1)], "cumsum")


def llm() -> list[Workload]:
    """The kernels of a decoder, for a prompt and for one next token."""
    named = {
        "prompt_attention": normalizations.attention(8, 512, 64, causal=True),
        "token_attention": normalizations.attention(32, 1024, 64, True, kv_heads=8, queries=1),
        "rms_norm": rms_norm(128, 2048),
        "rotary_embedding": rotary_embedding(32, 128, 64),
        "int4_token": quantized_dense(1, 4096, 4096),
        "int8_token": quantized_dense(1, 4096, 4096, bits=8),
        "int8_prompt": products.dense(128, 2048, 2048, bias=False, dtype="int8"),
        "bfloat16_prompt": products.dense(128, 2048, 2048, bias=False, dtype="bfloat16"),
        "greedy_token": argmax(8, 49152),
        "sampling_totals": cumsum(8, 49152),
    }
    for name, workload in named.items():
        workload.name = name
    return list(named.values())
