"""All strategies on three small workloads, measured on this machine."""

import argparse
import tempfile

from common import geomean, machine, publish, save_figure, state, table
from strategies_a100 import STRATEGIES

import metaschedule as ms
from metaschedule import ops
from metaschedule.research import figures
from metaschedule.research.experiment import PHASES, Experiment

WORKLOADS = ("GMM", "C1D", "SFM")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--trials", type=int, default=32)
    parser.add_argument("--quick", action="store_true", help="a few trials; publish nothing")
    args = parser.parse_args()
    seeds, trials = (1, 3) if args.quick else (args.seeds, args.trials)
    workloads = {name: ops.BENCHMARKS[name]() for name in WORKLOADS}
    for workload in workloads.values():  # so that no run is charged for starting up
        ms.tune(workload, 1, strategy="random")
    with tempfile.TemporaryDirectory() as scratch:
        out = scratch if args.quick else state("strategies-live")
        rows = ms.compare(
            workloads,
            STRATEGIES,
            seeds=seeds,
            trials=trials,
            batch_size=8,
            out=out,
            progress=lambda done, total: print(f"{done} of {total} runs", flush=True),
        )
        experiment = Experiment.load(out)

    header, lines = experiment.table()
    cells = []
    for strategy in STRATEGIES:
        own = [place for place, row in enumerate(rows) if row["strategy"] == strategy]
        baseline = [row["best_seconds"] for row in rows if row["strategy"] == "random"]
        gain = geomean(base / rows[place]["best_seconds"] for base, place in zip(baseline, own))
        spent = [sum(rows[place][f"{phase}_seconds"] for place in own) for phase in PHASES]
        best = [lines[place][header.index("Best, µs")] for place in own]
        tests = ", ".join(lines[place][header.index("p")] for place in own)
        share = f"{sum(spent[:2]) / sum(spent):.0%}"
        cells.append(
            [strategy, *best, f"{gain:.2f}×", tests, f"{sum(spent) / len(own):.1f}", share]
        )
    titles = [f"{name}, µs" for name in WORKLOADS]
    text = table(["Strategy", *titles, "Against random", "p", "A run, s", "Searching"], cells)
    if args.quick:
        print(text)
        return
    save_figure(figures.curves(experiment.curves(), "trials"), "strategies-live-trials")
    save_figure(figures.curves(experiment.curves(), "seconds"), "strategies-live-time")
    publish(
        "strategies.md",
        "live",
        f"{text}\n\n![Best time against trials](figures/strategies-live-trials.png)\n"
        "![Best time against wall time](figures/strategies-live-time.png)\n\n"
        f"`python experiments/strategies_live.py --seeds {seeds} --trials {trials}`, "
        f"on {machine()}.",
    )


if __name__ == "__main__":
    main()
