"""`metaschedule score`."""

from __future__ import annotations

import re
import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from metaschedule.cli import options, output
from metaschedule.core.errors import ArgumentError
from metaschedule.problems import datasets
from metaschedule.research import score_table
from metaschedule.research.score import DEFAULT_MODELS, score
from metaschedule.research.splits import HOLD_OUTS, grouped

_AT_ONCE = 4  # figures, so that each table fits a terminal


def _several(flag: str, metavar: str, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=f"{text} Repeat it, or use commas, for more.")


def command(
    databases: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[DATABASE | LOG]...", help="[default: tuning.db]"),
    ] = None,
    db: Annotated[list[Path] | None, typer.Option("--db", help="One more database.")] = None,
    dataset: options.DatasetOption = None,
    cost_model: Annotated[
        list[str] | None,
        _several("--cost-model", "NAME", f"Or file.py:Class. Default: {','.join(DEFAULT_MODELS)}."),
    ] = None,
    hold_out: Annotated[
        list[str] | None,
        _several("--hold-out", "WHAT", f"One of {', '.join(HOLD_OUTS)}. Default: workloads."),
    ] = None,
    folds: Annotated[int, typer.Option(help="Each fold is held out once.")] = 4,
    fine_tune: Annotated[
        list[str] | None,
        _several("--fine-tune", "N", "Also score after N records of each held-out workload."),
    ] = None,
    learning_curve: Annotated[
        list[str] | None,
        _several("--learning-curve", "N", "Also score after training on only N records."),
    ] = None,
    train_limit: Annotated[
        int | None,
        typer.Option(help="The most records to train on; 0 is all. Default: 10000 of a --dataset."),
    ] = None,
    search: Annotated[
        list[str] | None,
        _several(
            "--search",
            "SPACE",
            "A replayed space or group on which each model gets a regret, or none. "
            "Default: large for cpu-search.",
        ),
    ] = None,
    seed: options.SeedOption = 0,
    out: Annotated[Path, typer.Option(help="The folder for splits and scores.")] = Path("scores"),
    as_json: options.JsonOption = False,
) -> None:
    """Benchmark cost models on records that they have not seen.

    \b
    metaschedule score --dataset cpu-search
    metaschedule score data.db --hold-out workloads,families --fine-tune 32
    metaschedule score data.db --cost-model xgboost --cost-model my_model.py:Model
    """
    shipped = [] if dataset is None else [datasets.dataset(dataset)]
    with output.prints_aside(as_json):
        rows = score(
            [*shipped, *(databases or ()), *(db or ())] or options.DEFAULT_DB,
            _split(cost_model) or None,
            hold_out=[each.lower() for each in _split(hold_out)] or "workloads",
            folds=folds,
            fine_tune=_counts("--fine-tune", fine_tune),
            learning_curve=_counts("--learning-curve", learning_curve),
            train_limit=train_limit,
            search=[e for e in _split(search) if e.lower() != "none"] if search else "auto",
            seed=seed,
            out=out,
            note=lambda text: print(f"note: {output.printable(text)}", file=sys.stderr),
            progress=output.counter("fits"),
        )
    if as_json:
        output.print_json(rows)
        return
    console = output.open_console()
    for title, own in grouped(rows, score_table.title).items():
        tested = f"{own[0]['test_records']} records of {own[0]['workloads']} workloads"
        console.print(f"{title}: {tested}")
        header, lines = score_table.table(own)
        for first in range(2, len(header), _AT_ONCE):
            columns = slice(1 if first == 2 else first, first + _AT_ONCE)
            cells = [[line[0], *line[columns]] for line in lines]
            console.print(output.table([header[0], *header[columns]], cells), "")
    console.print(output.printable(score_table.legend(rows)))
    console.print(f"For the plots: metaschedule report {output.printable(shlex.quote(str(out)))}")


def _split(specs: list[str] | None) -> list[str]:
    """`a,b` is two items, but in `a:x=1,y=2` the comma parts options."""
    parts = [[spec] if "=" in spec else spec.split(",") for spec in specs or ()]
    return [name.strip() for part in parts for name in part]


def _counts(flag: str, texts: list[str] | None) -> list[int]:
    words = _split(texts)
    for word in words:
        if not re.fullmatch(r"0|[1-9][0-9]{0,17}", word):  # 1,000 is not 1 and 0
            raise ArgumentError(f"{flag} takes whole numbers such as 16,1000, not {word!r:.40}")
    return [int(word) for word in words]
