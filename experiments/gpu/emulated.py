"""Check the CUDA target without a GPU: in the emulator, and with NVIDIA's assembler, `ptxas`.

The same command resumes. With --quick it is tiny, and nothing is published.
"""

import argparse
import itertools
import json
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import metaschedule as ms
from experiments.harness.publishing import ROOT, cached, publish, source, table
from metaschedule import ops, te
from metaschedule.compiler.measurement.checking import consult_oracle
from metaschedule.compiler.measurement.inputs import make_inputs

sys.path.append(str(ROOT / "tests" / "support"))
import gpu_cases
import matrix_cases
import random_cases

ARCHITECTURES = ("sm_80", "sm_90")
FULL_SIZE = {
    **ops.BENCHMARKS,
    "dense": lambda: ops.dense(128, 768, 768, activation="relu"),
    "layer_norm": lambda: ops.layer_norm(128, 768),
    "attention": lambda: ops.attention(8, 128, 64, causal=True),
    "symbolic dense": lambda: ops.dense(te.var("m", sizes=[7, 128]), 768, 768),
    "symbolic layer_norm": lambda: ops.layer_norm(te.var("m", sizes=[7, 128]), 768),
    "symbolic attention": lambda: ops.attention(8, te.var("t", sizes=[7, 128]), 64),
}
M = te.var("m", sizes=[64, 512])
NARROW = ("float16", "bfloat16", "int8")
# The first two would take the emulator many minutes, so they are only assembled.
LARGE_NARROW = {
    "matmul 4096": lambda dtype: ops.matmul(4096, 4096, 4096, dtype=dtype),
    "conv2d 32": lambda dtype: ops.conv2d(32, 56, 56, 64, 64, 3, padding=1, dtype=dtype),
    "matmul": lambda dtype: ops.matmul(512, 512, 1024, b_t=True, dtype=dtype),
    "dense": lambda dtype: ops.dense(128, 768, 768, activation="relu", dtype=dtype),
    "symbolic dense": lambda dtype: ops.dense(M, 768, 768, dtype=dtype),
    "scores": lambda dtype: ops.transpose_batch_matmul(1, 128, 12, 64, dtype),
    "conv2d": lambda dtype: ops.conv2d(1, 28, 28, 128, 128, 3, padding=1, dtype=dtype),
    "first layer": lambda dtype: ops.conv2d(1, 224, 224, 3, 64, 7, 2, 3, dtype=dtype),
}


def assembled(kernel):
    """Whether it spills, on its own architecture."""
    return bool(gpu_cases.assemble(kernel.assembly, kernel.target.arch)[1])


def at_full_size(kernel):
    """The oracle is asked at some thousand points, and the CPU's kernel for the rest."""
    workload = kernel.workload
    for sizes in workload.tuning_sizes:
        inputs = make_inputs(workload, sizes)
        (expected,), right = (
            consult_oracle(workload, inputs, set(), 0.5),
            ms.build(workload)(*inputs),
        )
        result = np.full_like(right, np.nan)
        kernel(*inputs, out=result)
        assert expected.fault(result) is None, expected.fault(result)
        np.testing.assert_allclose(result, right, 2e-5, 2e-6)


def operator(name, form, place, samples):
    """The untuned kernel at place 0, and else a sample. Gives whether any version spills."""
    full = form == "full size"
    workload = FULL_SIZE[name]() if full else gpu_cases.operator(name, form == "symbolic")
    spills = False
    for arch in ARCHITECTURES:
        target = ms.Target(f"cuda -arch={arch}")
        trace = gpu_cases.traces(workload, target, samples)[place]
        kernel = ms.build(workload, trace, target, gpu_cases.EMULATE)
        spills |= assembled(kernel)
    (at_full_size if full else gpu_cases.assert_right)(kernel)
    return spills


def random_program(number):
    kernel = random_cases.on_gpu(number, random_cases.Program, "cuda -arch=sm_80", lambda _: None)
    # One PTX serves both: only its first lines name the architecture.
    return bool(sum(gpu_cases.assemble(kernel.assembly, arch)[1] for arch in ARCHITECTURES))


def narrow_operator(name, dtype, symbolic, space):
    workload, spills = matrix_cases.operator(name, dtype, symbolic), False
    for arch in ARCHITECTURES:
        target = ms.Target(f"cuda -arch={arch}")
        (trace,) = matrix_cases.samples(workload, target, space, 1)
        kernel = ms.build(workload, trace, target, gpu_cases.EMULATE)
        spills |= assembled(kernel)
    matrix_cases.assert_exact(kernel)
    return spills


