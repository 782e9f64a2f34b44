"""A nest on the tensor cores: its instruction, and how a warp loads the operands.

Thread 4g + t of a warp has the accumulators of rows g and g + 8 in columns 2t and 2t + 1, so those
are loops like any other. An operand is made of matrices of 8 lines (its rows, or its columns) by
half of the instruction's steps. Of each, that thread holds word t of line g.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

from metaschedule.compiler.gpu.architectures import VECTOR_BYTES
from metaschedule.compiler.intrinsics.nvidia import MMA, Mma
from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.linear import Linear
from metaschedule.compiler.ir.nodes import ITEM_BYTES, Load, Node, Var
from metaschedule.compiler.ir.reducers import SUM
from metaschedule.compiler.plan.kinds import MATRIX, SHARED, THREADS
from metaschedule.compiler.plan.nest import Level, Nest, Storage
from metaschedule.compiler.plan.state import BlockState
from metaschedule.compiler.plan.strides import dimension_strides
from metaschedule.core.errors import ScheduleError

_SHAPE = {"warp.rows": 8, "mma.rows": 2, "warp.columns": 4, "mma.columns": 2}


class Operand(NamedTuple):
    """`points` has the stride of each of the tile's counters that picks among its matrices.

    `lanes` and `steps` have the elements that each bit of a thread's place in its warp, and of a
    step's number, moves an address by, the lowest bit first. The `way` depends on what lies side
    by side in 16 aligned bytes:

        "steps"    half of the steps: `ldmatrix`
        "lines"    8 lines: `ldmatrix.trans`
        "woven"    8 lines of each of two matrices of bytes, in turns: the same, and then unwoven
        "single"   nothing: each element is loaded by itself
    """

    load: Load
    way: str
    points: dict[Var, int]
    lanes: list[int]
    steps: list[int]

    def start(self, point: Mapping[Var, int]) -> int:
        """Where the matrices of a point of the tile begin."""
        return sum([stride * point[var] for var, stride in self.points.items()])

    @property
    def matrices(self) -> int:
        """How many the tile needs for one instruction's steps."""
        return 2 * math.prod([var.count or 1 for var in self.points])


class Product(NamedTuple):
    """`levels` are the instruction's, by their kinds."""

    instruction: Mma
    levels: dict[str, list[Level]]
    left: Operand
    right: Operand


def factors(block: BlockState) -> tuple[Load, Load] | None:
    """The two loads, if the block sums their products as an instruction does."""
    body = block.body
    if block.reducer is not SUM or not nodes.is_op(body, "mul"):
        return None
    left, right = (each.args[0] if nodes.is_op(each, "cast") else each for each in body.args)
    found = MMA.get((left.dtype, right.dtype))
    fits = found and found.total == body.dtype
    return (left, right) if fits and isinstance(left, Load) and isinstance(right, Load) else None


