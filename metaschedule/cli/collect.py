"""`metaschedule collect`."""

from __future__ import annotations

import sys
from typing import Annotated

import typer

from metaschedule.cli import options, output
from metaschedule.research.collect import DEFAULT_CUTOFF, DEFAULT_REPEATS, collect


def command(
    context: typer.Context,
    words: options.Words = None,
    trials: Annotated[int, typer.Option(help="Records of each workload. A rerun resumes.")] = 256,
    repeats: Annotated[
        int, typer.Option(min=1, help="Shuffled passes. Unless it is given, the fastest get more.")
    ] = DEFAULT_REPEATS,
    cutoff: Annotated[
        float, typer.Option(help="Cut short what takes this many times the best. inf: never.")
    ] = DEFAULT_CUTOFF,
    db: options.DbOption = options.DEFAULT_DB,
    shapes: options.ShapesOption = None,
    suite: options.SuiteOption = None,
    space: options.SpaceOption = "default",
    target: options.TargetOption = None,
    seed: options.SeedOption = 0,
    run: Annotated[
        str | None,
        typer.Option(
            help="The run's name. Another collects the same programs again, for the "
            "noise ceiling. [default: collect/space/seed]"
        ),
    ] = None,
    pin: options.PinOption = False,
    spin_us: options.SpinOption = options.DEFAULT_SPIN_US,
    emulate: options.EmulateOption = False,
    cluster: options.ClusterOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Measure random samples of workloads, as a data set for cost models.

    \b
    metaschedule collect GMM C1D softmax m=64 n=512 --trials 400 --db data.db
    metaschedule collect matmul --shapes layers.csv
    """
    given = getattr(context.get_parameter_source("repeats"), "name", "") != "DEFAULT"
    with output.prints_aside(as_json):
        work = options.parse_workloads(words, shapes, suites=suite)
        how = options.measurement_options(cluster, pin, spin_us, emulate)
        how |= {
            "repeats": repeats if given else None,
            "cutoff": cutoff,
            "note": lambda text: print(text, file=sys.stderr),
        }
        how |= {"seed": seed, "space": space, "target": target, "run": run}
        try:
            rows = collect(work, trials, db, progress=output.counter("records"), **how)
        except KeyboardInterrupt:
            print(f"\nInterrupted. {db} has what was measured; the same command resumes.")
            raise typer.Exit(output.INTERRUPTED) from None
    if as_json:
        output.print_json(rows)
        return
    labels = {w.key: output.label(w) for w in (work if isinstance(work, list) else work.tasks())}
    lines = [
        [labels[row["key"]], row["records"], row["new"], row["failed"], row["slow"]]
        + [output.duration(row[key]) for key in ("best_seconds", "median_seconds")]
        + [output.percent(row["spread"])]
        for row in rows
    ]
    header = ["workload", "records", "new", "failed", "slow", "best", "median", "spread"]
    output.open_console().print(output.table(header, lines))
