"""The workloads of the benchmark, as we and the rivals are told them."""

import math
from typing import NamedTuple

import metaschedule as ms
from experiments.kernels.tvm_rival import TWELVE
from metaschedule import ops


class Case(NamedTuple):
    """`kind` and `options` are for `rivals`. `weights` names the inputs that can be frozen."""

    workload: ms.Workload
    kind: str
    options: dict
    weights: tuple[str, ...] = ()

    @property
    def shapes(self):
        return [info.shape for info in self.workload.args_info]

    @property
    def nbytes(self):
        """What must be read and written once, at least."""
        return 4 * sum(map(math.prod, self.shapes))


_STEM = {"stride": 2, "padding": 3}
_OPERATORS = {
    "GMM": ("matmul", {}),
    "C1D": ("conv", {"stride": 2, "padding": 1}),
    "NRM": ("norm", {}),
    "SFM": ("softmax", {}),
    "DEP": ("depthwise conv", {"padding": 1}),
    "GRP": ("conv", {"stride": 2, "padding": 1, "groups": 4}),
    "T2D": ("transposed conv", {"stride": 2, "padding": 1}),
    "TBG": ("scores", {}),
    "C2D": ("conv", _STEM),
    "CBR": ("conv", _STEM),
    "DIL": ("conv", _STEM | {"dilation": 2}),
    "C3D": ("conv", _STEM),
}
# (m, n, k) from the inference sets of Baidu's DeepBench, none of them transposed.
DEEPBENCH = {
    "x".join(map(str, shape)): shape
    for shape in [
        (35, 700, 2048),
        (1024, 700, 512),
        (128, 1500, 1280),
        (3072, 1500, 128),
        (3072, 4, 1024),
        (512, 2, 512),
        (3072, 1, 1024),
        (128, 1, 1408),
    ]
}
TEN = [name for name in TWELVE if name not in ("NRM", "SFM")]
MATMULS = {"MM512": 512, "MM1024": 1024, "MM229": 229}
GEMMS = [*MATMULS, *DEEPBENCH]
NAMES = [*TWELVE, *GEMMS]


def case(name):
    if name in DEEPBENCH:  # DeepBench's first operand holds the weights
        return Case(ops.matmul(*DEEPBENCH[name]), "matmul", {}, ("a",))
    if name in MATMULS:
        return Case(ops.matmul(*[MATMULS[name]] * 3), "matmul", {}, ("b",))
    workload, (kind, options) = ops.by_name(name)(), _OPERATORS[name]
    weights = [info.name for info in workload.args_info[1:-1] if kind != "scores"]
    return Case(workload, kind, options, tuple(weights))
