"""Make the data set `cpu-search`: the trials of several searches on real layers, timed again.

    python -m experiments.datasets.cpu_search search     # bears some noise
    python -m experiments.datasets.cpu_search measure    # with nothing else running; then packs it

Both steps resume. A part that is packed is never written again.
"""

import argparse

import metaschedule as ms
from experiments.datasets.shipped import real_layers, searches, timing
from experiments.harness.publishing import state
from metaschedule.database import parts
from metaschedule.database.datasets import DATA, SEARCHED, SUFFIX, TRAIN

TOGETHER = 10  # workloads whose passes take turns, so that a program's are apart in time
CUTOFF = 20.0  # times the best
NEAR = 2.5  # times the best: those within it may be contenders, and get the further passes
PASSES, HELD_OUT_PASSES = 3, 5
FOLDER = state(f"{SEARCHED}-{ms.Target().mcpu}")


def programs(workload):
    FOLDER.mkdir(exist_ok=True)
    path = FOLDER / f"programs-{workload.key[:16]}"
    return timing.kept(path, lambda: searches.programs(workload))


def collect(workloads, label, passes):
    """The records of each workload. Those of the label "first" are named after their search."""
    timing.new_process()
    runs, collections, near = {}, {}, {}
    for workload in workloads:
        runs[workload], packed = zip(*programs(workload))
        builds = [timing.unpacked(workload, *each) for each in packed]
        path = FOLDER / f"{label}-{workload.key[:16]}"
        own = collections[workload] = timing.Collection(path, builds, range(len(builds)))
        own.add_pass(own.fastest(), CUTOFF)
        limit = NEAR * own.seconds(own.fastest()[0])
        near[workload] = [index for index in own.times if own.seconds(index) <= limit]
    for _ in range(passes):
        for workload, own in collections.items():
            own.add_pass(near[workload])
    print(label, *(each.name for each in workloads), flush=True)
    return [
        own.record(
            index, runs[workload][index] if label == "first" else label, final=len(times) - 1
        )
        for workload, own in collections.items()
        for index, times in own.times.items()
    ]


def measure(splits):
    """What is held out is collected twice, with all of `train` between the two."""
    path = DATA / SEARCHED / f"{ms.Target().mcpu}{SUFFIX}"
    if path.exists():
        raise SystemExit(f"{path} exists.")
    train, held = ([e for e in splits if (splits[e] == TRAIN) == own] for own in (True, False))
    steps = (
        (held, "first", HELD_OUT_PASSES),
        (train, "first", PASSES),
        (held, "again", HELD_OUT_PASSES),
    )
    records = [
        (record, splits[record.candidate.workload])
        for workloads, label, passes in steps
        for first in range(0, len(workloads), TOGETHER)
        for record in collect(workloads[first : first + TOGETHER], label, passes)
    ]
    path.parent.mkdir(exist_ok=True)
    parts.write(path, records)
    print(f"{len(records):,} records in {path.stat().st_size:,} bytes")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("step", choices=("search", "measure"))
    step, splits = parser.parse_args().step, real_layers.workloads()
    for workload in splits:
        print(workload.name, len(programs(workload)), flush=True)
    if step == "measure":
        measure(splits)


if __name__ == "__main__":
    main()
