"""Cost models on the random samples of the data set `cpu`. It measures nothing."""

import functools
import gc
import statistics

import numpy as np

import metaschedule as ms
from experiments.harness.publishing import publish, save_figure, source, state, table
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
    publish("results/cost-models.md", "random-samples", leaderboard(first))
    publish("results/cost-models.md", "splits", all_splits([first, rest]))
    publish(
        "results/cost-models.md", "gains", table(["Gain", "Spearman", "p", "Top-1", "p"], lines)
    )
    publish("results/cost-models.md", "spaces", f"{shipped_spaces()}\n\n{source()}")
    plots = {e["model"]: e["points"] for e in first.plots if e["space"] == "wide"}
    save_figure(figures.predictions({e: plots[e] for e in LEADING}), "cost-model-predictions")


if __name__ == "__main__":
    main()
