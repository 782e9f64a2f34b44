"""Whether the leaderboard's columns predict a live search. It needs PyTorch, and resumes."""

import argparse
import os

from scipy.stats import kendalltau

import metaschedule as ms
from experiments.cost_models import leaderboard
from experiments.harness.publishing import publish, source, table
from experiments.searches.live_order import live
from metaschedule.database.datasets import SEARCHED, TRAIN
from metaschedule.research import fixed_search
from metaschedule.research.score import DATASET_TRAIN_LIMIT
from metaschedule.research.splits import fixed_split, gather

COLUMNS = {
    "Contenders": "contenders", "nDCG": "ndcg", "Top-1": "top1", "Top-5": "top5",
    "Spearman": "spearman", "Regret": "regret",
}  # fmt: skip


def trained_models():
    """As the leaderboard trains them."""
    data = ms.dataset(SEARCHED)
    splits = data.splits()
    fold = fixed_split(gather(data.records(), 0, print), splits[TRAIN], splits["workloads"])
    records = [each.record for each in fold.train[:DATASET_TRAIN_LIMIT]]
    models = {name: ms.load_plugin("cost model", name) for name in leaderboard.MODELS}
    for model in models.values():
        model.update(records)
        model.predict([records[0].candidate])
    return models


def main(seeds):
    os.environ["XDG_CACHE_HOME"] = str(leaderboard.CACHE)
    rows = leaderboard.scores()[:-1]
    arms = {k: ("evolutionary", fixed_search.Frozen(e)) for k, e in trained_models().items()}
    measured, note = live(arms, seeds, "models")
    regrets, line = [row["regret"] for row in measured], ["Kendall's τ with the live regret"]
    for key in COLUMNS.values():
        tau = kendalltau([row[key] if key == "regret" else -row[key] for row in rows], regrets)
        line.append(f"{tau.statistic:.2f} (p = {tau.pvalue:.1g})")
    each = ", ".join(f"`{name}` {regret:.2f}" for name, regret in zip(arms, regrets))
    publish(
        "results/cost-models.md",
        "live-order",
        f"{table(['', *COLUMNS], [line])}\n\nThe live regrets are: {each}. {note} {source()}",
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=2)
    main(parser.parse_args().seeds)
