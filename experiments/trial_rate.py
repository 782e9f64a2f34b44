"""Trials a second beside another checkout of the project, and whether the kernels are as fast.

    pip install --no-deps --target ../site OTHER_CHECKOUT
    python experiments/trial_rate.py ../site

Each run is a new process, and the two sides take turns. Its clock starts once the workers are up.
This checkout times all winners together. Run nothing else.
"""

import argparse
import json
import os
import subprocess
import sys
import time

import numpy as np

import metaschedule as ms
from metaschedule import ops

WORKLOADS = {
    "Attention": lambda: ops.attention(8, 128, 64),
    "Causal attention": lambda: ops.attention(2, 48, 64, causal=True),
    "Matmul": lambda: ops.matmul(256, 256, 256),
}
TRIALS = 128


def run(name, space, seed):
    ms.tune(ops.matmul(8, 8, 8), 18)
    began = time.perf_counter()
    result = ms.tune(WORKLOADS[name](), TRIALS, space=space, seed=int(seed))
    rate = len(result.records) / (time.perf_counter() - began)
    print(json.dumps([rate, result.best.candidate.trace.as_json()]))


def in_new_process(path, *arguments):
    command = [sys.executable, __file__, "--run", *map(str, arguments)]
    done = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": path})
    return json.loads(done)


def main(other, seeds):
    from common import geomean, machine, table

    rows = []
    for name, make in WORKLOADS.items():
        for space in ("default", "wide"):
            runs = [in_new_process(e, name, space, n) for n in range(seeds) for e in (other, "")]
            winners = [ms.Candidate(make(), ms.Trace.from_json(trace)) for _, trace in runs]
            timed = ms.measure(winners * 9, runner=ms.LocalRunner(repeats=3))
            times = np.median(np.reshape([each.seconds for each in timed], (9, -1)), axis=0)
            theirs, ours = (geomean([rate for rate, _ in runs[side::2]]) for side in (0, 1))
            figures = theirs, ours, ours / theirs, geomean(times[1::2] / times[::2])
            rows.append([name, space, *(f"{each:.2f}" for each in figures)])
            print(rows[-1], flush=True)
    header = ["", "Space", "Theirs a second", "Ours", "Ratio", "Our kernels' time ÷ theirs"]
    print(f"{table(header, rows)}\n\n{seeds} seeds of {TRIALS} trials, on {machine()}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("other", nargs="?", help="a folder that the other version is installed in")
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--run", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    run(*options.run) if options.run else main(os.path.abspath(options.other), options.seeds)
