"""`metaschedule tune`."""

from __future__ import annotations

import enum
import time
from collections import Counter
from typing import Annotated, Any

import typer

from metaschedule.cli import options, output
from metaschedule.cli.progress import Progress, estimate
from metaschedule.core.errors import ArgumentError
from metaschedule.models.graph.combine import combine_parallel
from metaschedule.tuning.interfaces import Task
from metaschedule.tuning.tune import tune

_CAUSES = 3


class Combine(enum.StrEnum):
    none = "none"
    concat = "concat"
    batch = "batch"
    auto = "auto"


def command(
    words: options.Words = None,
    trials: Annotated[
        int | None,
        typer.Option(help="The run's total, so a rerun resumes. [default: 256 a workload]"),
    ] = None,
    time_limit: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Stop after this long.")
    ] = None,
    db: options.DbOption = options.DEFAULT_DB,
    shapes: options.ShapesOption = None,
    suite: options.SuiteOption = None,
    strategy: Annotated[
        str, typer.Option(help="A name or file.py:Class, with options: annealing:temperature=0.2")
    ] = "evolutionary",
    cost_model: Annotated[str, typer.Option(help="A name or file.py:Class.")] = "xgboost",
    space: options.SpaceOption = "default",
    task_scheduler: Annotated[
        str, typer.Option(help="Shares the trials: gradient, round-robin or file.py:Class.")
    ] = "gradient",
    combine: Annotated[
        Combine | None,
        typer.Option(
            help="How to combine a model's parallel dense layers. "
            "[default: as last tuned in this database, else concat]"
        ),
    ] = None,
    batch_parallel: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KIND", help="Batch parallel operators: Conv, ... or all. Repeatable."
        ),
    ] = None,
    min_branches: Annotated[
        int | None, typer.Option(help="The fewest parallel operators to combine. [default: 3]")
    ] = None,
    target: options.TargetOption = None,
    seed: options.SeedOption = 0,
    run: Annotated[
        str | None, typer.Option(help="The run's name. [default: strategy/model/space/seed]")
    ] = None,
    warm_start: Annotated[bool, typer.Option(help="Learn from the database's other runs.")] = True,
    batch_size: Annotated[int, typer.Option(help="Trials between updates of the model.")] = 16,
    objective: Annotated[
        str | None,
        typer.Option(help="A problem's metric to minimise, or after - to maximise."),
    ] = None,
    patience: Annotated[
        int | None, typer.Option(help="End after this many trials without an improvement.")
    ] = None,
    pin: options.PinOption = False,
    spin_us: options.SpinOption = options.DEFAULT_SPIN_US,
    emulate: options.EmulateOption = False,
    cluster: options.ClusterOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Search for fast kernels, and store every measurement.

    \b
    metaschedule tune matmul m=512 n=512 k=512 --trials 256 --db tuning.db
    metaschedule tune matmul m=1..2048 n=2304 k=768
    metaschedule tune matmul --shapes layers.csv
    metaschedule tune my_ops.py:dense --strategy my_search.py:Annealer
    metaschedule tune my_kernel.py:problem --objective joules --patience 50
    metaschedule tune model.onnx batch_size=1 sequence_length=8..128
    """
    started, interrupted = time.monotonic(), False
    with output.prints_aside(as_json):
        work = options.parse_workloads(words, shapes, repeats=True, suites=suite)
        if combine or batch_parallel or min_branches is not None:
            work = _combined(work, combine or Combine.concat, batch_parallel or [], min_branches)
        measurement = options.measurement_options(cluster, pin, spin_us, emulate)
        progress = Progress(output.open_console(), time_limit)
        try:
            run = tune(
                work,
                trials,
                db,
                strategy=strategy,
                cost_model=cost_model,
                space=space,
                task_scheduler=task_scheduler,
                target=target,
                seed=seed,
                run=run,
                warm_start=warm_start,
                time_limit=time_limit,
                batch_size=batch_size,
                objective=objective,
                patience=patience,
                callbacks=[progress],
                **measurement,
            ).run
        except KeyboardInterrupt:
            if not progress.tasks:
                raise
            interrupted = True
            run = next((task.records[0].run for task in progress.tasks if task.records), run)
    bests = {task: task.best for task in progress.tasks}
    summary = {
        "run": run,
        "database": str(db),
        "interrupted": interrupted,
        "trials": sum(len(task.records) for task in bests),
        "new_trials": progress.measured,
        "elapsed": time.monotonic() - started,
        "estimated_seconds": estimate(bests),
        "tasks": [_describe(task) for task in bests],
    }
    (output.print_json if as_json else _print_summary)(summary)
    if interrupted:
        raise typer.Exit(output.INTERRUPTED)


def _combined(graph: Any, dense: Combine, kinds: list[str], min_branches: int | None) -> Any:
    if isinstance(graph, list):
        raise ArgumentError("combining applies to a model, and these are single workloads")
    least = 3 if min_branches is None else min_branches
    graph = graph.combined(dense.value, least)
    for kind in kinds:
        graph = combine_parallel(graph, None if kind.lower() == "all" else kind, least)
    return graph


def _describe(task: Task) -> dict[str, Any]:
    outcomes = Counter((each.status, each.error) for each in task.records)
    described = output.describe_task(task.workload, task.target, outcomes, task.best)
    return described | {"weight": task.weight}


def _print_summary(summary: dict[str, Any]) -> None:
    console, tasks = output.open_console(), summary["tasks"]
    rows = [[task["label"], f"{task['weight']:g}", *output.result_cells(task)] for task in tasks]
    console.print(output.table(["workload", "weight", *output.RESULT_HEADER], rows))
    lines = [
        f"{task['label']}: {line}" for task in tasks for line in output.failure_lines(task, _CAUSES)
    ]
    for task in tasks:
        best = task["best"] or {}
        if named := best.get("configuration", {}) | best.get("metrics", {}):
            lines.append(f"Best of {task['label']}: {output.pairs(named, ' ')}")
    if len(tasks) > 1:
        lines.append(f"Estimated total: {output.duration(summary['estimated_seconds'])}")
    lines.append(
        f"{summary['new_trials']} new trials in {summary['elapsed']:.1f} s; "
        f"{summary['database']} holds the run's {summary['trials']}."
    )
    if summary["interrupted"]:
        lines.append("Interrupted. The same command resumes the run.")
    console.print(output.printable("\n".join(lines)), soft_wrap=True)
