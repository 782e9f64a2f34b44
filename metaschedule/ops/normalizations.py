"""Operators that reduce rows and then use the result."""

from __future__ import annotations

import math
from typing import Any

from metaschedule import te
from metaschedule.compiler.ir.expr import Expr, Size, Tensor
from metaschedule.compiler.ir.workload import Workload
from metaschedule.core.errors import WorkloadError
from metaschedule.ops import stages
from metaschedule.ops.parameters import check_epsilon, check_flags, check_float, check_sizes, whole


def softmax(m: Size, n: Size, dtype: str = "float32") -> Workload:
    """Softmax over each row of (m, n)."""
    check_sizes(m=m, n=n)
    check_float("softmax", dtype)
    x = te.placeholder((m, n), dtype, "x")
    return Workload([x], [stages.softmax(x, [1])], "softmax")


def layer_norm(m: Size, n: Size, epsilon: float = 1e-5, dtype: str = "float32") -> Workload:
    """Each row of x (m, n) standardised, times scale (n,), plus bias (n,)."""
    check_sizes(m=m, n=n)
    check_float("layer_norm", dtype)
    check_epsilon(epsilon)
    x = te.placeholder((m, n), dtype, "x")
    scale, bias = (te.placeholder((n,), dtype, name) for name in ("scale", "bias"))
    standard = stages.standardize(x, [1], epsilon)
    y = te.compute(
        (m, n), lambda i, j: stages.rounded(standard[i, j] * scale[j] + bias[j], x.dtype), "y"
    )
    return Workload([x, scale, bias], [y], "layer_norm")


def norm(m: Size, n: Size, batch: Size = 1, dtype: str = "float32") -> Workload:
    """The square root of the sum of squares of each matrix in (batch, m, n)."""
    check_sizes(m=m, n=n, batch=batch)
    check_float("norm", dtype)
    x = te.placeholder((batch, m, n), dtype, "x")
    squares = stages.reduce(
        te.sum, x.shape, [1, 2], lambda i: stages.widened(x[i] * x[i]), "squares"
    )
    y = te.compute((batch,), lambda b: stages.rounded(te.sqrt(squares[b]), x.dtype), "norm")
    return Workload([x], [y], "norm")


def attention(
    heads: Size, t: Size, dim: Size, causal: bool = False, dtype: str = "float32",
    kv_heads: int | None = None, queries: Size | None = None,
) -> Workload:  # fmt: skip
    """`softmax(q @ kᵀ / sqrt(dim)) @ v` of three inputs (heads, t, dim).

    With `causal`, the scores of later positions are minus infinity. With `kv_heads`, k and v have
    that many heads, each for a group of q's. With `queries`, q has only so many last positions.
    """
    check_sizes(heads=heads, t=t, dim=dim)
    check_flags(causal=causal)
    check_float("attention", dtype)
    rows = t if queries is None else queries
    check_sizes(queries=rows)
    if kv_heads is not None and whole("heads", heads) % whole("kv_heads", kv_heads):
        raise WorkloadError(f"kv_heads={kv_heads} must divide heads={heads}")
    if causal and isinstance(rows, int) and isinstance(t, int) and rows > t:
        raise WorkloadError(f"causal attention has at most t={t} queries, not {rows}")
    q = te.placeholder((heads, rows, dim), dtype, "q")
    k, v = (te.placeholder((kv_heads or heads, t, dim), dtype, name) for name in "kv")
    root = te.sqrt(stages.as_number(dim, q.dtype)) if isinstance(dim, Expr) else math.sqrt(dim or 1)

    def weigh(scores: Tensor) -> Tensor:
        def scaled(h: Expr, i: Expr, j: Expr) -> Any:
            value = scores[h, i, j] * (1 / root)
            last = i if queries is None else stages.simplified(i + t - queries)
            return te.if_then_else(j <= last, value, te.min_value(value.dtype)) if causal else value

        return stages.softmax(te.compute(scores.shape, scaled, "scaled"), [2])

    return Workload([q, k, v], [stages.attention(q, k, v, weigh)], "attention")
