"""Turn a block's loops into levels: counters, the guards on them, and the micro-kernel."""

from __future__ import annotations

import math

from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.linear import Linear
from metaschedule.compiler.ir.nodes import Node, Var
from metaschedule.compiler.plan.kinds import BOUND, COPIED, MATRIX, SPREAD, UNROLLED
from metaschedule.compiler.plan.nest import UNBOUNDED, Level, Nest
from metaschedule.compiler.plan.state import Digit, LoopId
from metaschedule.compiler.target import Target
from metaschedule.core.errors import ScheduleError

MAX_UNROLLED = 2048
_MAX_STRIPES = 8

_Loop = list[tuple[Digit, str]]


def count_levels(nest: Nest, target: Target, hosts: set[LoopId | None]) -> set[int]:
    """Fill in a nest whose region is known, and give the depths of the loops `hosts`."""
    block = nest.block
    lanes = target.vector_bytes // nodes.widest(block.body)
    loops: list[_Loop] = [
        _vector_digits(nest, loop.digits, lanes)
        if loop.kind == "vectorized"
        else [(digit, loop.kind) for digit in loop.digits]
        for loop in block.loops
    ]
    if budget := block.annotations.get("unroll"):
        _unroll_steps(nest, loops, budget, hosts)
    by_axis: dict[Var, list[Digit]] = {axis: [] for axis in block.extents}
    for digits in loops:
        for digit, _ in digits:
            by_axis[digit.axis].append(digit)
    full = [digit for loop in block.loops if loop.kind in MATRIX for digit in loop.digits]
    for axis, own in by_axis.items():
        _count_axis(nest, axis, sorted(own), full)

    levels = nest.levels
    sunk: list[Level] = []
    for loop, digits in zip(block.loops, loops):
        for digit, kind in digits:
            if var := nest.counters.get(digit):
                axis, steps = digit.axis, var.count or 0
                static = steps < UNBOUNDED
                extent = Linear(steps) if static else nest.region[axis].ceildiv(digit.stride)
                level = Level(var, steps, extent, kind, axis not in block.axes, axis, digit.stride)
                (sunk if kind in SPREAD else levels).append(level)
        nest.depths[loop.id] = len(levels)
        if loop.id in hosts:
            nest.floor = len(levels)
            if any(level.kind != "vthread" for level in sunk):
                raise ScheduleError(
                    f"cannot compute a block inside the vector loop of {block.name!r}. "
                    "Choose a loop further out."
                )
    levels += sunk
    if block.reducer and not block.reducer.reorders:
        _check_order(nest)
    nest.predicates = [each.substitute(nest.values) for each in block.predicates]
    return {depth for loop, depth in nest.depths.items() if loop in hosts}


def _check_order(nest: Nest) -> None:
    axes = list(nest.block.extents)
    steps = [level for level in nest.levels if level.reduces]
    places = [(axes.index(level.axis), -level.stride) for level in steps]
    if places != sorted(places) or any(level.kind in SPREAD | BOUND for level in steps):
        raise ScheduleError(
            f"the {nest.block.reducer} of block {nest.block.name!r} depends on the order of its "
            "values. Keep its reduction loops in their order, and vectorize another loop."
        )


