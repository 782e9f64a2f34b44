"""The figures of a report. They use no global state of Matplotlib, and open no window."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from metaschedule.research.experiment import Curve, Sample
from metaschedule.research.score_table import CEILING

_LEGEND_ENTRIES = 20
_WIDE = 4  # curves that span this factor get a logarithmic axis
_AXES = {"trials": "trials", "seconds": "wall time, s"}


def curves(found: Sequence[Curve], axis: str) -> Any:
    """The best time so far: a panel for each workload, and a line and a band for each arm."""
    found = [each for each in found if each.axis == axis]
    workloads = list(dict.fromkeys(each.workload for each in found))
    arms = list(dict.fromkeys(each.arm for each in found))
    figure, panels = _panels(workloads, _AXES[axis], "best so far, µs")
    lines = {}
    for curve in found:
        panel, style = panels[workloads.index(curve.workload)], _style(arms.index(curve.arm))
        (lines[curve.arm],) = panel.step(curve.x, curve.mean * 1e6, where="post", **style)
        band = curve.low * 1e6, curve.high * 1e6
        panel.fill_between(curve.x, *band, step="post", color=style["color"], alpha=0.15, lw=0)
    for workload, panel in zip(workloads, panels):
        own = [
            each.mean[np.isfinite(each.mean)] * 1e6 for each in found if each.workload == workload
        ]
        if own := [each for each in own if len(each)]:
            # The first few trials are slow enough to flatten all that follows.
            low, high = min(each[-1] for each in own), max(each[len(each) // 20] for each in own)
            if high > _WIDE * low > 0:
                panel.set_yscale("log", base=2)
                panel.yaxis.set_major_formatter("{x:g}")
                panel.set_ylim(low / 1.2, high * 1.2)
            else:
                panel.set_ylim(max(low - 0.15 * (high - low), 0) * 0.97, high * 1.08 or 1)
    _legend(figure, lines)
    return figure


def distributions(samples: Sequence[Sample]) -> Any:
    """A panel for each workload, and for each space the share of its times within a factor."""
    workloads = list(dict.fromkeys(each.workload for each in samples))
    spaces = list(dict.fromkeys(each.space for each in samples))
    figure, panels = _panels(workloads, "time ÷ the best known", "share that is as fast")
    lines = {}
    for sample in samples:
        panel, style = panels[workloads.index(sample.workload)], _style(spaces.index(sample.space))
        count = len(sample.times) + len(sample.bounds) + sample.failed
        shares = np.arange(1, len(sample.times) + 1) / max(count, 1)
        times = np.maximum(np.sort(sample.times), 1e-3)
        (lines[sample.space],) = panel.step(times, shares, where="post", **style)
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
    lines = {}
    for number, (name, table) in enumerate(tables.items()):
        weight, claimed, won = np.array(table, float)[:, np.array(table[0]) > 0]
        (lines[name],) = panel.plot(claimed / weight, won / weight, marker=".", **_style(number))
    _legend(figure, lines)
    return figure


def learning_curves(rows: Sequence[Mapping[str, Any]], against: str, label: str) -> Any:
    """Three metrics of the rows of `score`, against their field `against`."""
    titles = {"top1": "Top-1", "top5": "Top-5", "pairwise": "Pairwise accuracy"}
    figure, panels = _panels(list(titles.values()), label, "")
    lines = {}
    for number, name in enumerate(dict.fromkeys(row["model"] for row in rows)):
        own = sorted((row for row in rows if row["model"] == name), key=lambda r: r[against] or 0)
        for key, panel in zip(titles, panels):
            if name == CEILING:
                lines[name] = panel.axhline(own[0][key], color="grey", linestyle=":")
            else:
                x, y = [row[against] for row in own], [row[key] for row in own]
                (lines[name],) = panel.plot(x, y, marker="o", markersize=4, **_style(number))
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
    for name, values in parts.items():
        lines[name] = panel.barh(places, values, left=left)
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


def _style(number: int) -> dict[str, Any]:
    return {"color": f"C{number % 10}", "linestyle": ("-", "--", "-.")[number // 10 % 3]}


def _legend(figure: Any, lines: Mapping[str, Any]) -> None:
    shown = list(lines.items())[:_LEGEND_ENTRIES]
    labels = [f" {_plain(name, 60)}" for name, _ in shown]  # a leading _ would hide an entry
    columns = max(int(figure.get_figwidth() / (0.6 + 0.07 * max(map(len, labels)))), 1)
    figure.set_figheight(figure.get_figheight() + 0.22 * -(-len(shown) // columns))
    options = {"loc": "outside lower center", "ncols": columns, "frameon": False, "fontsize": 9}
    figure.legend([line for _, line in shown], labels, **options)


def _plain(text: object, width: int = 44, lines: int = 1) -> str:
    """Short text that Matplotlib does not take for a formula."""
    text = "".join(c if c.isprintable() else " " for c in str(text)[:400])
    if len(text) > width * lines:  # names tend to differ at their ends
        text = f"{text[: width * lines // 2 - 1]}…{text[-width * lines // 2 :]}"
    return "\n".join(textwrap.wrap(text, width)).replace("$", r"\$")
