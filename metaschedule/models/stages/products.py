"""Matrix products."""

from __future__ import annotations

from typing import Any

from metaschedule import te
from metaschedule.compiler.ir.expr import Expr, Tensor
from metaschedule.compiler.ir.nodes import is_float
from metaschedule.models.stages.context import Context, at, in_float32
from metaschedule.ops import stages
from metaschedule.ops.stages import Indices, stage


def matmul(context: Context, a: Tensor, b: Tensor, wide: bool = False) -> Tensor:
    """As in NumPy. Bytes and int16 give int32, and if `wide`, halves give float32."""
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.ndim > 1 else ()
    batch = context.broadcast(a.shape[:-2], b.shape[:-2])
    k = te.reduce_axis(context.equal(a.shape[-1], b.shape[-min(b.ndim, 2)]), "k")

    def body(index: Indices) -> Any:
        outer, middle = len(batch), len(batch) + len(rows)
        left, right = at(a, (*index[:middle], k)), at(b, (*index[:outer], k, *index[middle:]))
        term = stages.product(left, right)
        return te.sum(stages.widened(term) if wide else term, k)

    return stage([*batch, *rows, *columns], body, "matmul")


def einsum(context: Context, *operands: Tensor, equation: str) -> Tensor:
    return context.cast(te.einsum(equation, *operands), operands[0].dtype)


def _scaled(context: Context, x: Tensor, factor: float) -> Tensor:
    """Integers stay exact under a whole factor, and become float64 under another."""
    if not is_float(x.dtype) and factor % 1 == 0:
        factor = int(factor)
    elif not is_float(x.dtype):
        x = context.cast(x, "float64")
    return x if factor == 1 else context.map(lambda value: value * factor, x)


@in_float32
def gemm(
    context: Context, a: Tensor, b: Tensor, c: Tensor | None = None, alpha: float = 1.0,
    beta: float = 1.0,
) -> Tensor:  # fmt: skip
    """`alpha * a @ b + beta * c`. If `beta` is 0, `c` is not read."""
    y = _scaled(context, matmul(context, a, b), alpha)
    if c is not None and beta:
        y = context.map(Expr.__add__, y, _scaled(context, c, beta))
    return context.cast(y, a.dtype)
