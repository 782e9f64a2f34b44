"""What a trial costs when the function itself costs nothing, early and late in a long run."""

import tempfile
from pathlib import Path

import numpy as np

import metaschedule as ms
from experiments.harness.publishing import publish, source

TRIALS, WINDOW = 10_000, 1000


def main():
    problem = ms.Problem("idle", dict.fromkeys("abcd", range(100)), measure=lambda p: 1.0 + p["a"])
    with tempfile.TemporaryDirectory(dir=Path.home()) as folder:  # /tmp may be in memory
        result = ms.tune(problem, TRIALS, Path(folder, "tuning.db"), strategy="random")
    ends = np.array([0.0, *(each.elapsed for each in result.records)])
    each = np.diff(ends[::WINDOW]) / WINDOW * 1e3
    print("ms a trial, by thousands:", each.round(2))
    publish(
        "results/tuner.md",
        "overhead",
        f"A trial of a function that returns at once takes {each.mean():.1f} ms with the strategy "
        f"`random`, the database included: {each[0]:.1f} ms in the first {WINDOW:,} of "
        f"{TRIALS:,} trials, and {each[-1]:.1f} ms in the last. {source()}",
    )


if __name__ == "__main__":
    main()
