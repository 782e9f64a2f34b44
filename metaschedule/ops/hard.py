"""The suite `hard`: workloads that are quick to time, and on which search pays."""

from __future__ import annotations

from metaschedule import te
from metaschedule.compiler.ir.workload import Workload
from metaschedule.ops import pipelines
from metaschedule.ops.convolutions import conv2d, depthwise_conv2d
from metaschedule.ops.normalizations import attention
from metaschedule.ops.products import dense, matmul


def workloads() -> list[Workload]:
    named = {
        "causal_attention": attention(2, 48, 64, causal=True),
        "edge_energy": pipelines.edge_energy(240, 320),
        "low_rank": pipelines.low_rank(64, 768, 8),
        "feed_forward": pipelines.feed_forward(32, 64, 256),
        "seven_rows": matmul(7, 512, 384, b_t=True),
        "five_columns": matmul(1024, 5, 192),
        "narrow_groups": conv2d(1, 28, 28, 64, 64, kernel=3, padding=1, groups=16),
        "depthwise": depthwise_conv2d(1, 28, 28, 72, kernel=5, padding=2),
        "coupled_cluster": pipelines.coupled_cluster(12),
        "dynamic_dense": dense(te.var("m", 1, 48), 128, 128, activation="relu"),
    }
    for name, workload in named.items():
        workload.name = name
    return list(named.values())
