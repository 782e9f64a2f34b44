"""Every built-in cost model on the data set `cpu-search`, and how long scoring takes.

python -m experiments.cost_models.leaderboard scores    # needs PyTorch
python -m experiments.cost_models.leaderboard time      # with nothing else running
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time

import metaschedule as ms
from experiments.harness.publishing import cached, publish, source, state, table
from metaschedule.database.datasets import SEARCHED
from metaschedule.research import fixed_search, score_table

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


def scores():
    return ms.score(ms.dataset(SEARCHED), MODELS, note=print)


def publish_time():
    with tempfile.TemporaryDirectory() as empty:
        os.environ["XDG_CACHE_HOME"] = empty
        first, second = command_seconds(), command_seconds()
    publish(
        "results/cost-models.md",
        "leaderboard-time",
        f"With its four default models the command takes {first:.0f} s on an empty cache, and "
        f"{second:.0f} s the next time. {source('time')}",
    )


def publish_scores():
    os.environ["XDG_CACHE_HOME"] = str(CACHE)
    rows = scores()
    board = table(*score_table.table(rows, score_table.LEADING)).replace("*", r"\*")
    legend = score_table.legend(rows).replace("*", r"\*")
    publish("../README.md", "leaderboard", f"{board}\n\n{legend}")
    publish(
        "results/cost-models.md",
        "leaderboard",
        f"{board}\n\n{legend} Regret is that of {fixed_search.TRIALS} trials on `large`, and the "
        f"ceiling's is `oracle`'s. {source('scores')}",
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=("scores", "time"))
    {"scores": publish_scores, "time": publish_time}[parser.parse_args().what]()
