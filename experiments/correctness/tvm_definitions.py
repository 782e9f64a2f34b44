"""Do the definitions in TVM's `te_workload.py` run here with only the imports changed, and agree?

It needs the package `apache-tvm`. Sizes are small, and nothing is tuned or timed.
"""

import inspect
import re

import numpy as np
import tvm
from tvm.s_tir.meta_schedule.testing import te_workload

import metaschedule as ms
from experiments.harness.publishing import publish, source

ARGUMENTS = {
    "batch_matmul_nkkm": (2, 17, 24, 33),
    "conv1d_nlc": (2, 37, 8, 12, 3, 2, 1, 2, 2),
    "conv2d_nhwc": (1, 15, 14, 8, 12, 3, 2, 1, 2, 2),
    "conv3d_ndhwc": (1, 6, 9, 8, 4, 6, 3, 2, 1),
    "depthwise_conv2d_nhwc": (1, 13, 12, 8, 3, 2, 1, 2),
    "conv2d_transpose_nhwc": (1, 5, 4, 8, 6, 4, 2, 1),
    "conv2d_capsule_nhwijc": (1, 8, 8, 4, 6, 3, 2, 1),
    "norm_bmn": (2, 19, 33),
    "conv2d_nhwc_bn_relu": (1, 15, 14, 3, 16, 7, 2, 3),
    "transpose_batch_matmul": (2, 13, 3, 16),
    "matmul": (17, 24, 33),
    "matmul_relu": (17, 24, 33),
    "conv2d_nchw": (2, 11, 12, 5, 6, 3, 2, 2, 1, 2),
    "conv2d_nchw_bias_bn_relu": (1, 11, 12, 5, 6, 3, 3, 1, 1),
    "max_pool2d_nchw": (2, 9, 8, 3, 1),
    "softmax_mn": (13, 37),
}
IMPORTS = "from metaschedule import Target, te, te as tirx, topi\n"


def definitions():
    """TVM's file, with our imports. Its annotations name types of TVM's, so they stay unread."""
    text = re.sub(r"(?m)^from tvm.*\n", "", inspect.getsource(te_workload))
    scope = {}
    exec("from __future__ import annotations\n" + IMPORTS + text, scope)
    return scope


def agrees(name, ours):
    tensors = getattr(te_workload, name)(*ARGUMENTS[name])
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=[int(n) for n in e.shape]).astype("float32") for e in tensors]
    theirs = [tvm.runtime.tensor(each) for each in arrays]
    workload = ms.te.create_prim_func(ours(*ARGUMENTS[name]))
    tvm.compile(tvm.te.create_prim_func(tensors), target="llvm")(*theirs)
    found = ms.build(workload)(*arrays[:-1])
    return np.allclose(found, theirs[-1].numpy(), rtol=1e-4, atol=1e-4)


if __name__ == "__main__":
    scope = definitions()
    failed = [f"`{name}`" for name in ARGUMENTS if not agrees(name, scope[name])]
    text = (
        f"With only the imports changed, {len(ARGUMENTS) - len(failed)} of the workloads in TVM "
        f"{tvm.__version__}'s `te_workload.py` run and give TVM's results. Its Winograd "
        f"convolution calls a private function of TVM's, and does not. {source()}"
    )
    publish(
        "results/correctness.md",
        "tvm-definitions",
        text + f"\nWrong: {', '.join(failed)}." * bool(failed),
    )
