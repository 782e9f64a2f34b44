"""`metaschedule report`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from metaschedule.cli import options, output
from metaschedule.research.report import report


def command(
    source: Annotated[
        Path | None,
        typer.Argument(help="A database, a benchmark log, or the folder of compare or score."),
    ] = None,
    db: options.DbOption = options.DEFAULT_DB,
    out: Annotated[Path, typer.Option(help="The folder for index.html and the figures.")] = Path(
        "report"
    ),
    cost_model: Annotated[
        str, typer.Option(help="The model whose predictions and features are shown.")
    ] = "xgboost",
    trade_off: Annotated[
        str | None,
        typer.Option(metavar="A,B", help="Two metrics to draw. [default: seconds and each other]"),
    ] = None,
) -> None:
    """Write one self-contained HTML page, and its figures as PNG and PDF."""
    pair = None if trade_off is None else [each.strip() for each in trade_off.split(",")]
    print(output.printable(report(source or db, out, cost_model=cost_model, trade_off=pair)))
