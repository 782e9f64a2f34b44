"""The primitives that rearrange a block's loops. `Schedule` documents them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from metaschedule.compiler.ir.linear import Linear
from metaschedule.compiler.ir.program import MAX_EXTENT
from metaschedule.compiler.plan.kinds import BLOCKS, BOUND, DISTRIBUTED, MATRIX
from metaschedule.compiler.plan.regions import place_blocks
from metaschedule.compiler.plan.state import ROOT_BLOCK, BlockState, Digit, LoopId, LoopState, State
from metaschedule.core.errors import ScheduleError, TargetError, suggest

MAX_LOOPS = 64
# The annotations that change the code. Any other is kept for a user's own rules and models.
_LIMITS = {
    "llvm": {"threads": 256, "unroll": 512, "prefetch": 4096},
    "cuda": {"unroll": 512, "shared_pad": 64, "double_buffer": 1, "stages": 8, "resident": 16},
}
_THREAD_AXES = {each: each for each in BOUND - MATRIX - {DISTRIBUTED}}
_THREAD_AXES |= dict.fromkeys(("vthread", "vthread.x", "vthread.y", "vthread.z"), "vthread")


def count(state: State, block: BlockState, digit: Digit) -> Linear:
    """How often a digit's loop runs at most."""
    if digit.span is not None:
        return Linear(digit.span).ceildiv(digit.stride)
    if block.attach is None:
        return block.extents[digit.axis].ceildiv(digit.stride)
    return place_blocks(state)[block.name].region[digit.axis].ceildiv(digit.stride)


def extent(state: State, loop: LoopId) -> Linear:
    block, place = state.find(loop)
    first, *rest = [count(state, block, digit) for digit in block.loops[place].digits]
    return math.prod(rest, start=first)


