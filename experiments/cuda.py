"""The whole run on a GPU: its tests, a sample under compute-sanitizer, tuning, and the rivals.

Each call stops before `--minutes`, and the next goes on from the folder `--out`. The database there
is a data set. It needs the package installed, and PyTorch for CUDA, which brings Triton.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import xgboost  # noqa: F401 - if it is missing, say so before anything has run
from common import DOCS, geomean, publish, state, table
from harness import rivals
from harness.cases import Case, case
from tvm_rival import TWELVE

import metaschedule as ms
from metaschedule import ops
from metaschedule.compiler.measurement.inputs import make_inputs

TESTS = DOCS.parent / "tests" / "metaschedule" / "gpu" / "test_hardware.py"
LARGE = {
    "matmul 4096³": Case(ops.matmul(4096, 4096, 4096), "matmul", {}),
    "softmax 16384 × 4096": Case(ops.softmax(16384, 4096), "softmax", {}),
    "layer norm 16384 × 4096": Case(ops.layer_norm(16384, 4096), "layer norm", {}),
}
HALF = ops.matmul(4096, 4096, 4096, dtype="bfloat16")
SANITIZED = (
    "double_buffers or GMM-static or SFM-symbolic or T2D-static or NRM-static or mma.bf16 "
    "or conv2d-int8"
)
ROUNDS, CALLS, SHORTEST_STEP = 7, 20, 30


class OutOfTime(Exception):
    pass


class Run:
    """`results` is kept in the folder after each step."""

    def __init__(self, folder, minutes):
        self.target, self.deadline = ms.Target("cuda"), time.monotonic() + 60 * minutes
        self.database, self.file = folder / "records.db", folder / "results.json"
        self.results = json.loads(self.file.read_text()) if self.file.exists() else {}
        if self.results.setdefault("target", self.target.key) != self.target.key:
            sys.exit(f"{folder} has a run on {self.results['target']}. Give another --out.")

    def left(self):
        if (seconds := self.deadline - time.monotonic()) < SHORTEST_STEP:
            raise OutOfTime
        return seconds

    def once(self, name, step, *arguments):
        if name not in self.results:
            self.left()
            self.results[name] = step(*arguments)
            self.file.write_text(json.dumps(self.results, indent=1))
            print(name, self.results[name], flush=True)
        return self.results[name]

    def tests(self, tool):
        command = [sys.executable, "-m", "pytest", "-q", "-x", str(TESTS)]
        if tool:
            sanitizer = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "9"]
            command = [*sanitizer, *command, "-k", SANITIZED]
        if subprocess.run(command, timeout=self.left()).returncode:
            sys.exit("Nothing is timed while that fails.")
        return "passed"

    def tune(self, workload, trials):
        """Gives the trials a second, and how many failed."""
        limit = self.left() - SHORTEST_STEP / 2
        records = ms.tune(
            workload, trials, self.database, target=self.target, time_limit=limit
        ).records
        if len(records) < trials and self.deadline - time.monotonic() < 0.1 * limit + SHORTEST_STEP:
            raise OutOfTime
        if wrong := [each.error for each in records if each.status == "wrong_result"]:
            sys.exit(f"{workload.name} has a wrong kernel: {wrong[0]}")
        return len(records) / records[-1].elapsed, sum(each.failed for each in records)

    def beside_torch(self, case):
        """Our seconds and those of PyTorch's fastest way, from CUDA graphs that take turns."""
        import torch

        torch.set_grad_enabled(False)
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
        torch.backends.cudnn.benchmark = True
        kernel = ms.compile(case.workload, self.database, self.target)
        inputs = [torch.from_numpy(each).cuda() for each in make_inputs(case.workload)]
        out = kernel(*inputs)
        ways = rivals.torch_ways(case.kind, case.options, inputs, torch.empty_like(out))
        for way in ways.values():
            theirs = rivals.in_our_layout(case.kind, way()).reshape(out.shape)
            torch.testing.assert_close(
                out, theirs, rtol=1e-3, atol=1e-4 * theirs.abs().max().item()
            )
        ours, *others = in_turns(torch, lambda: kernel(*inputs, out=out), *ways.values())
        return ours, min(others)

    def beside_cublas(self):
        """The seconds of `HALF` with our kernel, with cuBLAS and with Triton."""
        import torch
        from harness import triton_matmul

        torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
        kernel = ms.compile(HALF, self.database, self.target)
        if "mma.sync" not in kernel.assembly:
            sys.exit("The best bfloat16 kernel does not use the tensor cores.")
        a, b = (torch.from_numpy(e.astype("float32")).cuda().bfloat16() for e in make_inputs(HALF))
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
            sys.exit(f"The bfloat16 product of {', '.join(wrong)} is wrong.")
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


