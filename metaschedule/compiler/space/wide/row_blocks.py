"""Whether a chain of two products skips its masked steps, and runs a block of rows at a time."""

from __future__ import annotations

from typing import Any

from metaschedule.compiler.plan.state import BlockState
from metaschedule.compiler.schedule.schedule import Schedule
from metaschedule.compiler.schedule.trace import Block
from metaschedule.compiler.space.rules.chains import chain_into
from metaschedule.compiler.space.rules.row_blocks import arrange, heights, masked_blocks
from metaschedule.compiler.space.wide.base import WideRule, either, pick


class SkipMasked(WideRule):
    name = "masks"

    def edit(self, sch: Schedule, block: Block, state: BlockState) -> None:
        names = masked_blocks(sch, state)
        if names and either(sch, f"{state.name}.skip"):
            for name in names:
                sch.skip_masked(sch.get_block(name))


class RowBlocks(WideRule):
    name = "row-blocks"

    def edit(self, sch: Schedule, block: Block, state: BlockState) -> None:
        def choose(name: str, options: dict[Any, float]) -> Any:
            if not isinstance(next(iter(options)), tuple):
                return pick(sch, name, [*options])
            width = pick(sch, f"{name}.width", sorted({width for _, width in options}))
            return pick(sch, f"{name}.count", [n for n, own in options if own == width]), width

        chain = chain_into(sch._state, state)
        if chain and either(sch, f"{state.name}.by_rows"):
            height = pick(sch, f"{state.name}.rows.height", heights(chain))
            arrange(sch, chain, height, choose, self.options)