def product(
    nest: Nest, tile: list[Level], copies: Mapping[str, Nest], storages: Mapping[str, Storage]
) -> Product:
    """`copies` are the nests that fill a buffer to its ends, with zeros beyond the tensor."""

    def refusal(reason: str) -> ScheduleError:
        return ScheduleError(f"cannot run block {nest.block.name!r} on the tensor cores: {reason}")

    loads = factors(nest.block)
    if loads is None:
        raise refusal(
            "it no longer multiplies two loads. Inline into the operands' copies instead."
        )
    levels = {kind: [e for e in nest.levels if e.kind == kind] for kind in sorted(MATRIX)}
    if reason := _misshapen(nest, tile, levels, MMA[loads[0].dtype, loads[1].dtype]):
        raise refusal(reason)

    rows, columns = levels["warp.rows"], levels["warp.columns"] + levels["mma.columns"]
    inner = {level.var for level in nest.levels if level.kind in MATRIX or level in tile}
    forms = {}
    for load in loads:
        name = load.buffer.name
        if name not in copies or storages[name].scope is not SHARED:
            raise refusal(
                f"{name!r} is no copy in shared memory. "
                'Use cache_read with storage_scope="shared", and compute_at.'
            )
        indices, copy = nest.index(load.args, storages[name]), copies[name]
        scales = dimension_strides([each.offset for each in storages[name].shape])
        forms[load] = sum([index * scale for index, scale in zip(indices, scales)], Linear())
        spans = [(e.interval(), copy.region[a].offset) for e, a in zip(indices, copy.block.axes)]
        if any(low < 0 or high >= size for (low, high), size in spans) or any(
            term.args and inner.intersection(nodes.variables(term)) for term in forms[load].terms
        ):
            raise refusal(f"the index of {nodes.show(load)} is not linear within a warp's tile")

    for left, right in (loads, loads[::-1]):
        mixed = [level for level in columns if level.var in forms[left].terms]
        mixed += [level for level in rows + levels["mma.rows"] if level.var in forms[right].terms]
        if not mixed:
            first = _operand(left, forms[left], rows, levels["mma.steps"], tile)
            second = _operand(right, forms[right], columns, levels["mma.steps"], tile)
            return Product(MMA[left.dtype, right.dtype], levels, first, second)
    raise refusal("one operand must be the same in all its columns, and the other in all its rows")


def _misshapen(
    nest: Nest, tile: list[Level], levels: dict[str, list[Level]], instruction: Mma
) -> str | None:
    """Later primitives may have changed what `tensorize` made."""
    for kind, count in (_SHAPE | {"mma.steps": instruction.steps}).items():
        swapped = any(level.reduces != (kind == "mma.steps") for level in levels[kind])
        if swapped or math.prod([level.steps for level in levels[kind]]) != count:
            return "the instruction's loops have been changed"
    if any(level.kind in MATRIX for level in nest.levels[: nest.floor]):
        return "another block is computed inside the instruction's loops"
    reducing = [level for level in nest.levels if level.reduces]
    innermost = reducing[-len(levels["mma.steps"]) :]
    if innermost != levels["mma.steps"] or any(level.kind in THREADS for level in reducing):
        return "its reduction loops can be neither vectorized nor bound to threads"
    apart = {level.var for level in nest.levels if level.kind in THREADS or level in tile}
    if any(apart.intersection(guard.variables()) for guard in nest.split_guards()[1]):
        return "its threads would sum different steps. Bind the parts of an rfactor to blockIdx."
    return None


def _operand(
    load: Load, form: Linear, lines: list[Level], steps: list[Level], tile: list[Level]
) -> Operand:
    strides, run = form.terms, VECTOR_BYTES // ITEM_BYTES[load.dtype]
    points = {e.var: strides[e.var] for e in tile if e.var in strides and e not in lines}
    line, step = _bits(lines, strides), _bits(steps, strides)
    own = {level.var for level in lines + steps}
    rest = [form.offset, *(stride for term, stride in strides.items() if term not in own)]

    def aligned(*moves: int) -> bool:
        return not any(each % run for each in moves)

    if step[:-1] == [1 << bit for bit in range(len(step) - 1)] and aligned(step[-1], *line, *rest):
        return Operand(load, "steps", points, line, step)
    if run == 8 and line == [1, 2, 4] and aligned(*step, *rest):
        return Operand(load, "lines", points, step[:3], step)
    twins = [var for var, stride in points.items() if (stride, var.count) == (1, 2)]
    if run == 16 and line == [2, 4, 8] and twins:
        rest.remove(1)
        if aligned(*step, *rest):
            return Operand(load, "woven", points, [step[0], step[2], step[3]], step)
    return Operand(load, "single", points, step[-3:-1] + line, step)


def _bits(levels: list[Level], strides: Mapping[Node, int]) -> list[int]:
    """How far each bit of a number moves, whose digits are these levels."""
    return [
        strides.get(level.var, 0) << bit
        for level in reversed(levels)
        for bit in range(level.steps.bit_length() - 1)
    ]
