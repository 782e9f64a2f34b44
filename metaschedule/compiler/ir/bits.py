"""Operations on the bits of integers: their simplest forms, and the values that they can give."""

from __future__ import annotations

from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.dtypes import INTEGERS, limits
from metaschedule.compiler.ir.nodes import BITWISE, INDEX, SHIFTS, Const, Node, Op, cast, const, op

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


def value_range(node: Node) -> tuple[int, int]:
    """Bounds on an integer, whatever the data."""
    if "range" not in node.cache:
        (least, most), found = limits(node.dtype), _unwrapped_range(node)
        node.cache["range"] = (
            found if found and least <= found[0] <= found[1] <= most else (least, most)
        )
    return node.cache["range"]  # type: ignore[no-any-return]


def _unwrapped_range(node: Node) -> tuple[int, int] | None:
    if isinstance(node, Const):
        return int(node.value), int(node.value)
    if not isinstance(node, Op) or any(nodes.is_float(each.dtype) for each in node.args):
        return None
    (low, high), (least, most) = value_range(node.args[0]), value_range(node.args[-1])
    match node.name:
        case "cast":
            return low, high
        case "add":
            return low + least, high + most
        case "sub":
            return low - most, high - least
        case "mul" if min(low, least) >= 0:
            return low * least, high * most
        case "mod" if least > 0:
            return 0, most - 1
        case "bitand" if max(low, least) >= 0:
            return 0, min(top for bottom, top in ((low, high), (least, most)) if bottom >= 0)
        case "bitor" | "bitxor" if min(low, least) >= 0:
            return 0, (1 << max(high, most).bit_length()) - 1
        case "shl" if min(low, least) >= 0 and most < 64:
            return low << least, high << most
        case "shr":
            return min(low, 0) >> max(least, 0), max(high, 0) >> max(least, 0)
    return None