def tensor_cores(run, trials):
    if "mma" not in run.target.features:
        return ""
    run.once("tune bfloat16", run.tune, HALF, trials)
    times = run.once("time bfloat16", run.beside_cublas)
    rows = [
        [
            name,
            f"{each * 1e6:,.1f}",
            f"{2 * 4096**3 / each / 1e12:.0f}",
            f"{each / times['ours']:.2f}×",
        ]
        for name, each in times.items()
    ]
    return table(["bfloat16 matmul 4096³", "µs", "TFLOP/s", "Our lead"], rows) + "\n\n"


def steps(run, chosen, trials, with_rivals, sanitize):
    run.once("tests", run.tests, None)
    for tool in ("memcheck", "racecheck", "synccheck") if sanitize else ():
        run.once(tool, run.tests, tool)
    rows, leads, narrow = [], {}, tensor_cores(run, trials) if with_rivals else ""
    for name, each in chosen.items():
        rate, failed = run.once(f"tune {name}", run.tune, each.workload, trials)
        rows.append([name, f"{rate:.1f}", failed, "", "", "", ""])
        if with_rivals:
            ours, theirs = run.once(f"time {name}", run.beside_torch, each)
            leads[name], moved = theirs / ours, each.nbytes / ours / 1e9 / run.target.bandwidth_gbs
            rows[-1][3:] = (
                f"{ours * 1e6:,.1f}",
                f"{theirs * 1e6:,.1f}",
                f"{leads[name]:.2f}×",
                f"{moved:.0%}",
            )
    if twelve := [lead for name, lead in leads.items() if name in TWELVE]:
        rows.append(["The twelve", "", "", "", "", f"{geomean(twelve):.2f}×", ""])
    header = [
        "Workload",
        "Trials a second",
        "Failed",
        "Ours, µs",
        "PyTorch, µs",
        "Lead",
        "Of bandwidth",
    ]
    sanitized = "passed" if "memcheck" in run.results else "was not run"
    return (
        f"{table(header, rows)}\n\n{narrow}On `{run.target}`, after {trials} trials each, with "
        f"TF32 off and the L2 cache warm. The tests passed, and `compute-sanitizer` {sanitized}."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="the folder to store in and resume")
    parser.add_argument("--minutes", type=float, default=8)
    parser.add_argument("--trials", type=int, default=256)
    parser.add_argument("--quick", action="store_true", help="a smoke test, without rivals")
    parser.add_argument("--no-sanitizer", action="store_true", help="where it refuses the GPU")
    args = parser.parse_args()
    sanitize = bool(shutil.which("compute-sanitizer")) and not args.no_sanitizer
    folder = args.out or state("cuda-quick" if args.quick else "cuda")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        run = Run(folder, args.minutes)
        if args.quick:
            print(
                steps(run, {"softmax": Case(ops.softmax(8, 64), "softmax", {})}, 4, False, sanitize)
            )
        else:
            chosen = LARGE | {name: case(name) for name in TWELVE}
            publish("cuda.md", "hardware", steps(run, chosen, args.trials, True, sanitize))
    except ms.TargetError as error:
        sys.exit(str(error))
    except (OutOfTime, subprocess.TimeoutExpired):
        print(f"Out of time. Run this again to go on from {folder}.")


if __name__ == "__main__":
    main()
