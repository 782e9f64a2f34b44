"""Load the tensor cores' operands some turns ahead."""

from __future__ import annotations

from metaschedule.compiler.plan.gpu import launches
from metaschedule.compiler.plan.kinds import MATRIX
from metaschedule.compiler.plan.plan import Plan
from metaschedule.compiler.plan.state import BlockState
from metaschedule.compiler.schedule.schedule import Schedule
from metaschedule.compiler.schedule.trace import Block
from metaschedule.compiler.space.gpu.base import GpuRule

_STAGES = {1: 0.1, 2: 0.6, 3: 1.5, 4: 1.0, 5: 0.0, 6: 0.0}


class Pipelines(GpuRule):
    """A copy is asynchronous where it can be, and else may go through registers.

    It comes last, when it is settled what each copy computes.
    """

    name = "pipelines"

    def edit(self, sch: Schedule, block: Block, state: BlockState) -> None:
        if not any(loop.kind in MATRIX for loop in state.loops):
            return
        plan = Plan(sch._state)
        launch = next((each for each in plan._launches if each.root.block.name == state.name), None)
        if launch is None:
            return
        nests, storages = list(launch.root.tree()), plan._storages
        copies = [
            (handle, nest)
            for handle in sch.get_producers(block)
            for nest in nests
            if nest.block.name == sch._resolve(handle) and launches.looping_host(nest, nests)
        ]
        staged = [e for e in copies if not launches.why_not_staged(e[1], storages, launch.threads)]
        free = sch.target.max_shared_memory_per_block - launch.shared_bytes  # type: ignore[attr-defined]
        for handle, nest in copies:
            room = launch.rooms[storages[nest.block.buffer.name]]
            if (
                (handle, nest) not in staged
                and room <= free
                and launches.can_double(nest, storages, launch.threads)
                and self.choose(sch, f"{nest.block.name}.double", {True: 1.0, False: 1.0})
            ):
                sch.annotate(handle, "double_buffer", 1)
                free -= room
        if staged and "cp.async" in sch.target.features:
            room = sum([launch.rooms[storages[nest.block.buffer.name]] for _, nest in staged])
            most = min(1 + free // room, staged[0][1].outer[-1].steps + 1)
            options = {count: weight for count, weight in _STAGES.items() if count <= most}
            if (count := self.choose(sch, f"{state.name}.stages", options)) > 1:
                for handle, _ in staged:
                    sch.annotate(handle, "stages", count)
