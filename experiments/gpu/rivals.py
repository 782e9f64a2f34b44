"""Check a GPU's kernel against its rivals, and time them in turns. Each gives seconds by name."""

import statistics

from experiments.harness import rivals
from metaschedule.compiler.measurement.inputs import make_inputs

ROUNDS, CALLS = 7, 20


def beside_torch(kernel, case):
    """Our seconds and those of PyTorch's fastest way, from CUDA graphs that take turns."""
    import torch

    torch.set_grad_enabled(False)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    inputs = [torch.from_numpy(each).cuda() for each in make_inputs(case.workload)]
    out = kernel(*inputs)
    ways = rivals.torch_ways(case.kind, case.options, inputs, torch.empty_like(out))
    for way in ways.values():
        theirs = rivals.in_our_layout(case.kind, way()).reshape(out.shape)
        torch.testing.assert_close(out, theirs, rtol=1e-3, atol=1e-4 * theirs.abs().max().item())
    ours, *others = in_turns(torch, lambda: kernel(*inputs, out=out), *ways.values())
    return {"ours": ours, "PyTorch": min(others)}


def beside_cublas(kernel, case):
    """The seconds of a bfloat16 product with our kernel, with cuBLAS and with Triton."""
    import torch

    from experiments.gpu import triton_matmul

    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    if "mma.sync" not in kernel.assembly:
        raise RuntimeError("The best bfloat16 kernel does not use the tensor cores.")
    a, b = (
        torch.from_numpy(e.astype("float32")).cuda().bfloat16() for e in make_inputs(case.workload)
    )
    right = (a.double() @ b.double()).bfloat16()  # sums of these inputs are exact in float32
    out, wrong = torch.empty_like(right), []
    ways = {
        "ours": lambda: kernel(a, b, out=out),
        "cuBLAS": lambda: torch.matmul(a, b, out=out),
        "Triton": lambda: triton_matmul.matmul(a, b, out),
    }
    for name, way in ways.items():
        out.fill_(torch.nan)
        way()
        wrong += [] if torch.allclose(out, right, rtol=2**-7, atol=0) else [name]
    if wrong:
        raise RuntimeError(f"The bfloat16 product of {', '.join(wrong)} is wrong.")
    return dict(zip(ways, in_turns(torch, *ways.values())))


def in_turns(torch, *ways):
    graphs = [captured(torch, way) for way in ways]
    rounds = [[replayed(torch, graph) for graph in graphs] for _ in range(ROUNDS)]
    return list(map(statistics.median, zip(*rounds)))


def captured(torch, way):
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        for _ in range(CALLS):
            way()
    return graph


def replayed(torch, graph):
    began, ended = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    graph.replay()
    began.record()
    graph.replay()
    ended.record()
    ended.synchronize()
    return began.elapsed_time(ended) * 1e-3 / CALLS
