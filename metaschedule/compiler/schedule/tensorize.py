"""`tensorize`: rewrite a sum of narrow values as a shorter one of packed operands.

    c[i, j] = sum(a[i, k] * b[k, j])   ->   a_words[i, k] = word(a[i, 4k], ..., a[i, 4k + 3])
                                            b_words[k, j] = word(b[4k, j], ..., b[4k + 3, j])
                                            c[i, j] = sum(dot(a_words[i, k], b_words[k, j]))

The result is an ordinary block, so tiles, tails, packing and placement need nothing new. A GPU's
instructions take their operands as they are: see `matrices.py`.
"""

from __future__ import annotations

import math
from typing import Any

from metaschedule.compiler.intrinsics.base import INTRINSICS, Intrinsic, intrinsic_of
from metaschedule.compiler.intrinsics.grouped import grouped, with_dots
from metaschedule.compiler.intrinsics.matching import Match, factors_of, matches
from metaschedule.compiler.intrinsics.nvidia import Mma
from metaschedule.compiler.intrinsics.packed_operands import PACKED, pack
from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.dtypes import INTEGERS
from metaschedule.compiler.ir.linear import Linear, atom, linear
from metaschedule.compiler.ir.nodes import Const, Load, Node, Var, or_zero
from metaschedule.compiler.ir.program import Buffer
from metaschedule.compiler.ir.ranges import Range, value_range
from metaschedule.compiler.ir.reducers import SUM
from metaschedule.compiler.plan.state import BlockState, Digit, LoopId, State, total
from metaschedule.compiler.schedule import blocks, loops, matrices, views
from metaschedule.compiler.target import Target
from metaschedule.core.errors import ScheduleError, TargetError, suggest

_HIGHEST_BITS = nodes.const(0x80808080, PACKED)


def lacking(intrinsic: Intrinsic, target: Target) -> list[str]:
    """What a target would need for an instruction. Each kind of target answers in `_has`."""
    if intrinsic._kind != target.kind:
        return list(intrinsic.features) or [intrinsic._kind]
    return [each for each in intrinsic.features if not target._has(each)]


def tensorize(state: State, loop: LoopId, intrinsic: Any) -> None:
    if not isinstance(intrinsic, str) or intrinsic not in INTRINSICS:
        hint = suggest(intrinsic, INTRINSICS)
        raise ScheduleError(f"unknown intrinsic {intrinsic!r:.60}. {hint}")
    chosen = INTRINSICS[intrinsic]
    if missing := lacking(chosen, state.target):
        others = [name for name, each in INTRINSICS.items() if not lacking(each, state.target)]
        raise TargetError(
            f"{intrinsic} needs {', '.join(missing)}, which {state.target} lacks. "
            f"It has {', '.join(others) or 'no intrinsic'}."
        )
    if isinstance(chosen, Mma):
        return matrices.tensorize(state, loop, chosen)
    block, place = state.find(loop)
    what = f"cannot tensorize loop {block.loops[place].name} of block {block.name!r}"
    if reason := why_not(state, block, chosen):
        raise ScheduleError(f"{what}: {reason}")
    if term := with_dots(block.body, chosen):  # each step has its dot products already
        block.body = term
        return
    if not loops.reduces(block, block.loops[place]) and block.loops[place + 1 :]:
        loops.vectorize(state, loop)
        place += 1
    axis, steps = block.loops[place].digits[-1].axis, chosen._steps
    digits = [digit for each in block.loops for digit in each.digits if digit.axis is axis]
    finest = block.loops[place].digits[-1]
    sizes = [e.span or 0 for e in digits] + [e.stride for e in digits if e is not finest]
    if axis in block.axes or finest.stride != 1 or any(each % steps for each in sizes):
        raise ScheduleError(
            f"{what}: give the innermost loop of a reduced axis, or the loop just around it. "
            f"Split that axis only at multiples of {steps}."
        )
    _rewrite(state, block, axis, chosen, _cheapest(state, block, ways_to_sum(state, block, chosen)))


