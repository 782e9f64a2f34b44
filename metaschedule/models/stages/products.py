"""Matrix products."""

from __future__ import annotations

from typing import Any

from metaschedule import te
from metaschedule.compiler.ir.expr import Tensor
from metaschedule.models.stages.context import Context, at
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
