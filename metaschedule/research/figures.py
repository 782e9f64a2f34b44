"""The figures of a report. They use no global state of Matplotlib, and open no window."""

from __future__ import annotations

import itertools
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from metaschedule.research import line_styles
from metaschedule.research.experiment import Curve, Sample
from metaschedule.research.score_table import CEILING

_LEGEND_ENTRIES = 20
_WIDE = 4  # an axis that spans this factor has its ticks at powers
_HATCHES = ("", "////", "....", "xxxx", "\\" * 4)  # so that stacked bars differ in grey too
_REGRET = "time ÷ the optimum"
_AXES = {"trials": "trials", "seconds": "wall time, s"}


def regret(found: Sequence[Curve]) -> Any:
    """The regret across workloads against trials and against time, with the optimum drawn."""
    figure, panels = _panels(["", ""], "", _REGRET)
    for panel, label in zip(panels, _AXES.values()):
        panel.set_xlabel(label, fontsize=9)
        panel.set_xscale("log")
        panel.xaxis.set_major_formatter("{x:g}")
    by_axis = [[each for each in found if each.axis == axis] for axis in _AXES]
    return _progress(figure, panels, by_axis, start=10)


def curves(found: Sequence[Curve], axis: str) -> Any:
    """The best time so far, over the optimum if that is known: a panel for each workload."""
    found = [each for each in found if each.axis == axis]
    workloads = list(dict.fromkeys(each.workload for each in found))
    unit = _REGRET if found[0].optimum else "best so far, µs"
    figure, panels = _panels(workloads, _AXES[axis], unit)
    by_workload = [[each for each in found if each.workload == name] for name in workloads]
    for panel in panels[1:]:
        panel.sharex(panels[0])
    if axis == "seconds" and len(panels) > 1:  # some workloads' runs are far shorter than others'
        panels[0].set_xscale("log")
        panels[0].xaxis.set_major_formatter("{x:g}")
    return _progress(figure, panels, by_workload, start=20)


def _progress(figure: Any, panels: list[Any], groups: list[list[Curve]], start: int) -> Any:
    """A line and a band for each curve, on logarithmic axes. Panels of regrets share theirs.

    The first few trials are slow enough to flatten all that follows, so the axis leaves out what
    comes before one part in `start` of a curve.
    """
    from matplotlib import ticker

    everyone = list(itertools.chain(*groups))
    relative = bool(everyone[0].optimum)
    styles = line_styles.of_arms({each.arm: each.identity or each.arm for each in everyone})
    lines, spans = {}, []
    for panel, own in zip(panels, groups):
        spans.append([1.0] * relative)
        for curve in own:
            scale, style = 1 / (curve.optimum or 1e-6), styles[curve.arm]
            mean, band = curve.mean * scale, (curve.low * scale, curve.high * scale)
            lines[curve.arm] = _steps(panel, curve.x, mean, style)
            panel.fill_between(curve.x, *band, step="post", color=style["color"], alpha=0.15, lw=0)
            shown = mean[np.isfinite(mean) & (mean > 0)]
            spans[-1] += [shown[len(shown) // start], shown[-1]] if len(shown) else []
        if relative:
            lines["optimum"] = panel.axhline(1, color="black", linewidth=0.7)
    for panel, span in zip(
        panels, [list(itertools.chain(*spans))] * len(spans) if relative else spans
    ):
        low, high = min(span, default=1.0), max(span, default=1.0)
        margin = max((high / low) ** 0.04, 1.005)
        panel.set_ylim(low / margin, high * margin**2)
        panel.set_yscale("log", base=2)
        panel.yaxis.set_major_formatter("{x:g}")
        if high < _WIDE * low:
            panel.yaxis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10]))
    _legend(figure, lines)
    return figure


def distributions(samples: Sequence[Sample]) -> Any:
    """A panel for each workload, and for each space the share of its times within a factor."""
    workloads = list(dict.fromkeys(each.workload for each in samples))
    spaces = list(dict.fromkeys(each.space for each in samples))
    figure, panels = _panels(workloads, "time ÷ the best known", "share that is as fast")
    lines, styles = {}, line_styles.of_names(spaces)
    for panel in panels[1:]:
        panel.sharex(panels[0])
    for sample in samples:
        panel, style = panels[workloads.index(sample.workload)], styles[sample.space]
        count = len(sample.times) + len(sample.bounds) + sample.failed
        shares = np.arange(1, len(sample.times) + 1) / max(count, 1)
        times = np.maximum(np.sort(sample.times), 1e-3)
        lines[sample.space] = _steps(panel, times, shares, style)
        panel.set_ylim(0, 1.02)
        if len(times):
            panel.set_xscale("log", base=2)
            panel.xaxis.set_major_formatter("{x:g}")
    _legend(figure, lines)
    return figure


def trade_off(title: str, points: np.ndarray, front: np.ndarray, names: Sequence[str]) -> Any:
    """Trials as rows of two metrics, and a line through the rows `front`."""
    figure, (panel,) = _panels([title], *map(_plain, names))
    panel.scatter(*points.T, s=9, color="grey", alpha=0.5, linewidths=0, rasterized=True)
    panel.step(*points[front].T, where="post", marker="o", markersize=4, color="C0")
    for scale, values in zip((panel.set_xscale, panel.set_yscale), points.T):
        scale("log" if values.max() > _WIDE**2 * values.min() > 0 else "linear")
    return figure


