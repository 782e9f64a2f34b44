"""The primitives that add, move and remove blocks. `Schedule` documents them.

Whether blocks can be computed where they are put is judged in one place, by the plan.
"""

from __future__ import annotations

import functools
from typing import Any

from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.dtypes import HALVES
from metaschedule.compiler.ir.encode import unique_identifiers
from metaschedule.compiler.ir.linear import ZERO, Linear, atom
from metaschedule.compiler.ir.nodes import MAX_DEPTH, MAX_NODES, Load, Node, Var
from metaschedule.compiler.ir.program import Buffer
from metaschedule.compiler.plan.kinds import BLOCKS
from metaschedule.compiler.plan.state import (
    INLINE,
    ROOT,
    ROOT_BLOCK,
    BlockState,
    Digit,
    LoopId,
    State,
    total,
)
from metaschedule.core.errors import ScheduleError

_OUTERMOST = BLOCKS | {"parallel"}
_SCOPES = {"llvm": ("global", "local"), "cuda": ("global", "local", "shared", "shared.dyn")}
_WORTH_INLINING = 1000  # terms. Past that it saves little, and the code is slow to compile.
WIDENED = "float32"  # as `pack`: a copy of halves holds that type


def get_block(state: State, name: Any, position: Any) -> list[str]:
    """A trace finds a block by its position, so that it fits a workload under any names."""
    if position == -1:
        return [ROOT_BLOCK]
    if type(position) is not int or not 0 <= position < len(state.names):
        raise ScheduleError(f"the trace asks for a block {name!r} that this workload lacks")
    return [state.block(state.names[position]).name]


def get_loops(state: State, name: str) -> list[LoopId]:
    if name is ROOT_BLOCK:
        return []
    block = state.block(name)
    return [loop.id for _, loop in state.enclosing(block)] + [loop.id for loop in block.loops]


def get_producers(state: State, name: str) -> list[str]:
    return [each.name for each in state.producers(state.block(name))]


def get_consumers(state: State, name: str) -> list[str]:
    return [each.name for each in state.consumers(state.block(name))]


def get_child_blocks(state: State, where: Any) -> list[str]:
    def inside(host: BlockState, first: int) -> list[str]:
        ids = [loop.id for loop in host.loops[first:]]
        before = [name for loop in ids for name in at(loop, False)]
        return [*before, host.name, *(name for loop in ids[::-1] for name in at(loop, True))]

    def at(loop: LoopId | None, after: bool) -> list[str]:
        found = [e for e in state.blocks.values() if (e.attach, e.after) == (loop, after)]
        return [name for each in found for name in inside(each, 0)]

    if isinstance(where, LoopId):
        return inside(*state.find(where))
    if where is ROOT_BLOCK:
        return at(None, False)
    state.block(where)
    return []


def _scope_notes(state: State, scope: Any) -> dict[str, Any]:
    """A buffer's scope follows from where it is computed. Only shared memory is asked for."""
    known = _SCOPES[state.target.kind]
    if scope not in known:
        listed = " or ".join(map(repr, known))
        raise ScheduleError(f"unknown storage scope {scope!r:.60}. Choose {listed}.")
    return {"storage_scope": "shared"} if scope.startswith("shared") else {}


def _fresh_axes(state: State, names: list[str], taken: tuple[Var, ...] = ()) -> tuple[Var, ...]:
    used = [*state.workload._names["symbols"], *(axis.name for axis in taken)]
    return tuple(map(nodes.named, unique_identifiers(names, used)))


@functools.lru_cache(maxsize=4096)
def _replace_loads(node: Node, source: str, axes: tuple[Var, ...], value: Node) -> Node:
    """`node`, with `value` at the same indices for each element of the buffer `source`."""

    def change(part: Node) -> Node:
        if isinstance(part, Load) and part.buffer.name == source:
            return nodes.substitute(value, dict(zip(axes, part.args)))
        return part

    return nodes.rewrite(node, change)


def _redirect(block: BlockState, source: Buffer, axes: tuple[Var, ...], value: Node) -> None:
    block.body = _replace_loads(block.body, source.name, axes, value)
    if block.finish is not None:
        block.finish = _replace_loads(block.finish, source.name, axes, value)


def cache_read(
    state: State, name: str, index: Any, storage_scope: Any = "global", pack: Any = False
) -> list[str]:
    block = state.block(name)
    notes = _scope_notes(state, storage_scope)
    sources = block.inputs
    if type(index) is not int or not 0 <= index < len(sources):
        listed = ", ".join(f"{i} ({each.name})" for i, each in enumerate(sources)) or "nothing"
        raise ScheduleError(f"block {name!r} has no input {index!r:.60}. It reads {listed}.")
    source = sources[index]
    if pack:
        return [_pack(state, block, source, widens=pack == WIDENED)]
    axes = _fresh_axes(state, [f"a{i}" for i in range(len(source.shape))])
    copy = source._replace(name=state.fresh_name(f"{source.name}_cache"))
    extents, value = dict(zip(axes, copy.shape)), nodes.load(source, axes)
    state.add(BlockState(copy.name, copy, axes, extents, value, annotations=notes), block)
    _redirect(block, source, axes, nodes.load(copy, axes))
    return [copy.name]


