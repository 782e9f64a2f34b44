"""Scaled dot-product attention."""

from __future__ import annotations

import math
from typing import Any

from metaschedule import te
from metaschedule.compiler.ir.expr import Tensor
from metaschedule.models.stages.context import Context, at, in_float32
from metaschedule.models.stages.movement import expand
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
    context.equal(q.shape[-1], k.shape[-1])
    context.equal(k.shape[2], v.shape[2])
    for each in (k, v):
        context.equal(settled(q.shape[1] // each.shape[1]) * each.shape[1], q.shape[1])
    (batch,) = context.broadcast(*[e.shape[:-3] for e in (q, k, v, mask) if e is not None])
    q, k, v = (
        x if same(x.shape[0], batch) else expand(context, x, [batch, 1, 1, 1]) for x in (q, k, v)
    )
    factor = 1 / math.sqrt(context.numbers(q.shape[-1:])[0]) if scale is None else scale

    def weigh(scores: Tensor) -> Tensor:
        shape = scores.shape if mask is None else context.broadcast(scores.shape, mask.shape)
        for pair in zip(shape, scores.shape, strict=True):
            context.equal(*pair)

        def masked(i: Indices) -> Any:
            value, seen = scores[i] * factor, [i[3] <= i[2]] if causal else []
            if mask is not None and mask.dtype != "uint8":  # which stands for bool
                value = value + at(mask, i).astype(q.dtype)
            elif mask is not None:
                seen.append(at(mask, i) != 0)
            return te.if_then_else(te.all(*seen), value, te.min_value(q.dtype))

        logits = context.cast(stage(shape, masked, "masked"), softmax_dtype or q.dtype)
        return context.cast(stages.softmax(logits, [3], masked=mask is not None), q.dtype)

    return context.cast(stages.attention(q, k, v, weigh), q.dtype)
