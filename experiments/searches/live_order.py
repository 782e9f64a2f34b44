"""Whether the order of searches on `large` is that of live searches on real layers. Resumes."""

import argparse

from scipy.stats import kendalltau

import metaschedule as ms
from experiments.harness.publishing import cached, publish, source, table
from metaschedule.database.datasets import SEARCHED
from metaschedule.research import fixed_search
from metaschedule.research.comparison import spanned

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


def live(arms, seeds, name):
    """Each arm's row, across every fourth of the held-out workloads."""
    held = [workload for workload, _ in ms.dataset(SEARCHED).splits()["workloads"]][::4]
    how = {"seeds": seeds, "trials": TRIALS, "out": cached(name)}
    rows = ms.compare(held, arms=arms, spaces="wide", **how).summary()
    names = ", ".join(f"`{each.name}`" for each in held)
    return rows, f"Live is {seeds} seeds of {TRIALS} trials on {names}."


def main(seeds):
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
        "results/searches.md",
        "live-order",
        f"{text}\n\nKendall's τ is {tau.statistic:.2f} (p = {tau.pvalue:.1g}). "
        f"Replays have {how['seeds']} seeds. {note} {source()}",
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    main(parser.parse_args().seeds)
