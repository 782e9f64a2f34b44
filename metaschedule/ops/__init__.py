"""Ready-made workloads. An operator's parameters are also its command-line arguments."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from metaschedule.compiler.ir.workload import Workload
from metaschedule.core.errors import WorkloadError, suggest
from metaschedule.ops.convolutions import (
    avg_pool2d,
    conv1d,
    conv2d,
    conv2d_bn_relu,
    conv2d_transpose,
    conv3d,
    depthwise_conv2d,
    max_pool2d,
)
from metaschedule.ops.language import argmax, cumsum, quantized_dense, rms_norm, rotary_embedding
from metaschedule.ops.normalizations import attention, layer_norm, norm, softmax
from metaschedule.ops.products import batch_matmul, dense, matmul, transpose_batch_matmul

__all__ = [
    "BENCHMARKS", "C1D", "C2D", "C3D", "CBR", "DEP", "DIL", "GMM", "GRP", "NRM", "OPERATORS", "SFM",
    "T2D", "TBG", "argmax", "attention", "avg_pool2d", "batch_matmul", "by_name", "conv1d",
    "conv2d", "conv2d_bn_relu", "conv2d_transpose", "conv3d", "cumsum", "dense", "depthwise_conv2d",
    "layer_norm", "matmul", "max_pool2d", "norm", "quantized_dense", "rms_norm", "rotary_embedding",
    "softmax", "transpose_batch_matmul",
]  # fmt: skip

OPERATORS: dict[str, Callable[..., Workload]] = {
    function.__name__: function
    for function in (
        matmul, batch_matmul, dense, transpose_batch_matmul, conv1d, conv2d, conv3d, conv2d_bn_relu,
        depthwise_conv2d, conv2d_transpose, max_pool2d, avg_pool2d, softmax, layer_norm, norm,
        attention, rms_norm, rotary_embedding, quantized_dense, argmax, cumsum,
    )
}  # fmt: skip
BENCHMARKS: dict[str, Callable[[], Workload]] = {}


def _benchmark(
    name: str, operator: Callable[..., Workload], *sizes: int, **options: Any
) -> Callable[[], Workload]:
    def make() -> Workload:
        workload = operator(*sizes, **options)
        workload.name = name
        return workload

    make.__name__ = make.__qualname__ = name
    make.__doc__ = f"The `{operator.__name__}` of TVM MetaSchedule's benchmark."
    BENCHMARKS[name] = make
    return make


C1D = _benchmark("C1D", conv1d, 1, 256, 64, 128, kernel=3, stride=2, padding=1)
C2D = _benchmark("C2D", conv2d, 1, 224, 224, 3, 64, kernel=7, stride=2, padding=3)
C3D = _benchmark("C3D", conv3d, 1, 16, 224, 224, 3, 64, kernel=7, stride=2, padding=3)
DEP = _benchmark("DEP", depthwise_conv2d, 1, 112, 112, 32, kernel=3, padding=1)
DIL = _benchmark("DIL", conv2d, 1, 224, 224, 3, 64, kernel=7, stride=2, padding=3, dilation=2)
GMM = _benchmark("GMM", batch_matmul, 1, 128, 128, 128)
GRP = _benchmark("GRP", conv2d, 1, 56, 56, 64, 128, kernel=3, stride=2, padding=1, groups=4)
T2D = _benchmark("T2D", conv2d_transpose, 1, 4, 4, 512, 256, kernel=4, stride=2, padding=1)
CBR = _benchmark("CBR", conv2d_bn_relu, 1, 224, 224, 3, 64, kernel=7, stride=2, padding=3)
TBG = _benchmark("TBG", transpose_batch_matmul, 1, 128, 12, 64)
NRM = _benchmark("NRM", norm, 256, 256)
SFM = _benchmark("SFM", softmax, 256, 256)


def by_name(name: str) -> Callable[..., Workload]:
    """The operator or benchmark of this name, in any letter case."""
    known = {**OPERATORS, **BENCHMARKS}
    for spelling in (name.lower(), name.upper()):
        if spelling in known:
            return known[spelling]
    nearest = suggest(name.upper() if len(name) <= 3 else name.lower(), known)
    raise WorkloadError(f"unknown operator {name!r}. {nearest}")
