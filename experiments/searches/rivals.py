"""The default search on other people's tables: beside other tuners, and with other devices' help.

    python -m experiments.searches.rivals tuners FOLDER      # needs the extras of the rivals
    python -m experiments.searches.rivals transfer

The tables are those of the group `hub`, and in FOLDER those of the Spector benchmark as Kernel
Tuner's caches. It measures nothing, runs on all cores, and resumes.
"""

import argparse
import dataclasses
import gc
from importlib.metadata import version
from pathlib import Path

import numpy as np

import metaschedule as ms
from experiments.harness.publishing import publish, source, state, table
from metaschedule.research.estimates import expected_random, interval

BUDGETS = (50, 200)
# The settings for plain parameters were chosen on these, so they are not reported.
CHOSEN_ON = (
    "convolution_A100", "convolution_W6600", "dedispersion_A100", "gemm_RTX_3060_laptop",
    "pnpoly_RTX_2080_Ti", "bfs_dense", "hist", "mm",
)  # fmt: skip
# Each arm's strategy, and its share of the seeds: some rivals take minutes for a run.
DEFAULT = "`evolutionary`, the default"
ARMS = {
    DEFAULT: ("evolutionary", 1),
    **{
        f"Kernel Tuner's `{name}`": (f"kernel-tuner:strategy={name}", 1)
        for name in ("hybrid_vndx", "adaptive_tabu_greywolf", "genetic_algorithm")
    },
    "`classifier`": ("classifier", 0.3),
    "Optuna's TPE": ("optuna", 0.3),
    "SMAC3": ("smac", 0.1),
}


def scores(spaces, trials, seeds, strategy="evolutionary", **options):
    """By table and seed: 0 is random search, and 1 the optimum."""
    how = {"seeds": seeds, "trials": trials, "jobs": None, "out": state("search-rivals"), **options}
    runs = ms.compare(spaces, strategy, **how).runs()
    found = []
    for name, space in spaces.items():
        costs = np.array([each.cost for each in space.records])
        costs = np.minimum(costs, slowest := costs[np.isfinite(costs)].max())  # failures too
        chance = expected_random(costs, trials)[-1]
        own = (run["seconds"] for run in runs if run["workload"] == name)
        bests = np.array([min(filter(None, each), default=slowest) for each in own])
        found.append((chance - bests) / (chance - costs.min()))
    return np.array(found)


def mean(found):
    """Over the tables, with a 95% interval over the seeds."""
    middle, low, high = interval(found.mean(axis=0))
    return f"{middle:.2f}" + f" ({low:.2f} to {high:.2f})" * (found.shape[1] > 1)


def by_table(names, columns):
    cells = ([*(f"{e:.2f}" for e in found.mean(axis=1)), mean(found)] for found in columns.values())
    return table(["Table", *columns], zip([*map("`{}`".format, names), "**All**"], *cells))


def tuners(options):
    files = {each.name.partition(".")[0]: each for each in sorted(options.folder.glob("*.json.gz"))}
    sources = {name: name for name in ms.replay_spaces("hub")} | files
    spaces = {name: ms.ReplaySpace(e) for name, e in sources.items() if name not in CHOSEN_ON}
    # Where a budget covers most of a table, random search is at the optimum and has no score.
    spaces = {name: each for name, each in spaces.items() if each.size() > 2 * max(BUDGETS)}
    gc.freeze()
    rows = []
    for arm, (strategy, share) in ARMS.items():
        if strategy.partition(":")[0] in options.without:
            continue
        seeds, batch_size = max(round(share * options.seeds), 1), 1 if strategy == "optuna" else 16
        found = [scores(spaces, each, seeds, strategy, batch_size=batch_size) for each in BUDGETS]
        rows.append([arm, seeds, *map(mean, found), f"{found[-1].mean(axis=1).min():.2f}"])
        print(rows[-1], flush=True)
    header = ["", "Seeds", *(f"At {each} trials" for each in BUDGETS), "Its worst table then"]
    versions = ", ".join(f"{each} {version(each)}" for each in ("kernel_tuner", "optuna", "smac"))
    command = " ".join(["tuners FOLDER", *(f"--without {each}" for each in options.without)])
    note = f"With {versions}. {source(command)}"
    publish(
        "results/searches.md",
        "rivals",
        f"{table(header, rows)}\n\n{note}",
    )


def reversed_table(space):
    """The most misleading source there is: the same times, with the slowest for the fastest."""
    timed = sorted((e for e in space.records if e.status == "ok"), key=lambda each: each.cost)
    kind, workload = space.workload._kind, space.workload
    target, records = kind.target(f"the reverse of {space.target}"), []
    for record, other in zip(timed, reversed(timed)):
        old = record.candidate
        new = ms.Candidate._restore(workload, old._stored, target, old.decisions, old.key)
        records.append(dataclasses.replace(record, candidate=new, timings={(): (other.cost,)}))
    return ms.ReplaySpace(records)


def transfer(options):
    everything = {name: ms.ReplaySpace(name) for name in ms.replay_spaces("hub")}
    spaces = {name: each for name, each in everything.items() if name not in CHOSEN_ON}
    short, long = BUDGETS
    misled = [
        scores({name: each}, long, options.seeds, transfer=[reversed_table(each)])
        for name, each in spaces.items()
    ]
    columns = {
        f"Cold, {short} trials": scores(spaces, short, options.seeds),
        f"Other GPUs, {short}": scores(
            spaces, short, options.seeds, transfer=[*everything.values()]
        ),
        f"Cold, {long}": scores(spaces, long, options.seeds),
        f"Misled, {long}": np.vstack(misled),
    }
    note = f"{options.seeds} seeds. {source('transfer')}"
    publish("results/searches.md", "transfer", f"{by_table(spaces, columns)}\n\n{note}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=("tuners", "transfer"))
    parser.add_argument("folder", type=Path, nargs="?", default=Path())
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--without", action="append", default=[], metavar="STRATEGY")
    chosen = parser.parse_args()
    {"tuners": tuners, "transfer": transfer}[chosen.what](chosen)
