"""`tensorize` on a GPU: a warp takes the inner parts of three loops with one instruction.

for k in range(32):      ->   for k0 in range(2), for i0 in range(4), for j0 in range(4):
    for i in range(64):           for i2 in warp.rows(8), for j1 in warp.columns(4):
        for j in range(32):           for k1 in mma.steps(16):
                                          for i1 in mma.rows(2), for j2 in mma.columns(2):

The operands keep their types, so their copies in shared memory can be asynchronous.
"""

from __future__ import annotations

import math

from metaschedule.compiler.intrinsics.nvidia import MMA, Mma
from metaschedule.compiler.ir import nodes
from metaschedule.compiler.plan.gpu.products import factors
from metaschedule.compiler.plan.kinds import MATRIX
from metaschedule.compiler.plan.state import LoopId, State
from metaschedule.compiler.schedule import loops
from metaschedule.core.errors import ScheduleError


def tensorize(state: State, loop: LoopId, mma: Mma) -> None:
    block, place = state.find(loop)
    own = block.loops[place:]
    what = f"cannot tensorize loop {own[0].name} of block {block.name!r}"
    reducing = [{digit.axis not in block.axes for digit in each.digits} for each in own]
    if reducing != [{True}, {False}, {False}] or any(each.kind != "serial" for each in own):
        raise ScheduleError(
            f"{what}: the block's last three loops must be serial: this one over steps of its sum, "
            "then one over rows, and one over columns"
        )
    if any(each.kind in MATRIX for each in block.loops):
        raise ScheduleError(f"{what}: it has a matrix instruction already")
    if not (found := factors(block)):
        raise ScheduleError(
            f"{what}: {mma.name} sums in {mma.total} the products of a load of {mma.left} "
            f"and one of {mma.right}, and it does not"
        )
    rows = {digit.axis for digit in own[1].digits}
    left, right = sorted(found, key=lambda each: rows.isdisjoint(nodes.variables(each)))
    if (fitting := MMA[left.dtype, right.dtype]) != mma:
        raise ScheduleError(
            f"{what}: it has rows of {left.dtype} and columns of {right.dtype}. Use {fitting.name}."
        )

    parts = (
        {"mma.steps": mma.steps},
        {"mma.rows": 2, "warp.rows": 8},
        {"warp.columns": 4, "mma.columns": 2},
    )
    outer, inner = [], []
    for each, sizes in zip(own, parts):
        first, *rest = loops.split(state, each.id, (None, *sizes.values()))
        for part, (kind, size) in zip(rest, sizes.items()):
            digits = block.loops[state.find(part)[1]].digits
            if math.prod([-(-(e.span or 0) // e.stride) for e in digits]) != size:
                raise ScheduleError(
                    f"{what}: the loops fused in {each.name} do not make up "
                    f"{math.prod(sizes.values())} steps. "
                    "Split a power of two off each before fusing them."
                )
            loops.set_kind(*state.find(part), kind)
        outer.append(first)
        inner += rest
    state.move_attached(tuple([e for e in block.loops if e.id in inner]), outer[-1])
    loops.reorder(state, *outer, *inner)
