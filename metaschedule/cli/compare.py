"""`metaschedule compare`: compare strategies, cost models and spaces, live or replayed."""

from __future__ import annotations

import contextlib
import functools
import itertools
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from metaschedule.cli import experiment_file, options, output
from metaschedule.core.errors import ArgumentError
from metaschedule.problems.replay import ReplaySpace
from metaschedule.problems.tables import in_group
from metaschedule.research.compare import compare
from metaschedule.research.comparison import Comparison, arms_table, spaces_table, summary_table
from metaschedule.research.folder import INDEX
from metaschedule.research.repeat import repeat


def _several(flag: str, what: str, default: str) -> Any:
    return typer.Option(flag, help=f"{what}; repeat it for more. Default: {default}.")


def command(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[WORKLOAD [NAME=VALUE]... | FILE.toml | FOLDER]",
            help="Workloads as for tune; an experiment file, whose settings flags override; or "
            "the folder of a comparison, to repeat or extend it.",
        ),
    ] = None,
    strategy: Annotated[
        list[str] | None, _several("--strategy", "A name or file.py:Class", "random, evolutionary")
    ] = None,
    cost_model: Annotated[
        list[str] | None, _several("--cost-model", "A name or file.py:Class", "xgboost")
    ] = None,
    space: Annotated[
        list[str] | None, _several("--space", "A name or file.py:function", "default")
    ] = None,
    arm: Annotated[
        list[str] | None,
        _several(
            "--arm",
            "'NAME strategy=S cost_model=M space=P seed_offset=N transfer=T'",
            "all there are",
        ),
    ] = None,
    replay: Annotated[
        list[str] | None,
        _several("--replay", "A fully measured space by its name or file, or a group", "none"),
    ] = None,
    transfer: Annotated[
        list[str] | None,
        _several("--transfer", "A space, group or file of records to learn from", "none"),
    ] = None,
    blind: Annotated[
        bool, typer.Option("--blind", help="Hide the plans and traces of the replayed spaces.")
    ] = False,
    jobs: Annotated[
        int | None, typer.Option(help="Processes for replays, or -1 for all cores. Default: 1.")
    ] = None,
    seeds: Annotated[int | None, typer.Option(help="Runs of each arm. Default: 5.")] = None,
    trials: Annotated[int | None, typer.Option(help="Trials in each run. Default: 256.")] = None,
    threshold: Annotated[
        float | None,
        typer.Option(help="Report when a run comes within this factor of the best. Default: 1.05."),
    ] = None,
    batch_size: Annotated[int | None, typer.Option(help="Trials at a time. Default: 16.")] = None,
    out: Annotated[
        str | None, typer.Option(help="The folder to store in and resume. Default: comparison.")
    ] = None,
    shapes: options.ShapesOption = None,
    suite: options.SuiteOption = None,
    target: options.TargetOption = None,
    cluster: options.ClusterOption = None,
    pin: options.PinOption = False,
    spin_us: options.SpinOption = options.DEFAULT_SPIN_US,
    emulate: options.EmulateOption = False,
    as_json: options.JsonOption = False,
    summary: Annotated[
        bool, typer.Option("--summary", help="With --json: an object of rows, summary and spaces.")
    ] = False,
) -> None:
    """Compare strategies, cost models and spaces over several seeds, live or replayed."""
    settings: dict[str, Any] = {}
    words = list(words or ())
    folder = Path(words.pop(0)) if words and _is_folder(words[0]) else None
    if words and words[0].lower().endswith(".toml"):
        settings |= experiment_file.read(Path(words.pop(0)))
    flags = {
        "strategies": _split(strategy),
        "cost_models": _split(cost_model),
        "spaces": _split(space),
        "arms": _arms(arm or []) or None,
        "replay": replay or None,
        "transfer": transfer or None,
        "workloads": words or None,
        "suites": suite or None,
        "shapes": shapes,
        "blind": blind or None,
        "jobs": jobs,
        "seeds": seeds,
        "trials": trials,
        "threshold": threshold,
        "batch_size": batch_size,
        "out": out,
        "target": target,
    }
    settings |= {name: value for name, value in flags.items() if value is not None}
    words, table = settings.pop("workloads", []), settings.pop("shapes", None)
    suites = settings.pop("suites", [])
    live = options.parse_workloads(words, table, suites=suites) if words or table or suites else []
    if not isinstance(live, list):
        live = list(live.tasks())
    replayed = _replayed(settings.pop("replay", ()), settings.pop("blind", False))
    if not (live or replayed or folder):
        raise ArgumentError(
            "name a workload, a --suite, a space to --replay, an experiment file or a folder"
        )
    chosen = cluster or pin or emulate or spin_us != options.DEFAULT_SPIN_US
    if chosen or (live and not folder):
        settings |= options.measurement_options(cluster, pin, spin_us, emulate)
    settings.setdefault("out", str(folder or "comparison"))
    settings["workloads"], progress = [*live, *replayed], output.counter("runs")
    # What a plug-in prints must not end up inside the JSON.
    with contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout):
        if folder:
            rows = repeat(folder, settings, functools.partial(_announce, folder), progress)
        else:
            rows = compare(progress=progress, **settings)
    if as_json and summary:
        output.print_json({"rows": rows, "summary": rows.summary(), "spaces": rows.spaces()})
    elif as_json:
        output.print_json(rows)
    else:
        _show(rows)
        print(f"For the curves: metaschedule report {shlex.quote(settings['out'])}")


