"""The loops and the layout of a packed copy, which follow from those of its consumer."""

from __future__ import annotations

import math

from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.linear import ZERO, Linear, atom, linear
from metaschedule.compiler.ir.nodes import INDEX, Node, Var
from metaschedule.compiler.plan.kinds import SPREAD
from metaschedule.compiler.plan.levels import limit_of, settle_kinds
from metaschedule.compiler.plan.nest import TRANSPOSED, UNBOUNDED, Coarse, Level, Nest
from metaschedule.compiler.plan.strides import term_strides
from metaschedule.compiler.target import Target

_PARALLEL_ELEMENTS = 1 << 13
_PARALLEL_STEPS = 16


def follow_consumer(nest: Nest, consumer: Nest, target: Target) -> None:
    """Run through those of the consumer's loops that the elements depend on.

    What the consumer reads in vectors is laid out in the order of its loops. What it reads one
    element at a time keeps the order of the source, so that the copy is a plain one.
    """
    block = nest.block
    nest.values = {axis: consumer.values[axis] for axis in block.axes}
    used = {var for value in nest.values.values() for var in value.variables()}
    inner = (consumer.outer + consumer.levels)[len(nest.outer) :]
    _inherit_guards(nest, consumer, {level.var: ZERO for level in inner if level.var not in used})
    own = [level for level in inner if level.var in used]
    if not consumer.predicates:
        own = _without_repeats(nest, own, consumer)
    strides = _source_strides(nest)
    by_source = sorted(own, key=lambda level: -strides.get(level.var, math.inf))
    nest.layout = own if own and own[-1].kind == "vectorized" else by_source
    if not own:
        return

    last = nest.layout[-1]
    stripes = [e for e in own if e.kind == "striped" and last.kind == "vectorized"]
    contiguous = strides.get(last.var) == 1
    tile = [*stripes, last] if contiguous else [last]
    loops = [_as(level, "serial") for level in by_source if level not in tile]
    tile = [_as(level, "striped") for level in tile[:-1]] + [_as(last, "vectorized")]
    lanes = target.vector_bytes // nodes.widest(block.body)
    if last.steps > lanes:
        outer, tile[-1] = _strip(nest, last, lanes, "vectorized")
        loops.append(outer)
    elif loops and strides.get(loops[-1].var) == 1 and loops[-1].steps >= TRANSPOSED:
        if loops[-1].steps > TRANSPOSED:
            loops[-1:] = _strip(nest, loops[-1], TRANSPOSED, "unrolled")
        tile.insert(0, _as(loops.pop(), "unrolled"))

    shared = consumer.threads > 1 or consumer.in_parallel
    if shared and math.prod(level.steps for level in own) >= _PARALLEL_ELEMENTS:
        steps = 1
        for depth, level in enumerate(loops):
            if steps < _PARALLEL_STEPS:
                loops[depth], steps = _as(level, "parallel"), steps * level.steps
    nest.levels = loops + tile
    settle_kinds(nest, target, set())


