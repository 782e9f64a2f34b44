"""Matrix products. With `constant`, the second operand is a weight, packed ahead of time."""

from __future__ import annotations

from typing import Any

from metaschedule import te
from metaschedule.compiler.ir.dtypes import HALVES
from metaschedule.compiler.ir.expr import Size, Tensor
from metaschedule.compiler.ir.workload import Workload
from metaschedule.core.errors import WorkloadError, suggest
from metaschedule.ops import stages
from metaschedule.ops.parameters import check_flags, check_sizes
from metaschedule.ops.stages import rounded


def _product(
    batch: tuple[Size, ...],
    m: Size,
    n: Size,
    k: Size,
    a_t: bool,
    b_t: bool,
    dtype: str,
    constant: bool,
    wide: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    check_sizes(m=m, n=n, k=k)
    check_flags(a_t=a_t, b_t=b_t, constant=constant)
    a = te.placeholder((*batch, k, m) if a_t else (*batch, m, k), dtype, "a")
    b = te.placeholder((*batch, n, k) if b_t else (*batch, k, n), dtype, "b", constant)
    r = te.reduce_axis(k, "k")

    def body(index: stages.Indices) -> Any:
        *outer, i, j = index
        left = a[*outer, r, i] if a_t else a[*outer, i, r]
        right = b[*outer, j, r] if b_t else b[*outer, r, j]
        return te.sum(stages.product(left, right, wide), r)

    return a, b, stages.stage((*batch, m, n), body, "c", ["p"] * len(batch) + ["i", "j"])


def matmul(
    m: Size, n: Size, k: Size, a_t: bool = False, b_t: bool = False,
    dtype: str = "float32", constant: bool = False,
) -> Workload:  # fmt: skip
    """(m, k) × (k, n). With `a_t`, `a` is stored as (k, m); with `b_t`, `b` as (n, k)."""
    a, b, c = _product((), m, n, k, a_t, b_t, dtype, constant)
    return Workload([a, b], [c], "matmul")


def batch_matmul(
    batch: Size, m: Size, n: Size, k: Size, a_t: bool = False, b_t: bool = False,
    dtype: str = "float32", constant: bool = False,
) -> Workload:  # fmt: skip
    """(batch, m, k) × (batch, k, n), with the transposes of `matmul`."""
    check_sizes(batch=batch)
    a, b, c = _product((batch,), m, n, k, a_t, b_t, dtype, constant)
    return Workload([a, b], [c], "batch_matmul")


def dense(
    m: Size, n: Size, k: Size, bias: bool = True, activation: str | None = None,
    dtype: str = "float32", constant: bool = True,
) -> Workload:  # fmt: skip
    """`activation(x @ w + bias)` of x (m, k), w (k, n) and bias (n,).

    The activation is None, "relu", "gelu", "sigmoid", "silu" or "tanh".
    """
    check_flags(bias=bias)
    name = str(activation).lower()
    if name != "none" and name not in stages.ACTIVATIONS:
        raise WorkloadError(
            f"unknown activation {activation!r}. {suggest(name, stages.ACTIVATIONS)}"
        )
    wide = bias or name not in ("none", "relu")  # those two give the same after rounding
    x, w, y = _product((), m, n, k, False, False, dtype, constant, wide)
    x.name, w.name, y.name = "x", "w", "y"
    inputs, result = [x, w], y
    if bias:
        offset = te.placeholder((n,), x.dtype if x.dtype in HALVES else y.dtype, "bias", constant)
        inputs.append(offset)
        stored = x.dtype if name == "none" else y.dtype
        result = te.compute((m, n), lambda i, j: rounded(y[i, j] + offset[j], stored), "biased")
    if name != "none":
        function, linear = stages.ACTIVATIONS[name], result
        result = te.compute((m, n), lambda i, j: rounded(function(linear[i, j]), x.dtype), name)
    return Workload(inputs, [result], "dense")


def transpose_batch_matmul(
    batch: Size, t: Size, heads: Size, dim: Size, dtype: str = "float32"
) -> Workload:
    """Attention scores (batch, heads, t, t) of two inputs (batch, t, heads, dim)."""
    check_sizes(batch=batch, t=t, heads=heads, dim=dim)
    query, key = (te.placeholder((batch, t, heads, dim), dtype, name) for name in ("query", "key"))
    d = te.reduce_axis(dim, "d")
    scores = te.compute(
        (batch, heads, t, t),
        lambda b, h, i, j: te.sum(stages.product(query[b, i, h, d], key[b, j, h, d]), d),
        "scores",
    )
    return Workload([query, key], [scores], "transpose_batch_matmul")
