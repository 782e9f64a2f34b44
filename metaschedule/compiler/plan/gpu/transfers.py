"""Which copies can be asynchronous: `cp.async` moves 4, 8 or 16 aligned bytes, or writes zeros."""

from __future__ import annotations

from collections.abc import Mapping

from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.linear import Linear
from metaschedule.compiler.ir.nodes import ITEM_BYTES, Const, Load, Node
from metaschedule.compiler.plan.kinds import LOCAL, SHARED
from metaschedule.compiler.plan.nest import Level, Nest, Storage


def source(body: Node) -> tuple[Node, list[Node]]:
    """A value, and the conditions outside which `body` is all zero bits."""
    conditions = []
    while nodes.is_op(body, "select") and (_is_zero(body.args[1]) or _is_zero(body.args[2])):
        test, then, otherwise = body.args
        conditions.append(test if _is_zero(otherwise) else nodes.op("not", test))
        body = then if _is_zero(otherwise) else otherwise
    return body, conditions


def _is_zero(node: Node) -> bool:
    return isinstance(node, Const) and node is nodes.const(0, node.dtype)  # and not -0.0


def why_not(nest: Nest, tile: list[Level], storages: Mapping[str, Storage]) -> str | None:
    """`tile` are the levels that one instruction would move."""
    block, (value, conditions) = nest.block, source(nest.block.body)
    if not isinstance(value, Load) or block.loads != (value,) or nodes.can_fail(block.body):
        return "it may only copy one tensor, or write zeros where its indices say so"
    if storages[value.buffer.name].scope in (SHARED, LOCAL):
        return "it must copy from global memory"
    run: dict[Node, int] = {}
    width = 1
    for level in sorted(tile, key=lambda level: level.stride):
        run[level.var], width = width, width * level.steps
    if width * ITEM_BYTES[value.dtype] not in (4, 8, 16):
        return "it must move 4, 8 or 16 bytes at a time. Vectorize its last loop."

    def is_aligned(form: Linear) -> bool:
        return not any(each % width for each in (form.offset, *form.terms.values()))

    def is_vector(form: Linear) -> bool:
        """Whether the tile's steps take it through one whole and aligned vector."""
        start = form - Linear(0, run)
        return run.keys().isdisjoint(start.variables()) and is_aligned(start)

    for access in (value, nodes.load(block.buffer, block.axes)) if run else ():
        storage = storages[access.buffer.name]
        *rows, last = nest.index(access.args, storage) or [Linear()]
        crosses_rows = any(run.keys() & each.variables() for each in rows)
        if crosses_rows or not is_vector(last) or (rows and not is_aligned(storage.shape[-1])):
            return f"its vectors are not known to be whole and aligned in {storage.name!r}"
    for guard in nest.split_guards()[0]:
        if run.keys() & guard.variables() and not (is_vector(guard) or is_vector(guard * -1 - 1)):
            return "an edge of the tensor may cut its vectors"
    if any(level.axis in nodes.variables(each) for each in conditions for level in tile):
        return "a condition may cut its vectors"
    return None