def untuned_narrow(name, dtype, runs):
    """It must use the tensor cores. The CPU's kernel stands for the oracle."""
    workload, spills = LARGE_NARROW[name](dtype), False
    for arch in ARCHITECTURES:
        kernel = ms.build(workload, target=f"cuda -arch={arch}", runtime=gpu_cases.EMULATE)
        assert "mma.sync" in kernel.assembly
        spills |= assembled(kernel)
    for sizes in workload.tuning_sizes if runs else ():
        inputs = make_inputs(workload, sizes)
        np.testing.assert_array_equal(kernel(*inputs), ms.build(workload)(*inputs))
    return spills


def random_product(number):
    kernel = matrix_cases.random_case(number, ms.Target("cuda -arch=sm_80"))
    return bool(sum(gpu_cases.assemble(kernel.assembly, arch)[1] for arch in ARCHITECTURES))


def outcome(job):
    function, *arguments = job
    try:
        return "spills" if globals()[function](*arguments) else "right"
    except Exception:
        return traceback.format_exc()


def jobs_by_row(programs, samples, quick):
    rows = {}
    for form in ("static", "symbolic", "full size"):
        names = list(FULL_SIZE if form == "full size" else gpu_cases.OPERATORS)
        names, count = ["GMM"] if quick else names, 1 if form == "full size" else samples
        for title, first in (("untuned", None), ("default space", 1), ("wide space", 1 + count)):
            places = [0] if first is None else range(first, first + count)
            jobs = [("operator", name, form, place, count) for name in names for place in places]
            rows[f"Operators, {form}: {title}"] = jobs
    return rows | {"Random programs": [("random_program", n) for n in range(programs)]}


def tensor_core_jobs(programs, quick):
    rows, dtypes = {}, NARROW[:1] if quick else NARROW
    names = ["matmul"] if quick else list(matrix_cases.OPERATORS)
    for space in ("default", "wide"):
        cases = itertools.product(names, dtypes, (False, True), [space])
        rows[f"Operators: {space} space"] = [("narrow_operator", *each) for each in cases]
    large = [] if quick else list(LARGE_NARROW)
    for title, runs in (("Full size: untuned", True), ("Larger: untuned, only assembled", False)):
        own = large[2:] if runs else large[:2]
        rows[title] = [("untuned_narrow", name, dtype, runs) for name in own for dtype in dtypes]
    return rows | {"Random products": [("random_product", n) for n in range(programs)]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fresh", action="store_true", help="forget the earlier results")
    parser.add_argument("--quick", action="store_true", help="a smoke test")
    parser.add_argument("--only", choices=("emulated", "tensor cores"), help="one of the tables")
    args = parser.parse_args()
    if not gpu_cases.HAS_PTXAS:
        parser.error("ptxas is not on the PATH. It comes with `pip install nvidia-cuda-nvcc`.")
    tables = {
        "emulated": jobs_by_row(*((8, 1) if args.quick else (5000, 4)), args.quick),
        "tensor cores": tensor_core_jobs(4 if args.quick else 200, args.quick),
    }
    tables = {name: rows for name, rows in tables.items() if args.only in (None, name)}
    log = cached(f"cuda_emulated{'_quick' * args.quick}.jsonl")
    if args.fresh or args.quick or not log.exists():
        log.write_text("")
    known = {tuple(job): found for job, found in map(json.loads, log.read_text().splitlines())}
    jobs = [job for rows in tables.values() for own in rows.values() for job in own]
    waiting = [job for job in jobs if known.get(job) not in ("right", "spills")]
    with ProcessPoolExecutor() as pool, log.open("a") as file:
        for job, found in zip(waiting, pool.map(outcome, waiting)):
            known[job] = found
            print(json.dumps([job, found]), file=file, flush=True)
            if found not in ("right", "spills"):
                print(job, found)

    def counts(own):
        found = [known[job] for job in own]
        spilling = found.count("spills")
        return f"{len(found):,}", f"{found.count('right') + spilling:,}", spilling

    header = ["Kernels", "Tried", "Right and assembled", "That spill"]
    for name, rows in tables.items():
        text = table(header, [[title, *counts(own)] for title, own in rows.items()])
        print(text) if args.quick else publish("results/gpu.md", name, f"{text}\n\n{source()}")
    sys.exit(any(known[job] not in ("right", "spills") for job in jobs))


if __name__ == "__main__":
    main()
