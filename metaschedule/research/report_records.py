"""A database's part of a report: a section for each hardware and runtime configuration."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from metaschedule.core.digest import digest
from metaschedule.core.errors import FormatError, ScheduleError
from metaschedule.core.plugins import name_of, new_plugin, unshared
from metaschedule.core.record import Record, best_of, copies
from metaschedule.database.database import Database
from metaschedule.research import figures, metrics
from metaschedule.research.estimates import pareto_front
from metaschedule.research.experiment import Curve
from metaschedule.research.page import Page
from metaschedule.research.splits import by_configuration, grouped

MAX_PANELS = 12  # of one figure
_PLOTTED_WORKLOADS = 4 * MAX_PANELS
_PLOTTED_RUNS = 10
_MODEL_RECORDS = 4000
_LEAST_FOR_MODEL = 16
_HELD_OUT = 4  # one record in so many
_FEATURES = 20
_METRICS = 3
_CAUSES = 20


@dataclass
class _Summary:
    """All that is kept of a workload's records, so that one is in memory at a time."""

    label: str
    trials: int
    best: Record | None
    causes: Counter[tuple[str, str]]
    curves: list[Curve]
    sample: list[Record]
    measured: list[Record]  # the successful ones that have further metrics


def add(
    page: Page, database: Database, cost_model: Any, pair: Sequence[str] | None, curves: bool = True
) -> None:
    """`pair` names the two metrics whose trade-off is drawn."""
    tasks = database.tasks()
    labels = _labels([workload for workload, _ in tasks])
    sections: dict[str, list[_Summary]] = {}
    for workload, target in tasks:
        share = max(_MODEL_RECORDS // len(tasks), _LEAST_FOR_MODEL)
        for key, records in by_configuration(database.records(workload, target)).items():
            sections.setdefault(key, []).append(_summarise(labels[workload.key], records, share))
    if not sections:
        page.text("This database has no records.")
    if len(sections) > 1:
        page.text(
            f"The records come from {len(sections)} hardware or runtime configurations. "
            "Each has its own section, and times compare only within one."
        )
    for number, (key, summaries) in enumerate(sections.items(), 1):
        parts = json.loads(key)
        page.heading(f"{number}. {parts['target']}" if len(sections) > 1 else parts["target"])
        for part in ("hardware", "runtime"):
            if parts[part]:
                page.text(f"{part.title()}: {describe(parts[part])}")
        header = ["Workload", "Best run", "Trials", "Failed", "Best, µs", "Spread", "GFLOP/s"]
        page.table(header, map(_line, summaries), left=2)
        if curves:
            _curves(page, summaries)
        _trade_offs(page, summaries, pair)
        _model(page, summaries, cost_model)
        _failures(page, summaries)
        _best(page, summaries)


def describe(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{key} = {each}" for key, each in value.items()) or "-"
    return "-" if value is None else str(value)


def microseconds(seconds: float | None) -> str:
    return "-" if seconds is None else f"{seconds * 1e6:,.{1 if seconds >= 1e-5 else 3}f}"


def _labels(workloads: Sequence[Any]) -> dict[str, str]:
    """By key: a name with its input shapes, and some of the key where those are not enough."""
    labels = {}
    for workload in workloads:
        shapes = ["×".join(map(str, shape)) for shape in workload._input_shapes()]
        labels[workload.key] = f"{workload.name} {', '.join(shapes[:2])}".strip()
    counts = Counter(labels.values())
    return {
        key: label if counts[label] == 1 else f"{label} ({key:.8})" for key, label in labels.items()
    }


def _summarise(label: str, records: list[Record], share: int) -> _Summary:
    runs = grouped(records, lambda each: each.run)
    curves = []
    for run in sorted(runs, key=lambda run: -len(runs[run]))[:_PLOTTED_RUNS]:
        best = np.minimum.accumulate([each.cost for each in runs[run]])
        best[np.isinf(best)] = np.nan
        trials = np.arange(1, len(best) + 1)
        curves.append(Curve(label, run or "unnamed", "trials", trials, best, best, best))
    causes = Counter((r.status, r.error or "no cause") for r in records if r.failed)
    timed = {r.candidate.key: r for r in records if r.status == "ok" and r.cost > 0}
    sample = [timed[key] for key in sorted(timed, key=digest)[:share]]
    measured = [each for each in timed.values() if each.metrics]
    return _Summary(label, len(records), best_of(records), causes, curves, sample, measured)


def _line(summary: _Summary) -> list[object]:
    counts, best = [summary.trials, summary.causes.total()], summary.best
    if best is None:
        return [summary.label, "-", *counts, "-", "-", "-"]
    workload, seconds, spread = best.candidate.workload, best.seconds, best.spread
    speed = flops / seconds / 1e9 if (flops := workload.flops()) and seconds else None
    return [
        summary.label, best.run, *counts, microseconds(seconds),
        "-" if spread is None else f"{spread:.1%}", "-" if speed is None else f"{speed:,.1f}",
    ]  # fmt: skip


def _curves(page: Page, summaries: list[_Summary]) -> None:
    page.heading("Tuning curves", 3)
    shown = sorted(summaries, key=lambda each: -each.trials)[:_PLOTTED_WORKLOADS]
    page.text(
        f"Times are corrected for drift. Shown are {len(shown)} of {len(summaries)} workloads, "
        f"and of each at most the {_PLOTTED_RUNS} longest runs."
    )
    for first in range(0, len(shown), MAX_PANELS):
        curves = [curve for each in shown[first : first + MAX_PANELS] for curve in each.curves]
        page.figure("tuning-curves", figures.curves(curves, "trials"))


def _trade_offs(page: Page, summaries: list[_Summary], pair: Sequence[str] | None) -> None:
    """By default, of the time against each of the first few metrics."""
    for summary in [each for each in summaries if each.measured][:MAX_PANELS]:
        rows = [{"seconds": each.cost, **each.metrics} for each in summary.measured]
        known = list(dict.fromkeys(name for row in rows for name in row))
        for names in [pair] if pair else [("seconds", each) for each in known[1 : 1 + _METRICS]]:
            # A metric after a "-" is better when higher, as in an objective.
            plain, signs = [e.lstrip("-") for e in names], [-1 if e[0] == "-" else 1 for e in names]
            kept = [place for place, row in enumerate(rows) if {*plain} <= row.keys()]
            page.heading(f"{summary.label}: {names[1]} against {names[0]}", 3)
            if not kept:
                page.text(f"No trial has both. They have: {', '.join(known)}.")
                continue
            points = np.array([[rows[place][name] for name in plain] for place in kept])
            front = pareto_front(points * signs)
            page.figure("trade-off", figures.trade_off(summary.label, points, front, plain))
            lines = [
                [describe(summary.measured[kept[at]].candidate.configuration)]
                + [f"{value:.4g}" for value in points[at]]
                for at in front[:_CAUSES]
            ]
            page.text(f"Of {len(points)} trials, {len(front)} are beaten by no other in both.")
            page.table(["Configuration", *plain], lines)


def _model(page: Page, summaries: list[_Summary], spec: Any) -> None:
    page.heading("Cost model", 3)
    samples = [each.sample for each in summaries if len(each.sample) >= _LEAST_FOR_MODEL]
    samples = samples[: _MODEL_RECORDS // _LEAST_FOR_MODEL]
    if not samples:
        page.text(
            f"No workload has the {_LEAST_FOR_MODEL} timed programs that it takes to fit one."
        )
        return
    model = new_plugin("cost model", unshared(spec))
    known = getattr(model, "trained_on", ())
    samples = [each for each in samples if each[0].candidate.workload.key not in known]
    if not samples:
        page.text(f"{name_of(spec)} was trained on these workloads, so it is not tested on them.")
        return
    train = [record for each in samples for i, record in enumerate(each) if i % _HELD_OUT]
    model.update(copies(train))
    points, pairwise = [], []
    for test in (each[::_HELD_OUT] for each in samples):
        scores = metrics.ask(model, "predict", name_of(spec), [each.candidate for each in test])
        seconds = np.array([each.cost for each in test])
        points.append(metrics.points(scores, seconds))
        pairwise.append(metrics.ranking(scores, seconds)["pairwise"])
    page.text(
        f"{name_of(spec)} was fitted to {len(train)} of these records, and ranks "
        f"{np.mean(pairwise):.0%} of the pairs among {sum(map(len, points))} others right."
    )
    plot = {"Predicted against measured": np.concatenate(points)}
    page.figure("predicted-against-measured", figures.predictions(plot))
    if shares := dict(list(getattr(model, "importances", dict)().items())[:_FEATURES]):
        parts = {"": list(shares.values())}
        figure = figures.bars("Feature importance", list(shares), parts, "share of the gain")
        page.figure("feature-importance", figure)


def _failures(page: Page, summaries: list[_Summary]) -> None:
    page.heading("Failures", 3)
    causes = Counter({(s.label, *cause): n for s in summaries for cause, n in s.causes.items()})
    page.text(f"{causes.total()} of {sum(each.trials for each in summaries)} trials failed.")
    if causes:
        lines = [
            [label, status, f"{error:.400}", count]
            for (label, status, error), count in causes.most_common(_CAUSES)
        ]
        if rest := causes.total() - sum(count for _, count in causes.most_common(_CAUSES)):
            lines.append(["", "", "other causes", rest])
        page.table(["Workload", "Status", "Cause", "Trials"], lines, left=3)


def _best(page: Page, summaries: list[_Summary]) -> None:
    page.heading("Best programs", 3)
    for summary in summaries:
        if summary.best is None:
            continue
        with page.folded(summary.label, shown=len(summaries) <= 3):
            candidate = summary.best.candidate
            if candidate.workload.parameters:
                page.code(describe(candidate.configuration))
                continue
            try:
                texts = [each for each in (candidate.plan, candidate.trace) if each]
            except (ScheduleError, FormatError) as error:
                page.text(f"Its trace does not replay: {error}")
                continue
            page.code(texts[0])
            for trace in texts[1:]:
                with page.folded("Trace"):
                    page.code(trace)
