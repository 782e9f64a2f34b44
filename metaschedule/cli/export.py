"""`metaschedule export`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from metaschedule.cli import options, output
from metaschedule.core.errors import ArgumentError
from metaschedule.database.database import opened
from metaschedule.models.deploy.export import export


def command(
    path: Annotated[
        Path | None,
        typer.Argument(metavar="LIBRARY", help="kernels.so, linked with cc, or kernels.o."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option("--out", "--output", "-o", help="The same as LIBRARY.")
    ] = None,
    db: options.DbOption = options.DEFAULT_DB,
    workload: options.WorkloadOption = None,
    target: options.TargetOption = None,
) -> None:
    """Write a database's best kernels as a library, with a C header and a JSON manifest."""
    if (library := out or path) is None or (out and path):
        raise ArgumentError("name one library to write, as in: export kernels.so --db tuning.db")
    with opened(db, create=False) as store:
        pairs = options.select_tasks(store.tasks(), workload, target)
        workloads, goal = options.working_kernels(store, pairs, "export")
        export(workloads, library, database=store, target=goal)
    for each, own in pairs:
        if own.key == goal.key and each not in workloads:
            print(output.printable(f"Left out {output.label(each)}: none of its trials worked."))
    files = [str(library.with_suffix(suffix)) for suffix in (library.suffix, ".h", ".json")]
    print(f"Wrote {len(workloads)} workload(s) for {goal} to {', '.join(files)}.")
