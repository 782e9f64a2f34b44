"""Scaled dot-product attention."""

from __future__ import annotations

import math
from typing import Any

from metaschedule import te
from metaschedule.compiler.ir.expr import Tensor
from metaschedule.models.stages.context import Context, at, in_float32
from metaschedule.models.stages.movement import transposed
from metaschedule.models.stages.products import matmul
from metaschedule.models.stages.reductions import kept
from metaschedule.models.stages.sizes import settled
from metaschedule.ops import stages
from metaschedule.ops.stages import Indices, same, stage


@in_float32
def attention(
    context: Context, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None,
    causal: bool = False, scale: float | None = None, softmax_dtype: str | None = None,
) -> Tensor:  # fmt: skip
    """Of (batch, heads, positions, width). Groups of q's heads may share one of k and v.

    A uint8 `mask` tells which keys are seen, and another is added to the scores. A row that is all
    masked gives zeros. With `causal`, query i sees the keys up to i.
    """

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
        value, seen = at(scores, i) * factor, [i[3] <= i[2]] if causal else []
        if mask is not None and mask.dtype != "uint8":  # which stands for bool
            value = value + at(mask, i).astype(q.dtype)
        elif mask is not None:
            seen.append(at(mask, i) != 0)
        return te.if_then_else(te.all(*seen), value, te.min_value(q.dtype))

    logits = stage(shape, masked, "masked")
    logits = context.cast(logits, softmax_dtype or q.dtype)
    shares = stages.softmax(logits, [3])
    if mask is not None:
        peak = kept(logits, stages.reduce(te.max, shape, [3], logits.__getitem__, "peak"), [3])
        shares = context.map(lambda p, top: te.if_then_else(top == -math.inf, 0, p), shares, peak)
    return context.cast(matmul(context, context.cast(shares, q.dtype), repeated(v)), q.dtype)
