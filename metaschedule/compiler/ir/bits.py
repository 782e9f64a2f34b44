"""Operations on the bits of integers, in their simplest forms."""

from __future__ import annotations

from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.dtypes import INTEGERS, limits
from metaschedule.compiler.ir.nodes import BITWISE, INDEX, SHIFTS, Const, Node, cast, const, op

_LONGEST_LINEAR_SHIFT = 40


def operation(name: str, left: Node, right: Node) -> Node:
    """`name` of two integers of one type.

    On indices it is arithmetic where it can be, which the plan understands. On data it is done
    before a conversion that only widens, so that unpacking bytes takes no int64 lanes.
    """
    dtype = left.dtype
    if isinstance(left, Const) and name not in SHIFTS:
        left, right = right, left
    number = right.value if isinstance(right, Const) else None
    if dtype == INDEX and number is not None and not nodes.loads(left):
        if name in SHIFTS and 0 <= number <= _LONGEST_LINEAR_SHIFT:
            return op("mul" if name == "shl" else "floordiv", left, const(1 << number))
        if name == "bitand" and 0 <= number < 1 << _LONGEST_LINEAR_SHIFT and _is_mask(number):
            return op("mod", left, const(number + 1))
        if name == "bitxor" and number == -1:
            return op("sub", right, left)
    narrow = before_widening(left)
    if name == "shr":
        return cast(op(name, narrow, before_widening(right)), dtype)
    if name != "shl" and number is not None and const(number, narrow.dtype).value == number:
        return cast(op(name, narrow, const(number, narrow.dtype)), dtype)
    return op(name, left, right)


def _is_mask(number: int) -> bool:
    return number & (number + 1) == 0


def before_widening(node: Node) -> Node:
    """`node` without the conversions between integers that change no value."""
    if nodes.is_op(node, "cast") and INTEGERS.issuperset((node.dtype, node.args[0].dtype)):
        (low, high), (least, most) = limits(node.args[0].dtype), limits(node.dtype)
        if least <= low and high <= most:
            return before_widening(node.args[0])
    return node


def uses_bits(node: Node) -> bool:
    return any(nodes.is_op(part, *BITWISE) for part in nodes.walk(node))