def predictions(plots: Mapping[str, Any]) -> Any:
    """For each title, points of a score less its workload's highest, and speed over the best."""
    figure, panels = _panels(list(plots), "measured speed ÷ the best", "score − the highest")
    for panel, points in zip(panels, plots.values()):
        scores, speeds = np.array(points, float).reshape(-1, 2).T
        alpha = float(np.clip(20 / np.sqrt(len(scores) + 1), 0.2, 0.8))
        panel.scatter(speeds, scores, s=7, alpha=alpha, linewidths=0, rasterized=True)
    return figure


def reliability(tables: Mapping[str, Any]) -> Any:
    """For each model, how often its favourite of a pair won, against the chance that it claimed."""
    figure, (panel,) = _panels(["Calibration"], "claimed chance of being faster", "share that was")
    panel.plot([0.5, 1], [0.5, 1], color="grey", lw=0.8)
    lines, styles = {}, line_styles.of_names(tables)
    for name, table in tables.items():
        weight, claimed, won = np.array(table, float)[:, np.array(table[0]) > 0]
        (lines[name],) = panel.plot(claimed / weight, won / weight, **styles[name])
    _legend(figure, lines)
    return figure


def learning_curves(rows: Sequence[Mapping[str, Any]], against: str, label: str) -> Any:
    """Three metrics of the rows of `score`, against their field `against`."""
    titles = {"top1": "Top-1", "top5": "Top-5", "pairwise": "Pairwise accuracy"}
    figure, panels = _panels(list(titles.values()), label, "")
    lines, styles = {}, line_styles.of_names(row["model"] for row in rows)
    for name, style in styles.items():
        own = sorted((row for row in rows if row["model"] == name), key=lambda r: r[against] or 0)
        for key, panel in zip(titles, panels):
            if name == CEILING:
                lines[name] = panel.axhline(own[0][key], color="grey", linestyle=":")
            else:
                x, y = [row[against] for row in own], [row[key] for row in own]
                (lines[name],) = panel.plot(x, y, **style)
    if against == "train_records":
        ticks = sorted({row[against] for row in rows if row[against]})
        for panel in panels:
            panel.set_xscale("log")
            panel.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
            panel.set_xticks([], minor=True)
    _legend(figure, lines)
    return figure


def bars(title: str, labels: Sequence[str], parts: Mapping[str, Sequence[float]], unit: str) -> Any:
    """A horizontal bar for each label, stacked from its `parts`."""
    figure, (panel,) = _panels([title], unit, "")
    figure.set_size_inches(7.5, 1.2 + 0.22 * len(labels))
    left, places, lines = np.zeros(len(labels)), np.arange(len(labels)), {}
    for (name, values), hatch in zip(parts.items(), itertools.cycle(_HATCHES)):
        lines[name] = panel.barh(places, values, left=left, hatch=hatch, edgecolor="white")
        left = left + values
    panel.set_yticks(places, [_plain(each) for each in labels])
    panel.set_ylim(len(labels) - 0.4, -0.6)
    panel.grid(False, axis="y")
    if len(lines) > 1:
        _legend(figure, lines)
    return figure


def _panels(titles: Sequence[str], x: str, y: str) -> tuple[Any, list[Any]]:
    from matplotlib.figure import Figure

    columns = 2 if len(titles) == 4 else min(len(titles), 3)
    rows = -(-len(titles) // columns)
    width, height = {1: (6.4, 3.8), 2: (4.8, 3.3), 3: (3.8, 2.9)}[columns]
    figure = Figure((width * columns, height * rows), layout="constrained")
    panels = [figure.add_subplot(rows, columns, place + 1) for place in range(len(titles))]
    for place, (panel, title) in enumerate(zip(panels, titles)):
        panel.set_title(_plain(title, lines=2), fontsize=10)
        panel.set_xlabel(x if place + columns >= len(titles) else "", fontsize=9)
        panel.set_ylabel(y if place % columns == 0 else "", fontsize=9)
        panel.tick_params(labelsize=8)
        panel.spines[["top", "right"]].set_visible(False)
        panel.set_axisbelow(True)
        panel.grid(alpha=0.25)
    figure.get_layout_engine().set(hspace=0.06)  # type: ignore[union-attr, call-arg]
    return figure, panels


def _steps(panel: Any, x: np.ndarray, y: np.ndarray, style: Mapping[str, Any]) -> Any:
    """A line with a few markers, at equal distances on the page."""
    spacing = 0.15 if np.isfinite(y).sum() > 1 else None
    return panel.step(x, y, where="post", markevery=spacing, **style)[0]


def _legend(figure: Any, lines: Mapping[str, Any]) -> None:
    shown = list(lines.items())[:_LEGEND_ENTRIES]
    labels = [f" {_plain(name, 60)}" for name, _ in shown]  # a leading _ would hide an entry
    columns = max(int(figure.get_figwidth() / (0.8 + 0.07 * max(map(len, labels)))), 1)
    figure.set_figheight(figure.get_figheight() + 0.22 * -(-len(shown) // columns))
    options = {"loc": "outside lower center", "ncols": columns, "frameon": False, "fontsize": 9}
    options["handlelength"] = 3.2  # long enough to show the dashes
    figure.legend([line for _, line in shown], labels, **options)


def _plain(text: object, width: int = 44, lines: int = 1) -> str:
    """Short text that Matplotlib does not take for a formula."""
    text = "".join(c if c.isprintable() else " " for c in str(text)[:400])
    if len(text) > width * lines:  # names tend to differ at their ends
        text = f"{text[: width * lines // 2 - 1]}…{text[-width * lines // 2 :]}"
    return "\n".join(textwrap.wrap(text, width)).replace("$", r"\$")
