"""Tune a Triton kernel. Without a GPU: TRITON_INTERPRET=1 python examples/triton_kernel.py"""

import torch
import triton
import triton.language as tl

import metaschedule as ms


@triton.jit
def add(x, y, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, at < n) + tl.load(y + at, at < n), at < n)


def build(p):
    out, grid = torch.empty_like(x), (triton.cdiv(len(x), p["BLOCK"]),)
    return lambda x, y: (add[grid](x, y, out, len(x), **p), out)[1]  # the timer waits for the GPU


device, size = ("cuda", 10**6) if torch.cuda.is_available() else ("cpu", 3000)
x, y = torch.rand(2, size, generator=torch.Generator().manual_seed(0)).to(device)
parameters = {"BLOCK": [256, 512, 1024, 2048, 4096], "num_warps": [2, 4, 8]}
problem = ms.Problem("add", parameters, build=build, inputs=(x, y), expected=x + y, timeout=30)

if __name__ == "__main__":
    best = ms.tune(problem, trials=10).best
    print(best.candidate.configuration, f"{best.seconds * 1e6:.1f} µs on {device}")
