"""`ms.report`: one page about a database, a comparison, scores or a benchmark log."""

from __future__ import annotations

import functools
import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from metaschedule.core.errors import ArgumentError, FormatError
from metaschedule.core.plugins import load_plugin
from metaschedule.database import benchmark_log
from metaschedule.database.database import Database
from metaschedule.research import figures, report_records, report_scores, score_table
from metaschedule.research.calls import load
from metaschedule.research.comparison import (
    Comparison,
    arms_table,
    spaces_table,
    spanned,
    summary_table,
)
from metaschedule.research.experiment import Experiment
from metaschedule.research.folder import INDEX
from metaschedule.research.page import Page
from metaschedule.research.report_records import MAX_PANELS, describe, microseconds
from metaschedule.research.runs import PHASES
from metaschedule.research.splits import by_configuration, grouped


def report(
    source: Database | str | os.PathLike[str],
    out: str | os.PathLike[str] = "report",
    *,
    cost_model: Any = "xgboost",
    trade_off: Sequence[str] | None = None,
) -> Path:
    """Write `index.html` and its figures, as PNG and PDF, into `out`. Gives the page's path.

    `source` is a database, a benchmark log, or the folder that `compare` or `score` wrote.
    `cost_model` is the one whose predictions and features are shown for a database. `trade_off`
    names two metrics to draw against each other, by default the time and each further one.
    """
    if not isinstance(source, Database | str | os.PathLike):
        raise ArgumentError(f"a report is of a database or a path, not {source!r:.60}")
    load_plugin("cost model", cost_model)
    named = isinstance(trade_off, list | tuple) and all(isinstance(e, str) and e for e in trade_off)
    if trade_off is not None and not (named and len(trade_off) == 2):
        raise ArgumentError(f"trade_off names two metrics, not {trade_off!r:.60}")
    records = functools.partial(report_records.add, cost_model=cost_model, pair=trade_off)
    path = source.path if isinstance(source, Database) else Path(source)
    page = Page(path.resolve().name)
    if not path.exists():
        raise ArgumentError(f"there is no file or folder {str(path)!r}")
    if path.is_dir():
        if not (path / INDEX).is_file() and not (path / score_table.SCORES).is_file():
            raise ArgumentError(f"{str(path)!r} holds no finished run of compare or score")
        if (path / INDEX).is_file():
            _comparison(page, load(path), records)
        if (path / score_table.SCORES).is_file():
            _checked(path, report_scores.add, page, score_table.Scores.load(path))
    elif benchmark_log.is_log(path):
        _checked(path, _benchmarks, page, benchmark_log.read(path))
    else:
        with Database(path, create=False) as database:
            records(page, database)
    return page.write(Path(out))


def _checked(path: Path, section: Any, page: Page, data: Any) -> None:
    """A section drawn from a file's JSON alone, so that whatever goes wrong is the file's fault."""
    try:
        section(page, data)
    except (LookupError, TypeError, ValueError, ArithmeticError) as error:
        raise FormatError(f"{path} is damaged: {error!r:.100}") from None


def _comparison(page: Page, experiment: Experiment, records: Callable[..., None]) -> None:
    if experiment.database is None:
        _arms(page, experiment)
        return
    with Database(experiment.database, create=False) as database:
        mixed = _mixed(experiment, database)
        if mixed:
            page.text(
                f"The runs of {', '.join(mixed)} were measured under unlike hardware or runtime "
                "configurations, so the arms are not ranked. Each configuration follows on its own."
            )
        else:
            _arms(page, experiment)
        records(page, database, curves=bool(mixed))


def _mixed(experiment: Experiment, database: Database) -> list[str]:
    """The workloads whose runs were not all measured under one configuration, as on a cluster."""
    # A run of version 1 or 2 does not name its records.
    labels = {run.records: run.workload for run in experiment.runs.values() if run.records}
    found: dict[str, None] = {}
    for workload, target in database.tasks():
        by_label = grouped(database.records(workload, target), lambda each: labels.get(each.run))
        for label, records in by_label.items():
            if (label or not labels) and len(by_configuration(records)) > 1:
                found[label or workload.name] = None
    return list(found)


