"""Tune without each default rule in turn, and with one more from an outside file."""

import argparse
import functools
import tempfile

import numpy as np

import metaschedule as ms
from experiments.harness.publishing import ROOT, publish, source, state, table
from metaschedule import ops, te


def without(workload, target, rule):
    rules = [each for each in ms.default_rules(target) if each.name != rule]
    return ms.design_space(workload, target, rules=rules)


def dense_relu(m=64, n=256, k=128):
    """x @ w.T + bias, then ReLU: an operand to pack, a stage to inline and one to fuse."""
    x, w = te.placeholder((m, k), name="x"), te.placeholder((n, k), name="w")
    bias, r = te.placeholder((n,), name="bias"), te.reduce_axis(k, name="k")
    y = te.compute((m, n), lambda i, j: te.sum(x[i, r] * w[j, r], axis=r), name="y")
    z = te.compute((m, n), lambda i, j: y[i, j] + bias[j], name="z")
    relu = te.compute((m, n), lambda i, j: te.max(z[i, j], 0.0), name="relu")
    return ms.Workload([x, w, bias], [relu], name="dense_relu")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--trials", type=int, default=24)
    parser.add_argument("--quick", action="store_true", help="a few trials; publish nothing")
    args = parser.parse_args()
    seeds, trials = (1, 1) if args.quick else (args.seeds, args.trials)
    workloads = {"Dense, bias, ReLU": dense_relu()}
    workloads |= {name: ops.BENCHMARKS[name]() for name in ("SFM", "NRM")}
    spaces = {"default": "default"}
    for rule in ms.default_rules():
        spaces[f"without {rule.name}"] = functools.partial(without, rule=rule.name)
    spaces["with perfect-tiling"] = f"{ROOT}/examples/extra_rule.py:space"
    rows = {}
    with tempfile.TemporaryDirectory() as scratch:
        for name, workload in workloads.items():
            usual = samples("default", workload)
            changed = {n: each for n, each in spaces.items() if samples(each, workload) != usual}
            found = ms.compare(
                workload,
                "evolutionary",
                spaces={"default": "default"} | changed,
                seeds=seeds,
                trials=trials,
                batch_size=8,
                out=scratch if args.quick else state(f"rule-ablation-{workload.name}"),
                progress=lambda done, total: print(f"{done} of {total} runs", flush=True),
            )
            rows[name] = {row["space"]: row for row in found}

    cells = [[space, *(ratio(own, space) for own in rows.values())] for space in spaces]
    titles = [
        f"{name} ({own['default']['best_seconds'] * 1e6:,.1f} µs)" for name, own in rows.items()
    ]
    text = table(["Space", *titles], cells)
    if args.quick:
        print(text)
        return
    note = source(f"--seeds {seeds} --trials {trials}")
    publish("results/spaces.md", "rules", f"{text}\n\n{note}")


def samples(spec, workload):
    """Where a rule does not apply, the same draws give the same programs."""
    space, rng = ms.load_plugin("space", spec, workload, ms.Target()), np.random.default_rng(0)
    return [space.sample(rng) for _ in range(32)]


def ratio(rows, space):
    if space not in rows:
        return "same space"
    times = (rows[space][key] for key in ("best_seconds", "best_low", "best_high"))
    best, low, high = (each and each / rows["default"]["best_seconds"] for each in times)
    return f"{best:.2f}" + (f" ({low:.2f} to {high:.2f})" if low else "")


if __name__ == "__main__":
    main()
