"""`metaschedule merge`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from metaschedule.cli import options, output
from metaschedule.database.database import Database


def command(
    sources: Annotated[
        list[Path],
        typer.Argument(metavar="DATABASE...", help="The databases to take records from."),
    ],
    db: Annotated[
        Path, typer.Option("--db", "--out", "-o", help="The database to add them to.")
    ] = options.DEFAULT_DB,
    as_json: options.JsonOption = False,
) -> None:
    """Add the records of other databases to one, without duplicates."""
    for source in sources:  # a wrong name changes nothing
        Database(source, create=False).close()
    reports = []
    with Database(db) as database:
        for source in sources:
            added = database.merge(source)
            reports.append({"file": str(source), "added": added})
            if not as_json:
                print(output.printable(f"{source}: added {added} records to {db}"))
    if as_json:
        output.print_json({"database": str(db), "files": reports})
