"""Every built-in cost model on the data set `cpu-search`, its card, and how long scoring takes.

python experiments/leaderboard.py scores    # needs PyTorch
python experiments/leaderboard.py time      # with nothing else running
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter

import numpy as np
from common import cached, machine, publish, state, table

import metaschedule as ms
from metaschedule.database.datasets import SEARCHED, space_of
from metaschedule.research import fixed_search, metrics, score_table
from metaschedule.research.splits import grouped

MODELS = (
    "random", "analytic", "tlp", "tenset-mlp", "mlp", "random-forest", "xgboost-rank", "xgboost",
    "pretrained",
)  # fmt: skip
CACHE = state("leaderboard-cache")


def command_seconds():
    command = [sys.executable, "-m", "metaschedule", "score", "--dataset", SEARCHED]
    began = time.perf_counter()
    subprocess.run([*command, "--out", cached("scores")], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def card(data):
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


def scores():
    return ms.score(ms.dataset(SEARCHED), MODELS, note=print)


def publish_time():
    with tempfile.TemporaryDirectory() as empty:
        os.environ["XDG_CACHE_HOME"] = empty
        first, second = command_seconds(), command_seconds()
    publish(
        "cost-models.md",
        "leaderboard-time",
        f"With its four default models the command takes {first:.0f} s on an empty cache, and "
        f"{second:.0f} s the next time. From `python experiments/leaderboard.py time`, "
        f"on {machine()}.",
    )


def publish_scores():
    os.environ["XDG_CACHE_HOME"] = str(CACHE)
    publish("datasets.md", "search-card", card(ms.dataset(SEARCHED)))
    rows = scores()
    board = table(*score_table.table(rows, score_table.LEADING)).replace("*", r"\*")
    legend = score_table.legend(rows).replace("*", r"\*")
    publish("../README.md", "leaderboard", f"{board}\n\n{legend}")
    publish(
        "cost-models.md",
        "leaderboard",
        f"{board}\n\n{legend} Regret is that of {fixed_search.TRIALS} trials on `large`, and the "
        f"ceiling's is `oracle`'s. From `python experiments/leaderboard.py scores`.",
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=("scores", "time"))
    {"scores": publish_scores, "time": publish_time}[parser.parse_args().what]()
