"""Which elements of a block are ever used, where the reductions after it skip some steps."""

from __future__ import annotations

from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.linear import Linear, atom
from metaschedule.compiler.ir.nodes import Load
from metaschedule.compiler.plan.state import BlockState, State


def needs(state: State) -> dict[str, list[Linear]]:
    """By block: forms of its axes. An element at which one is negative may hold anything."""
    found: dict[str, list[Linear]] = {}
    if not any(block.predicates for block in state.blocks.values()):
        return found
    for block in reversed(state.blocks.values()):
        uses = [
            _used_where(block, reader, access, found[reader.name])
            for reader in state.consumers(block)
            for access in reader.reads(block.buffer)
        ]
        is_whole = block.buffer.name in state.outputs or _can_fail(block)
        first, *others = uses if uses and not is_whole else [[]]
        found[block.name] = [form for form in first if all(form in each for each in others)]
    return found


def _can_fail(block: BlockState) -> bool:
    return any(map(nodes.can_fail, block.parts))


def _used_where(
    block: BlockState, reader: BlockState, access: Load, needed: list[Linear]
) -> list[Linear]:
    if _can_fail(reader):
        return []  # it might take what no one has written for an index
    at_the_end = reader.finish is not None and access in nodes.loads(reader.finish)
    renamed = {i: atom(axis) for i, axis in zip(access.args, block.axes) if i in reader.extents}
    return [
        form.substitute(renamed)
        for form in (needed if at_the_end else [*needed, *reader.predicates])
        if all(var in renamed or var not in reader.extents for var in form.variables())
    ]
