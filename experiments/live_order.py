"""Whether the benchmarks predict a live search in the wide space, on held-out real layers.

    python experiments/live_order.py arms      # the order of searches on `large`
    python experiments/live_order.py models    # the columns of the leaderboard; needs PyTorch

It measures, so run nothing else. Both resume.
"""

import argparse
import os

import leaderboard
from common import cached, machine, publish, table
from scipy.stats import kendalltau

import metaschedule as ms
from metaschedule.database.datasets import SEARCHED, TRAIN
from metaschedule.research import fixed_search
from metaschedule.research.comparison import spanned
from metaschedule.research.score import DATASET_TRAIN_LIMIT
from metaschedule.research.splits import fixed_split, gather

TRIALS = fixed_search.TRIALS
ARMS = {
    "`random`": ("random", "random"),
    "`mcts`": ("mcts", "random"),
    "`annealing`": ("annealing", "random"),
    "`evolutionary` with the model `random`": ("evolutionary", "random"),
    "`evolutionary:effort=2`": ("evolutionary:effort=2", "xgboost"),
    "`evolutionary`": ("evolutionary", "xgboost"),
    "`evolutionary` with `pretrained`": ("evolutionary", "pretrained"),
}
COLUMNS = {
    "Contenders": "contenders", "nDCG": "ndcg", "Top-1": "top1", "Top-5": "top5",
    "Spearman": "spearman", "Regret": "regret",
}  # fmt: skip


def live(arms, seeds, name):
    """Each arm's row, across every fourth of the held-out workloads."""
    held = [workload for workload, _ in ms.dataset(SEARCHED).splits()["workloads"]][::4]
    how = {"seeds": seeds, "trials": TRIALS, "out": cached(name)}
    rows = ms.compare(held, arms=arms, spaces="wide", **how).summary()
    names = ", ".join(f"`{each.name}`" for each in held)
    return rows, f"Live is {seeds} seeds of {TRIALS} trials on {names}, on {machine()}."


def order_of_arms(seeds):
    spaces = [ms.ReplaySpace(each) for each in ms.replay_spaces("large")]
    how = {"seeds": 5, "trials": TRIALS, "jobs": None, "out": cached("replayed")}
    replayed = ms.compare(spaces, arms=ARMS, **how).summary()
    del spaces
    measured, note = live(ARMS, seeds, "arms")
    tau = kendalltau(*([row["regret"] for row in rows] for rows in (replayed, measured)))
    lines = [
        [name, *(spanned(row, "regret") for row in rows)]
        for name, *rows in zip(ARMS, replayed, measured)
    ]
    text = table(["Arm", "Regret on `large`", "Live, in the wide space"], lines)
    publish(
        "strategies.md",
        "live-order",
        f"{text}\n\nKendall's τ is {tau.statistic:.2f} (p = {tau.pvalue:.1g}). From "
        f"`python experiments/live_order.py arms`. Replays have {how['seeds']} seeds. {note}",
    )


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


def columns_of_models(seeds):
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
        "cost-models.md",
        "live-order",
        f"{table(['', *COLUMNS], [line])}\n\nThe live regrets are: {each}. From "
        f"`python experiments/live_order.py models`. {note}",
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=("arms", "models"))
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    {"arms": order_of_arms, "models": columns_of_models}[options.what](options.seeds)
