"""The part of the plan's features that counts what the analytic model does not charge for.

These tell the contenders apart: what LLVM emits for narrow, strided and partial vectors, lines that
meet in one set of a cache, and what each thread must fetch from another. As in `work_features`,
each count is that of the slowest thread, for one estimated cycle.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

NAMES = (
    "broadcasts", "narrow_broadcasts", "narrow_vectors", "split_lines", "partial_lines",
    "near_gathers", "page_steps", "crowded_l1", "crowded_l2", "hoisted", "fetched_shared",
    "fetched_arguments", "rewritten", "padding", "edge_tiles", "short_loops", "idle", "code",
)  # fmt: skip
_LINE, _PAGE, _WAYS = 64, 4096, 8
_FAR = 512  # bytes between steps, past which the hardware does not fetch ahead
_SHORT = 8  # turns of a loop


def hazards(blocks: Sequence[Any], total: float, target: Any) -> list[float]:
    *counts, code = (sum(column) for column in zip(*[_counts(each, target) for each in blocks]))
    return [*(each / total for each in counts), code]


def _counts(block: Any, target: Any) -> list[float]:
    *reads, write = block.accesses
    calls = block.calls / (block.threads * block.balance)
    steps, lanes = calls * block.steps, block.lanes
    broadcasts = narrow_broadcasts = narrow_vectors = split = partial = near = 0.0
    far = crowded_l1 = crowded_l2 = hoisted = shared = arguments = 0.0
    around = block.counters[block.kernel - 1] if block.kernel else None
    for read in reads:
        loads, stride = steps * read.per_step, read.step_stride
        if read.lane_stride == 0:
            broadcasts += loads
            narrow_broadcasts += loads * (read.item < 4)
        elif read.lane_stride == 1:
            narrow_vectors += loads * (read.item < 4)
            split += loads * _misaligned(read, block)
            partial += loads * (stride > _LINE > read.per_step * lanes * read.item)
        else:
            near += loads * lanes * (read.lane_stride * read.item < _LINE)
        if stride >= _FAR:
            far += loads * (read.footprints[0] > target.l1_bytes) * min(stride / _PAGE, 1)
            # A power of two leaves the rows of a call few sets to stay in until the next call.
            crowded_l1 += loads * _overflows(block.steps, stride, _PAGE)
            crowded_l2 += loads * _overflows(block.steps, stride, target.l2_bytes // _WAYS)
        # Without a loop of its own, the micro-kernel's invariant loads move out of the one around.
        hoisted += loads * (not block.loops and around not in read.strides)
        if read.scope == "shared":
            shared += _own_lines(read, block)
        elif read.scope != "thread":
            arguments += _own_lines(read, block)
    stores = calls * write.per_step
    turns = block.iterations / max(block.loops, 1) if block.loops else _innermost_trips(block)
    return [
        broadcasts,
        narrow_broadcasts,
        narrow_vectors,
        split + stores * (write.lane_stride == 1 and _misaligned(write, block)),
        partial,
        near,
        far,
        crowded_l1,
        crowded_l2,
        hoisted,
        shared,
        arguments,
        # In the next call, other cores still hold the lines that this one writes.
        _own_lines(write, block) * (write.scope == "shared"),
        stores * (not block.reduces) * any(each.conditional for each in reads),
        steps * max(block.full_points - block.points, 0),
        calls * max(block.loops, 1 / turns) * (turns < _SHORT),
        block.cycles * max(1 - block.balance * block.threads / target.num_cores, 0),
        block.steps / block.iterations * block.full_points * max(block.operations, 1),
    ]


def _misaligned(access: Any, block: Any) -> bool:
    """Whether some loop moves a vector by less than its own length."""
    lanes, own = block.lanes, block.counters[-1]
    return any(step % lanes for each, step in access.strides.items() if each is not own)


def _overflows(rows: float, stride: int, way_bytes: int) -> bool:
    return rows * math.gcd(stride, way_bytes) > _WAYS * way_bytes


def _own_lines(access: Any, block: Any) -> float:
    """The lines that one thread touches: all, unless the outermost loop parts them."""
    parted = block.shared and block.counters[0] in access.strides
    return float(access.footprints[0] / _LINE / (block.threads if parted else 1))


def _innermost_trips(block: Any) -> float:
    return float(block.trips[block.kernel - 1]) if block.kernel else 1.0
