"""Time per trial and memory in a run of 2,560 trials, beside one of 256, on matmul 128³."""

import argparse

from experiments.harness.publishing import figure_row, figures_table, publish, source, table
from experiments.harness.tuning import folder_of, forget, tuned
from metaschedule import ops


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fresh", action="store_true", help="forget earlier tuning runs")
    parser.add_argument("--quick", action="store_true", help="a smoke test")
    args = parser.parse_args()
    folder = folder_of("scaling-quick" if args.quick else "scaling")
    if args.fresh or args.quick:
        forget(folder)

    budgets = (16, 32) if args.quick else (256, 2560)
    runs = [tuned(folder / str(trials), ops.matmul(128, 128, 128), trials) for trials in budgets]
    if runs[1].trials < budgets[1]:
        raise SystemExit(f"the search ended after {runs[1].trials} trials: use a larger workload")

    def pace(run):
        return run.seconds / run.trials

    def late_pace(run):
        """Without the start and the finals, which weigh more in a short run."""
        half = run.trials // 2
        return (run.elapsed[-1] - run.elapsed[half - 1]) / (run.trials - half)

    short, long = runs
    rows = [
        [
            f"{run.trials:,}",
            f"{run.seconds:.1f}",
            *(f"{each(run) * 1e3:.1f}" for each in (pace, late_pace)),
            f"{run.peak_bytes / 1e6:,.0f}",
        ]
        for run in runs
    ]
    header = ["Trials", "Time, s", "A trial, ms", "A trial of the second half, ms", "Memory, MB"]
    figures = [
        figure_row("Time per trial, long run ÷ short run", pace(long) / pace(short)),
        figure_row("Peak memory, long run ÷ short run", long.peak_bytes / short.peak_bytes),
    ]
    text = f"{table(header, rows)}\n\n{figures_table(figures)}\n\n{source()}"
    print(text) if args.quick else publish("results/tuner.md", "scaling", text)


if __name__ == "__main__":
    main()
