"""A sum of quantised groups: integer products, times a scale that changes from group to group.

    sum(float32(q[k] * (w & 15) + q[k + 1] * (w >> 8 & 15) + ... + offset) * scale)

Four bytes times a field of each byte of one 32-bit `w` are one dot product. The weights then stay
as narrow in memory as the program has them.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from metaschedule.compiler.intrinsics.base import Intrinsic, NibbleDot, intrinsic_of
from metaschedule.compiler.intrinsics.packed_operands import PACKED, pack
from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.nodes import Const, Node

_EACH_BYTE = 0x01010101


class Grouped(NamedTuple):
    """The term `float32(the sum of dots and offsets) * scale`, where `dots` use `intrinsic`."""

    intrinsic: Intrinsic
    dots: list[Node]
    offsets: list[Node]
    scale: Node

    @property
    def operations(self) -> int:
        """The instructions of a step, with its share of those that end the group."""
        each = 2 if isinstance(self.intrinsic, NibbleDot) else min(self.intrinsic._instructions, 5)
        return each * len(self.dots) + 1


@nodes.cached
def grouped(term: Node) -> Grouped | None:
    """The parts of a term that `with_dots` has made."""
    addends, scale = _split(term) or ([], term)
    dots = [each for each in addends if intrinsic_of(each)]
    if dots and (intrinsic := intrinsic_of(dots[0])):
        return Grouped(intrinsic, dots, [each for each in addends if each not in dots], scale)
    return None


def with_dots(term: Node, intrinsic: Intrinsic) -> Node | None:
    """The term, with the instruction in place of its products. None unless it takes them all."""
    addends, scale = _split(term) or ([], term)
    fields = {each: found for each in addends if (found := _field_product(each))}
    words: dict[tuple[Node, int, int], dict[int, Node]] = {}
    for word, shift, mask, byte in fields.values():
        words.setdefault((word, shift % 8, mask), {})[shift // 8] = byte
    if not words or sum(each in fields for each in addends) != 4 * len(words):
        return None
    dots = []
    for (word, shift, mask), parts in words.items():
        if len(parts) < 4 or mask > min(255 >> shift, _greatest_field(intrinsic)):
            return None
        moved = nodes.op("shr", word, nodes.const(shift, PACKED)) if shift else word
        masked = nodes.op("bitand", moved, nodes.const(mask * _EACH_BYTE, PACKED))
        dots.append(intrinsic._applied(masked, pack([parts[place] for place in range(4)])))
    whole = nodes.joined("add", [*dots, *(each for each in addends if each not in fields)])
    return nodes.op("mul", nodes.cast(whole, term.dtype), scale)


def _greatest_field(intrinsic: Intrinsic) -> int:
    """The largest unsigned value that it can multiply by a signed byte, or -1 if none."""
    if isinstance(intrinsic, NibbleDot):
        return 15
    first, second = (each.dtype for each in intrinsic._operands)
    if not intrinsic._multiplies or intrinsic._dtype != "int32" or second != "int8":
        return -1
    return 255 if first == "uint8" else 127


def _split(term: Node) -> tuple[list[Node], Node] | None:
    if term.dtype == "float32" and nodes.is_op(term, "mul"):
        for whole, scale in (term.args, term.args[::-1]):
            if nodes.is_op(whole, "cast") and whole.args[0].dtype == "int32":
                return list(_addends(whole.args[0])), scale
    return None


def _addends(node: Node) -> Iterator[Node]:
    if nodes.is_op(node, "add"):
        for each in node.args:
            yield from _addends(each)
    else:
        yield node


def _field_product(node: Node) -> tuple[Node, int, int, Node] | None:
    """The parts of `int32(word >> shift & mask) * int32(byte)`."""
    if not nodes.is_op(node, "mul") or not all(nodes.is_op(each, "cast") for each in node.args):
        return None
    byte, field = sorted((each.args[0] for each in node.args), key=lambda e: e.dtype == PACKED)
    if byte.dtype != "int8" or field.dtype != PACKED or not nodes.is_op(field, "bitand"):
        return None
    (word, mask), shift = field.args, 0
    if nodes.is_op(word, "shr") and isinstance(count := word.args[1], Const):
        word, shift = word.args[0], count.value
    return (word, shift, mask.value, byte) if isinstance(mask, Const) and 0 <= shift < 32 else None
