"""Tune a matrix product, check it, and time it beside NumPy. `make demo` runs this."""

import argparse
import statistics
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np

import metaschedule as ms
from metaschedule import ops


def seconds_per_call(function):
    time.sleep(0.2)  # the threads of the other side spin for a while after its last call
    return statistics.median(timeit.repeat(function, number=1, repeat=50))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=512)
    parser.add_argument("--trials", type=int, default=256)
    args = parser.parse_args()
    size = args.size

    def report(task, record):
        if len(task.records) % 32 == 0 and task.best:
            print(
                f"{len(task.records):5} trials: best {task.best.seconds * 1e6:,.0f} us", flush=True
            )

    workload = ops.matmul(m=size, n=size, k=size)
    print(f"Tuning a {size} x {size} x {size} matmul for {ms.Target()}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        database, started = Path(folder) / "demo.db", time.perf_counter()
        result = ms.tune(workload, trials=args.trials, database=database, callbacks=[report])
        print(f"{len(result.records)} trials took {time.perf_counter() - started:.0f} s.")
        kernel = ms.compile(workload, database=database)
    print(f"\nThe best loop nest:\n{result.best.candidate.plan}\n")

    a, b = np.random.default_rng(0).standard_normal((2, size, size), dtype=np.float32)
    out = kernel(a, b)
    np.testing.assert_allclose(out, a @ b, rtol=1e-4, atol=1e-5 * size)
    print("Its result matches NumPy's. Timed in turns, called from Python:")
    sides = {
        "metaschedule": lambda: kernel(a, b, out=out),
        "NumPy": lambda: np.matmul(a, b, out=out),
    }
    rounds = [[seconds_per_call(side) for side in sides.values()] for _ in range(5)]
    for name, seconds in zip(sides, np.median(rounds, axis=0)):
        print(f"  {name:<13}{seconds * 1e6:9,.0f} us {2 * size**3 / seconds / 1e9:7.1f} GFLOP/s")


if __name__ == "__main__":
    main()
