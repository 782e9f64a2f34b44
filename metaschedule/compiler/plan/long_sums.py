"""Which float32 sums need wider accumulators.

A float32 accumulator loses more of each term as it grows, and stops growing at 2**24 times a term.
So a sum of over `LONG` terms adds only short blocks in float32, and adds the blocks in float64.
Shorter sums pay nothing: where the sizes decide, the code has both versions.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.linear import Linear, linear
from metaschedule.compiler.ir.reducers import SUM
from metaschedule.compiler.plan.kinds import SCRATCH, SPREAD, THREAD
from metaschedule.compiler.plan.nest import Nest, Storage
from metaschedule.compiler.plan.state import BlockState

LONG = 1 << 14
BLOCK = 1024  # additions in a row in registers
_PASSES = 256  # and through the result's memory
WIDE = "float64"


def excess(nest: Nest) -> Linear | None:
    """Positive at the sizes where a nest needs wide accumulators. None if it never does."""
    inner = nest.levels[nest.kernel :]
    chain = math.prod(e.steps for e in inner if e.reduces and e.kind not in SPREAD)
    return surplus(nest.block) if chain > BLOCK or _passes(nest) > _PASSES else None


def surplus(block: BlockState) -> Linear | None:
    """Positive at the sizes where a block is a long float32 sum. None if it never is."""
    if block.reducer is not SUM or block.body.dtype != "float32":
        return None
    over = math.prod(block.reduced, start=Linear(1)) - LONG
    return over if over.terms or over.offset > 0 else None


def accumulators_name(buffer: str) -> str:
    return f"<accumulators of {buffer}>"


def wide_storages(nests: Iterable[Nest], storages: dict[str, Storage]) -> dict[str, Storage]:
    """Where accumulators wait between many passes. Each is empty unless its sum is long."""
    found = {}
    for nest in nests:
        if _passes(nest) > _PASSES and (over := excess(nest)) is not None:
            result = storages[nest.block.buffer.name]
            needed = linear(nodes.op("min", over.node(), nodes.const(1)))
            name = accumulators_name(result.name)
            scope = THREAD if result.scope is THREAD else SCRATCH
            found[name] = Storage(name, WIDE, (needed, *result.shape), scope)
    return found


def _passes(nest: Nest) -> int:
    return math.prod(level.steps for level in nest.levels[: nest.kernel] if level.reduces)
