"""The default search beside Optuna's TPE and Kernel Tuner's strategies, on replayed spaces.

It needs the packages `optuna` and `kernel_tuner`, measures nothing, and resumes. The folder holds
the caches of Kernel Tuner's benchmark hub. The default's settings were chosen on three others.
"""

import argparse
import functools
import gc
import itertools
import json
import random
import warnings
from pathlib import Path

import numpy as np
from common import publish, state, table

import metaschedule as ms
from metaschedule.core.identity import identity
from metaschedule.research.estimates import expected_random, interval

FILES = ("convolution_W7800", "dedispersion_A100")
BUDGETS = (50, 200)
THEIRS = ("bayes_opt", "genetic_algorithm", "dual_annealing", "pso", "greedy_ils")


def ours(space, trials, seed, **options):
    """Each arm gives the costs of the distinct candidates that it has tried, in order."""
    how = {"space": space, "builder": space.builder, "runner": space.runner}
    return [e.cost for e in ms.tune(space.workload, trials, seed=seed, **how, **options).records]


@functools.cache
def as_cache(space):
    """The space as Kernel Tuner's file, without the raw times, which are slow to read."""
    parameters = {name: list(values) for name, values in space.workload.parameters.items()}
    costs = {record.candidate.decisions: record.cost for record in space.records}
    unused = dict.fromkeys(["compile_time", "verification_time", "benchmark_time"], 0)
    entries = {
        ",".join(map(str, point)): dict(zip(parameters, point))
        | unused
        | {"time": cost * 1e3 if np.isfinite(cost) else "RuntimeFailedConfig"}
        for point, cost in costs.items()
    }
    head = {"device_name": "gpu", "kernel_name": "kernel", "problem_size": [1], "objective": "time"}
    head |= {"tune_params_keys": list(parameters), "tune_params": parameters}
    path = state(f"kernel_tuner_{space.workload.key}.json")
    path.write_text(json.dumps(head | {"cache": entries}, indent=0))
    return path, parameters, costs


def kernel_tuner(strategy, space, trials, seed):
    from kernel_tuner import tune_kernel

    path, parameters, costs = as_cache(space)
    random.seed(seed)
    np.random.seed(seed)

    def exists(*values):
        return (tuple(values[0].values()) if len(values) == 1 else values) in costs

    how = {"strategy": strategy, "strategy_options": {"max_fevals": trials}, "restrictions": exists}
    how |= {"cache": str(path), "simulation_mode": True, "quiet": True, "lang": "C"}
    tried = {}
    while len(tried) < trials:  # one that ends early starts again
        with warnings.catch_warnings(action="ignore"):
            results, _ = tune_kernel("kernel", "", (1,), [], parameters, **how)
        points = (tuple(each[name] for name in parameters) for each in results)
        tried |= {point: costs[point] for point in points if point in costs}
    return list(tried.values())[:trials]


ARMS = {
    "`evolutionary`, the default": ours,
    "Optuna's TPE": functools.partial(ours, strategy="optuna", cost_model="random", batch_size=1),
    **{f"Kernel Tuner's `{name}`": functools.partial(kernel_tuner, name) for name in THEIRS},
}


def score(space, best, trials):
    """0 is random search, and 1 the optimum. A failure counts as the slowest that works."""
    costs = np.array([each.cost for each in space.records])
    costs = np.minimum(costs, slowest := costs[np.isfinite(costs)].max())
    chance = expected_random(costs, trials)[-1]
    return (chance - min(best, slowest)) / (chance - costs.min())


def seeds_of(arm, seeds):
    """One rival takes longer than all the others together. The default is in every comparison."""
    return seeds // 3 if "bayes_opt" in arm else 2 * seeds if ARMS[arm] is ours else seeds


def scores(spaces, arms, seeds):
    """By space, arm, budget and seed. Every run is kept as it ends."""
    log = state("search_rivals.jsonl")
    lines = map(json.loads, log.read_text().splitlines() if log.exists() else ())
    kept, found = {tuple(key): value for *key, value in lines}, {}
    setups = {(n, arm): identity(spaces[n], ARMS[arm], score) for n in spaces for arm in arms}
    for seed, name, arm, trials in itertools.product(range(2 * seeds), spaces, arms, BUDGETS):
        if seed >= seeds_of(arm, seeds):
            continue
        if (key := (setups[name, arm], trials, seed)) not in kept:
            kept[key] = score(spaces[name], min(ARMS[arm](spaces[name], trials, seed)), trials)
            with log.open("a") as file:
                print(json.dumps([*key, kept[key]]), file=file)
        found[name, arm, trials, seed] = kept[key]
    return found


def summary(spaces, arms, seeds):
    found, rows = scores(spaces, arms, seeds), []
    for arm in arms:
        rows.append([arm, count := seeds_of(arm, seeds)])
        for trials in BUDGETS:
            own = np.array([[found[name, arm, trials, n] for name in spaces] for n in range(count)])
            rows[-1].append("{:.2f} ({:.2f} to {:.2f})".format(*interval(own.mean(1))))
            rows[-1].append(", ".join(f"{each:.2f}" for each in own.mean(0)))
    header = [cell for trials in BUDGETS for cell in (f"At {trials} trials", "By space")]
    return f"On {', '.join(f'`{e}`' for e in spaces)}:\n\n{table(['', 'Seeds', *header], rows)}"


def main():
    from importlib.metadata import version

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=21)
    parser.add_argument("--own-seeds", type=int, default=4, help="on the spaces that ship")
    options = parser.parse_args()
    theirs = {name: ms.ReplaySpace(options.folder / f"{name}.json.gz") for name in FILES}
    own = {name: ms.ReplaySpace(name) for name in ms.replay_spaces()}
    gc.freeze()
    parts = [summary(theirs, ARMS, options.seeds), summary(own, list(ARMS)[:2], options.own_seeds)]
    versions = f"Optuna {version('optuna')} and Kernel Tuner {version('kernel_tuner')}"
    parts.append(f"From `python experiments/search_rivals.py FOLDER`, with {versions}.")
    publish("strategies.md", "rivals", "\n\n".join(parts))


if __name__ == "__main__":
    main()