def why_not(state: State, block: BlockState, intrinsic: Intrinsic) -> str | None:
    if intrinsic_of(block.body) or grouped(block.body):
        return "it is tensorized already"
    is_grouped = block.reducer is SUM and with_dots(block.body, intrinsic)
    if not is_grouped and not ways_to_sum(state, block, intrinsic):
        types = " and ".join(each.dtype for each in intrinsic._operands)
        ours = f"{block.reducer or 'value'} of {block.body.dtype}, {nodes.show(block.body):.200}"
        return (
            f"{intrinsic.name} sums {nodes.show(intrinsic._term)} of {types}, and it does not: "
            f"it is a {ours}"
        )
    if block.predicates or any(each.packs for each in state.producers(block)):
        return "tensorize it before rfactor and packing, and without skip_masked"
    if any(extent.static == 0 for extent in block.extents.values()):
        return "it is empty"
    return None


def ways_to_sum(state: State, block: BlockState, intrinsic: Intrinsic) -> list[Match]:
    if block.reducer is not SUM:
        return []
    if block.body.dtype not in INTEGERS:
        return matches(block.body, intrinsic, {})
    stages: dict[str, Range] = {}
    for each in state.blocks.values():
        if not each.reducer and each.body.dtype in INTEGERS:
            stages[each.buffer.name] = value_range(each.body, stages)
    found = matches(block.body, intrinsic, stages)
    return found or matches(_with_masked_factors(block, stages), intrinsic, stages)


def _with_masked_factors(block: BlockState, stages: dict[str, Range]) -> Node:
    """The term, with a condition on a product moved to the factors that have its axes."""
    term = block.body
    if not nodes.is_op(term, "select") or term.args[2] is not nodes.const(0, term.dtype):
        return term
    condition, factors = term.args[0], factors_of(term.args[1], stages)
    axes = block.extents.keys() & nodes.variables(condition)
    masked = [each for each in factors if axes.issubset(nodes.variables(each))]
    guarded = [each for each in factors if not _is_always_inside(each, block.extents)]
    if not masked or not set(guarded).issubset(masked):
        return term
    chosen = guarded or masked[:1]
    return nodes.op("mul", *[or_zero(condition, e) if e in chosen else e for e in factors])


def _cheapest(state: State, block: BlockState, ways: list[Match]) -> Match:
    """A flip costs a sum over the other operand: nothing if that is constant."""
    if ways[0].flipped is None:
        return ways[0]
    info = views.describe_block(state, block.name)
    constants = {each.buffer for each in info.reads if each.constant}

    def cost(way: Match) -> int:
        other = way.operands[way.flipped == 0]
        if constants.issuperset(each.buffer.name for each in nodes.loads(other)):
            return 0
        names = {each.name for each in nodes.variables(other)}
        return math.prod(each.largest for each in info.axes if each.name in names)

    return min(ways, key=cost)


