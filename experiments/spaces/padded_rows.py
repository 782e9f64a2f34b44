"""How much of the gain from packing does `pad_rows`, a primitive in an outside file, recover?"""

import argparse
import functools
import tempfile

import metaschedule as ms
from experiments.harness.publishing import ROOT, machine, state, table
from metaschedule import te


def unpacked(workload, target):
    return ms.design_space(workload, target, rules=ms.default_rules(target, pack="none"))


def product(m, n, k):
    """Constant weights whose rows are a power of two long, so a column lies in few cache sets."""
    x, w = te.placeholder((m, k), name="x"), te.placeholder((k, n), name="w", constant=True)
    r = te.reduce_axis(k, name="k")
    y = te.compute((m, n), lambda i, j: te.sum(x[i, r] * w[r, j], axis=r), name="y")
    return ms.Workload([x, w], [y], name="product")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--trials", type=int, default=24)
    parser.add_argument("--quick", action="store_true", help="a few trials of a tiny product")
    args = parser.parse_args()
    seeds, trials = (1, 2) if args.quick else (args.seeds, args.trials)
    spaces = {
        "no packing": unpacked,
        "pad_rows": f"{ROOT}/examples/extra_primitive.py:space",
        "packing": "default",
    }
    with tempfile.TemporaryDirectory() as scratch:
        rows = ms.compare(
            product(*((8, 32, 32) if args.quick else (128, 1024, 512))),
            "evolutionary",
            spaces=spaces,
            seeds=seeds,
            trials=trials,
            batch_size=8,
            out=scratch if args.quick else state("padded-rows"),
            progress=functools.partial(print, sep=" of ", end=" runs\n", flush=True),
        )
    keys = "best_seconds", "best_low", "best_high"
    cells = [
        [row["space"], *(f"{row[k] * 1e6:,.1f}" if row[k] else "" for k in keys)] for row in rows
    ]
    print(table(["Space", "Best, µs", "Interval from", "to"], cells))
    print(f"{trials} trials and {seeds} seeds, on {machine()}.")


if __name__ == "__main__":
    main()
