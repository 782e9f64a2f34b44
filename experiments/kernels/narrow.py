"""Products of int8, bfloat16 and 4-bit weights, beside PyTorch and ONNX Runtime.

Needs the extra `peers`. The same command resumes the tuning, and times everything anew.
"""

import argparse
import contextlib

import metaschedule as ms
from experiments.harness.publishing import geomean, microseconds, publish, source, table
from experiments.harness.tuning import folder_of, forget, tuned
from experiments.harness.turns import Host, alternate, check_agreement, fastest_way, medians
from metaschedule import ops

SHAPES = {  # m, n and k; a convolution as the product of its windows and its weights
    "BERT, attention": (128, 768, 768),
    "BERT, up": (128, 3072, 768),
    "BERT, down": (128, 768, 3072),
    "ViT, q, k and v": (197, 2304, 768),
    "MiniLM, up": (128, 1536, 384),
    "A decoder, 16 tokens": (16, 2048, 2048),
    "ResNet, 56², 3 × 3": (3136, 64, 576),
    "ResNet, 28², 3 × 3": (784, 128, 1152),
    "ResNet, 14², 1 × 1": (196, 1024, 256),
    "ResNet, 7², 3 × 3": (49, 512, 4608),
}
VECTOR = 1, 4096, 4096
WIDENED = "PyTorch through float32"


class Bench:
    def __init__(self, stack, folder, trials):
        self.threads, self.folder, self.trials = ms.Target().num_cores, folder, trials
        self.ours, self.other, self.torch, self.onnx = (
            stack.enter_context(Host("kernels.narrow_sides", self.threads)) for _ in range(4)
        )

    def tuned_sides(self, host, kind, shape):
        if kind == "int4":
            workload = ops.quantized_dense(*shape)
        else:
            workload = ops.matmul(*shape, dtype=kind, constant=True)
        run = tuned(self.folder / "-".join(map(str, (kind, *shape))), workload, self.trials)
        return host.load("our_sides", kind, shape, workload, run.database)

    def times(self, kind, shape):
        sides = self.tuned_sides(self.ours, kind, shape)
        if kind != "int4":
            sides |= self.torch.load("torch_sides", kind, shape)
        if kind != "bfloat16":
            sides |= self.onnx.load("onnxruntime_sides", kind, shape, self.threads)
        # Without VNNI, a rival's sums of bytes may saturate. It is timed all the same.
        exact = kind != "int8" or "avx512vnni" in ms.Target().features
        check_agreement(
            {k: v for k, v in sides.items() if exact or "_int_mm" in k or " " not in k}, "ours"
        )
        if kind == "int4":
            sides["float32"] = self.tuned_sides(self.other, "float32", shape)["ours"]
        return alternate(sides, 3)


def products(bench, kind, shapes):
    columns = {"int8": ["PyTorch", "ONNX Runtime"], "bfloat16": ["PyTorch", WIDENED]}[kind]
    rows, ratios = [], []
    for name, shape in shapes.items():
        times = bench.times(kind, shape)
        median = medians(times)
        plain = {key: each for key, each in times.items() if key != WIDENED}
        rivals = [median[e if e == WIDENED else fastest_way(plain, e)] for e in columns]
        ratios.append(min(rivals) / median["ours"])
        cells = map(microseconds, (median["ours"], median["untuned"], *rivals))
        rows.append([name, " × ".join(map(str, shape)), *cells, f"{ratios[-1]:.2f}×"])
        print(rows[-1], flush=True)
    rows.append(["**Geometric mean**", *[""] * 5, f"**{geomean(ratios):.2f}×**"])
    return table(
        [f"{kind}, µs", "m × n × k", "Ours", "Untuned", *columns, "Fastest rival ÷ ours"], rows
    )


def vector(bench, shape):
    median = medians(bench.times("int4", shape))
    titles = {"ours": "Ours", "untuned": "Ours, untuned", "float32": "Ours, float32 weights"}
    rows = [
        [titles.get(name, name), microseconds(each), f"{each / median['ours']:.2f}×"]
        for name, each in median.items()
    ]
    return table([f"4-bit weights, {' × '.join(map(str, shape))}", "µs", "÷ ours"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", help="int8, bfloat16 or int4; by default all")
    parser.add_argument("--fresh", action="store_true", help="tune anew")
    parser.add_argument("--quick", action="store_true", help="a smoke test that publishes nothing")
    args = parser.parse_args()
    folder, trials = folder_of("narrow" + "-quick" * args.quick), 16 if args.quick else 256
    if args.fresh:
        forget(folder)
    with contextlib.ExitStack() as stack:
        bench = Bench(stack, folder, trials)
        for kind in args.kinds or ("int8", "bfloat16", "int4"):
            if kind == "int4":
                text = vector(bench, (1, 512, 512) if args.quick else VECTOR)
            else:
                text = products(bench, kind, {"small": (64, 256, 256)} if args.quick else SHAPES)
            text += f"\n\n{source(f'{kind}')} {trials} trials each."
            print(text) if args.quick else publish("results/kernels.md", kind, text)


if __name__ == "__main__":
    main()
