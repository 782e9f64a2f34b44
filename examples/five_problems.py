"""One strategy on five kinds of problem: python examples/five_problems.py [TRIALS [SEEDS]]

It needs the extras kernel-tuner and tvm, and a C++ compiler.
"""

import sys
from pathlib import Path

import numpy as np
from c_kernel import problem as c_kernel
from tvm import te

import metaschedule as ms

values = np.arange(1 << 18, dtype="float64")


def sum_in_pieces(p):
    return lambda x: sum(
        piece.reshape(p["rows"], -1).sum(0).sum() for piece in np.split(x, p["pieces"])
    )


def tvm_matmul(size):
    a, b = (te.placeholder((size, size), name=name) for name in "AB")
    k = te.reduce_axis((0, size), name="k")
    c = te.compute((size, size), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k), name="C")
    return te.create_prim_func([a, b, c])


def compare(trials=16, seeds=2, out=None):
    sizes = dict.fromkeys(["pieces", "rows"], (1, 2, 4, 8, 16, 32, 64, 128))
    problems = {
        "our wide space": ms.ops.matmul(64, 64, 64),
        "a replayed table": ms.ReplaySpace("stencil"),
        "a Python function": ms.Problem(
            "sum", sizes, build=sum_in_pieces, inputs=(values,), expected=values.sum()
        ),
        "C, by Kernel Tuner": c_kernel,
        "TVM's space": ms.from_tvm(tvm_matmul(64), "llvm"),
    }
    strategies = {"random": "random", "climber": f"{Path(__file__).parent}/climber.py:Climber"}
    how = {"seeds": seeds, "trials": trials, "batch_size": 4, "out": out}
    return ms.compare(problems, strategies, spaces="wide", **how)


if __name__ == "__main__":
    for row in compare(*map(int, sys.argv[1:])):
        print(f"{row['workload']:20} {row['arm']:8} {row['best_seconds'] * 1e6:9.1f} µs")
