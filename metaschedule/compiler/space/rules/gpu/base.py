"""What the rules for GPUs share."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from metaschedule.rules import AxisInfo, Block, Loop, Rule, Schedule

_UNDIVIDED = 32  # a longer axis is shared out in multiples of this, so that warps stay in one row


class GpuRule(Rule):
    """It runs again for each candidate, so all options are decisions of one sketch."""

    branches = True


def up_to(most: int, weights: Mapping[int, float]) -> dict[int, float]:
    """The sizes below twice `most`. The last of them takes the weight of the others."""
    kept = {size: weight for size, weight in weights.items() if size < 2 * most} or {1: 0.0}
    kept[max(kept)] += sum([weight for size, weight in weights.items() if size not in kept])
    return kept


def share(count: int, axes: Sequence[AxisInfo], inner: Mapping[str, int]) -> dict[str, int]:
    """Factors of at most `count` in all, for axes that are cut into `inner` already, last first."""
    found = {}
    for axis in reversed(axes):
        steps = -(-axis.largest // inner.get(axis.name, 1))
        size = min(steps, count)
        if steps > count:
            even = -(-steps // -(-steps // count))
            size = min(-(-even // _UNDIVIDED) * _UNDIVIDED, count) if count > _UNDIVIDED else count
        found[axis.name], count = size, count // size
    return found


def product(sizes: Mapping[str, int]) -> int:
    return math.prod(sizes.values())


class Cuts:
    """The loops of a block's axes. Each cut takes a new loop from the inside of what is left."""

    def __init__(self, sch: Schedule, block: Block) -> None:
        self._sch, self.left = sch, sch.get_axis_loops(block)

    def cut(self, sizes: Mapping[str, int]) -> list[Loop]:
        """The new loops, in the order of the axes."""
        loops = []
        for name in self.left:
            if sizes.get(name, 1) > 1:
                self.left[name], inner = self._sch.split(self.left[name], [None, sizes[name]])
                loops.append(inner)
        return loops

    def rest(self, axes: Sequence[AxisInfo]) -> list[Loop]:
        return [self.left[axis.name] for axis in axes]


def arrange(
    sch: Schedule,
    blocks: Sequence[Loop],
    rows: Sequence[Loop],
    columns: Sequence[Loop],
    serial: Sequence[Loop],
    unrolled: Sequence[Loop],
    vector: Sequence[Loop] = (),
) -> None:
    """Put the loops in this order. The threads of `columns` are neighbours."""
    if order := [*blocks, *rows, *columns, *serial, *unrolled, *vector]:
        sch.reorder(*order)
    if blocks:
        sch.bind(sch.fuse(*blocks) if blocks[1:] else blocks[0], "blockIdx.x")
    for loops, axis in ((rows, "threadIdx.y"), (columns, "threadIdx.x")):
        for loop in loops:
            sch.bind(loop, axis)
    for loop in unrolled:
        sch.unroll(loop)
    for loop in vector:
        sch.vectorize(loop)
