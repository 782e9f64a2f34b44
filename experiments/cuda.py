"""The whole run on a GPU in twenty minutes: its tests, compute-sanitizer, tuning, and the rivals.

Each call stops before `--minutes`, and the next goes on from the folder `--out`. The database there
is a data set. It needs pytest, and PyTorch for CUDA with its Triton. `gpu/offline.py` runs it
where this package is not installed. To add a section, add an entry to `sections`.
"""

import argparse
import contextlib
import functools
import gzip
import importlib.util
import math
import os
import runpy
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

# It runs as a file, since a machine with a GPU may have nothing of ours but the checkout.
sys.path.append(str(Path(__file__).resolve().parents[1]))

import metaschedule as ms
from experiments.gpu import rivals
from experiments.gpu.budgeted import REPORT, RESULTS, Progress, Section, Step, Wrong
from experiments.harness.publishing import ROOT, geomean, publish, state, table
from experiments.kernels.cases import Case, case
from experiments.kernels.tvm_rival import TWELVE
from metaschedule import ops
from metaschedule.compiler.measurement.inputs import make_inputs

TESTS = ROOT / "tests" / "metaschedule" / "compiler" / "gpu" / "test_hardware.py"
TRITON_EXAMPLE = ROOT / "examples" / "triton_kernel.py"
SANITIZED = (
    "double_buffers or GMM-static or SFM-symbolic or T2D-static or NRM-static or mma.bf16 "
    "or conv2d-int8"
)
DATABASE, LOG = "records.db", "tests.log"
TUNING_SHARE = 0.85  # of a workload's time; the rest is for timing it beside its rivals


