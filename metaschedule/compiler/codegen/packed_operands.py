"""Packed operands, and the instructions that take them."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from metaschedule.compiler.codegen import arithmetic
from metaschedule.compiler.codegen.function import Function, Value
from metaschedule.compiler.intrinsics.base import GIVEN, LOCAL, Intrinsic
from metaschedule.compiler.intrinsics.packed_operands import PACKED
from metaschedule.compiler.ir.nodes import ITEM_BYTES


def joined(fn: Function, parts: Sequence[Value]) -> Value:
    bits = 8 * ITEM_BYTES[parts[0].dtype]
    first, *rest = [fn.convert("zext", each, PACKED) for each in parts]
    for place, each in enumerate(rest, 1):
        first = fn.binary("or", first, fn.binary("shl", each, bits * place))
    return first


def widened(fn: Function, pairs: Value, source: str) -> Value:
    """From two bytes of the type `source` in each lane, a packed pair of 16-bit values."""
    apart = fn.convert("bitcast", pairs, source, 2 * pairs.lanes)
    return fn.convert("bitcast", arithmetic.cast(fn, apart, "int16"), PACKED, pairs.lanes)


def portable(fn: Function, intrinsic: Intrinsic, *packed: Value) -> Value:
    """What an instruction adds, computed from its program."""
    bits, terms = 32 // intrinsic._steps, []
    for step in range(intrinsic._steps):
        parts = {
            operand: fn.convert("trunc", fn.binary("lshr", each, bits * step), operand.dtype)
            for operand, each in zip(intrinsic._operands, packed)
        }
        terms.append(arithmetic.evaluate(fn, intrinsic._term, parts.__getitem__))
    return functools.reduce(lambda a, b: arithmetic.apply(fn, "add", [a, b], a.dtype), terms)


def instruction(
    fn: Function, intrinsic: Intrinsic, accumulator: Value, a: Value, b: Value
) -> Value:
    """The new accumulators, of any number of lanes."""
    lanes, own = accumulator.lanes, intrinsic._lanes

    def part(value: Value, first: int) -> Value:
        if value.lanes in (1, own):
            return fn.splat(value, own)
        return fn.shuffle(value, value, [min(first + n, lanes - 1) for n in range(own)])

    result = accumulator
    for first in range(0, lanes, own):
        new = _written(fn, intrinsic, [part(each, first) for each in (accumulator, a, b)])
        if lanes in (1, own):
            return new if lanes == own else fn.extract(new, 0)
        new = fn.shuffle(new, new, [(n - first) % own for n in range(lanes)])
        taken = [n + lanes * (n >= first) for n in range(lanes)]
        result = fn.shuffle(result, new, taken) if first else new
    return result


def _written(fn: Function, intrinsic: Intrinsic, operands: list[Value]) -> Value:
    fn.declarations.update(intrinsic._declarations)
    known = dict(zip(GIVEN, operands))
    for name, text in intrinsic._lines:
        used = [known[each] for each in LOCAL.findall(text)]
        text = LOCAL.sub(lambda found: known[found[0]].text, text)
        known[name] = fn.pure(text, intrinsic._dtype, intrinsic._lanes, *used)
    return known[name]
