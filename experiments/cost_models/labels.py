"""How well two independent collections of the same programs agree, in two spaces.

It collects 200 programs of each workload of the hard suite, and resumes.
With --quick it is tiny, and nothing is published. To start again, delete the file that it names.
"""

import argparse
import statistics
import time

import numpy as np

import metaschedule as ms
from experiments.harness.publishing import cached, geomean, publish, source, table
from metaschedule import ops
from metaschedule.measurement.worker import borrowed
from metaschedule.research import metrics
from metaschedule.research.collect import DEFAULT_CUTOFF, DEFAULT_REPEATS
from metaschedule.research.splits import costs

SPACES, COLLECTIONS = ("wide", "default"), ("first", "second")


def setting(quick):
    """The database, the workloads, and the programs of each."""
    path = cached(f"labels{'_quick' * quick}.db")
    if quick:
        return path, [ops.matmul(24, 40, 32), ops.softmax(24, 60)], 24
    return path, ms.suite("hard"), 200


class BuildsOnce(ms.LocalBuilder):
    """The compiler is deterministic, so a second collection would build the same code."""

    def __init__(self):
        super().__init__()
        self.known = {}

    def build(self, candidates):
        new = [each for each in candidates if each not in self.known]
        self.known |= zip(new, super().build(new))
        return [self.known[each] for each in candidates]


def collect(path, workloads, trials, space, collection, **options):
    """One collection, timed in a process of its own, whose buffers lie elsewhere in memory."""
    with borrowed("runner") as (worker,):
        worker.stop()
    began, run = time.perf_counter(), f"{space}/{collection}"
    rows = ms.collect(workloads, trials, path, space=space, run=run, **options)
    new = sum(row["new"] for row in rows)
    print(f"{run}: {new} new records in {path}, {time.perf_counter() - began:.0f} s", flush=True)


def paired(database, workload, space):
    """The records of each collection, for the programs that failed in neither."""
    first, second = (
        {r.candidate.key: r for r in database.records(workload, ms.Target(), run) if not r.failed}
        for run in (f"{space}/{each}" for each in COLLECTIONS)
    )
    both = [key for key in first if key in second]
    return [first[key] for key in both], [second[key] for key in both]


def agreement(first, second):
    """Each collection's ranking as judged by the other, averaged."""
    one, other = costs(first), costs(second)
    ways = [metrics.ranking(-np.log(a), b) for a, b in ((one, other), (other, one))]
    return [statistics.fmean(way[name] for way in ways) for name in ("spearman", "top1")]


def seconds(records):
    """As measured: the passes of two runs have no moment in common that would correct them."""
    return costs(records) * statistics.median(each.drift for each in records)


def results(database, workload):
    """The best time, and for each space: Spearman, top-1, median over best, programs, those cut."""
    pairs = {space: paired(database, workload, space) for space in SPACES}
    times = {space: np.sqrt(seconds(a) * seconds(b)) for space, (a, b) in pairs.items()}
    best = min(each.min() for each in times.values())
    return best, {
        space: (
            *agreement(first, second),
            np.median(times[space]) / best,
            len(first),
            sum(each.status == "slow" for each in first),
        )
        for space, (first, second) in pairs.items()
    }


def summary(path, workloads):
    with ms.Database(path) as database:
        bests, found = zip(*(results(database, each) for each in workloads))
    parts = [
        f"{source()} Each collection has {DEFAULT_REPEATS} "
        "passes, more for its leaders, and a process of its own. The best time is that of all "
        "programs of both spaces, and the last row has the means, geometric for the ratios."
    ]
    counts, columns = [], []
    for space in SPACES:
        spearman, top1, behind, programs, cut = zip(*(each[space] for each in found))
        counts.append(f"{sum(programs):,} in the {space} space, of which {sum(cut)} were cut short")
        for values in (spearman, top1):
            columns.append([f"{each:.3f}" for each in (*values, statistics.fmean(values))])
        columns.append([f"{each:.2f}×" for each in (*behind, geomean(behind))])
    parts[0] += f" Programs: {'; '.join(counts)} (at {DEFAULT_CUTOFF:g}× the best)."
    names = [*(each.name for each in workloads), "Mean"]
    microseconds = [*(f"{each * 1e6:,.1f}" for each in bests), ""]
    titles = ("Spearman", "top-1", "median ÷ best")
    header = ["Workload", "Best, µs", *(f"{s.title()}: {t}" for s in SPACES for t in titles)]
    return "\n\n".join([*parts, table(header, zip(names, microseconds, *columns))])


def main(quick):
    path, workloads, trials = setting(quick)
    builder = BuildsOnce()
    for collection in COLLECTIONS:
        for space in SPACES:
            collect(path, workloads, trials, space, collection, builder=builder)
    text = summary(path, workloads)
    if quick:
        print(text)
    else:
        publish("results/cost-models.md", "labels", text)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="a smoke test that publishes nothing")
    main(**vars(parser.parse_args()))
