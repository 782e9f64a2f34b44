"""From a thread's number to its counters, and from several threads' accumulators to one."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

from metaschedule.compiler.codegen import arithmetic
from metaschedule.compiler.codegen.accumulators import combine, each_part
from metaschedule.compiler.codegen.frame import Counters
from metaschedule.compiler.codegen.function import Function, Value, as_value, constant
from metaschedule.compiler.codegen.gpu.frame import DeviceFrame
from metaschedule.compiler.ir.nodes import ITEM_BYTES, is_float
from metaschedule.compiler.plan.gpu.thread_groups import across
from metaschedule.compiler.plan.nest import Level, Nest


def digits(
    frame: DeviceFrame, levels: Sequence[Level], number: Value, more: int = 0, wraps: bool = True
) -> Counters:
    """The counters of `levels` at step `number + more`, which is past the last only if it `wraps`.

    `more` stays a plain number for as long as it can, so that it ends up in an address's offset.
    """
    fn, counters = frame.fn, Counters()

    def wide(value: Value) -> Value:
        return frame.widened(value) if value.dtype == "uint32" else value

    for place, level in reversed(list(enumerate(levels))):
        if not place and not wraps:
            counters[level.var] = fn.binary("add nuw nsw", wide(number), more)
            break
        size = frame.size(level.extent)
        if more and (isinstance(size, Value) or more % size):
            number, more = fn.binary("add", number, more), 0
        more = more // size if isinstance(size, int) else 0
        steps = arithmetic.cast(fn, as_value(size), number.dtype)
        counters[level.var] = wide(fn.binary("urem", number, steps))
        number = fn.binary("udiv", number, steps)
    return counters


def combine_across(
    frame: DeviceFrame, nest: Nest, accumulators: list[Value], is_first: Value
) -> list[Value]:
    """Among threads that differ only in the nest's reducing loops. The first gets the result."""
    fn, reducer, levels = frame.fn, nest.block.reducer, across(nest.levels)
    assert reducer is not None
    group, partners, exchange = frame.launched.crossings[nest]
    for shift in reversed(range(group.bit_length() - 1)):
        others = [
            each_part(fn, functools.partial(_shuffled, frame, 1 << shift), each)
            for each in accumulators
        ]
        accumulators = [combine(fn, reducer, *pair) for pair in zip(accumulators, others)]
    if exchange is None:
        return accumulators

    dtypes, row = accumulators[0].dtype.split(","), exchange.shape[1].offset
    held, item = exchange.dtype, ITEM_BYTES[exchange.dtype]
    own = frame.widened(fn.binary("udiv", frame.thread, group))
    start = fn.offset(frame.pointer(exchange), held, own)

    def hand_in() -> None:
        for point, value in enumerate(part for each in accumulators for part in fn.unpack(each)):
            pointer = fn.offset(start, held, point * row)
            frame.store(exchange, pointer, item, _bits(fn, value, held))

    def add_partner(number: Value, carried: list[Value]) -> list[Value]:
        reducing = [level for level in levels if level.reduces]
        counters = digits(frame, reducing, fn.binary("mul", number, group))
        apart = constant(0)
        for level in levels:
            apart = fn.binary("mul", apart, level.steps)
            apart = fn.binary("add", apart, counters.get(level.var, 0))
        theirs = fn.offset(start, held, fn.binary("udiv", apart, group))
        cells = (
            frame.load(exchange, fn.offset(theirs, held, at), item)
            for at in itertools.count(0, row)
        )
        values = [fn.pack([_from_bits(fn, next(cells), each) for each in dtypes]) for _ in carried]
        return [combine(fn, reducer, *pair) for pair in zip(carried, values)]

    if frame.repeats:
        frame.barrier()
    place = fn.binary("urem", frame.thread, group)
    fn.branch(fn.compare("eq", place, 0), hand_in)
    frame.barrier()
    return fn.branch(
        is_first, lambda: fn.loop(1, partners, add_partner, accumulators), lambda: accumulators
    )


def _bits(fn: Function, value: Value, carrier: str) -> Value:
    if is_float(value.dtype):
        value = fn.convert("bitcast", value, f"int{8 * ITEM_BYTES[value.dtype]}")
    return arithmetic.cast(fn, value, carrier)


def _from_bits(fn: Function, bits: Value, dtype: str) -> Value:
    if not is_float(dtype):
        return arithmetic.cast(fn, bits, dtype)
    return fn.convert("bitcast", arithmetic.cast(fn, bits, f"int{8 * ITEM_BYTES[dtype]}"), dtype)


def _shuffled(frame: DeviceFrame, distance: int, value: Value) -> Value:
    """A shuffle moves 32 bits."""
    fn = frame.fn
    bits = frame.shuffle(_bits(fn, value, "uint32"), distance)
    if ITEM_BYTES[value.dtype] == 8:
        high = fn.binary("lshr", _bits(fn, value, "int64"), 32)
        high = frame.widened(frame.shuffle(_bits(fn, high, "uint32"), distance))
        bits = fn.binary("or", frame.widened(bits), fn.binary("shl", high, 32))
    return _from_bits(fn, bits, value.dtype)
