"""Does a search in the wide space reach the default rules, on layers that no model was trained on?

It measures, so run nothing else. It resumes.
"""

import argparse

import metaschedule as ms
from experiments.harness.publishing import cached, microseconds, publish, source, table
from metaschedule import ops
from metaschedule.research.comparison import spanned

TRIALS = 256
LAYERS = {
    "T5-small, down": ops.dense(48, 512, 2048, bias=False),
    "Qwen2-0.5B, gate": ops.dense(1, 4864, 896, bias=False, activation="silu"),
    "ALBERT, scores": ops.batch_matmul(12, 96, 96, 64, b_t=True),
    "ResNet-56, 3 × 3": ops.conv2d_bn_relu(1, 8, 8, 64, 64, 3, 1, 1, constant=True),
    "ShuffleNet, depthwise": ops.depthwise_conv2d(1, 28, 28, 116, 3, 2, 1, constant=True),
    "ViT-S, layer norm": ops.layer_norm(197, 384),
}


def main(seeds):
    for name, workload in LAYERS.items():
        workload.name = name
    how = {"seeds": seeds, "trials": TRIALS, "out": cached("wide-gap")}
    rows = ms.compare([*LAYERS.values()], "evolutionary", spaces=["default", "wide"], **how)
    lines = [
        [
            own["workload"],
            *(microseconds(e["best_seconds"]) for e in (own, wide)),
            f"{wide['ratio']:.2f}",
        ]
        for own, wide in zip(rows[::2], rows[1::2])
    ]
    lines.append(["**All**", "", "", spanned(rows.summary()[1], "ratio")])
    text = table(["Layer", "Default, µs", "Wide, µs", "Wide ÷ default"], lines)
    note = f"{seeds} seeds of {TRIALS} trials. {source()}"
    publish("results/spaces.md", "wide-gap", f"{text}\n\n{note}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=2)
    main(parser.parse_args().seeds)
