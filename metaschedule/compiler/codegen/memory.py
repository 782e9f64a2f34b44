"""Loads and stores that touch nothing outside their mask, without a branch."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from metaschedule.compiler.codegen.arithmetic import cast
from metaschedule.compiler.codegen.frame import ZEROS, Frame
from metaschedule.compiler.codegen.function import FALSE, TRUE, Function, Value, constant, constants
from metaschedule.compiler.ir.nodes import ITEM_BYTES

_FEWEST_OUTLINED = 4  # lanes


class Mask(NamedTuple):
    """Of the first `width` lanes, those in `lanes`; none at all unless `uniform` holds."""

    width: int
    uniform: Value = TRUE
    lanes: Value = TRUE


class Address(NamedTuple):
    """Lane n is at `pointer[step * n + spread[n]]`. `pointer` includes the constant `offset`."""

    pointer: Value
    dtype: str
    step: int = 0
    spread: Value | None = None
    offset: int = 0


def load(frame: Frame, address: Address, mask: Mask, lanes: int, changing: bool = False) -> Value:
    """Zero in the lanes that are masked. A scalar if all lanes have one address."""
    fn, dtype = frame.fn, address.dtype
    if not mask.width:
        return constant(0, dtype)
    if address.spread is None and address.step == 0:
        return fn.load(fn.select(_anywhere(fn, mask), address.pointer, ZEROS), dtype, 1, changing)
    if address.spread is not None or address.step != 1 or mask.width == 1:
        if _is_outlined(frame, mask):
            text, operands = _call(frame, address, mask, lanes, None)
            return fn.read(text, dtype, lanes, operands, changing)
        value = fn.splat(constant(0, dtype), lanes)
        for lane, pointer in _each_lane(fn, address, mask, ZEROS):
            value = fn.insert(value, fn.load(pointer, dtype, 1, changing), lane)
        return value
    pointer = fn.select(mask.uniform, address.pointer, ZEROS)
    if mask.lanes != TRUE:
        live, zeros = live_lanes(fn, mask), fn.splat(constant(0, dtype), lanes)
        arguments = f"{pointer}, i32 {ITEM_BYTES[dtype]}, {live}, {zeros}"
        text = f"call {zeros.type} @llvm.masked.load.{zeros.suffix}.p0({arguments})"
        value = fn.read(text, dtype, lanes, [pointer, live], changing)
        return _unfoldable(fn, value) if frame.module.isa == "avx512" else value
    value = fn.load(pointer, dtype, mask.width, changing)
    if mask.width == lanes:
        return value
    filler = fn.splat(constant(0, dtype), mask.width)
    return fn.shuffle(value, filler, [min(lane, mask.width) for lane in range(lanes)])


def _unfoldable(fn: Function, loaded: Value) -> Value:
    """LLVM 22 folds a masked load into an instruction with the same mask. It may then take the
    load out again without its mask, or shuffle lanes that should be zero. A fence costs nothing."""
    words, rest = divmod(loaded.lanes * ITEM_BYTES[loaded.dtype], 4)
    if rest:  # no instruction has such an operand
        return loaded
    fenced = fn.intrinsic("arithmetic.fence", fn.convert("bitcast", loaded, "float32", words))
    return fn.convert("bitcast", fenced, loaded.dtype, loaded.lanes)


def load_across(fn: Function, address: Address, mask: Mask, lanes: int, column: int) -> Value:
    """What `load` gives `column` elements further on, where four columns have the same mask.

    The mask may cut off only the last lanes. Those repeat the first, which costs no test in a loop.

    Each lane's four are one load, and each 4 x 4 block is transposed. Since no instruction is
    written twice, the four calls share that work.
    """
    live = [fn.both(mask.uniform, fn.extract(mask.lanes, lane)) for lane in range(mask.width)]
    start = fn.select(live[0], address.pointer, ZEROS)

    def row(first: int, count: int) -> Value:
        if count > 1:
            low, high = row(first, count // 2), row(first + 2 * count, count // 2)
            return fn.shuffle(low, high, range(4 * count))
        read = live[first] if first < mask.width else FALSE
        distance = fn.select(read, constant(address.step * first), constant(0))
        return fn.load(fn.offset(start, address.dtype, distance), address.dtype, 4)

    def mix(first: Value, second: Value, *picks: int) -> Value:
        return fn.shuffle(first, second, [at + pick for at in range(0, lanes, 4) for pick in picks])

    rows = [row(first, lanes // 4) for first in range(4)]
    pair, part = column // 2 * 2, column % 2 * 2
    picks = pair, lanes + pair, pair + 1, lanes + pair + 1
    low, high = mix(rows[0], rows[1], *picks), mix(rows[2], rows[3], *picks)
    return mix(low, high, part, part + 1, lanes + part, lanes + part + 1)


def store(frame: Frame, address: Address, value: Value, mask: Mask, lanes: int) -> None:
    fn, align = frame.fn, ITEM_BYTES[address.dtype]
    if not mask.width:
        return
    value = cast(fn, value, address.dtype)
    if address.spread is None and address.step == 0:
        pointer = fn.select(_anywhere(fn, mask), address.pointer, frame.trash)
        fn.write(f"store {value}, {pointer}, align {align}")
    elif address.spread is not None or address.step != 1 or mask.width == 1:
        if _is_outlined(frame, mask):
            return fn.write(_call(frame, address, mask, lanes, value)[0])
        for lane, pointer in _each_lane(fn, address, mask, frame.trash):
            fn.write(f"store {fn.extract(value, lane)}, {pointer}, align {align}")
    else:
        value = fn.splat(value, lanes)
        pointer = fn.select(mask.uniform, address.pointer, frame.trash)
        if mask.lanes != TRUE:
            name = f"@llvm.masked.store.{value.suffix}.p0"
            fn.write(f"call void {name}({value}, {pointer}, i32 {align}, {live_lanes(fn, mask)})")
        else:
            part = value if mask.width == lanes else fn.shuffle(value, value, range(mask.width))
            fn.write(f"store {part}, {pointer}, align {align}")


def _is_outlined(frame: Frame, mask: Mask) -> bool:
    """Whether a strided access becomes a call. Inlined, each lane takes several instructions."""
    if mask.width < _FEWEST_OUTLINED:
        return False
    frame.lanes_left -= mask.width
    return frame.lanes_left < 0


def _call(
    frame: Frame, address: Address, mask: Mask, lanes: int, value: Value | None
) -> tuple[str, list[Value]]:
    """A call that stores `value`, or else loads, lane by lane; and its operands."""
    parts = [address.pointer, address.spread, mask.uniform, mask.lanes, value]
    passed = [place for place, each in enumerate(parts) if each and each.text.startswith("%")]
    operands = [each for place, each in enumerate(parts) if each and place in passed]

    def body(inner: Frame, *given: Value) -> Value | None:
        own: list[Any] = list(parts)
        for place, each in zip(passed, given):
            own[place] = each
        pointer, spread, uniform, live, stored = own
        there = address._replace(pointer=pointer, spread=spread), Mask(mask.width, uniform, live)
        inner.lanes_left = lanes
        if stored is None:
            return load(inner, *there, lanes)
        store(inner, there[0], stored, there[1], lanes)
        return None

    shapes = [each.type if each and each in operands else each for each in parts]
    key = address.dtype, address.step, mask.width, lanes, *shapes
    return frame.helper(key, operands, body), operands


def prefetch(fn: Function, address: Address, ahead: int, lanes: int) -> None:
    """Ask for what lies `ahead` elements on, once for each cache line."""
    item = ITEM_BYTES[address.dtype]
    if ahead and address.offset * item % 64 < lanes * item:
        pointer = fn.offset(address.pointer, address.dtype, ahead)
        fn.write(f"call void @llvm.prefetch.p0({pointer}, i32 0, i32 3, i32 1)")


def live_lanes(fn: Function, mask: Mask, lanes: int = 0) -> Value:
    """Which lanes a mask lets through, leaving `uniform` aside."""
    first = [lane < mask.width for lane in range(lanes or mask.lanes.lanes)]
    return mask.lanes if all(first) else fn.both(mask.lanes, constants(first, "bool"))


def _anywhere(fn: Function, mask: Mask) -> Value:
    if mask.lanes == TRUE:
        return mask.uniform
    return fn.both(mask.uniform, fn.reduce("or", live_lanes(fn, mask)))


def _each_lane(
    fn: Function, address: Address, mask: Mask, spare: Value
) -> Iterator[tuple[int, Value]]:
    for lane in range(mask.width):
        pointer = fn.offset(address.pointer, address.dtype, address.step * lane)
        if address.spread is not None:
            pointer = fn.offset(pointer, address.dtype, fn.extract(address.spread, lane))
        yield lane, fn.select(fn.both(mask.uniform, fn.extract(mask.lanes, lane)), pointer, spare)