def split(state: State, loop: LoopId, factors: Any) -> list[LoopId]:
    block, place = state.find(loop)
    old = block.loops[place]

    def refusal(reason: str) -> ScheduleError:
        return ScheduleError(f"cannot split loop {old.name} of block {block.name!r}: {reason}")

    sizes = list(factors) if isinstance(factors, tuple) else []
    valid = all(each is None or (type(each) is int and each > 0) for each in sizes)
    if not sizes or not valid or sizes.count(None) > 1:
        raise refusal("give a list of positive whole factors, at most one of them None")
    if old.kind != "serial":
        raise refusal(f"it is {old.kind}. Split it first.")
    known = math.prod(filter(None, sizes))
    if len(block.loops) + len(sizes) > MAX_LOOPS or known * old.digits[0].stride > MAX_EXTENT:
        raise refusal(f"the limits are {MAX_LOOPS} loops, and tiles of 2**40")
    if sizes[0] is not None:
        whole = extent(state, loop).static
        if whole is None:
            raise refusal("its extent is symbolic, so the first factor must be None")
        if None in sizes:
            sizes[sizes.index(None)] = max(-(-whole // known), 1)
        elif known < whole:
            raise refusal(f"the factors cover {known} of its {whole} steps. Make one None.")

    groups: list[tuple[Digit, ...]]
    if len(old.digits) == 1:
        groups = [(digit,) for digit in old.digits[0].cut(*sizes[1:])]
    else:
        groups = _regroup(state, block, old.digits, sizes[1:])
    new = tuple([state.new_loop(block, digits) for digits in groups])
    block.loops = block.loops[:place] + new + block.loops[place + 1 :]
    state.move_attached((old,), new[-1].id)
    return [each.id for each in new]


def _regroup(
    state: State, block: BlockState, digits: tuple[Digit, ...], inner_sizes: list[int]
) -> list[tuple[Digit, ...]]:
    """Split a fused loop without division: each new loop takes whole digits, then part of one."""
    rest, groups = list(digits), []
    for size in reversed(inner_sizes):
        group: list[Digit] = []
        while len(rest) > 1 and size > 1:
            steps = count(state, block, rest[-1]).static or 0
            if not 0 < steps <= size:
                break
            group.insert(0, rest.pop())
            size = -(-size // steps)
        if size > 1 or not group:
            rest[-1], inner = rest[-1].cut(size)
            group.insert(0, inner)
        groups.append(tuple(group))
    return [tuple(rest), *groups[::-1]]


def _of_one_block(state: State, loops: Sequence[LoopId], verb: str) -> tuple[BlockState, list[int]]:
    found = [state.find(loop) for loop in loops]
    if len({block.name for block, _ in found}) != 1 or len(set(loops)) != len(loops):
        raise ScheduleError(f"cannot {verb}: give distinct loops of one block")
    return found[0][0], [place for _, place in found]


def fuse(state: State, *loops: LoopId) -> list[LoopId]:
    block, places = _of_one_block(state, loops, "fuse")
    first, stop = places[0], places[0] + len(places)
    old = block.loops[first:stop]
    if len(old) == 1 and old[0].kind != "serial":
        return [old[0].id]
    if places != list(range(first, stop)) or any(each.kind != "serial" for each in old):
        order = ", ".join(each.name for each in block.loops)
        raise ScheduleError(
            f"cannot fuse loops of block {block.name!r}: they must be serial, "
            f"and next to each other in the order {order}"
        )
    new = state.new_loop(block, tuple([digit for each in old for digit in each.digits]))
    block.loops = (*block.loops[:first], new, *block.loops[stop:])
    state.move_attached(old, new.id)
    return [new.id]


def reorder(state: State, *loops: LoopId) -> None:
    block, places = _of_one_block(state, loops, "reorder")
    order = list(block.loops)
    for slot, place in zip(sorted(places), places):
        order[slot] = block.loops[place]
    block.loops = tuple(order)


def reduces(block: BlockState, loop: LoopState) -> bool:
    return any(digit.axis not in block.axes for digit in loop.digits)


def parallel(state: State, loop: LoopId) -> None:
    if state.target.kind != "llvm":
        raise ScheduleError('a GPU has no parallel loop. Use bind(loop, "blockIdx.x").')
    _share(*state.find(loop), "parallel")


def bind(state: State, loop: LoopId, thread_axis: Any) -> None:
    if state.target.kind != "cuda":
        raise ScheduleError(
            'a CPU has no blocks or threads to bind. Use parallel and vectorize, or target="cuda".'
        )
    if not isinstance(thread_axis, str) or thread_axis not in _THREAD_AXES:
        hint = suggest(thread_axis, _THREAD_AXES)
        raise ScheduleError(f"cannot bind a loop to {thread_axis!r:.60}. {hint}")
    kind = _THREAD_AXES[thread_axis]
    (_share if kind in BLOCKS else set_kind)(*state.find(loop), kind)


def _share(block: BlockState, place: int, kind: str) -> None:
    """Among workers that cannot combine their partial results."""
    if reduces(block, block.loops[place]):
        name = block.loops[place].name
        others = ", ".join(each.name for each in block.loops if not reduces(block, each))
        raise ScheduleError(
            f"cannot run loop {name} of block {block.name!r} in parallel: "
            f"it carries a {block.reducer}.\n"
            f"Use rfactor({name}) first{others and ', or choose one of '}{others}."
        )
    set_kind(block, place, kind)


def vectorize(state: State, loop: LoopId) -> None:
    block, place = state.find(loop)
    if others := [e.name for e in block.loops if e.kind == "vectorized" and e.id != loop]:
        raise ScheduleError(f"block {block.name!r} has its one vector loop already: {others[0]}")
    set_kind(block, place, "vectorized")


def unroll(state: State, loop: LoopId) -> None:
    set_kind(*state.find(loop), "unrolled")


def set_kind(block: BlockState, place: int, kind: str) -> None:
    loop = block.loops[place]
    changed = LoopState(loop.id, loop.digits, kind)
    block.loops = (*block.loops[:place], changed, *block.loops[place + 1 :])


def annotate(state: State, where: Any, key: Any, value: Any) -> None:
    holder, limits = _annotated(state, where), _LIMITS[state.target.kind]
    if not isinstance(key, str):
        raise ScheduleError(f"an annotation's key is text, not {key!r:.60}")
    if key in limits and (type(value) is not int or not 0 <= value <= limits[key]):
        raise ScheduleError(
            f"annotation {key!r} takes a whole number in 0..{limits[key]}, not {value!r:.60}"
        )
    if key in limits and where is ROOT_BLOCK:
        raise ScheduleError(f"annotation {key!r} is an option of one block, not of the root")
    if key in limits and key == "stages" and value > 1 and "cp.async" not in state.target.features:
        raise TargetError(
            f'"stages" needs cp.async, which {state.target} lacks. Use "double_buffer".'
        )
    holder.annotations = holder.annotations | {key: value}


def unannotate(state: State, where: Any, key: Any) -> None:
    holder = _annotated(state, where)
    holder.annotations = {each: v for each, v in holder.annotations.items() if each != key}


def _annotated(state: State, where: Any) -> State | BlockState:
    if where is ROOT_BLOCK:
        return state
    return state.find(where)[0] if isinstance(where, LoopId) else state.block(where)