def _pack(state: State, block: BlockState, source: Buffer, widens: bool) -> str:
    name = state.fresh_name(f"{source.name}_pack")
    found = _packing(block.body, source.name, name, tuple(block.extents.items()), widens)
    if found is None or block.packs:
        raise ScheduleError(
            f"cannot pack {source.name!r} for block {block.name!r}: "
            "the block must read it at one index, under one condition, in its main body"
        )
    packed, value, block.body = found
    axes: tuple[Var, ...] = packed.args  # type: ignore[assignment]
    extents = {axis: block.extents[axis] for axis in axes}
    state.add(BlockState(name, packed.buffer, axes, extents, value, packs=block.name), block)
    return name


@functools.lru_cache(maxsize=4096)
def _packing(
    body: Node, source: str, name: str, extents: tuple[tuple[Var, Linear], ...], widens: bool
) -> tuple[Load, Node, Node] | None:
    """The packed element, its value, and the body that reads it."""
    uses = {use for use in nodes.guarded_loads(body) if use[0].buffer.name == source}
    if len(uses) != 1:
        return None
    ((access, conditions),) = uses
    value: Node = nodes.cast(access, "float32") if widens and access.dtype in HALVES else access
    held = value
    for condition in reversed(conditions):
        value = nodes.or_zero(condition, value)
    used = {axis: extent for axis, extent in extents if axis in nodes.variables(value)}
    packed = nodes.load(Buffer(name, tuple(used.values()), held.dtype), tuple(used))
    read = {access: nodes.cast(packed, access.dtype), held: packed}
    return packed, value, nodes.substitute(body, read)


def cache_write(
    state: State, name: str, index: Any = 0, storage_scope: Any = "global"
) -> list[str]:
    block = state.block(name)
    block.annotations = block.annotations | _scope_notes(state, storage_scope)
    if index != 0 or block.packs:
        raise ScheduleError(f"block {name!r} has no output {index!r:.60} to cache")
    result = block.buffer
    block.buffer = result._replace(name=state.fresh_name(f"{result.name}_local"))
    extents, value = dict(zip(block.axes, result.shape)), nodes.load(block.buffer, block.axes)
    copy = BlockState(block.buffer.name, result, block.axes, extents, value)
    copy.attach = None if block.after else block.attach
    state.add(copy, block, after=True)
    return [copy.name]


def reorder_storage(state: State, name: str, order: Any) -> None:
    block = state.block(name)
    what, old = f"cannot reorder the storage of block {name!r}", block.buffer
    if block.packs or old.name in state.outputs:
        raise ScheduleError(f"{what}: it is {'packed' if block.packs else 'an output'}")
    whole = isinstance(order, tuple) and all(type(each) is int for each in order)
    if not whole or sorted(order) != list(range(len(block.axes))):
        raise ScheduleError(f"{what}: list each of its {len(block.axes)} dimensions once, from 0")
    block.buffer = old._replace(shape=tuple([old.shape[place] for place in order]))
    axes, block.axes = block.axes, tuple([block.axes[place] for place in order])
    for consumer in state.consumers(block):
        _redirect(consumer, old, axes, nodes.load(block.buffer, block.axes))


def compute_at(state: State, name: str, loop: LoopId) -> None:
    if isinstance(loop, LoopId) and loop == INLINE:
        compute_inline(state, name)
    else:
        _attach(state, state.block(name), loop, after=False)


def reverse_compute_at(state: State, name: str, loop: LoopId) -> None:
    _attach(state, state.block(name), loop, after=True)


def _attach(state: State, block: BlockState, loop: LoopId, after: bool) -> None:
    if isinstance(loop, LoopId) and loop == ROOT:
        block.attach, block.after = None, False
        return
    state.find(loop)
    block.attach, block.after = loop, after
    state.enclosing(block)
    loops = [e._replace(kind="serial") if e.kind in _OUTERMOST else e for e in block.loops]
    block.loops = tuple(loops)


def why_not_inline(state: State, block: BlockState, most: int = _WORTH_INLINING) -> str | None:
    """`most` is the number of terms that inlining may bring a consumer to."""
    if block.reducer:
        return f"it carries a {block.reducer}"
    if block.buffer.name in state.outputs:
        return "it writes an output"
    for consumer in state.consumers(block):
        for part in consumer.parts:
            inlined = _replace_loads(part, block.buffer.name, block.axes, block.body)
            if inlined.size > max(most, part.size) or inlined.depth > max(MAX_DEPTH, part.depth):
                return "the expression would grow too large"
    return None


