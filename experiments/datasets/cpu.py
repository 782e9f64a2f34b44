"""Measure what ships with the package, on a machine with nothing else running.

    python -m experiments.datasets.cpu spaces                # the six spaces to replay
    python -m experiments.datasets.cpu collect --minutes 40  # workloads that no part has yet
    python -m experiments.datasets.cpu pack NAME             # the finished ones, as a new part

The first two resume. A part is committed once, and never written again.
"""

import argparse
import itertools
import time

import metaschedule as ms
from experiments.cost_models.labels import BuildsOnce
from experiments.datasets.shipped.templates import SPACES
from experiments.datasets.shipped.workloads import entries
from experiments.harness.publishing import cached
from metaschedule.database import parts
from metaschedule.database.datasets import DATA, SUFFIX, TRAIN
from metaschedule.measurement.worker import borrowed

TOGETHER = 8  # workloads whose passes take turns, so that a program's are apart in time
FEW_PASSES = 3  # for the wide programs to train on, whose times differ far more than their noise
FINISHED = cached("dataset.txt")
DATABASE = FINISHED.with_suffix(".db")


def spaces(_):
    for name, (workload, schedule) in SPACES.items():
        if name not in ms.replay_spaces():
            workload.name, began = name, time.perf_counter()
            space, path = ms.design_space(workload, schedule=schedule), cached(f"space_{name}.db")
            (row,) = ms.collect(workload, 10_000, path, space=space, run=name, cutoff=float("inf"))
            with ms.Database(path) as database:
                parts.write(DATA / f"{name}{SUFFIX}", [(e, "replay") for e in database.records()])
            print(row, f"{time.perf_counter() - began:.0f} s", flush=True)


def task(entry):
    return f"{entry.workload.key} {entry.target.key}"


def unpacked():
    """The entries that no part has, each with whether it is finished."""

    def name(entry, split):
        """Only the split `targets` takes a workload again from another machine."""
        return entry.workload, entry.target.key if split == "targets" else split

    batches = [each for path in DATA.glob(f"cpu/*{SUFFIX}") for each in parts.read(path)]
    packed = {name(each, split) for each in batches for split in (each.split, "targets")}
    finished = set(FINISHED.read_text().splitlines()) if FINISHED.exists() else set()
    return [(e, task(e) in finished) for e in entries() if name(e, e.split) not in packed]


def collect(options):
    """What is held out is collected twice, in two processes, for the noise ceiling."""
    deadline = time.perf_counter() + 60 * options.minutes
    waiting = [each for each, finished in unpacked() if not finished]
    for _, alike in itertools.groupby(waiting, lambda e: (e.programs, e.target, e.split == TRAIN)):
        left = list(alike)
        while (group := left[:TOGETHER]) and time.perf_counter() < deadline:
            del left[:TOGETHER]
            first, began = group[0], time.perf_counter()
            how = {"target": first.target, "builder": BuildsOnce()}
            for suffix in [""] if first.split == TRAIN else ["", "/again"]:
                with borrowed("runner") as (worker,):
                    worker.stop()
                for space, count in first.programs.items():
                    workloads = [each.workload for each in group]
                    few = (space, first.split) == ("wide", TRAIN)
                    how |= {"space": space, "repeats": FEW_PASSES if few else None}
                    ms.collect(workloads, count, DATABASE, run=space + suffix, **how)
            with FINISHED.open("a") as file:
                file.writelines(f"{task(each)}\n" for each in group)
            names = " ".join(each.workload.name for each in group)
            print(f"{time.perf_counter() - began:.0f} s: {names}", flush=True)


def pack(options):
    path = DATA / "cpu" / f"{options.name}{SUFFIX}"
    if path.exists():
        raise SystemExit(f"{path} exists. Give the new part another name.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with ms.Database(DATABASE, create=False) as database:
        records = [
            (record, each.split)
            for each, finished in unpacked()
            if finished
            for record in database.records(each.workload, each.target)
        ]
    parts.write(path, records)
    print(f"{len(records):,} records in {path.stat().st_size:,} bytes")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    steps = parser.add_subparsers(dest="step", required=True)
    steps.add_parser("spaces")
    steps.add_parser("collect").add_argument("--minutes", type=float, default=float("inf"))
    steps.add_parser("pack").add_argument("name", help="such as the machine's CPU")
    arguments = parser.parse_args()
    {"spaces": spaces, "collect": collect, "pack": pack}[arguments.step](arguments)
