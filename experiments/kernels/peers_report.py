"""The tables, the plot and the headline of `peers.py`. Every ratio is above 1 when we lead."""

import statistics
from dataclasses import dataclass

from experiments.harness.publishing import (
    figure_row,
    figures_table,
    geomean,
    microseconds,
    publish,
    save_figure,
    source,
    table,
)
from experiments.harness.tuning import Tuning
from experiments.kernels import cases
from experiments.kernels.roofline import PEAK_FLOPS


@dataclass
class Result:
    """One workload. `times` has raw seconds by side, and `ways` each library's fastest side.

    `rival` is the summary of TVM's run. `matched` is how long we had tuned when we first had a
    kernel as fast as TVM's last, and `ready` how long the untuned kernel takes to build.
    """

    name: str
    times: dict[str, list[float]]
    ways: dict[str, str | None]
    flops: float
    run: Tuning
    rival: dict | None
    matched: float | None
    ready: float

    def seconds(self, side):
        return statistics.median(self.times[side]) if side in self.times else None

    def lead(self, *rivals):
        """Over the fastest of `rivals`, with both sides timed in the same way."""
        theirs = min(filter(None, map(self.seconds, rivals)), default=None)
        return theirs and theirs / self.seconds("ours from Python" if "torch" in rivals else "ours")

    @property
    def share_of_peak(self):
        return self.flops / PEAK_FLOPS * self.seconds("peak") / self.seconds("ours")

    @property
    def roof(self):
        """The least time that arithmetic or reading allows, and which of the two."""
        arithmetic = self.flops / PEAK_FLOPS * self.seconds("peak")
        return max((arithmetic, "FMA"), (self.seconds("read"), "reads"))

    def __str__(self):
        sides = ("ours", "frozen", "untuned", "tvm", "torch", "numpy")
        times = ", ".join(f"{s} {microseconds(self.seconds(s))}" for s in sides if s in self.times)
        return f"{self.name}: {times} µs; {_share(self.roof[0] / self.seconds('ours'))} of its roof"


def _ratio(value):
    """A loss is in bold."""
    return "–" if value is None else f"{value:.2f}" if value >= 1 else f"**{value:.2f}**"


def _share(value):
    return f"{value:.0%}"


def _native_table(results):
    header = ["Workload", "Ours, µs", "TVM, µs", "TVM ÷ ours", "Frozen weights, µs", "Untuned, µs"]
    rows = [
        [
            r.name,
            *(microseconds(r.seconds(side)) for side in ("ours", "tvm")),
            _ratio(r.lead("tvm")),
            *(microseconds(r.seconds(side)) for side in ("frozen", "untuned")),
            f"{r.flops / r.seconds('ours') / 1e9:.0f}",
            f"{_share(r.roof[0] / r.seconds('ours'))} of {r.roof[1]}",
            (r.rival and _share(r.roof[0] / r.seconds("tvm"))) or "–",
        ]
        for r in results
    ]
    return table([*header, "Our GFLOP/s", "Our share of the roof", "TVM's share"], rows)


def _python_table(results):
    header = ["Workload", "Ours, µs", "PyTorch, µs", "NumPy, µs", "PyTorch ÷ ours"]
    rows = [
        [
            r.name,
            *(microseconds(r.seconds(side)) for side in ("ours from Python", "torch", "numpy")),
            _ratio(r.lead("torch")),
            _ratio(r.lead("torch", "numpy")),
            r.ways["torch"].partition(" ")[2],
        ]
        for r in results
    ]
    return table([*header, "Faster library ÷ ours", "PyTorch's best way"], rows)


def _tuning_table(results):
    header = ["Workload", "Our trials", "Ours, s", "TVM's trials", "TVM, s", "TVM ÷ ours"]
    rows = []
    for r in results:
        against = ["–"] * 4
        if r.rival:
            theirs = r.rival["tuning_seconds"]
            matched = "**never**" if r.matched is None else f"{r.matched:.1f}"
            against = [r.rival["trials"], f"{theirs:.0f}", _ratio(theirs / r.run.seconds), matched]
        rows.append([r.name, r.run.trials, f"{r.run.seconds:.1f}", *against, f"{r.ready:.2f}"])
    return table([*header, "We match TVM's kernel after, s", "Untuned is ready in, s"], rows)


def _figures(results):
    def over(names, value, combine=geomean):
        values = [v for r in results if r.name in names and (v := value(r)) is not None]
        return combine(values) if values else None

    def slowdown(r):
        return r.seconds("untuned") / r.seconds("ours")

    def match_lead(r):
        return r.matched and r.rival["tuning_seconds"] / r.matched

    twelve, every = cases.TWELVE, cases.NAMES
    return {
        "tvm": over(twelve, lambda r: r.lead("tvm")),
        "tvm ten": over(cases.TEN, lambda r: r.lead("tvm")),
        "tvm least": over(every, lambda r: r.lead("tvm"), min),
        "torch": over(twelve, lambda r: r.lead("torch")),
        "gemms": over(cases.GEMMS, lambda r: r.lead("torch", "numpy")),
        "peak": over(["MM1024"], lambda r: r.share_of_peak),
        "tuning": over(every, lambda r: r.rival and r.rival["tuning_seconds"] / r.run.seconds),
        "match": over(every, match_lead),
        "unmatched": over(every, lambda r: r.rival and r.matched is None, sum),
        "ready": over(every, lambda r: r.ready, max),
        "untuned": over(every, slowdown),
        "untuned worst": over(every, slowdown, max),
        "untuned best": over(every, slowdown, min),
    }