def _steps(nest: Nest, digit: Digit) -> int:
    region = nest.region[digit.axis]
    span = min(UNBOUNDED if region.terms else region.offset, digit.span or UNBOUNDED)
    return span if span == UNBOUNDED else -(-span // digit.stride)


def _vector_digits(nest: Nest, digits: tuple[Digit, ...], lanes: int) -> _Loop:
    """The last digit that moves goes into the lanes, a register's worth at a time."""
    loop = [(digit, "serial") for digit in digits]
    for place in reversed(range(len(digits))):
        steps = _steps(nest, digits[place])
        if steps > lanes:
            outer, inner = digits[place].cut(lanes)
            kind = "striped" if steps <= _MAX_STRIPES * lanes else "serial"
            loop[place : place + 1] = (outer, kind), (inner, "vectorized")
            break
        if steps > 1:
            loop[place] = digits[place], "vectorized"
            break
    return loop


def _unroll_steps(nest: Nest, loops: list[_Loop], budget: int, hosts: set[LoopId | None]) -> None:
    """Unroll up to `budget` of the innermost reduction steps."""
    for state, loop in zip(reversed(nest.block.loops), reversed(loops)):
        for place in reversed(range(len(loop))):
            digit, kind = loop[place]
            steps = _steps(nest, digit)
            if state.id in hosts or budget < 2:
                return
            if kind in UNROLLED or kind in BOUND or steps <= 1:
                continue
            if digit.axis in nest.block.axes:
                return
            if steps <= budget:
                loop[place] = digit, "unrolled"
                budget //= steps
                continue
            even = [size for size in range(budget // 2 + 1, budget + 1) if steps % size == 0]
            outer, inner = digit.cut(max(even, default=budget))
            loop[place : place + 1] = (outer, "serial"), (inner, "unrolled")
            return


def _count_axis(nest: Nest, axis: Var, digits: list[Digit], full: list[Digit]) -> None:
    """Make a counter of each digit that takes more than one step, and guard the overhang.

    A short axis does not shorten the digits in `full`.
    """
    region = nest.region[axis]
    limit = UNBOUNDED if region.terms else region.offset
    spans = [limit := min(limit, digit.span or limit) for digit in digits]
    terms: dict[Node, int] = {}
    guards, reach = [], 1
    for digit, span in zip(reversed(digits), reversed(spans)):
        count = UNBOUNDED if span == UNBOUNDED else -(-span // digit.stride)
        if full and digit in full and digit.span:
            count = -(-digit.span // digit.stride)
        if count > 1:
            counter = nest.counters[digit] = Var(digit.name, count=count)
            terms = {counter: digit.stride, **terms}
            reach += (count - 1) * digit.stride
        if reach > span or span == UNBOUNDED:
            guards.append((region if span == UNBOUNDED else Linear(span)) - Linear(1, terms))
            reach = span
    value = Linear(0, terms)
    if axis in nest.origin:
        guards += [each - value for each in nest.guards.get(axis, ())]
        low, high = nest.origin[axis].interval()
        value, whole = nest.origin[axis] + value, nest.block.extents[axis]
        borders = [value, whole - 1] if low < 0 else []
        if whole.terms or high + limit_of(region) > whole.offset:
            borders.append(whole - 1 - value)
        nest.borders += [each for each in borders if each not in guards]
        guards += borders
    nest.values[axis], nest.guards[axis] = value, guards


def limit_of(extent: Linear) -> int:
    return UNBOUNDED if extent.terms else extent.offset


def settle_kinds(nest: Nest, target: Target, stops: set[int]) -> None:
    """Keep one run of parallel levels, which none of `stops` cuts, and find the micro-kernel."""
    levels, threads = nest.levels, target.num_cores
    if not nest.block.packs:
        threads = min(nest.block.annotations.get("threads") or threads, threads)
    wanted = [depth for depth, level in enumerate(levels) if level.kind == "parallel"]
    running = bool(wanted) and threads > 1 and not nest.in_parallel
    nest.threads = threads if running else 1
    for number, depth in enumerate(wanted):
        running = running and (number == 0 or (depth == wanted[0] + number and depth not in stops))
        if not running:
            levels[depth] = levels[depth]._replace(kind="serial")
    depth = nest.tile = tile_start(nest)
    while depth > nest.floor and levels[depth - 1].reduces:
        depth -= 1
    # Guards give the micro-kernel many versions, and each would repeat the blocks that it hosts.
    if 0 < depth == nest.floor and not nest.predicates and not any(nest.guards.values()):
        while depth and levels[depth - 1].reduces and levels[depth - 1].kind == "serial":
            depth -= 1
    nest.kernel = depth


def tile_start(nest: Nest) -> int:
    """Where the innermost levels begin that are unrolled or vectorised. Refuses too many copies."""
    copies = [e.steps for e in nest.outer + nest.levels if e.kind in COPIED]
    if math.prod(copies) > MAX_UNROLLED:
        symbolic = UNBOUNDED in copies
        why = "its extent is symbolic" if symbolic else f"the limit is {MAX_UNROLLED} copies"
        raise ScheduleError(f"cannot unroll a loop of {nest.block.name!r}: {why}. Split it first.")
    depth = len(nest.levels)
    while depth > nest.floor and nest.levels[depth - 1].kind in UNROLLED:
        depth -= 1
    return depth
