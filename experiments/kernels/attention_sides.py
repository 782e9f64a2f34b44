"""Attention and its variants, as our programs and as calls of PyTorch's, to time in hosts."""

from typing import NamedTuple

import numpy as np

import metaschedule as ms
from experiments.harness.ours import called
from experiments.harness.turns import arguments, from_python
from metaschedule import ops, te
from metaschedule.ops import stages


class Case(NamedTuple):
    """A `window` or a `bias` makes it a program of the user's own. `symbolic` is about t."""

    t: int
    dim: int = 64
    heads: int = 8
    causal: bool = True
    kv_heads: int | None = None
    queries: int | None = None
    window: int | None = None
    bias: bool = False
    symbolic: bool = False

    def __str__(self):
        changed = [
            f"{name}={value}"
            for name, value in self._asdict().items()
            if value != self._field_defaults.get(name)
        ]
        return ", ".join(changed)

    def workload(self):
        t = te.var("t", 1, 4096) if self.symbolic else self.t
        if self.window is None and not self.bias:
            options = {"kv_heads": self.kv_heads, "queries": self.queries}
            return ops.attention(self.heads, t, self.dim, self.causal, **options)
        q, k, v = (te.placeholder((self.heads, t, self.dim), name=name) for name in "qkv")
        bias, scores = te.placeholder((t, t), name="bias"), te.einsum("hir,hjr->hij", q, k)

        def logit(h, i, j):
            value = scores[h, i, j] * self.dim**-0.5
            if self.bias:
                return value + bias[i, j]
            return te.if_then_else(te.all(j <= i, i - j < self.window), value, -np.inf)

        weights = stages.softmax(te.compute(scores.shape, logit, "logits"), [2])
        inputs = [q, k, v, bias] if self.bias else [q, k, v]
        return ms.Workload(inputs, [te.einsum("hij,hjd->hid", weights, v)])

    def arguments(self):
        sizes = {"t": self.t}
        return arguments([info.shape_at(sizes) for info in self.workload().args_info])


def our_sides(case, traces):
    """Called from Python, as PyTorch is."""
    (inputs, out), sides = case.arguments(), {}
    for name, trace in traces.items():
        kernel = ms.build(case.workload(), ms.Trace.from_json(trace))
        sides[name] = called(kernel, inputs, out)._replace(output=kernel(*inputs))
    return sides


def torch_sides(case):
    import torch

    torch.set_grad_enabled(False)
    q, k, v, *bias = (torch.from_numpy(each)[None] for each in case.arguments()[0])
    behind = torch.arange(case.t - q.shape[2], case.t)[:, None] - torch.arange(case.t)
    options = {"is_causal": case.causal}
    if bias:
        options = {"attn_mask": bias[0][None]}
    elif case.window or case.queries:
        seen = (behind >= 0) & (behind < (case.window or case.t))
        options = {"attn_mask": torch.where(seen, 0.0, -np.inf)}

    def attend():
        grouped = case.kv_heads is not None
        return torch.nn.functional.scaled_dot_product_attention(
            q, k, v, enable_gqa=grouped, **options
        )

    return {"torch": from_python(attend, attend()[0].numpy().copy())}
