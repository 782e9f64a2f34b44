"""Attention beside PyTorch's scaled_dot_product_attention, timed in turns."""

import argparse

import metaschedule as ms
from experiments.harness.publishing import publish, source, table
from experiments.harness.rivals import version
from experiments.harness.turns import Host, alternate, check_agreement, medians
from experiments.kernels.attention_sides import Case

TUNED = [Case(512), Case(4096)]
UNTUNED = [
    Case(128),
    Case(1500),
    Case(8192, heads=2),
    Case(1500, symbolic=True),
    Case(2048, dim=32),
    Case(2048, dim=80),
    Case(2048, dim=128),
    Case(2048, causal=False),
    Case(2048, kv_heads=2),
    Case(2048, queries=128),
    Case(2048, window=256),
    Case(2048, causal=False, bias=True),
]


def compare(case, trials, ours, rival):
    workload = case.workload()
    candidates = {"untuned": ms.design_space(workload).default()}
    if trials:
        candidates["tuned"] = ms.tune(workload, trials=trials, seed=0).best.candidate
    traces = {name: each.trace.as_json() for name, each in candidates.items()}
    entrants = ours.load("our_sides", case, traces) | rival.load("torch_sides", case)
    check_agreement(entrants, "torch")
    times = medians(alternate(entrants, seconds=8 if trials else 2, least=9))
    plan = [*candidates.values()][-1].plan
    scratch = plan.at(**dict.fromkeys(workload.size_names, case.t)).scratch_bytes
    ratios = [
        f"{times['torch'] / times[name]:.2f}×" if name in times else ""
        for name in ("untuned", "tuned")
    ]
    row = [str(case), f"{times['torch'] * 1e3:.2f}", *ratios, f"{scratch / 2**20:.2f}"]
    print(*row, sep="\t", flush=True)
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=48)
    trials, cores = parser.parse_args().trials, ms.Target().num_cores
    with (
        Host("kernels.attention_sides", cores) as ours,
        Host("kernels.attention_sides", cores) as rival,
    ):
        rows = [compare(e, trials * (e in TUNED), ours, rival) for e in TUNED + UNTUNED]
    header = ["Case", "PyTorch, ms", "Untuned", f"{trials} trials", "Scratch, MiB"]
    note = f"PyTorch {version('torch')}. {source()}"
    publish("results/kernels.md", "attention", f"{table(header, rows)}\n\n{note}")


if __name__ == "__main__":
    main()
