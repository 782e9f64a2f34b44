"""Cost models on the random samples of the data set `cpu`, and its card. It measures nothing."""

import functools
import gc
import statistics
from collections import Counter

import numpy as np
from common import publish, save_figure, state, table

import metaschedule as ms
from metaschedule.database.datasets import space_of
from metaschedule.research import estimates, figures, metrics, score_table

METRICS = {"spearman": "Spearman", "pairwise": "Pairwise", "top1": "Top-1", "top5": "Top-5"}
LEADING = ("analytic", "xgboost", "pretrained")
FINE_TUNE, HELD_OUT = 32, ["workloads", "families", "targets"]


class Remembered(ms.FeatureExtractor):
    """The plan's features, extracted once for every model."""

    def __init__(self):
        self.extractor, self.rows = ms.load_plugin("features", "plan"), {}
        self.names = self.extractor.names

    def extract(self, candidates):
        new = [each for each in candidates if each not in self.rows]
        self.rows |= zip(new, self.extractor.extract(new))
        return np.array([self.rows[each] for each in candidates])


def scored(data, name, models, **options):
    ms.score(data, models, out=state(f"cost-models-{name}"), note=print, **options)
    return score_table.Scores.load(state(f"cost-models-{name}"))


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


def cells(row):
    return [f"{row[metric]:.3f}" for metric in METRICS]


def leaderboard(found):
    rows = [row for row in found.rows if row["space"] == "wide"]
    lines = [
        [row["model"], f"{row['train_records']:,}" if place > 1 else "-", *cells(row)]
        for place, row in enumerate(rows[:-1])
    ]
    lines.append([rows[-1]["model"], "-", *cells(rows[-1])])
    return table(["Model", "Trained on", *METRICS.values()], lines)


def all_splits(results):
    """Each cell has the values of the leading models, and of the noise ceiling."""
    groups, names = {}, (*LEADING, score_table.CEILING)
    for row in (row for found in results for row in found.workloads):
        title = score_table.title(row).removeprefix("Held-out ")
        if row["hold_out"] == "targets":
            title += f", {ms.Target(row['target']).mcpu}"
        groups.setdefault(title, {}).setdefault(row["model"], []).append(row)

    def cell(own, metric):
        return " / ".join(f"{statistics.fmean(e[metric] for e in own[k]):.3f}" for k in names)

    lines = [
        [title, len({each["key"] for each in own["analytic"]})]
        + [cell(own, metric) for metric in ("spearman", "top1", "top5")]
        for title, own in groups.items()
    ]
    return table(["Held out", "Workloads", "Spearman", "Top-1", "Top-5"], lines)


def gains(found, pairs, hold_out="workloads"):
    """Paired by workload, in each space. A side is a model and its records of fine-tuning."""
    lines, rows = [], [each for each in found.workloads if each["hold_out"] == hold_out]
    for space in ("wide", "default"):
        for title, sides in pairs.items():
            old, new = (
                [e for e in rows if (e["model"], e["fine_tune"], e["space"]) == key]
                for key in [(*side, space) for side in sides]
            )
            lines.append([f"{title}, {space}"])
            for metric in ("spearman", "top1"):
                lead = np.array([b[metric] - a[metric] for a, b in zip(old, new, strict=True)])
                p = estimates.signed_rank_p_value(lead)
                lines[-1] += [f"{statistics.fmean(lead):+.3f}", f"{p:.1g}"]
    return lines


def shipped_spaces():
    """The spaces that ship, ranked with no update."""
    found = {name: [] for name in ("analytic", "pretrained")}
    for space in ms.replay_spaces():
        records = ms.ReplaySpace(space).records
        candidates, costs = [e.candidate for e in records], np.array([e.cost for e in records])
        for name, own in found.items():
            predicted = ms.load_plugin("cost model", name).predict(candidates)
            own.append(metrics.ranking(np.asarray(predicted), costs))
    means = {
        k: {m: statistics.fmean(e[m] for e in own) for m in METRICS} for k, own in found.items()
    }
    return table(["Model", *METRICS.values()], [[k, *cells(own)] for k, own in means.items()])


def main():
    gc.disable()  # it would walk the records again and again
    data, plan = ms.dataset("cpu"), Remembered()
    data.records = functools.cache(data.records)  # so that each trace is replayed once
    publish("datasets.md", "card", card(data))
    publish("datasets.md", "spaces", space_card())

    def model(name):
        return functools.partial(ms.load_plugin, "cost model", name, features=plan)

    leading = {name: model(name) if name == "xgboost" else name for name in LEADING}
    others = {name: model(name) for name in ("mlp", "random-forest", "xgboost-rank")}
    first = scored(data, "all", {"random": "random", "analytic": "analytic"} | others | leading)
    rest = scored(data, "splits", leading, hold_out=HELD_OUT[1:])
    tuned = scored(data, "tuned", "pretrained", fine_tune=FINE_TUNE, hold_out=HELD_OUT)
    lines = gains(first, {f"`{e}` over `analytic`": [("analytic", 0), (e, 0)] for e in LEADING[1:]})
    sides = [("pretrained", 0), ("pretrained", FINE_TUNE)]
    for split in HELD_OUT:
        lines += gains(tuned, {f"{FINE_TUNE} more records for `pretrained`, {split}": sides}, split)
    publish("cost-models.md", "random-samples", leaderboard(first))
    publish("cost-models.md", "splits", all_splits([first, rest]))
    publish("cost-models.md", "gains", table(["Gain", "Spearman", "p", "Top-1", "p"], lines))
    publish("cost-models.md", "spaces", shipped_spaces())
    plots = {e["model"]: e["points"] for e in first.plots if e["space"] == "wide"}
    save_figure(figures.predictions({e: plots[e] for e in LEADING}), "cost-model-predictions")


if __name__ == "__main__":
    main()