class Run:
    """The work of the steps. With `quick`, nothing is timed beside a rival."""

    def __init__(self, folder, trials, quick):
        self.folder, self.trials, self.quick = folder, trials, quick

    @functools.cached_property
    def target(self):
        return ms.Target("cuda")

    def tests(self, seconds):
        cores = min(len(os.sched_getaffinity(0)), 16)
        side_by_side = [f"--numprocesses={cores}"] * (cores > 1 and has("xdist"))
        code, output = self.pytest([], side_by_side, seconds)
        if code != 0:
            raise Wrong(f"the tests have {'failed' if code else 'not ended'}:\n{output[-3000:]}")
        return output.splitlines()[-1]

    def sanitizer(self, tool, seconds):
        if not shutil.which("compute-sanitizer"):
            return "not run, as compute-sanitizer is missing"
        command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "9"]
        code, output = self.pytest(command, ["-k", SANITIZED], seconds)
        if "Device not supported" in output:
            return "not run, as compute-sanitizer refuses this GPU"
        if code is None:
            return f"no verdict, as it did not end within {seconds:.0f} s"
        if code:
            raise Wrong(f"{tool} has failed:\n{output[-3000:]}")
        return "passed"

    def pytest(self, wrapper, options, seconds):
        """Its exit status, or None if the time ran out, and its output."""
        command = [*wrapper, sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
        with subprocess.Popen(
            [*command, str(TESTS), *options],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            start_new_session=True,
        ) as process:
            try:
                output, code = process.communicate(timeout=seconds)[0], process.returncode
            except (subprocess.TimeoutExpired, KeyboardInterrupt) as error:
                os.killpg(process.pid, signal.SIGKILL)  # its children hold the GPU too
                if isinstance(error, KeyboardInterrupt):
                    raise
                output, code = process.communicate()[0], None
        with (self.folder / LOG).open("a", encoding="utf-8") as log:
            log.write(output)
        return code, output

    def tune_and_time(self, case, beside_rivals, seconds):
        workload, database = case.workload, self.folder / DATABASE
        limit = TUNING_SHARE * seconds
        result = ms.tune(workload, self.trials, database, target=self.target, time_limit=limit)
        for record in result.records:
            if record.status == "wrong_result" or "untuned_failure" in record.environment:
                cause = record.environment.get("untuned_failure", record.error)
                raise Wrong(f"{workload.name} has a wrong kernel: {cause}")
        kernel = ms.build(workload, result.best.candidate.trace, self.target)
        times = alone(kernel) if self.quick else beside_rivals(kernel, case)
        return {
            "trials": len(result.records),
            "rate": len(result.records) / result.records[-1].elapsed,
            "failed": sum(each.failed for each in result.records),
            "gain": result.best.reference / result.best.seconds,
            "seconds": times,
            "bandwidth": moved_bytes(workload) / times["ours"] / 1e9 / self.target.bandwidth_gbs,
        }

    def triton_example(self, seconds):
        if not (has("triton") and has("torch") and importlib.import_module("torch").version.cuda):
            return "not run, as it needs Triton and PyTorch for CUDA"
        problem = runpy.run_path(str(TRITON_EXAMPLE))["problem"]
        if not problem.expected.is_cuda:
            return "not run, as PyTorch finds no GPU"
        result = ms.tune(problem, self.trials, strategy="random", time_limit=seconds / 2)
        if wrong := [each for each in result.records if each.status == "wrong_result"]:
            raise Wrong(f"the Triton example has a wrong kernel: {wrong[0].error}")
        best, failed = result.best, sum(each.failed for each in result.records)
        return (
            f"{best.seconds * 1e6:,.1f} µs with {best.candidate.configuration}, "
            f"the best of {len(result.records)} trials, of which {failed} failed"
        )


@contextlib.contextmanager
def unpacked(database):
    """Between calls the database is compressed, since it has to travel. It grows to 20 MB."""
    packed, draft = Path(f"{database}.gz"), Path(f"{database}.new")
    if packed.exists() and not database.exists():  # a call that was killed leaves both
        draft.write_bytes(gzip.decompress(packed.read_bytes()))
        draft.replace(database)
    yield
    if database.exists():
        draft.write_bytes(gzip.compress(database.read_bytes()))
        draft.replace(packed)
        database.unlink()


def has(module):
    return importlib.util.find_spec(module) is not None


def alone(kernel):
    return {"ours": kernel.time(*make_inputs(kernel.workload))}


def moved_bytes(workload):
    """What must be read and written once, at least."""
    return sum(math.prod(e.shape) * np.dtype(e.dtype).itemsize for e in workload.args_info)


def verdicts(results):
    return "\n".join(f"- `{name}`: {verdict}" for name, verdict in results.items())


def timings(title, results):
    """A row for each workload, and the geometric mean of our lead over each rival."""
    others = [name for name in next(iter(results.values()))["seconds"] if name != "ours"]
    header = [title, "Trials", "A second", "Failed", "Over untuned", "Ours, µs", "Of bandwidth"]
    rows, leads = [], {rival: [] for rival in others}
    for name, each in results.items():
        ours = each["seconds"]["ours"]
        row = [name, each["trials"], f"{each['rate']:.1f}", each["failed"], f"{each['gain']:.2f}×"]
        rows.append([*row, f"{ours * 1e6:,.1f}", f"{each['bandwidth']:.0%}"])
        for rival in others:
            leads[rival].append(each["seconds"][rival] / ours)
            rows[-1] += [f"{each['seconds'][rival] * 1e6:,.1f}", f"{leads[rival][-1]:.2f}×"]
    if others and len(rows) > 1:
        means = [cell for rival in others for cell in ("", f"{geomean(leads[rival]):.2f}×")]
        rows.append([f"Mean of these {len(rows)}", *[""] * (len(header) - 1), *means])
    return table(header + [e for rival in others for e in (f"{rival}, µs", "Our lead")], rows)


def sections(run):
    """In their order: correctness and the headline figures first. A weight is about a second."""

    def sanitized(name, *tools):
        steps = [Step(tool, 30, functools.partial(run.sanitizer, tool)) for tool in tools]
        return Section(name, steps, verdicts)

    def tuned(name, weight, cases, beside_rivals=rivals.beside_torch):
        steps = [
            Step(label, weight, functools.partial(run.tune_and_time, each, beside_rivals))
            for label, each in cases.items()
        ]
        return Section(name, steps, functools.partial(timings, name))

    n, rows = (32, 8) if run.quick else (4096, 16384)
    twelve = {"NRM": Case(ops.norm(8, 64), "norm", {})} if run.quick else None
    half = {f"bfloat16 matmul {n}³": Case(ops.matmul(n, n, n, dtype="bfloat16"), "matmul", {})}
    large = {
        f"matmul {n}³": Case(ops.matmul(n, n, n), "matmul", {}),
        f"softmax {rows} × {n}": Case(ops.softmax(rows, n), "softmax", {}),
        f"layer norm {rows} × {n}": Case(ops.layer_norm(rows, n), "layer norm", {}),
    }
    return [
        Section("tests", [Step("tests", 60, run.tests, gate=True)], verdicts),
        sanitized("memcheck", "memcheck"),
        tuned("twelve", 36, twelve or {name: case(name) for name in TWELVE}),
        tuned("tensor-cores", 110, half, rivals.beside_cublas),
        sanitized("races", "racecheck", "synccheck"),
        tuned("large", 70, large),
        Section("triton", [Step(TRITON_EXAMPLE.name, 40, run.triton_example)], verdicts),
    ]


def arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="the folder to store in and resume")
    parser.add_argument(
        "--resume", type=Path, help="an earlier folder, to copy into an empty --out"
    )
    parser.add_argument("--minutes", type=float, default=8.75, help="for this call")
    parser.add_argument("--budget", type=float, default=17, help="minutes for all calls together")
    parser.add_argument("--trials", type=int, help="at most, for each workload (256)")
    parser.add_argument("--skip", nargs="+", default=[], metavar="SECTION")
    parser.add_argument("--quick", action="store_true", help="tiny workloads, without rivals")
    parser.add_argument("--publish", action="store_true", help="only put the results in the docs")
    return parser.parse_args()


