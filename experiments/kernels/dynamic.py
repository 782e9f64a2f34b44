"""One tuning for t in 1..128, beside a tuning for each t and beside NumPy, on BERT's products."""

import argparse
from typing import NamedTuple

import metaschedule as ms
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
from experiments.harness.tuning import folder_of, forget, tuned
from experiments.harness.turns import Host, alternate, check_agreement, fastest_way, medians
from metaschedule import ops, te

OPERATORS = {
    "dense": lambda t: ops.matmul(t, 2304, 768),
    "scores": lambda t: ops.batch_matmul(12, t, t, 64, b_t=True),
    "context": lambda t: ops.batch_matmul(12, t, 64, t),
}
SIZES = (1, 5, 24, 43, 62, 81, 100, 119, 128)  # DietCode's, and 1
EXTRA = (2, 7, 10)  # small sizes that tuning never measures, where the dispatch rule matters most
BUDGET = 0.235  # of the time for all sizes. A run ends a little after its limit.
FULL = 256  # the trials of a tuning with no limit of time: the default


class Point(NamedTuple):
    """Seconds at one size. `called` is the dynamic kernel from Python, as NumPy is timed."""

    dynamic: float
    full: float
    static: float
    called: float
    numpy: float


def measure(name, t, runs, hosts, seconds):
    ours, numpy = hosts
    shapes = [info.shape for info in runs["static"][0].args_info]
    entrants = ours.load("tuned_sides", runs, {"t": t})
    del entrants["static from Python"], entrants["full from Python"]
    entrants |= numpy.load("numpy_sides", "matmul", {"b_t": name == "scores"}, shapes)
    check_agreement(entrants, "numpy matmul")
    times = alternate(entrants, seconds)
    sides = ("dynamic", "full", "static", "dynamic from Python", fastest_way(times, "numpy"))
    return Point(*map(medians(times).get, sides))


def overheads(host, workload, database, seconds):
    """What dispatch and Python add at t = 1, and how many kernels there are to choose from."""
    entrants = host.load("overhead_sides", workload, database, {"t": 1})
    check_agreement(entrants, "native")
    times = alternate(entrants, seconds)
    median = medians(times)
    alone = median[fastest_way(times, "variant")]
    return median["native"] - alone, median["from Python"] - median["native"], len(median) - 2


def plot(points):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 3.4), layout="constrained")
    labels = {"dynamic": "one tuning for 1..128", "static": "a tuning for each t", "numpy": "NumPy"}
    for axes, name in zip(figure.subplots(1, len(OPERATORS)), OPERATORS):
        sizes = sorted(t for operator, t in points if operator == name)
        for (side, label), marker in zip(labels.items(), "o+x"):
            times = [getattr(points[name, t], side) * 1e6 for t in sizes]
            axes.plot(sizes, times, marker=marker, markersize=5, label=label)
        axes.set(title=name, xlabel="t", ylabel="µs", ylim=(0, None))
        axes.grid(alpha=0.3)
    figure.axes[0].legend(frameon=False)
    return figure


def summary(points, sizes, measured, costs, overhead):
    """`costs` has each operator's two dynamic tuning times, and the sum of its static ones."""

    def mean(ratio, keep):
        return geomean(ratio(point) for (name, t), point in points.items() if keep(name, t))

    def gap(point):
        return point.dynamic / point.static

    def full_gap(point):
        return point.full / point.static

    def lead(point):
        return point.numpy / point.called

    def listed(_, t):
        return t in sizes

    def unseen(_, t):
        return (t,) not in measured

    short, full, separate = map(sum, zip(*costs.values()))
    subsets = {
        "Time ÷ that of kernels tuned for each size": listed,
        "The same, without t = 1": lambda _, t: t in sizes[1:],
        "The same, at the sizes never measured in tuning": unseen,
        **{f"The same, on {e}": lambda n, t, e=e: n == e and t in sizes for e in OPERATORS},
    }
    gaps = [[k, *(f"{mean(r, keep):.2f}×" for r in (gap, full_gap))] for k, keep in subsets.items()]
    shares = (f"{each / separate:.2f}" for each in (short, full))
    gaps.append([f"Tuning time ÷ that of the {len(sizes)} sizes together", *shares])
    dispatch, python, variants = overhead
    figures = [
        figure_row("NumPy's time ÷ the short tuning's", mean(lead, listed)),
        figure_row("The same, at the sizes never measured in tuning", mean(lead, unseen)),
        figure_row(f"Dispatch among {variants} kernels", dispatch * 1e6, "{:.2f} µs"),
        figure_row("A call from Python with `out=`, beyond the kernel", python * 1e6, "{:.1f} µs"),
    ]
    by_size = [
        [
            f"{t}{'' if (t,) in measured else ' (unseen)'}",
            *(
                " / ".join(map(microseconds, (p.dynamic, p.static, p.numpy)))
                for p in (points[name, t] for name in OPERATORS)
            ),
        ]
        for t in sorted({t for _, t in points})
    ]
    return "\n\n".join(
        [
            table(["One tuning", "Short", f"{FULL} trials"], gaps),
            figures_table(figures),
            "Times in µs, as the short tuning / a tuning for that size / NumPy:",
            table(["t", *OPERATORS], by_size),
        ]
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=80, help="of the tuning for each size")
    parser.add_argument("--fresh", action="store_true", help="forget earlier tuning runs")
    parser.add_argument("--quick", action="store_true", help="a smoke test")
    args = parser.parse_args()
    sizes, extra, trials = ((1, 24), (), 4) if args.quick else (SIZES, EXTRA, args.trials)
    folder = folder_of("dynamic-quick" if args.quick else "dynamic")
    if args.fresh or args.quick:
        forget(folder)

    dynamic, static, costs = {}, {}, {}
    for name, make in OPERATORS.items():
        workload = make(te.var("t", 1, 128))
        runs = {t: tuned(folder / f"{name}-{t}", make(t), trials) for t in (*sizes, *extra)}
        total = sum(runs[t].seconds for t in sizes)
        run = tuned(folder / name, workload, 4 * trials, time_limit=BUDGET * total)
        full = tuned(folder / f"{name}-full", workload, trials if args.quick else FULL)
        dynamic[name] = {"dynamic": (workload, run.database), "full": (workload, full.database)}
        static |= {(name, t): (make(t), each.database) for t, each in runs.items()}
        costs[name] = run.seconds, full.seconds, total

    threads, seconds = ms.Target().num_cores, 0 if args.quick else 1
    with Host("harness.ours", threads) as ours, Host("harness.rivals", threads) as numpy:
        points = {
            (name, t): measure(name, t, dynamic[name] | {"static": each}, (ours, numpy), seconds)
            for (name, t), each in static.items()
        }
        overhead = overheads(ours, *dynamic["scores"]["dynamic"], 2 * seconds)

    text = summary(points, sizes, workload.tuning_sizes, costs, overhead)
    text += f"\n\n{source(f'--trials {trials}')}"
    figure = plot(points)
    if args.quick:
        print(text)
        return
    save_figure(figure, "dynamic")
    text += "\n\n![Time against t for the three products](../figures/dynamic.png)"
    publish("results/kernels.md", "dynamic", text)


if __name__ == "__main__":
    main()
