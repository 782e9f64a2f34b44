"""Whether the term of a sum is one that an instruction adds, and with which operands."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

from metaschedule.compiler.intrinsics.base import Intrinsic
from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.dtypes import INTEGERS, limits
from metaschedule.compiler.ir.nodes import ITEM_BYTES, Const, Load, Node, Op, Var

_OPPOSITE = {"int8": "uint8", "uint8": "int8"}
Range: TypeAlias = tuple[float, float]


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
        low, high = _product(*[value_range(each, stages) for each in product.args])
        if product.dtype in INTEGERS and _holds(product.dtype, low, high):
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
    if not _holds(dtype, *value_range(node, stages)):
        return None
    while nodes.is_op(node, "cast") and node.args[0].dtype in INTEGERS:
        if ITEM_BYTES[node.args[0].dtype] >= ITEM_BYTES[node.dtype]:
            break
        node = node.args[0]
    return nodes.cast(node, dtype)


def _holds(dtype: str, low: float, high: float) -> bool:
    least, most = limits(dtype)
    return least <= low and high <= most


def value_range(node: Node, stages: Mapping[str, Range]) -> Range:
    """Bounds on a value, from the types and the `stages` that it is made of."""
    if nodes.is_float(node.dtype):
        return -math.inf, math.inf
    whole = limits(node.dtype)
    if isinstance(node, Const):
        return node.value, node.value
    if isinstance(node, Load):
        return stages.get(node.buffer.name, whole)
    if not isinstance(node, Op) or node.name not in _RANGES:
        return (0, 0) if nodes.is_op(node, "fault") else whole
    found = _RANGES[node.name](*[value_range(each, stages) for each in node.args])
    return found if found and _holds(node.dtype, *found) else whole  # else it may wrap


def _product(x: Range, y: Range) -> Range:
    corners = [ours * theirs for ours in x for theirs in y]
    return min(corners), max(corners)


def _common_bits(*operands: Range) -> Range | None:
    highest = [high for low, high in operands if low >= 0]
    return (0, min(highest)) if highest else None


def _quotient(x: Range, y: Range) -> Range | None:
    return (min(x[0] // y[0], 0), max(x[1] // y[0], 0)) if y[0] > 0 else None


_RANGES: dict[str, Callable[..., Any]] = {
    "cast": lambda x: x,
    "neg": lambda x: (-x[1], -x[0]),
    "add": lambda x, y: (x[0] + y[0], x[1] + y[1]),
    "sub": lambda x, y: (x[0] - y[1], x[1] - y[0]),
    "mul": _product,
    "floordiv": _quotient,
    "mod": lambda _, y: y[0] > 0 and (0, y[1] - 1),
    "select": lambda _, x, y: (min(x[0], y[0]), max(x[1], y[1])),
    "min": lambda x, y: (min(x[0], y[0]), min(x[1], y[1])),
    "max": lambda x, y: (max(x[0], y[0]), max(x[1], y[1])),
    "shr": lambda x, _: (min(x[0], 0), max(x[1], 0)),
    "bitand": _common_bits,
}