def _summary(f):
    return figures_table(
        [
            figure_row("Kernel speed against TVM, the twelve", f["tvm"]),
            figure_row("The same, the ten products and convolutions", f["tvm ten"]),
            figure_row("The same, our worst", f["tvm least"]),
            figure_row("Kernel speed against PyTorch, the twelve", f["torch"]),
            figure_row("Against the faster of NumPy and PyTorch, the GEMMs", f["gemms"]),
            figure_row("Matmul 1024³, share of the FMA peak", f["peak"], "{:.0%}"),
            figure_row("TVM's tuning time ÷ ours", f["tuning"], "{:.1f}×"),
            figure_row("TVM's tuning time ÷ our time to match, where we do", f["match"], "{:.1f}×"),
            figure_row("Workloads where we never match TVM's kernel", f["unmatched"], "{}"),
            figure_row("Longest time to build the untuned kernel", f["ready"], "{:.2f} s"),
            figure_row("Untuned time ÷ tuned time", f["untuned"]),
            figure_row("The same, where tuning gains least", f["untuned best"]),
            figure_row("The same, where it gains most", f["untuned worst"]),
        ]
    )


def _headline(results, f):
    ten = [r for r in results if r.name in cases.TEN]
    leads = sorted(r.lead("tvm") for r in ten)
    seconds = [
        statistics.median(each)
        for each in zip(*((r.run.seconds, r.rival["tuning_seconds"]) for r in ten))
    ]
    rows = [
        [
            "Ten products and convolutions, against TVM MetaSchedule at 256 trials each",
            f"{f['tvm ten']:.2f}× as fast ({leads[0]:.2f} to {leads[-1]:.2f})",
        ],
        ["The median time to tune one of them", "{:.0f} s, and TVM's {:.0f} s".format(*seconds)],
        [
            f"{len(cases.GEMMS)} matrix products, against the faster of NumPy and PyTorch",
            f"{f['gemms']:.2f}× as fast",
        ],
        [
            f"Tuned against untuned, on {len(results)} workloads",
            f"{f['untuned']:.2f}× as fast ({f['untuned best']:.2f} to {f['untuned worst']:.2f})",
        ],
    ]
    return figures_table(rows)


def plot(results):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 6.5), layout="constrained")
    speed, tuning = figure.subplots(2, height_ratios=[3, 2], sharex=True)
    leads = {
        "TVM MetaSchedule": lambda r: r.lead("tvm"),
        "PyTorch": lambda r: r.lead("torch"),
        "NumPy": lambda r: (
            r.seconds("numpy") and r.seconds("numpy") / r.seconds("ours from Python")
        ),
    }
    seconds = {
        "TVM MetaSchedule": lambda r: r.rival and r.rival["tuning_seconds"],
        "ours": lambda r: r.run.seconds,
        "ours, until it matches TVM's kernel": lambda r: r.matched,
    }
    for axes, series, colors in ((speed, leads, "012"), (tuning, seconds, "034")):
        for place, (label, value) in enumerate(series.items()):
            points = [(i + (place - 1) * 0.27, v) for i, r in enumerate(results) if (v := value(r))]
            at, heights = [x for x, _ in points], [v - 1 for _, v in points]
            axes.bar(at, heights, 0.27, bottom=1, label=label, color=f"C{colors[place]}")
        axes.set_yscale("log", base=2 if axes is speed else 10)
        axes.yaxis.set_major_formatter("{x:g}")
        axes.grid(axis="y", alpha=0.3)
        axes.legend(ncols=3, frameon=False, loc="lower left", bbox_to_anchor=(0, 1))
    speed.axhline(1, color="black", linewidth=0.8)
    speed.set_ylabel("their time ÷ ours (above 1, we lead)")
    tuning.set_ylabel("tuning time, s")
    tuning.set_xticks(range(len(results)), [r.name for r in results], rotation=45, ha="right")
    return figure


def report(results, bandwidth, versions, whole):
    """Print the tables. Those of a `whole` run also go into the docs."""
    figures = _figures(results)
    peaks = [PEAK_FLOPS / r.seconds("peak") / 1e9 for r in results]
    setting = (
        f"{source()} TVM {versions['apache-tvm']}, PyTorch {versions['torch']}, "
        f"NumPy {versions['numpy']}.\nThe FMA peak was {statistics.median(peaks):.0f} GFLOP/s "
        f"({min(peaks):.0f} to {max(peaks):.0f} in the course of the run), and main memory was "
        f"read at {bandwidth / 1e9:.0f} GB/s."
    )
    sections = {
        "peers-native": _native_table(results),
        "peers-python": _python_table(results),
        "peers-tuning": _tuning_table(results),
        "peers-summary": f"{_summary(figures)}\n\n{setting}",
    }
    figure = plot(results)
    if not whole:
        print("", *sections.values(), "The means cover only the workloads above.", sep="\n\n")
        return
    save_figure(figure, "peers")
    sections["peers-summary"] += (
        "\n\n![Kernel speed and tuning time by workload](../figures/peers.png)"
    )
    for section, text in sections.items():
        publish("results/kernels.md", section, text)
    publish("../README.md", "headline", _headline(results, figures))