def _replayed(sources: Sequence[str], blind: bool) -> list[ReplaySpace]:
    if blind and not sources:
        raise ArgumentError("blind goes with the spaces to replay. Name them with --replay.")
    names = dict.fromkeys(name for each in sources for name in in_group(each))
    return [ReplaySpace(each, blind) for each in names]


def _is_folder(word: str) -> bool:
    """An operator's name stays that, unless a comparison is stored under it."""
    return Path(word, INDEX).is_file() or (Path(word).is_dir() and not word.isidentifier())


def _announce(folder: Path, code: list[str]) -> None:
    lines = [f"About to run Python code that came with {folder}:", *code]
    print(output.printable("\n  ".join(lines)), file=sys.stderr, flush=True)


def _split(specs: list[str] | None) -> list[str] | None:
    """`a,b` is two plug-ins, but in `a:x=1,y=2` the comma parts options."""
    found = []
    for spec in specs or ():
        names, equals, rest = spec.partition("=")
        found += [name.strip() for name in names.split(",")]
        found[-1] += equals + rest
    return found or None


def _arms(texts: list[str]) -> dict[str, dict[str, Any]]:
    arms: dict[str, dict[str, Any]] = {}
    for text in texts:
        name, *words = text.split() or ["="]
        if "=" in name or name in arms or not all("=" in word for word in words):
            raise ArgumentError(
                f"cannot read --arm {text!r:.60}. Give a name of its own and then settings, "
                "as in 'again strategy=random seed_offset=1000'."
            )
        pairs = (word.split("=", 1) for word in words)
        arms[name] = {k.replace("-", "_"): int(v) if v.isdecimal() else v for k, v in pairs}
    return arms


def _show(comparison: Comparison) -> None:
    """Tables that are narrow enough for a terminal: each workload's, the spaces, and the whole."""
    console = output.open_console()

    def show(title: str, lines: list[list[str]], names: int, cuts: list[str]) -> None:
        console.print(output.printable(title), style="bold")
        for low, high in itertools.pairwise([names, *map(lines[0].index, cuts), None]):
            header, *cells = ([*line[:names], *line[low:high]] for line in lines)
            console.print(output.table(header, cells, names), "")

    header, rows = arms_table(comparison, comparison.threshold)
    workloads = dict.fromkeys(row[0] for row in rows)
    for workload in workloads:
        lines = [line[1:] for line in (header, *(row for row in rows if row[0] == workload))]
        show(workload, lines, 1, ["End ÷ first arm", "At trial"])
    header, rows = spaces_table(comparison.spaces())
    show("Spaces", [header, *rows], 2, ["Best, µs"])
    header, rows = summary_table(comparison.summary())
    if len(workloads) > 1 and len(rows) > 1:
        show(f"Across the {len(workloads)} workloads", [header, *rows], 1, ["Mean rank"])