def main():
    args = arguments()
    deadline = time.monotonic() + 60 * args.minutes
    folder = args.out or state("cuda-quick" if args.quick else "cuda")
    folder.mkdir(parents=True, exist_ok=True)
    if args.resume and not (folder / RESULTS).exists():
        if not (args.resume / RESULTS).exists():
            sys.exit(f"{args.resume} has no {RESULTS} to resume from.")
        for each in filter(Path.is_file, args.resume.iterdir()):
            shutil.copyfile(each, folder / each.name)
    run = Run(folder, args.trials or (4 if args.quick else 256), args.quick)
    progress = Progress(folder, sections(run))
    names = [each.name for each in progress.sections]
    if unknown := set(args.skip) - set(names):
        sys.exit(f"There is no section {min(unknown)!r}. Choose from: {', '.join(names)}.")
    if args.publish:
        if progress.state.get("setting", {}).get("quick", True):
            sys.exit(f"{folder} has no full run to publish.")
        target = progress.state["setting"]["target"]
        note = f"On `{target}`, with TF32 off and the L2 cache warm."
        return publish("results/gpu.md", "hardware", f"{progress.report()}\n\n{note}")
    if missing := [e for e in ("xgboost", "pytest", *["torch"] * (not args.quick)) if not has(e)]:
        sys.exit(f"Install {' and '.join(missing)} first.")
    try:
        setting = {"target": run.target.key, "trials": run.trials, "quick": run.quick}
    except ms.TargetError as error:
        sys.exit(str(error))
    if (earlier := progress.state.setdefault("setting", setting)) != setting:
        sys.exit(f"{folder} has a run with {earlier}. Give another --out.")
    skipped = args.skip + ["tensor-cores"] * ("mma" not in run.target.features)
    with unpacked(folder / DATABASE):
        ending = progress.advance(skipped, deadline, 60 * args.budget)
    print(f"{progress.report()}\n\n{ending} The results are in {folder / REPORT}.")
    sys.exit(bool(progress.errors))


if __name__ == "__main__":
    main()
