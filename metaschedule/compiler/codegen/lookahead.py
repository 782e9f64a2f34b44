"""Fetch the next panel of prepared weights while the present one is in use.

In a model, each layer's weights come from main memory. A packed operand is read in panels, each
for several passes. The first pass would wait for memory, and the others leave it idle. So every
step of every pass asks for its share of the panel that follows.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from metaschedule.compiler.codegen.expressions import Expressions, layout
from metaschedule.compiler.codegen.function import as_value, constant
from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.linear import Linear
from metaschedule.compiler.ir.nodes import ITEM_BYTES, Node, Var
from metaschedule.compiler.plan.kinds import PREPARED, SPREAD
from metaschedule.compiler.plan.nest import Level, Nest, Storage

# Among the counters: the passes over the present panel so far, and in all.
PASS, PASSES = Var("<pass>"), Var("<passes>")
_LINE = 64
_LEAST_BYTES = 128 << 10  # of weights that are worth it
_PANEL_BYTES = range(2 << 10, (512 << 10) + 1)  # two must fit the L2 cache


class Lookahead(NamedTuple):
    """Each turn of the loops `reusing` is a pass over one panel, which takes `steps` steps.

    `following` is the offset of the next panel in `storage`, and `step` counts within a pass.
    """

    storage: Storage
    reusing: list[Level]
    following: Linear
    step: Linear
    steps: int
    step_bytes: int

    def emit(self, e: Expressions) -> None:
        """One request in a step, which is about as much as main memory delivers."""
        fn, passes = e.fn, e.counters[PASSES]
        if passes == 1:
            return
        pointer = fn.offset(e.frame.pointer(self.storage), "uint8", e.number(self.following))
        # The division may move out of the loop, to where it has no passes.
        divisor = fn.intrinsic("umax", as_value(passes), 1)
        share = fn.binary("udiv", constant(self.step_bytes - 1), divisor)
        share = fn.intrinsic("umin", fn.binary("add", share, 1), _LINE)
        earlier = fn.binary("mul", as_value(e.counters[PASS]), self.steps)
        step = e.bind(self.step)
        parts = [(earlier, 1), *[(e.value(var), n) for var, n in step.terms.items()]]
        for count, scale in [*parts, (constant(step.offset), 1)]:
            stride = fn.binary("mul", share, scale)
            pointer = fn.offset(pointer, "uint8", fn.binary("mul", count, stride))
        fn.write(f"call void @llvm.prefetch.p0({pointer}, i32 0, i32 2, i32 1)")


def find(nest: Nest, body: Node) -> Lookahead | None:
    """For the largest prepared operand that the nest reads in panels, if there is one."""
    found = []
    for access in nodes.loads(body) if nest.block.reducer else ():
        storage: Storage = access.buffer
        if storage.scope is not PREPARED or any(each.terms for each in storage.shape):
            continue
        item = ITEM_BYTES[storage.dtype]
        nbytes = item * math.prod(each.offset for each in storage.shape)
        if storage.counters is not None and nbytes >= _LEAST_BYTES:
            ((form, _),) = layout(access)
            ahead = _in_panels(nest, storage, form * item)
            if ahead and ahead.steps * ahead.step_bytes < nbytes:
                found.append((nbytes, ahead))
    return max(found, key=lambda each: each[0])[1] if found else None


def _in_panels(nest: Nest, storage: Storage, offset: Linear) -> Lookahead | None:
    """A panel is what the innermost loops that reuse the operand read. It must be in one piece."""
    if any(term.args for term in offset.terms):
        return None
    end = nest.kernel
    while end and nest.levels[end - 1].var in offset.terms:
        end -= 1
    start = end
    while start and (level := nest.levels[start - 1]).kind == "serial":
        if level.var in offset.terms:
            break
        start -= 1
    inner = [level for level in nest.levels[end:] if level.var in offset.terms]
    nbytes = ITEM_BYTES[storage.dtype]
    for level in reversed(inner):
        if offset.terms[level.var] != nbytes:
            return None
        nbytes *= level.steps
    tile = [e for e in nest.levels[nest.kernel :] if not e.reduces or e.kind in SPREAD]
    loops = [level for level in inner if level not in tile]
    if start == end or not loops or nbytes not in _PANEL_BYTES:
        return None
    step_bytes = offset.terms[loops[-1].var]
    step = Linear(0, {level.var: offset.terms[level.var] // step_bytes for level in loops})
    following = offset.without({level.var for level in inner}.__contains__) + nbytes
    reusing = nest.levels[start:end]
    return Lookahead(storage, reusing, following, step, nbytes // step_bytes, step_bytes)
