"""What the pretrained model is worth in a search: the suite `hard`, which it never saw. Resumes."""

import argparse
import functools

import numpy as np

import metaschedule as ms
from experiments.harness.publishing import (
    across_workloads,
    geomean,
    publish,
    source,
    state,
    table,
)
from metaschedule.core.identity import identity
from metaschedule.research.winners import time_winners

# The model, the search's depth and the trials. The first arm is the baseline.
ARMS = [("xgboost", 1, 128), ("xgboost", 1, 32), ("pretrained", 4, 32)]


def final_times(workload, seed, database):
    """Each arm plans for its own budget. Their winners are then timed together."""
    tune = functools.partial(ms.tune, workload, space="wide", seed=seed, warm_start=False)
    runs = {}
    for model, depth, n in ARMS:
        search = {
            "strategy": ms.load_plugin("strategy", "evolutionary", depth=depth),
            "cost_model": ms.load_plugin("cost model", model),
        }
        run = f"{model}/{n}/{seed}/{identity(search)}"
        runs[model, depth, n] = tune(n, database, run=run, **search).records
    found = time_winners(runs, ms.LocalBuilder(), ms.LocalRunner())
    return [found[arm][1] for arm in ARMS]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    seeds, suite = parser.parse_args().seeds, ms.suite("hard")
    with ms.Database(state("head_start.db")) as database:
        times = np.array([[final_times(e, n, database) for e in suite] for n in range(seeds)])
    ratios = times[:, :, 1:] / times[:, :, :1]
    rows = [
        [each.name, *(f"{geomean(own):.2f}×" for own in ratios[:, place].T)]
        for place, each in enumerate(suite)
    ]
    means = [across_workloads(own) for own in ratios.T]
    rows.append(["**Suite**", *("**{:.2f}×** ({:.2f} to {:.2f})".format(*each) for each in means)])
    titles = [
        f"`{model}`{f' with `depth={depth}`' if depth > 1 else ''}, {n} trials"
        for model, depth, n in ARMS[1:]
    ]
    text = table(["Workload", *titles], rows)
    publish("results/cost-models.md", "head-start", f"{text}\n\n{source(f'--seeds {seeds}')}")


if __name__ == "__main__":
    main()
