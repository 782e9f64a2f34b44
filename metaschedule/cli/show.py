"""`metaschedule show`."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from metaschedule.cli import options, output
from metaschedule.core.errors import ArgumentError, suggest
from metaschedule.core.record import is_current
from metaschedule.database.database import Database, opened
from metaschedule.database.ranking import Ranking
from metaschedule.models.deploy.dispatch import best_known

_DETAILED_TASKS = 4
_CAUSES = 10


def command(
    path: Annotated[
        Path | None, typer.Argument(metavar="[DATABASE]", help="The same as --db.")
    ] = None,
    db: options.DbOption = options.DEFAULT_DB,
    workload: options.WorkloadOption = None,
    target: options.TargetOption = None,
    run: options.RunOption = None,
    details: Annotated[
        bool | None,
        typer.Option(
            "--details/--brief",
            help="Print traces, loop nests, failures and dispatch rules. "
            f"[default: for up to {_DETAILED_TASKS} workloads]",
        ),
    ] = None,
    as_json: options.JsonOption = False,
) -> None:
    """Print a database's workloads, best traces, loop nests, failures and dispatch rules."""
    path = path or db
    with opened(path, create=False) as store:
        pairs = options.select_tasks(store.tasks(), workload, target)
        if details is None:
            details = as_json or bool(workload) or len(pairs) <= _DETAILED_TASKS
        if run is not None and run not in (known := list(store.runs())):
            raise ArgumentError(f"{path} has no run {run!r}. {suggest(run, known)}")
        tasks = list(filter(None, (_describe(store, *pair, run, details) for pair in pairs)))
    if as_json:
        output.print_json({"database": str(path), "tasks": tasks})
    elif not tasks:
        print(f"{path} holds no {'such ' if pairs else ''}records.")
    else:
        _print_tasks(tasks, details, hint=not details and len(tasks) > _DETAILED_TASKS)


def _describe(
    store: Database, workload: Any, target: Any, run: str | None, details: bool
) -> dict[str, Any] | None:
    """SQLite does the counting: of the records themselves, only the best few are read."""
    runs: Counter[str] = Counter()
    outcomes: Counter[tuple[str, str | None]] = Counter()
    for (name, status, error), count in store._outcomes(workload, target, run).items():
        runs[name] += count
        outcomes[status, error] += count
    if not runs:
        return None
    with store._record_filter() as usable:
        ranking = Ranking(store, usable, workload, target, run)
        best = next(iter(ranking.top(1)), None)
        choice = best_known(ranking) if details and workload.size_names else None
    task = output.describe_task(workload, target, outcomes, best)
    task["runs"] = dict(runs)
    if best is not None:
        task["best"]["current"] = is_current(best)
    if not details:
        return task
    task["definition"] = workload._definition_text()
    task["dispatch"] = choice and choice.describe()
    if best is not None:
        task["best"]["loop_nest"] = best.candidate.plan and str(best.candidate.plan)
    return task


def _print_tasks(tasks: Sequence[dict[str, Any]], details: bool, hint: bool) -> None:
    console = output.open_console()
    for target in dict.fromkeys(task["target"] for task in tasks):
        console.print(output.printable(f"Target: {target}"), style="bold", soft_wrap=True)
        own = [task for task in tasks if task["target"] == target]
        rows = [[task["label"], task["key"][:8], *output.result_cells(task)] for task in own]
        console.print(output.table(["workload", "key", *output.RESULT_HEADER], rows, left=2))
        if old := sum(bool(task["best"]) and not task["best"]["current"] for task in own):
            console.print(f"{old} of these times are another compiler's. Tune to measure again.")
        for task in own if details else []:
            heading = f"\n{task['label']} ({task['key'][:8]})"
            console.print(output.printable(heading), style="bold", soft_wrap=True)
            for title, text in _sections(task):
                if text:
                    section = f"  {title}:\n{textwrap.indent(text, '    ')}"
                    console.print(output.printable(section), soft_wrap=True)
        console.print()
    if hint:
        console.print("For traces, loop nests and failures, add --workload NAME or --details.")


def _sections(task: dict[str, Any]) -> Iterator[tuple[str, str | None]]:
    yield "Definition", task["definition"]
    yield "Runs", "\n".join(f"{run}: {count} trials" for run, count in task["runs"].items())
    if best := task["best"]:
        yield "Best configuration", output.pairs(best["configuration"], "\n")
        yield "Its metrics", output.pairs(best["metrics"], "\n")
        yield "Best trace", best["trace"]
        yield "Loop nest", best["loop_nest"]
        times = [
            f"{output.pairs(at['at'], ' ')}: {output.duration(at['seconds'])}"
            for at in best["sizes"]
        ]
        yield "Its time at each size", "\n".join(times)
    yield "Dispatch rule", task["dispatch"]
    yield "Cut short", task["slow"] and f"{task['slow']} trials, far behind the best"
    yield "Failures", "\n".join(output.failure_lines(task, _CAUSES))
