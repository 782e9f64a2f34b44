"""`metaschedule dump`."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from metaschedule.cli import options, output
from metaschedule.core.errors import ArgumentError, suggest
from metaschedule.core.plugins import load_plugin
from metaschedule.database import dump, files
from metaschedule.database.database import Database
from metaschedule.problems import datasets

_FORMATS = ("jsonl", "csv", "npz")


def command(
    path: Annotated[
        Path | None,
        typer.Argument(
            metavar="[FILE]",
            help="records.jsonl, records.csv (either with .gz) or features.npz. "
            "[default: standard output]",
        ),
    ] = None,
    out: Annotated[
        Path | None, typer.Option("--out", "--output", "-o", help="The same as FILE.")
    ] = None,
    db: options.DbOption = options.DEFAULT_DB,
    dataset: options.DatasetOption = None,
    kind: Annotated[
        str | None,
        typer.Option("--format", help="jsonl, csv or npz. [default: as FILE ends, or jsonl]"),
    ] = None,
    workload: options.WorkloadOption = None,
    target: options.TargetOption = None,
    run: options.RunOption = None,
    features: Annotated[
        str | None,
        typer.Option(
            help="For npz: plan, sequence, decisions or file.py:Class. "
            "[default: the first of these that all the records have]"
        ),
    ] = None,
) -> None:
    """Write records as JSON Lines or CSV, or their features and labels as NumPy arrays."""
    if (path and out) or (path and files.is_database(path)):
        raise ArgumentError("FILE is the one file to write, as in: dump records.csv --db tuning.db")
    path = path or out
    kind = _format(kind, path)
    if features is not None and kind != "npz":
        raise ArgumentError("--features goes with a file of arrays, such as features.npz")
    with Database(db, create=False) if dataset is None else datasets.dataset(dataset) as database:
        tasks = options.select_tasks(database.tasks(), workload, target)
        if run is not None and run not in (known := database.runs()):
            source = db if dataset is None else f"the data set {dataset}"
            raise ArgumentError(f"{source} has no run {run!r}. {suggest(run, known)}")
        write: Callable[..., int] = dump.write_csv if kind == "csv" else dump.write_json_lines
        if kind == "npz":
            write = functools.partial(dump.write_arrays, extractor=_extractor(features, tasks))
        rows = database._matching(run=run, tasks=tasks if workload or target else None)
        goal = files.replacing_log(path) if path else contextlib.nullcontext(sys.stdout.buffer)
        with goal as file:
            count = write(rows, file)
    if path:
        print(output.printable(f"Wrote {count} records to {path}."))


def _format(asked: str | None, path: Path | None) -> str:
    name = "-.jsonl" if path is None else path.name.lower()
    ending = name.removesuffix(".gz").rpartition(".")[2]
    kind = asked or {"json": "jsonl", "ndjson": "jsonl"}.get(ending, ending)
    if kind not in _FORMATS:
        raise ArgumentError(
            f"unknown format {kind!r}. End the file's name, or set --format, "
            f"with one of: {', '.join(_FORMATS)}."
        )
    if kind == "npz" and (path is None or name.endswith(".gz")):
        raise ArgumentError("arrays go to a file that is compressed already: name it features.npz")
    return kind


def _extractor(name: str | None, tasks: Sequence[tuple[Any, Any]]) -> Any:
    workloads = [each for each, _ in tasks]
    offered = {each.features for each in workloads}
    if name == "plan" and offered - {"plan"}:
        raise ArgumentError("these records have no plans. Use --features sequence or decisions.")
    if name in (None, "decisions") and "decisions" in offered:
        if len({frozenset(each.parameters) for each in workloads}) > 1:
            raise ArgumentError("these records have no features in common. Choose a --workload.")
        name = "decisions"
    return load_plugin("features", name or ("sequence" if offered - {"plan"} else "plan"))
