"""The tuner's vital signs on matmul 512³: kernel speed, trial rate, search rate and memory."""

import argparse
import os
import time

import numpy as np

import metaschedule as ms
from experiments.harness.publishing import (
    figure_row,
    figures_table,
    geomean,
    microseconds,
    publish,
    source,
    table,
)
from experiments.harness.tuning import folder_of, forget, in_new_process, tuned
from experiments.harness.turns import Host, alternate, check_agreement, fastest_way, medians
from metaschedule import ops
from metaschedule.research.estimates import p_values

ARMS = {
    "evolutionary": {"strategy": "evolutionary", "cost_model": "xgboost"},
    "random": {"strategy": "random", "cost_model": "random"},
}


def search_rate(workload, database, seconds):
    """Distinct new candidates mutated and scored in a second, by a model fitted to `database`.

    Like a search, it breeds from the best scored so far, but it never counts a program twice.
    """
    with ms.Database(database) as store:
        records = store.records(workload)
    model, space = ms.load_plugin("cost model", "xgboost"), ms.design_space(workload)
    model.update(records)
    rng = np.random.default_rng(1)
    parents = [space.sample(rng) for _ in range(32)]
    model.predict(parents)
    seen = {each.key for each in (*parents, *(record.candidate for record in records))}
    known, start = len(seen), time.perf_counter()
    while time.perf_counter() - start < seconds:
        children = {c.key: c for c in (space.mutate(each, rng) for each in parents * 8)}
        new = [child for key, child in children.items() if key not in seen]
        seen.update(children)
        if new:
            parents = [new[i] for i in np.argsort(model.predict(new))[-32:]]
    return (len(seen) - known) / (time.perf_counter() - start)


def on_one_core(function, *args):
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        return in_new_process(function, *args)
    finally:
        os.sched_setaffinity(0, cores)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fresh", action="store_true", help="forget earlier tuning runs")
    parser.add_argument("--quick", action="store_true", help="a smoke test")
    args = parser.parse_args()
    size, trials, compared, seeds = (64, 16, 8, 2) if args.quick else (512, 256, 160, 5)
    folder = folder_of("core-quick" if args.quick else "core")
    if args.fresh or args.quick:
        forget(folder)

    workload, target = ops.matmul(size, size, size), ms.Target()
    run = tuned(folder / "main", workload, trials)
    rate = on_one_core(search_rate, workload, run.database, 0.5 if args.quick else 3)
    databases = {"main": run.database}
    for seed in range(seeds):
        for arm in sorted(ARMS, reverse=bool(seed % 2)):
            name = f"{arm}-{seed}"
            databases[name] = tuned(
                folder / name, workload, compared, seed=seed, **ARMS[arm]
            ).database

    with (
        Host("harness.ours", target.num_cores) as ours,
        Host("harness.rivals", target.num_cores) as numpy,
    ):
        sides = ours.load("tuned_sides", {n: (workload, d) for n, d in databases.items()}, {})
        entrants = {name: sides[name] for name in (*databases, "main from Python")}
        entrants |= numpy.load("numpy_sides", "matmul", {}, [(size, size)] * 3)
        check_agreement(entrants, "numpy matmul")
        times = alternate(entrants, 0 if args.quick else 8)

    median = medians(times)
    own, theirs = median["main from Python"], median[fastest_way(times, "numpy")]
    found = {arm: [median[f"{arm}-{seed}"] for seed in range(seeds)] for arm in ARMS}
    lead = geomean(found["random"]) / geomean(found["evolutionary"])
    (p_value,) = p_values(found["evolutionary"], [found["random"]])
    figures = [
        figure_row(f"NumPy's time ÷ ours, after {run.trials} trials", theirs / own),
        figure_row("Trials a second, search included", run.trials / run.seconds, "{:.1f}"),
        figure_row("New candidates mutated and scored a second, one core", rate, "{:,.0f}"),
        figure_row("Peak memory, workers included", run.peak_bytes / 1e6, "{:,.0f} MB"),
        figure_row(f"Random search's kernel time ÷ evolutionary's, {compared} trials", lead),
    ]
    by_seed = table(
        ["Best kernel, µs", *(f"Seed {seed}" for seed in range(seeds)), "Geometric mean"],
        [[arm, *map(microseconds, [*each, geomean(each)])] for arm, each in found.items()],
    )
    text = (
        f"{figures_table(figures)}\n\n{by_seed}\n\n{source()}\n"
        f"Our kernel took {microseconds(own)} µs and NumPy {microseconds(theirs)} µs. A two-sided "
        f"Mann-Whitney test of the two searches gives p = {p_value:.3f}."
    )
    print(text) if args.quick else publish("results/tuner.md", "core", text)


if __name__ == "__main__":
    main()