def _without_repeats(nest: Nest, levels: list[Level], consumer: Nest) -> list[Level]:
    """Copy an element once where neighbouring steps share it, as they do `scales[j, k // 32]`."""
    indices, divisors = _indices(nest.block.body)
    kept = []
    for level in reversed(levels):
        # The first of some steps must exist if any does, so nothing may cut off an axis's start.
        shares = level.kind not in SPREAD and level.axis not in consumer.origin
        sizes = {each // math.gcd(each, level.stride) for each in divisors} - {1} if shares else ()
        for size in sorted({min(each, level.steps) for each in sizes}, reverse=True):
            steps = UNBOUNDED if level.steps == UNBOUNDED else -(-level.steps // size)
            coarse, rest = Coarse(level.var, size, steps), Var("<rest>", count=size)
            first = Linear(0, {coarse: size} if steps > 1 else {})
            anywhere = {level.var: first + atom(rest)}
            values = {axis: each.substitute(anywhere) for axis, each in nest.values.items()}
            if all(rest not in each.substitute(values).variables() for each in indices):
                _change(nest, {level.var: first})
                extent, stride = level.extent.ceildiv(size), level.stride * size
                level = level._replace(var=coarse, steps=steps, extent=extent, stride=stride)
                nest.values[coarse] = atom(coarse)
                break
        if level.steps > 1:
            kept.append(level)
    return kept[::-1]


@nodes.cached
def _indices(body: Node) -> tuple[list[Linear], set[int]]:
    """The integers that an expression computes from its axes, and what they divide by."""
    data = [e for e in nodes.walk(body) if e.dtype != INDEX or nodes.loads(e)]
    forms = [linear(a) for e in data for a in e.args if a.dtype == INDEX and not nodes.loads(a)]
    parts = [part for form in forms for term in form.terms for part in nodes.walk(term)]
    divisors = [linear(e.args[1]).static for e in parts if nodes.is_op(e, "floordiv")]
    return forms, {each for each in divisors if each and each > 1}


def _change(nest: Nest, change: dict[Var, Linear]) -> None:
    nest.values = {axis: each.substitute(change) for axis, each in nest.values.items()}
    nest.guards = {axis: [g.substitute(change) for g in own] for axis, own in nest.guards.items()}


def _as(level: Level, kind: str) -> Level:
    return Level(level.var, level.steps, level.extent, kind, False, level.axis, level.stride)


def _source_strides(nest: Nest) -> dict[Node, float]:
    """About how far a step of each counter moves in the tensor that is packed."""
    if not (loads := nodes.loads(nest.block.body)):  # a source that reads nothing was inlined
        return {}
    access = loads[-1 if nodes.is_op(nest.block.body, "select") else 0]
    strides: dict[Node, float] = {}
    indices = [linear(index).substitute(nest.values) for index in access.args]
    shape = [min(limit_of(dimension), 1 << 20) for dimension in access.buffer.shape]
    for term, coefficient, step in term_strides(indices, shape):
        strides[term] = strides.get(term, 0) + abs(coefficient) * step
    return strides


def _strip(nest: Nest, level: Level, lanes: int, kind: str) -> tuple[Level, Level]:
    """Replace a long level by a loop over short ones of this kind."""
    steps = UNBOUNDED if level.steps == UNBOUNDED else -(-level.steps // lanes)
    outer, inner = Var(f"{level.var.name}_0", count=steps), Var(f"{level.var.name}_1", count=lanes)
    value = Linear(0, {outer: lanes, inner: 1})
    _change(nest, {level.var: value})
    nest.values[level.var] = value
    nest.guards.setdefault(level.axis, []).append(level.extent - 1 - value)
    axis, stride = level.axis, level.stride
    return (
        Level(outer, steps, level.extent.ceildiv(lanes), "serial", False, axis, stride * lanes),
        Level(inner, lanes, Linear(lanes), kind, False, axis, stride),
    )


def _inherit_guards(nest: Nest, consumer: Nest, skipped: dict[Var, Linear]) -> None:
    block = nest.block
    shapes = [block.buffer.shape, *(each.buffer.shape for each in block.loads)]
    # An access may be inside its tensor only because the consumer's other axes are not empty.
    static = not any(size.terms for shape in shapes for size in shape)
    fixed = static and all(var in block.axes for var in nodes.variables(block.body))
    for axis, extent in consumer.block.extents.items():
        if axis in block.axes:
            own = consumer.guards[axis]
            nest.guards[axis] = [each.substitute(skipped) if skipped else each for each in own]
        elif extent.static == 0 or (extent.terms and not fixed):
            nest.guards[axis] = [extent - 1]
    for predicate, guard in zip(consumer.block.predicates, consumer.predicates):
        axes = [axis for axis in consumer.block.extents if axis in predicate.terms]
        if axes and all(axis in block.axes for axis in axes):
            nest.guards[axes[0]].append(guard)
