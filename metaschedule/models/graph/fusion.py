"""Decide which stages share a kernel.

A kernel has one output, and is one of:

- a product with the elementwise stages after it, which then run on its register tile;
- attention: two products, and the softmax between them;
- other reductions with the stages between and after them, such as a softmax or a layer norm;
- elementwise stages alone.

Stages that follow no reduction, such as padding or a gather, join whichever kernel reads them.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.expr import Tensor
from metaschedule.compiler.ir.nodes import Load, Node
from metaschedule.models.graph import attention, tensors

_MAX_TERMS = 120  # in a stage that is inlined
_MAX_STAGES = 24  # in a kernel


def anchors(order: Iterable[Tensor]) -> dict[Tensor, Tensor | None]:
    """For each stage, the last reduction that it continues element by element."""
    found: dict[Tensor, Tensor | None] = {}
    depth: dict[Tensor, int] = {}
    for tensor in order:
        depth[tensor] = 1 + max((depth[each] for each in tensors.reads(tensor)), default=0)
        behind = [
            anchor
            for each in tensors.loads(tensor)
            if (anchor := found[each.buffer]) is not None
            and (
                tensors.is_aligned(each, tensor)
                if tensors.is_product(anchor)
                else {*each.args} <= {*tensor._axes}
            )
        ]
        deepest = max(behind, key=depth.__getitem__, default=None)
        found[tensor] = tensor if tensors.reduced(tensor) else deepest
    return found


def _may_join(own: Tensor | None, other: Tensor | None) -> bool:
    """Whether stages with these two anchors belong in one kernel."""
    if own is None or own is other:
        return True
    return other is not None and not tensors.is_product(own) and not tensors.is_product(other)


def _reads_once(reader: Tensor, stage: Tensor) -> bool:
    """Whether `reader` uses each element of `stage` in one place, so that inlining is free."""
    index, *others = [each.args for each in tensors.loads(reader) if each.buffer is stage]
    loops = {*reader._axes, *tensors.reduced(reader)}
    return not others and len(index) == len(loops) and {*index} == loops


def inline(outputs: Sequence[Tensor]) -> list[Tensor]:
    """Merge elementwise stages into the one stage that needs them."""
    readers = tensors.consumers(outputs)
    anchor = anchors(readers)
    home: dict[Tensor, Tensor] = {}
    for stage in reversed(readers):
        homes = {
            home.get(each, each)
            if each is not None and each._body is not None and _reads_once(each, stage)
            else None
            for each in readers[stage]
        }
        goal = homes.pop()
        if homes or goal is None or not isinstance(stage._body, Node) or tensors.is_product(goal):
            continue
        # The squares in a norm follow a product, but one whose result is stored for others too.
        apart = tensors.reduced(goal) and all(len(readers[e]) > 1 for e in tensors.reads(stage))
        if apart or _may_join(anchor[stage], anchor[goal]):
            home[stage] = goal

    inlined: dict[Tensor, Node] = {}
    replacements = {}

    def expand(load: Load) -> Node:
        if load.buffer not in inlined:
            return load
        return nodes.substitute(inlined[load.buffer], dict(zip(load.buffer._axes, load.args)))

    for stage in readers:
        if stage._body is not None:
            node = tensors.map_loads(tensors.term(stage), expand)
            if stage in home and node.size <= _MAX_TERMS:
                inlined[stage] = node
            else:
                replacements[stage] = tensors.restage(stage, node)
    return tensors.substitute(outputs, replacements)


def groups(outputs: Sequence[Tensor]) -> list[list[Tensor]]:
    """The stages of each kernel, its output last, in an order to run them in."""
    readers = tensors.consumers(outputs)
    anchor = anchors(readers)
    for each in attention.find(readers):
        anchor |= dict.fromkeys([each.scores, *each.between], each.result)
    root: dict[Tensor | None, Tensor] = {}
    members: dict[Tensor, list[Tensor]] = {}
    for stage in reversed(readers):
        if stage._body is None:
            continue
        goal, *others = {root.get(each) for each in readers[stage]}
        if (
            others
            or goal is None
            or len(members[goal]) >= _MAX_STAGES
            or not _may_join(anchor[stage], anchor[goal])
        ):
            goal = stage
        root[stage] = goal
        members.setdefault(goal, []).insert(0, stage)
    return list(reversed(members.values()))
