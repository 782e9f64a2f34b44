"""`metaschedule bench`."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from metaschedule.cli import options, output
from metaschedule.compiler import host
from metaschedule.compiler.ir.workload import Workload
from metaschedule.compiler.measurement.inputs import make_inputs
from metaschedule.compiler.runtime.kernel import Kernel
from metaschedule.compiler.runtime.pool import pinned_cores
from metaschedule.core.errors import ArgumentError
from metaschedule.core.runtime import Runtime
from metaschedule.database import benchmark_log, files
from metaschedule.database.database import Database
from metaschedule.models.deploy import benchmark_entry
from metaschedule.models.deploy.compile import compile as compile_best
from metaschedule.version import __version__

_MIN_REPEAT_MS = 20


def command(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[DATABASE | WORKLOAD [NAME=VALUE]...]",
            help="Workloads as for tune. [default: all that the database has]",
        ),
    ] = None,
    db: options.DbOption = options.DEFAULT_DB,
    out: Annotated[
        Path | None,
        typer.Option("--out", "--output", "-o", help="The log to add to. [default: print it]"),
    ] = None,
    shapes: options.ShapesOption = None,
    suite: options.SuiteOption = None,
    workload: options.WorkloadOption = None,
    target: options.TargetOption = None,
    repeats: Annotated[int, typer.Option(min=2, help="How many times to take for each.")] = 10,
    pin: options.PinOption = False,
    spin_us: options.SpinOption = options.DEFAULT_SPIN_US,
) -> None:
    """Time a database's best kernels, and write TVM's Benchmark Performance Log Format 0.1."""
    if words and len(words) == 1 and (words[0].endswith(".db") or files.is_database(words[0])):
        db, words = Path(words[0]), None
    if out is not None:
        benchmark_log.check_appendable(out)
    runtime, skipped = Runtime(pin, spin_us), []
    with Database(db, create=False) as database:
        pairs = options.select_tasks(database.tasks(), workload, target)
        workloads, goal = options.working_kernels(database, pairs, "time")
        goal._require_runnable()
        if words or shapes or suite:
            workloads = _among(options.parse_workloads(words, shapes, suites=suite), workloads, db)
        for each in workloads:
            try:
                for entry in _entries(compile_best(each, database, goal, runtime), repeats):
                    _write(entry, out, output.label(each))
            except ArgumentError as error:  # it needs sample inputs, or more memory than is free
                skipped.append(f"cannot time {output.label(each)}: {error}")
    if skipped:
        raise ArgumentError(output.printable("\nerror: ".join(skipped)))


def _among(asked: Any, tuned: list[Workload], db: Path) -> list[Workload]:
    """The workloads asked for, which keep their own names and sample inputs."""
    wanted = list(dict.fromkeys(asked if isinstance(asked, list) else asked.tasks()))
    for each in wanted:
        if each not in tuned:
            raise ArgumentError(f"{db} has no working kernel for {each!r}. Tune it first.")
    return wanted


def _entries(kernel: Kernel, repeats: int) -> Iterator[benchmark_log.Entry]:
    """One entry for each size that the workload is tuned for."""
    workload, target, runtime = kernel.workload, kernel.target, kernel.runtime
    for sizes in workload.tuning_sizes:
        inputs = make_inputs(workload, sizes)
        results = kernel(*inputs)
        once = kernel.time(*inputs, out=results, seconds=_MIN_REPEAT_MS / 1e3)
        number = math.ceil(_MIN_REPEAT_MS / 1e3 / once)
        yield benchmark_entry.entry(
            "metaschedule",
            workload,
            [kernel.time(*inputs, out=results, number=number) for _ in range(repeats)],
            engine_version=__version__,
            sizes=dict(zip(workload.size_names, sizes)),
            target=target,
            threads=None if target.kind == "cuda" else target.num_cores,
            pinned_cores=pinned_cores(runtime, target),
            engine_config={"llvm": host.describe()["software"]["llvm"], "target": target.key},
            compilation_config={
                "dispatch": kernel.rule,
                "traces": [str(record.candidate.trace) for record in kernel.records],
            },
            runtime_config={"spin_us": runtime.spin_us},
            execution_config={"number": number, "min_repeat_ms": _MIN_REPEAT_MS},
        )


def _write(entry: benchmark_log.Entry, out: Path | None, label: str) -> None:
    if out is None:
        print(json.dumps(entry), flush=True)
        return
    benchmark_log.append(out, [entry])
    sizes = [f"{name}={size}" for name, size in entry["workload_args"].get("sizes", {}).items()]
    mean, deviation = (output.duration(entry[f"runtime_ms_{of}"] / 1e3) for of in ("mean", "std"))
    speed = output.rate(entry["metrics"].get("gflops"))
    print(output.printable(f"{' '.join([label, *sizes])}: {mean} +- {deviation}, {speed} GFLOP/s"))