def _arms(page: Page, experiment: Experiment) -> None:
    rows = Comparison(experiment)
    summary, workloads = rows.summary(), list(dict.fromkeys(row["workload"] for row in rows))
    page.text(_answer(summary, experiment))
    if curves := experiment.regret_curves():
        page.figure("regret", figures.regret(curves))
    page.table(*summary_table(summary))
    page.text(
        "Regret is the final time over the optimum of a replayed space, or over the best of any "
        "run. Each run's best time is also divided by that of the first arm with the same workload "
        "and seed: at the end, and over the whole curve. Below 1 is faster. The 95% intervals and "
        "the paired tests have seeds as their unit, so they speak of these workloads. The last "
        "test has workloads as its unit. Tests are corrected for the number of arms."
    )
    page.attach("summary", summary)
    page.attach("rows", rows)
    page.heading("Each workload")
    header, lines = arms_table(rows, experiment.threshold)
    page.text(
        "Times are geometric means over seeds, with 95% intervals. p tests an arm against the "
        "first of its workload. Only the arms of one workload compare with each other."
    )
    for workload, own in grouped(lines, lambda line: line[0]).items():
        page.heading(workload, 3)
        page.table(header[1:], [line[1:] for line in own])
    curves = experiment.curves()
    for first in range(0, len(workloads), MAX_PANELS):
        shown = [each for each in curves if each.workload in workloads[first : first + MAX_PANELS]]
        page.figure("best-by-trials", figures.curves(shown, "trials"))
        page.figure("best-by-time", figures.curves(shown, "seconds"))
    if arms := grouped(rows, lambda row: row["arm"]):
        parts = {
            phase: [sum(row[f"{phase}_seconds"] for row in own) for own in arms.values()]
            for phase in PHASES
        }
        unit = "seconds for one seed, over all workloads"
        page.figure("time-spent", figures.bars("Where the time went", list(arms), parts, unit))
        _spaces(page, experiment, workloads)


def _answer(summary: Sequence[dict[str, Any]], experiment: Experiment) -> str:
    """Which arm leads, and whether its lead over the first arm is more than chance."""
    count = len({run.workload for run in experiment.runs.values()})
    ranked = [row for row in summary if row["workloads"] == count and row["regret"] is not None]
    if not ranked:
        return "No arm has a time on every workload yet."
    leader = min(ranked, key=lambda row: row["regret"])
    where = f"across the {count} workloads" if count > 1 else "on this workload"
    text = f"{leader['arm']} has the least regret {where}: {spanned(leader, 'regret')}."
    rivals = [row for row in ranked if row is not leader]
    if not rivals:
        return text
    second = min(rivals, key=lambda row: row["regret"])["arm"]
    (versus,) = (row for row in experiment.across(leader["arm"]) if row["arm"] == second)
    if versus["p_value"] is None:
        return f"{text} It takes more seeds to test its lead over {second}."
    verdict = "more than chance" if versus["p_value"] < 0.05 else "within chance"
    return (
        f"{text} The next, {second}, takes {spanned(versus, 'ratio')} times its time, which is "
        f"{verdict} (p = {versus['p_value']:.2g})."
    )


def _spaces(page: Page, experiment: Experiment, workloads: list[str]) -> None:
    page.heading("Spaces")
    page.text(
        "Valid is the share of draws that are legal programs. The trials of a search lean towards "
        "fast programs: an arm with the strategy random shows a space as it is."
    )
    page.table(*spaces_table(experiment.space_rows()), left=3)
    samples = experiment.samples()
    for first in range(0, len(workloads), MAX_PANELS):
        shown = [each for each in samples if each.workload in workloads[first : first + MAX_PANELS]]
        page.figure("times-in-each-space", figures.distributions(shown))


def _benchmarks(page: Page, entries: list[dict[str, Any]]) -> None:
    groups = benchmark_log.comparable(entries)
    if len(groups) > 1:
        page.text(
            f"This log has {len(groups)} hardware or runtime configurations. "
            "Entries are ranked only within one."
        )
    for number, group in enumerate(groups, 1):
        page.heading(f"{number}. {group[0]['hardware']}")
        for part in ("hardware_config", "runtime_config"):
            page.text(f"{part}: {describe(group[0].get(part))}")
        lines = []
        for own in grouped(group, _benchmarked).values():
            own.sort(key=lambda entry: entry["runtime_ms_mean"])
            least = own[0]["runtime_ms_mean"]
            for entry in own:
                mean, deviation = entry["runtime_ms_mean"], entry.get("runtime_ms_std")
                named = [entry["workload"], describe(entry.get("workload_args"))]
                lines.append(
                    [
                        *(named if entry is own[0] else ["", ""]),
                        entry["engine"],
                        describe(entry.get("engine_config")),
                        microseconds(mean / 1e3),
                        microseconds(deviation and deviation / 1e3),
                        f"{mean / least:.2f}" if least and len(own) > 1 else "-",
                    ]
                )
        header = ["Workload", "Arguments", "Engine", "Its settings", "Mean, µs", "Deviation, µs"]
        page.table([*header, "÷ the fastest"], lines, left=4)


def _benchmarked(entry: dict[str, Any]) -> str:
    return json.dumps([entry["workload"], entry.get("workload_args")], sort_keys=True)
