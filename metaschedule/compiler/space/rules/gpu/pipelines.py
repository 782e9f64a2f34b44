"""Load the tensor cores' operands some turns ahead."""

from __future__ import annotations

from metaschedule.compiler.space.rules.gpu.base import GpuRule
from metaschedule.rules import Block, BlockInfo, Schedule

_STAGES = {1: 0.1, 2: 0.6, 3: 1.5, 4: 1.0, 5: 0.0, 6: 0.0}


class Pipelines(GpuRule):
    """A copy is asynchronous where it can be, and else may go through registers.

    It comes last, when it is settled what each copy computes.
    """

    name = "pipelines"

    def edit(self, sch: Schedule, block: Block, info: BlockInfo) -> None:
        if not info.reducer or not any(each.kind == "mma.steps" for each in sch.loops_of(block)):
            return
        copies = sch.copies_for(block)
        free = copies[0].free_bytes if copies else 0
        for copy in copies:
            fits = not copy.can_stage and copy.can_double and copy.bytes <= free
            if fits and self.choose(sch, f"{copy.name}.double", {True: 1.0, False: 1.0}):
                sch.annotate(sch.get_block(copy.name), "double_buffer", 1)
                free -= copy.bytes
        staged = [copy for copy in copies if copy.can_stage]
        if staged and "cp.async" in sch.target.features:
            most = min(1 + free // sum(copy.bytes for copy in staged), staged[0].turns + 1)
            options = {count: weight for count, weight in _STAGES.items() if count <= most}
            if (count := self.choose(sch, f"{info.name}.stages", options)) > 1:
                for copy in staged:
                    sch.annotate(sch.get_block(copy.name), "stages", count)