def _rewrite(state: State, block: BlockState, axis: Var, intrinsic: Intrinsic, way: Match) -> None:
    steps = intrinsic._steps
    if way.flipped is not None:
        sign = 1 if intrinsic._operands[way.flipped].dtype == "uint8" else -1
        _correct(state, block, way.operands[way.flipped == 0], 128 * sign)
    a, b = (
        _packed(state, block, axis, steps, each, place == way.flipped)
        for place, each in enumerate(way.operands)
    )
    block.body = intrinsic._applied(a, b)
    block.extents = block.extents | {axis: block.extents[axis].ceildiv(steps)}

    def shrunk(digit: Digit) -> Digit:
        if digit.axis is not axis:
            return digit
        span = digit.span and digit.span // steps
        return digit._replace(stride=max(digit.stride // steps, 1), span=span)

    block.map_digits(shrunk)


def _name(state: State, operand: Node, ending: str) -> str:
    source = max(nodes.loads(operand), key=lambda each: len(nodes.variables(each)), default=None)
    return state.fresh_name(f"{source.buffer.name if source else 'operand'}_{ending}")


def _correct(state: State, block: BlockState, other: Node, shift: int) -> None:
    """Take from the sum what a shift of one operand has added to it."""
    used = nodes.variables(other)
    axes = tuple([axis for axis in block.axes if axis in used])
    extents = {axis: block.extents[axis] for axis in (*axes, *block.reduced_axes)}
    dtype = block.body.dtype
    buffer = Buffer(_name(state, other, "sums"), tuple([extents[axis] for axis in axes]), dtype)
    body = nodes.cast(_where_it_is_read(block, other, extents), dtype)
    state.add(BlockState(buffer.name, buffer, axes, extents, body, SUM), block)
    excess = nodes.op("mul", nodes.load(buffer, axes), nodes.const(shift, dtype))
    right = nodes.op("sub", total(dtype), excess)
    block.finish = nodes.substitute(block.finish, {total(dtype): right}) if block.finish else right


def _where_it_is_read(block: BlockState, operand: Node, extents: dict[Var, Linear]) -> Node:
    """An access may be inside its tensor only because the block's other axes are not empty."""
    if _is_always_inside(operand, extents):
        return operand
    for axis, extent in block.extents.items():
        if axis not in extents and extent.terms:
            operand = or_zero(nodes.op("lt", nodes.const(0), extent.node()), operand)
    return operand


def _is_always_inside(operand: Node, extents: dict[Var, Linear]) -> bool:
    """Whether each index is an axis of its dimension's extent, or a number below that."""

    def inside(index: Node, size: Linear) -> bool:
        if isinstance(index, Const):
            return bool(0 <= index.value < (size.static or 0))
        return isinstance(index, Var) and extents.get(index) == size

    indices = [pair for each in nodes.loads(operand) for pair in zip(each.args, each.buffer.shape)]
    return all(inside(*pair) for pair in indices) and not nodes.can_fail(operand)


def _packed(
    state: State, block: BlockState, axis: Var, steps: int, operand: Node, flipped: bool
) -> Load:
    """Add the block of a packed operand, and give the element that a step of `block` reads."""
    name = _name(state, operand, "words")
    index: tuple[Node, ...]
    if window := _window(state, block, axis, steps, operand):
        operand, extents, axis, index = window
    else:
        used = (*nodes.variables(operand), axis)
        extents = {each: block.extents[each] for each in _in_order(operand, block) if each in used}
        index = tuple(extents)
    operand, length, parts = _where_it_is_read(block, operand, extents), extents[axis], []
    for step in range(steps):
        place = (atom(axis) * steps + step).node()
        part = nodes.substitute(operand, {axis: place})
        rest = (length % steps).static
        exists = step == 0 or rest == 0 or (rest is not None and step < rest)
        parts.append(part if exists else or_zero(nodes.op("lt", place, length.node()), part))
    body = nodes.op("bitxor", pack(parts), _HIGHEST_BITS) if flipped else pack(parts)
    extents[axis] = length.ceildiv(steps)
    buffer = Buffer(name, tuple(extents.values()), PACKED)
    state.add(BlockState(name, buffer, tuple(extents), extents, body), block)
    return nodes.load(buffer, index)


def _in_order(operand: Node, block: BlockState) -> list[Var]:
    """A block's axes, those of the operand in the order of its memory."""
    main = max(nodes.loads(operand), key=lambda each: len(nodes.variables(each)), default=operand)
    own = [each for each in nodes.variables(main) if each in block.extents]
    return [each for each in block.extents if each not in own] + own


def _window(
    state: State, block: BlockState, axis: Var, steps: int, operand: Node
) -> tuple[Node, dict[Var, Linear], Var, tuple[Node, ...]] | None:
    """Where windows overlap, as in a convolution, a packed operand keeps the shape of its tensor.

    Gives the operand over that tensor's axes, their extents, the one that is packed, and
    the index of the packed element for a step of the block.
    """
    moving = [e for e in nodes.loads(operand) if block.extents.keys() & nodes.variables(e)]
    if len(moving) != 1 or any(path for _, path in nodes.guarded_loads(operand)):
        return None
    (access,) = moving
    along = [n for n, each in enumerate(access.args) if axis in nodes.variables(each)]
    overlap = any(len(block.extents.keys() & nodes.variables(each)) > 1 for each in access.args)
    # Any other load must have a fixed place, as a zero point has.
    varying = [each for each in nodes.loads(operand) if nodes.variables(each)]
    if len(along) != 1 or not overlap or len(varying) > 1:
        return None
    (dimension,) = along
    base, shape = linear(access.args[dimension]) - atom(axis), list(access.buffer.shape)
    whole = base == Linear() and block.extents[axis] == shape[dimension]
    aligned = (base % steps).static == (block.extents[axis] % steps).static == 0
    if axis in base.variables() or not (whole or aligned):
        return None
    axes = blocks._fresh_axes(state, [f"a{n}" for n in range(len(shape))], tuple(block.extents))
    anywhere = nodes.substitute(operand, {access: nodes.load(access.buffer, axes)})
    if block.extents.keys() & nodes.variables(anywhere):
        return None
    index = list(access.args)
    index[dimension] = (base // steps + atom(axis)).node()
    return anywhere, dict(zip(axes, shape)), axes[dimension], tuple(index)
