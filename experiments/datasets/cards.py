"""Count what is in the two data sets and the small spaces. It measures nothing."""

from collections import Counter

import numpy as np

import metaschedule as ms
from experiments.harness.publishing import publish, table
from metaschedule.database.datasets import SEARCHED, space_of
from metaschedule.research import metrics
from metaschedule.research.splits import grouped


def search_card(data):
    first = grouped((e for e in data.records() if e.run != "again"), lambda e: e.candidate.workload)
    rows = []
    for split, tasks in sorted(data.splits().items(), key=lambda each: each[0] != "train"):
        own = [first[workload] for workload, _ in tasks]
        spaces = Counter(space_of(record) for records in own for record in records)
        costs = [np.array([each.cost for each in records]) for records in own]
        near = sum(int((each <= metrics.CONTENDER * each.min()).sum()) for each in costs)
        rows.append([f"`{split}`", len(own), *(f"{e:,}" for e in (*spaces.values(), near))])
    bests = [min(each.cost for each in records) * 1e6 for records in first.values()]
    statuses = Counter(each.status for records in first.values() for each in records)
    header = ["Split", "Workloads", *(f"From the {each} space" for each in spaces), "Contenders"]
    return (
        f"{table(header, rows)}\n\nThat is {statuses.total():,} records, of which "
        f"{statuses['slow']:,} were cut short. The second collection adds "
        f"{len(data.records(run='again')):,}. The best kernels take {min(bests):.0f} to "
        f"{max(bests):,.0f} µs, on `{data.tasks()[0][1].key}`."
    )


def card(data):
    split_of = {task: split for split, tasks in data.splits().items() for task in tasks}
    records = [each for each in data.records() if "/" not in each.run]
    counts = Counter(
        (split_of[e.candidate.workload, e.candidate.target], space_of(e)) for e in records
    )
    rows = [
        [f"`{split}`", len(tasks), *(f"{counts[split, e]:,}" for e in ("wide", "default"))]
        for split, tasks in sorted(data.splits().items(), key=lambda each: each[0] != "train")
    ]
    statuses = Counter(each.status for each in records)
    cpus = {e.environment["hardware"]["cpu"] for e in records if e.environment}
    targets = ", ".join(f"`{e}`" for e in dict.fromkeys(goal.key for _, goal in data.tasks()))
    return (
        f"{table(['Split', 'Workloads', 'Wide programs', 'Default programs'], rows)}\n\n"
        f"That is {len(records):,} records of {len({each for each, _ in data.tasks()})} workloads: "
        f"{statuses.pop('ok'):,} checked and timed, {statuses.pop('slow', 0):,} cut short and "
        f"{statuses.total()} failed. The second collection adds "
        f"{len(data.records()) - len(records):,}. CPU: {', '.join(sorted(cpus))}. "
        f"Targets: {targets}."
    )


def space_card():
    rows = []
    for name in ms.replay_spaces():
        costs = np.array([each.cost for each in ms.ReplaySpace(name).records])
        behind = costs / costs.min()
        near = int((behind <= 1.05).sum())
        cells = f"{costs.min() * 1e6:.1f}", f"{np.median(behind):.1f}×", near
        rows.append([f"`{name}`", f"{len(costs):,}", *cells, round((len(costs) + 1) / (near + 1))])
    header = ["Space", "Candidates", "Best, µs", "Median ÷ best", "Within 5% of the best"]
    return table([*header, "Random trials to find one"], rows)


if __name__ == "__main__":
    publish("reference/datasets.md", "search-card", search_card(ms.dataset(SEARCHED)))
    publish("reference/datasets.md", "card", card(ms.dataset("cpu")))
    publish("reference/datasets.md", "spaces", space_card())
