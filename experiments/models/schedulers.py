"""The task schedulers on whole models: does the gradient need only half of round-robin's trials?

It resumes. Exporting the models needs the extra `torch` and `transformers`.
"""

import argparse
import itertools

import numpy as np

import metaschedule as ms
from experiments.harness.publishing import geomean, publish, source, state, table
from experiments.models.pretrained import MODELS, chosen, exported
from metaschedule.research.winners import time_winners

NAMES, TOKENS = ("minilm", "distilgpt2"), 128
ARMS = [("round-robin", 32), ("round-robin", 16), ("gradient", 16)]  # and their trials for a task
UNTUNED, MOST = "untuned", 0.95


def tasks_of(name):
    path, dims = exported(name)
    return ms.from_onnx(path, dict.fromkeys(dims, TOKENS)).tasks()


def task_times(tasks, space, seed, database):
    """Weight × time for each task and arm. A task's winners are timed again, side by side."""
    runs = {}
    for scheduler, each in ARMS:
        how = {"task_scheduler": scheduler, "seed": seed, "run": f"{scheduler}/{each}/{seed}"}
        how |= {"space": space, "warm_start": False}
        runs[scheduler, each] = ms.tune(tasks, each * len(tasks), database, **how)
    times = []
    for own in zip(*(run.tasks for run in runs.values())):
        records = {arm: task.records for arm, task in zip(ARMS, own)}
        records[UNTUNED] = ms.measure([ms.design_space(own[0].workload).default()])
        found = time_winners(records, ms.LocalBuilder(), ms.LocalRunner())
        times.append([own[0].weight * found[arm][1] for arm in records])
    return np.array(times)


def row(name, space, seeds):
    tasks = tasks_of(name)
    with ms.Database(state(f"schedulers-{name}-{space}.db")) as database:
        times = np.array([task_times(tasks, space, seed, database) for seed in range(seeds)])
    totals, shares = times.sum(1), np.sort(times[:, :, 0].sum(0))[::-1]
    heavy = np.searchsorted(shares.cumsum(), MOST * shares.sum()) + 1
    ratios = (totals[:, 1:] / totals[:, :1]).T
    cells = [f"{geomean(e):.3f} ({e.min():.2f} to {e.max():.2f})" for e in ratios]
    return [MODELS[name].title, space, len(tasks), heavy, *cells]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--spaces", nargs="+", default=["wide", "default"])
    options = chosen(parser)
    header = ["Model", "Space", "Tasks", f"With {MOST:.0%} of the time"]
    header += [*(f"`{scheduler}`, half the trials" for scheduler, _ in ARMS[1:]), "Untuned"]
    cases = itertools.product(options.spaces, options.names or NAMES)
    text = table(header, [row(name, space, options.seeds) for space, name in cases])
    text += (
        f"\n\nThe mean and range over the seeds. The whole budget is {ARMS[0][1]} trials a task, "
        f"and texts have {TOKENS} tokens. {source(f'--seeds {options.seeds}')}"
    )
    print(text) if options.names else publish("results/models.md", "schedulers", text)


if __name__ == "__main__":
    main()
