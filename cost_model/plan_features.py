"""Features of the loop nest: work, registers, strides, caches, tails and balance.

Most are ratios, such as bytes for each operation, so that they mean the same for any shape.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import metaschedule as ms
from cost_model import gpu_features, hazard_features, work_features

_WHOLE = (
    "log_estimate", "blocks", "launches", "scratch_bytes", "prepared_blocks", "packed_blocks",
    "packing_share", "other_share", "vector_bytes", "cores",
)  # fmt: skip
_BLOCK = (
    "share", "elements", "cycles_per_element", "compute_per_element", "memory_over_compute",
    "reduces", "packed", "steps", "unrolled_steps", "kernel_loops", "passes", "points", "tail_use",
    "lane_use", "reduces_lanes", "operations", "finish_operations", "registers", "spills",
    "loads_per_point", "code_size", "border", "prefetch", "threads", "tasks", "balance",
    "into_l1", "into_l2", "into_l3", "resident_l1", "resident_l2", "kernel_footprint",
)  # fmt: skip
_ACCESS = (
    "per_step", "lane_stride", "step_stride", "step_alignment", "scratch", "bytes",
    "kernel_bytes", "reuse_distance", "reuse", "outer_stride", "task_share",
)  # fmt: skip
_ROLES = ("vector_operand", "other_operand", "result")


class PlanFeatures(ms.FeatureExtractor):
    """One row for a candidate at its bound sizes: the plan, its costliest block, and the next.

    `log_estimate` is the natural logarithm of the analytic model's seconds. A GPU's plans have
    other `names`.
    """

    names: Sequence[str] = (
        *_WHOLE,
        *_BLOCK,
        *(f"{role}.{name}" for role in _ROLES for name in _ACCESS),
        *(f"second.{name}" for name in _BLOCK),
        *(f"all.{name}" for name in (*work_features.NAMES, *hazard_features.NAMES)),
    )

    def extract(self, candidates: Sequence[ms.Candidate]) -> np.ndarray:
        if any(each.workload.features != "plan" for each in candidates):
            raise ms.ArgumentError("a foreign record has no plan. Use the features 'sequence'.")
        kinds = {each.target.kind for each in candidates}
        if len(kinds) > 1:
            raise ms.ArgumentError(
                "a CPU and a GPU have different features. Learn from them apart."
            )
        self.names, row = _BY_KIND[kinds.pop()] if kinds else (self.names, _row)
        rows = np.array([row(each.plan) for each in candidates], "float64")
        rows = rows.reshape(len(candidates), len(self.names))
        rows[:, 1:] = np.log2(rows[:, 1:] + 2.0**-10)
        return rows.astype("float32")


def _row(plan: ms.Plan) -> list[float]:
    running = sorted((e for e in plan.profiles if not e.prepared), key=lambda each: -each.cycles)
    total = sum([each.cycles for each in running])
    main = running[0]
    row = [
        math.log(plan.estimate()),
        len(running),
        sum([each.launches for each in running]),
        plan.scratch_bytes,
        len(plan.profiles) - len(running),
        sum([each.packed for each in running]),
        sum([each.cycles for each in running if each.packed]) / total,
        1 - main.cycles / total,
        plan.target.vector_bytes,
        plan.target.num_cores,
        *_block(main, total, plan.target),
    ]
    *reads, result = main.accesses
    reads.sort(key=lambda each: (not each.lane_stride, -each.footprints[0]))
    for access in (*reads[:2], None, None)[:2]:
        row += _access(access, main) if access else [0.0] * len(_ACCESS)
    row += _access(result, main)
    row += _block(running[1], total, plan.target) if running[1:] else [0.0] * len(_BLOCK)
    row += work_features.work(running, total)
    return row + hazard_features.hazards(running, total, plan.target)


def _block(block: Any, total: float, target: ms.Target) -> list[float]:
    elements, unrolled = block.elements, block.steps / block.iterations
    return [
        block.cycles / total,
        elements,
        block.cycles / elements,
        block.compute_cycles / elements,
        block.memory_cycles / block.compute_cycles,
        block.reduces,
        block.packed,
        block.steps,
        unrolled,
        block.loops,
        block.passes,
        block.points,
        block.points / block.full_points,
        block.lane_use,
        block.reduces_lanes,
        block.operations,
        block.finish_operations,
        block.registers / target.registers,
        block.spills,
        sum([each.per_step for each in block.accesses[:-1]]) / block.points,
        unrolled * block.full_points * max(block.operations, 1),
        block.border,
        block.prefetch,
        block.threads,
        block.tasks,
        block.balance,
        *[moved / elements for moved in block.traffic],
        block.resident[0] / target.l1_bytes,
        block.resident[1] / target.l2_bytes,
        sum([each.footprints[block.kernel] for each in block.accesses]) / target.l1_bytes,
    ]


def _access(access: Any, block: Any) -> list[float]:
    """Reuse is by the nearest loop around the micro-kernel that does not move the access."""
    distance = reuse = 0.0
    for depth in reversed(range(block.kernel)):
        if block.counters[depth] not in access.strides:
            distance = sum([each.footprints[depth + 1] for each in block.accesses])
            reuse = block.trips[depth]
            break
    outer = access.strides.get(block.counters[block.kernel - 1], 0) if block.kernel else 0
    return [
        access.per_step,
        access.lane_stride,
        access.step_stride,
        math.gcd(access.step_stride, 4096) if access.step_stride else 0,
        {"argument": 0, "prepared": 1, "shared": 2}.get(access.scope, 3),
        access.footprints[0],
        access.footprints[block.kernel],
        distance,
        reuse,
        outer,
        access.footprints[block.shared] / access.footprints[0],
    ]


_BY_KIND = {"llvm": (PlanFeatures.names, _row), "cuda": (gpu_features.NAMES, gpu_features.row)}