def compute_inline(state: State, name: str) -> None:
    block = state.block(name)
    if reason := why_not_inline(state, block, MAX_NODES):
        raise ScheduleError(
            f"cannot inline block {name!r}: {reason}. Use compute_at or reverse_compute_inline."
        )
    for consumer in state.consumers(block):
        _redirect(consumer, block.buffer, block.axes, block.body)
    _remove(state, block)


def _remove(state: State, block: BlockState) -> None:
    del state.blocks[block.name]
    state.move_attached(block.loops, None)


def reverse_compute_inline(state: State, name: str) -> None:
    block = state.block(name)
    what = f"cannot inline block {name!r} into its producer"
    if block.reducer or block.packs:
        raise ScheduleError(f"{what}: it is not elementwise")
    # Only the latest producer can take it: the others are finished by the time that one runs.
    producer = next(reversed(state.producers(block)), None)
    if producer is None or producer.packs:
        raise ScheduleError(f"{what}: it has none")
    if producer.buffer.name in state.outputs or state.consumers(producer) != [block]:
        raise ScheduleError(f"{what} {producer.name!r}: that result is needed elsewhere too")
    access, *others = block.reads(producer.buffer)
    renamed = dict(zip(access.args, producer.axes))
    read = {index: producer.extents[axis] for index, axis in renamed.items()}
    if others or len(access.args) != len(block.axes) or read != block.extents:
        raise ScheduleError(
            f"{what} {producer.name!r}: it must read each element once, by its own axes, "
            f"not as {nodes.show(access)}. Use reverse_compute_at or compute_at."
        )
    value = (producer.finish or total(producer.body.dtype)) if producer.reducer else producer.body
    joined = nodes.substitute(block.body, {**renamed, access: value})
    if not nodes.fits(joined):
        raise ScheduleError(f"{what}: the expression would grow too large")
    if producer.reducer:
        producer.finish = joined
    else:
        producer.body = joined
    producer.buffer, producer.axes = block.buffer, tuple([renamed[axis] for axis in block.axes])
    _remove(state, block)


def rfactor(state: State, loop: LoopId, factor_axis: Any = 0) -> list[str]:
    block, place = state.find(loop)
    chosen = block.loops[place]
    if any(digit.axis in block.axes for digit in chosen.digits):
        raise ScheduleError(
            f"cannot rfactor loop {chosen.name} of block {block.name!r}: it is no reduction"
        )
    if block.reducer and not block.reducer.reorders:
        raise ScheduleError(
            f"cannot rfactor block {block.name!r}: its {block.reducer} depends on the order"
        )
    if block.reducer and not block.reducer.resumes:
        raise ScheduleError(f"cannot rfactor block {block.name!r}: its accumulators are tuples")
    rank = len(block.axes)
    if type(factor_axis) is not int or not -rank - 1 <= factor_axis <= rank:
        raise ScheduleError(
            f"factor_axis must be within {-rank - 1}..{rank}, not {factor_axis!r:.60}"
        )

    # Each digit of the factored axes becomes an axis; their bounds become predicates.
    factored = {digit.axis for digit in chosen.digits}
    digits = [d for each in block.loops for d in each.digits if d.axis in factored]
    axis_of = dict(zip(digits, _fresh_axes(state, [d.name for d in digits], tuple(block.extents))))
    extents = {axis: size for axis, size in block.extents.items() if axis not in factored}
    values: dict[Var, Linear] = {}
    predicates = []
    for digit in sorted(digits, key=lambda each: each.path, reverse=True):
        span = block.extents[digit.axis] if digit.span is None else Linear(digit.span)
        extents[axis_of[digit]] = span.ceildiv(digit.stride)
        values[digit.axis] = values.get(digit.axis, ZERO) + atom(axis_of[digit]) * digit.stride
        if (span % digit.stride).static != 0:
            predicates.append(span - 1 - values[digit.axis])

    kept = tuple([axis_of[digit] for digit in chosen.digits])
    at = factor_axis % (rank + 1)
    axes = (*block.axes[:at], *kept, *block.axes[at:])
    shape = tuple([extents[axis] for axis in axes])
    partial = block.copy()
    partial.name, partial.axes, partial.finish = state.fresh_name(f"{block.name}_rf"), axes, None
    partial.buffer = Buffer(partial.name, shape, block.body.dtype)
    partial.extents = dict(zip(axes, shape)) | extents
    partial.body = nodes.substitute(block.body, {axis: e.node() for axis, e in values.items()})
    partial.predicates = (*(each.substitute(values) for each in block.predicates), *predicates)
    partial.map_digits(lambda d: Digit(axis_of[d]) if d in axis_of else d)
    partial.attach, partial.after = None if block.after else block.attach, False
    state.owners.update(dict.fromkeys([each.id for each in block.loops], partial.name))
    state.add(partial, block)
    block.extents = {axis: extents[axis] for axis in (*block.axes, *kept)}
    block.body, block.predicates, block.annotations = nodes.load(partial.buffer, axes), (), {}
    block.loops = state.plain_loops(block)
    return [partial.name]
