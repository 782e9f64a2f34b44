"""A packed operand holds two or four narrow values in 32 bits, the first in the lowest.

Its operation is named "word", which is a part of stored keys.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.dtypes import numpy_type
from metaschedule.compiler.ir.linear import Linear, linear
from metaschedule.compiler.ir.nodes import Const, Load, Node

PACKED = "uint32"


def pack(parts: Sequence[Node]) -> Node:
    values = [each.value for each in parts if isinstance(each, Const)]
    if len(values) == len(parts):
        return nodes.const(np.array(values, numpy_type(parts[0].dtype)).view(PACKED)[0], PACKED)
    return nodes.op("word", *parts, dtype=PACKED)


def under_one_condition(parts: Sequence[Node]) -> Node | None:
    """The operand as a choice between two, if one condition chooses all its parts."""
    chosen = [_choice(each) for each in parts]
    if not all(nodes.is_op(e, "select") and e.args[0] is chosen[0].args[0] for e in chosen):
        return None
    then, otherwise = (pack([each.args[side] for each in chosen]) for side in (1, 2))
    return nodes.op("select", chosen[0].args[0], then, otherwise)


def _choice(part: Node) -> Node:
    """With a cast moved into the branches."""
    if not (nodes.is_op(part, "cast") and nodes.is_op(part.args[0], "select")):
        return part
    test, *branches = part.args[0].args
    return nodes.op("select", test, *[nodes.cast(each, part.dtype) for each in branches])


def neighbours(parts: Sequence[Node]) -> list[Load] | None:
    """The loads of parts that follow each other in memory, and are at most widened."""
    loads = [each.args[0] if nodes.is_op(each, "cast") else each for each in parts]
    first = loads[0]
    if not isinstance(first, Load) or not first.args or len(nodes.loads(first)) > 1:
        return None
    widens_bytes = first.dtype in ("int8", "uint8") and not nodes.is_float(parts[0].dtype)
    if first.dtype != parts[0].dtype and not widens_bytes:
        return None
    for distance, each in enumerate(loads):
        if not (isinstance(each, Load) and each.buffer == first.buffer):
            return None
        gaps = [linear(ours) - linear(theirs) for ours, theirs in zip(each.args, first.args)]
        if gaps != [*[Linear()] * (len(gaps) - 1), Linear(distance)]:
            return None
    return loads  # type: ignore[return-value]


@nodes.cached
def runs(body: Node) -> dict[Node, int]:
    """For each load that is read together with neighbours: how many it takes in, or 0."""
    found: dict[Node, int] = {}
    waiting = [each for each in nodes.walk(body) if nodes.is_op(each, "word")]
    while waiting:
        parts = waiting.pop().args
        if choice := under_one_condition(parts):
            waiting += [each for each in choice.args[1:] if each.args]
        elif loads := neighbours(parts):
            found |= dict.fromkeys(loads, 0) | {loads[0]: len(loads)}
    return found


@nodes.cached
def assembling(body: Node) -> int:
    """The instructions that packing takes beyond the one that `nodes.work` counts for each."""
    packed = [each for each in nodes.walk(body) if nodes.is_op(each, "word")]
    return sum(-1 if runs(each) else 3 * len(each.args) - 3 for each in packed)
