"""Does the bench tell a good search from a bad one? Four arms on `hard`, in the wide space.

The same command resumes. Only a run with the default settings publishes.
"""

import argparse
import shutil
import tempfile
import time

import numpy as np

import metaschedule as ms
from experiments.harness.publishing import (
    across_workloads,
    publish,
    save_figure,
    source,
    state,
    table,
)
from metaschedule.research import calls, figures
from metaschedule.research.comparison import show, spanned
from metaschedule.research.estimates import censored_quantile
from metaschedule.research.runs import PHASES


class Reversed(ms.CostModel):
    """Learns as the XGBoost model does, and ranks the other way round."""

    def __init__(self):
        self.model = ms.load_plugin("cost model", "xgboost")

    def update(self, records):
        self.model.update(records)

    def predict(self, candidates):
        return -np.asarray(self.model.predict(candidates))


ARMS = {
    "evolutionary": ("evolutionary", "xgboost"),
    "random": ("random", "random"),
    "reversed": ("evolutionary", Reversed),
    "other seeds": {"strategy": "evolutionary", "cost_model": "xgboost", "seed_offset": 1000},
}


def medians(experiment, seeds):
    """By workload and seed: the median random sample over the best, and if it is only a bound."""
    found = [
        [censored_quantile(each.times, each.bounds, 0.5) for each in experiment.samples(seed)]
        for seed in range(seeds)
    ]
    return np.array(found).T


def median_cell(values, bounds):
    ends = across_workloads(values)
    row = {key: None if np.isnan(end) else end for key, end in zip(("x", "x_low", "x_high"), ends)}
    return "> " * bool(bounds.any()) + spanned(row, "x")


def ratio_cells(rows, key, test):
    return [f"{spanned(row, key)}, p = {show(row[test], '.2g')}" for row in rows[1:]]


def results(comparison, experiment, seeds):
    values, bounds = medians(experiment, seeds)
    lines = []
    for place, space in enumerate(comparison.spaces()):
        rows = [row for row in comparison if row["workload"] == space["workload"]]
        facts = show(space["size"], ".0e"), show(space["best_seconds"], ",.1f", 1e6)
        median = median_cell(values[[place]], bounds[[place]])
        ratios = ratio_cells(rows, "ratio", "ratio_p_value")
        lines.append([space["workload"], *facts, median, *ratios])
    across, blank = comparison.summary(), ["", "", ""]
    lines += [
        [
            "**Suite**",
            "",
            "",
            median_cell(values, bounds),
            *ratio_cells(across, "ratio", "p_value"),
        ],
        ["Suite, whole curve", *blank, *ratio_cells(across, "curve_ratio", "curve_p_value")],
        ["Workloads slower : faster", *blank]
        + [f"{r['losses']} : {r['wins']}, p = {r['workloads_p_value']:.2g}" for r in across[1:]],
    ]
    header = ["Workload", "Size", "Best, µs", "Median sample ÷ best"]
    return table(header + [f"{arm.capitalize()} ÷ evolutionary" for arm in list(ARMS)[1:]], lines)


def costs(comparison):
    lines = []
    for arm in ARMS:
        rows = [row for row in comparison if row["arm"] == arm]
        keys = ["failed", "wall_seconds", *(f"{phase}_seconds" for phase in PHASES)]
        lines.append([arm, *(f"{np.mean([row[key] for row in rows]):.1f}" for key in keys)])
    return table(["Arm", "Failed trials", "A run, s", *map(str.capitalize, PHASES)], lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", metavar="NAME", help="only these of the suite")
    parser.add_argument("--suite", default="hard")
    parser.add_argument("--space", default="wide")
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--trials", type=int, default=128)
    parser.add_argument("--out", help="the folder to store in and resume")
    parser.add_argument("--fresh", action="store_true", help="delete the default folder first")
    parser.add_argument("--quick", action="store_true", help="a smoke test, stored nowhere")
    args = parser.parse_args()
    settings = ("workloads", "suite", "space", "seeds", "trials", "quick")
    standard = all(getattr(args, key) == parser.get_default(key) for key in settings)
    workloads = {each.name: each for each in ms.suite(args.suite)}
    names = args.workloads or list(workloads)[: 2 if args.quick else None]
    if unknown := set(names) - set(workloads):
        parser.error(f"{args.suite} has no {sorted(unknown)}, only {list(workloads)}")
    if args.seeds < 1:
        parser.error("--seeds must be at least 1")
    seeds, trials = (2, 4) if args.quick else (args.seeds, args.trials)

    started = time.perf_counter()

    def progress(done, total):
        if total - done < len(ARMS) * len(names) and done % len(ARMS) == 0:
            print(".", end="", flush=True)

    with tempfile.TemporaryDirectory() as scratch:
        # A run of another length has planned for another budget, so each has its own folder.
        out = args.out or (scratch if args.quick else state(f"bench-{trials}"))
        if args.fresh and not args.out:
            shutil.rmtree(out, ignore_errors=True)
        print(f"Storing in {out}. Runs that are there already are not repeated.")
        for count in range(1, seeds + 1):
            comparison = ms.compare(
                {name: workloads[name] for name in names},
                spaces=args.space,
                arms=ARMS,
                seeds=count,
                trials=trials,
                out=out,
                progress=progress,
            )
            experiment = calls.load(out)
            text = results(comparison, experiment, count)
            minutes = (time.perf_counter() - started) / 60
            print(f"\n{count} of {seeds} seeds, after {minutes:.1f} min\n{text}")
            print(costs(comparison), flush=True)
        figure = figures.curves(experiment.curves(), "trials")
        figure.savefig(f"{out}/curves.png")
    if standard:
        save_figure(figure, "bench")
        publish(
            "results/searches.md",
            "bench",
            f"{text}\n\n![Best time so far](../figures/bench.png)\n\n{source()}",
        )


if __name__ == "__main__":
    main()
