"""The body of a plan's function on a CPU: it takes scratch memory, and runs each outermost nest."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from metaschedule.compiler.codegen.frame import NULL, OUT_OF_MEMORY, Frame, Module
from metaschedule.compiler.codegen.function import Value, constant
from metaschedule.compiler.codegen.loops import emit_nest
from metaschedule.compiler.ir.nodes import INDEX
from metaschedule.compiler.plan.nest import Nest
from metaschedule.compiler.plan.plan import Plan
from metaschedule.compiler.target import Target, supported_isas


class CpuWriter:
    """The module is compiled for `host`. `GpuWriter` has the same members."""

    def __init__(self, module: Module, symbol: str, target: Target, emulate: bool) -> None:
        self.module, module.portable = module, emulate
        self.host = Target() if emulate and target.isa not in supported_isas() else target

    def run(self, frame: Frame, plan: Plan, roots: Sequence[Nest]) -> Value:
        """Run those of the outermost nests that are due, and give the status."""
        fn, size = frame.fn, frame.lay_out(plan.target.num_cores)
        if isinstance(size, Value) and not any(e.scope.reserved for e in plan._storages.values()):
            wanted = fn.compare("ne", size, 0)  # only for a long sum
            scratch = fn.choose(wanted, lambda: frame.reserve(size), frame.trash)
        else:
            scratch = frame.reserve(size) if size != 0 else frame.trash
        frame.use_scratch(scratch)

        def run_all() -> Value:
            for root in roots:
                fn.branch(frame.is_due(root), functools.partial(_emit_root, frame, root))
            return fn.here(f"load i32, {frame.status}", "int32")

        return fn.choose(fn.compare("ne", scratch, NULL), run_all, constant(OUT_OF_MEMORY, "int32"))

    def finish(self) -> tuple[list[str], str]:
        """What the module needs besides, and the text of the device's own module, if any."""
        return [], ""


def _emit_root(frame: Frame, root: Nest) -> None:
    """A size of 1 has its own code, since finding its loops and edges would outlast the work.

    That size is a tuning size, so each candidate's second version is checked and timed too.
    """
    sizes = frame.module.workload._program.sizes.items()
    from_one = [size for size, domain in sizes if domain.low == 1 < domain.high]
    used = {var for extent in root.block.extents.values() for var in extent.variables()}
    if len(from_one) != 1 or (size := from_one[0]) not in used or size.dtype != INDEX:
        return emit_nest(frame, root, {})
    is_one = frame.fn.compare("eq", frame.symbol(size), 1)
    frame.fn.branch(
        is_one, lambda: emit_nest(frame, root, {size: 1}), lambda: emit_nest(frame, root, {})
    )
