"""Whether the term of a sum is one that an instruction adds, and with which operands."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import NamedTuple

from metaschedule.compiler.intrinsics.base import Intrinsic
from metaschedule.compiler.ir import nodes, ranges
from metaschedule.compiler.ir.dtypes import INTEGERS
from metaschedule.compiler.ir.nodes import ITEM_BYTES, Node, Op, Var
from metaschedule.compiler.ir.ranges import Range, value_range

_OPPOSITE = {"int8": "uint8", "uint8": "int8"}


class Match(NamedTuple):
    """What goes into the instruction's two operands.

    The one at `flipped` holds bytes of the other signedness. Flipping their highest bit moves
    them by 128, and the sum by 128 times that of the other operand.
    """

    operands: tuple[Node, Node]
    flipped: int | None = None


def matches(term: Node, intrinsic: Intrinsic, stages: Mapping[str, Range]) -> list[Match]:
    """The ways to compute `term` exactly. None flips unless all must.

    `stages` has bounds on the elements of buffers, where more is known than their type.
    """
    if term.dtype != intrinsic._dtype:
        return []
    if not (term.dtype in INTEGERS and intrinsic._multiplies):
        bound: dict[Node, Node] = {}
        a, b = intrinsic._operands
        return [Match((bound[a], bound[b]))] if _unify(intrinsic._term, term, bound) else []
    if not (both := factors_of(term, stages)):
        return []
    found = []
    wanted = [each.dtype for each in intrinsic._operands]
    for factors, flipped in itertools.product((both, both[::-1]), (None, 0, 1)):
        dtypes = [_OPPOSITE.get(e) if n == flipped else e for n, e in enumerate(wanted)]
        left, right = (dtype and _narrowed(e, dtype, stages) for e, dtype in zip(factors, dtypes))
        if left and right:
            found.append(Match((left, right), flipped))
    return [each for each in found if each.flipped is None] or found


def factors_of(term: Node, stages: Mapping[str, Range]) -> list[Node]:
    """The two factors of an integer product, which may be widened if it has not wrapped around."""
    if nodes.is_op(term, "mul"):
        return list(term.args)
    if nodes.is_op(term, "cast") and nodes.is_op(product := term.args[0], "mul"):
        values = ranges.product(*[value_range(each, stages) for each in product.args])
        if product.dtype in INTEGERS and ranges.fits(product.dtype, values):
            return [nodes.cast(each, term.dtype) for each in product.args]
    return []


def _unify(pattern: Node, node: Node, bound: dict[Node, Node]) -> bool:
    if pattern.dtype != node.dtype:
        return False
    if isinstance(pattern, Var):
        return bound.setdefault(pattern, node) is node
    if not (isinstance(pattern, Op) and nodes.is_op(node, pattern.name)):
        return pattern is node
    for args in (node.args, node.args[::-1])[: 1 + (pattern.name in ("add", "mul", "min", "max"))]:
        trial = dict(bound)
        if all(_unify(ours, theirs, trial) for ours, theirs in zip(pattern.args, args)):
            bound |= trial
            return True
    return False


def _narrowed(node: Node, dtype: str, stages: Mapping[str, Range]) -> Node | None:
    """An integer in the type `dtype`, if that holds all its values."""
    if not ranges.fits(dtype, value_range(node, stages)):
        return None
    while nodes.is_op(node, "cast") and node.args[0].dtype in INTEGERS:
        if ITEM_BYTES[node.args[0].dtype] >= ITEM_BYTES[node.dtype]:
            break
        node = node.args[0]
    return nodes.cast(node, dtype)
