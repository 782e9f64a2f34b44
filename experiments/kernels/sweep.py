"""Kernels of every type, function and access pattern, beside NumPy, PyTorch and ONNX Runtime.

Needs the extra `peers`. It resumes the tuning, and times everything anew. With names or other
options, nothing is published.
"""

import argparse
import contextlib

import numpy as np

import metaschedule as ms
from experiments.harness.publishing import (
    cached,
    geomean,
    microseconds,
    publish,
    source,
    table,
)
from experiments.harness.turns import Host, alternate, medians
from experiments.kernels.sweep_sides import CASES

SIDES, TRIALS = (64, 1024), 24  # most inputs have the square of a side as their elements
OURS = ("untuned", "tuned")


def check(name, entrants):
    """Ours must be a rival's result. One that differs from the others is timed all the same."""
    rivals = [each.output for key, each in entrants.items() if key not in OURS]
    tolerance = 1e-2 if "float16" in name else 1e-4
    for key in entrants.keys() & OURS:
        own = entrants[key].output
        if not any(np.allclose(own, e, tolerance, tolerance * np.abs(e).mean()) for e in rivals):
            raise SystemExit(f"{name}: the {key} kernel's result is that of no rival")


def measure(hosts, name, n, database):
    """The fastest rival, and the median seconds of each side."""
    ours, numpy, torch, onnx = hosts
    entrants = ours.load("our_sides", name, n, database) | numpy.load("numpy_sides", name, n)
    entrants |= torch.load("torch_sides", name, n)
    entrants |= onnx.load("onnx_sides", name, n, ms.Target().num_cores)
    check(name, entrants)
    times = medians(alternate(entrants, 0, least=5 if database else 2))
    return min(times.keys() - {*OURS}, key=times.get), times


def report(results):
    speeds = {
        key: [times[rival] / times.get(each, times["untuned"]) for each in OURS]
        for key, (rival, times) in results.items()
    }

    def cells(key):
        rival, times = results[key]
        untuned, tuned = speeds[key]
        marked = [
            f"**{e:.2f}**" if e < bar else f"{e:.2f}" for e, bar in ((untuned, 0.7), (tuned, 1))
        ]
        return [f"{microseconds(times[rival])} {rival}", *marked]

    sides = dict.fromkeys(n for _, n in results)
    header = ["", *(each for n in sides for each in (f"Side {n}: µs", "Untuned", "Tuned"))]
    names = dict.fromkeys(name for name, _ in results)
    rows = [[name, *(each for n in sides for each in cells((name, n)))] for name in names]
    untuned, tuned = np.array([*speeds.values()]).T
    return (
        f"Of {len(results)} kernels, {(tuned < 1).sum()} tuned ones are behind the fastest rival, "
        f"{(untuned < 0.7).sum()} untuned ones are under 0.7 of its speed, and "
        f"{(untuned > 1.03 * tuned).sum()} are over 3% slower tuned than untuned. "
        f"The geometric mean is {geomean(untuned):.2f}× untuned and {geomean(tuned):.2f}× tuned."
        f"\n\n{table(header, rows)}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="parts of the kernels' names")
    parser.add_argument("--trials", type=int, default=TRIALS, help="0 times only untuned kernels")
    parser.add_argument("--sides", type=int, nargs="+", default=SIDES)
    options = parser.parse_args()
    names = [name for name in CASES if any(each in name for each in options.names or [""])]
    keys = [(name, n) for name in names for n in options.sides]
    database = str(cached(f"sweep-{options.trials}.db")) if options.trials else None
    for name, n in keys if database else ():
        ms.tune(CASES[name].make(n), options.trials, database, run=f"{name} {n}", warm_start=False)
    with contextlib.ExitStack() as stack:
        hosts = [
            stack.enter_context(Host("kernels.sweep_sides", ms.Target().num_cores))
            for _ in range(4)
        ]
        text = report({key: measure(hosts, *key, database) for key in keys})
    text += f"\n\n{options.trials} trials each. {source()}"
    usual = not options.names and (options.trials, tuple(options.sides)) == (TRIALS, SIDES)
    publish("results/kernels.md", "sweep", text) if usual else print(text)


if __name__ == "__main__":
    main()
