"""What a search costs that proposes only hopeless kernels, beside a good one, and where it ranks.

Both are the evolutionary search in the wide space. One has its cost model's ranking reversed.
"""

import argparse
import sys
import time

import metaschedule as ms
from experiments.harness.publishing import publish, source, table
from experiments.searches.bench import Reversed
from metaschedule import ops

LIMIT = 3  # times the good search's wall time


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=32)
    parser.add_argument("--positions", type=int, default=384)
    args = parser.parse_args()
    workload = ops.attention(8, args.positions, 64)
    ms.tune(workload, 2, space="wide")  # or the first arm would pay for starting the workers
    models = {"good": "xgboost", "reversed": Reversed}
    rows, walls = [], []
    for name, model in models.items():
        began = time.perf_counter()
        result = ms.tune(workload, args.trials, cost_model=model, space="wide")
        walls.append(time.perf_counter() - began)
        records = result.records
        cut, failed = sum(r.status == "slow" for r in records), sum(r.failed for r in records)
        longest = max(each.phases["run"] for each in records)
        rows.append([name, f"{walls[-1]:.1f}", cut, failed, f"{longest:.2f}"])
    arms = ms.compare(workload, "evolutionary", models, "wide", trials=args.trials, seeds=1)
    ranks = [each["mean_rank"] for each in arms.summary()]
    header = ["Model", "Wall, s", "Cut short", "Failed", "Longest run, s", "Rank in `compare`"]
    text = (
        f"{table(header, [[*row, f'{rank:g}'] for row, rank in zip(rows, ranks)])}\n\n"
        f"{args.trials} trials of `attention(8, {args.positions}, 64)`. {source()}"
    )
    publish("results/tuner.md", "hopeless", text) if args == parser.parse_args([]) else print(text)
    sys.exit(walls[1] > LIMIT * walls[0] or ranks[1] <= ranks[0])


if __name__ == "__main__":
    main()
