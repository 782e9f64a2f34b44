"""Count what each nest does at given sizes: the raw material of cost models."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from metaschedule.compiler.intrinsics.base import intrinsic_of
from metaschedule.compiler.intrinsics.grouped import grouped
from metaschedule.compiler.intrinsics.packed_operands import assembling, runs
from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.dtypes import UNSIGNED
from metaschedule.compiler.ir.nodes import ITEM_BYTES, Load, Node, Var
from metaschedule.compiler.ir.reducers import SUM
from metaschedule.compiler.plan.kinds import PREPARED, SPREAD
from metaschedule.compiler.plan.nest import Level, Nest, Storage
from metaschedule.compiler.plan.state import BlockState
from metaschedule.compiler.plan.strides import counter_strides
from metaschedule.compiler.target import Target

_LINE = 64
_PAGE = 4096  # addresses this far apart compete for the same sets of a cache
_USABLE = 0.8
_KEPT = 16  # profiles of one nest
_SPILL_OVER = 48  # bytes that come along with each run: the rest of a line, or the next one


class Access(NamedTuple):
    """One read or write of a `buffer` in a `scope`.

    Attributes:
        strides: The elements that a step of each of the profile's counters moves it by, if any.
        lane_stride: Elements between lanes: 0 for a broadcast, and 1 for a plain vector.
        step_stride: Bytes between reduction steps.
        per_step: Its instructions in one step of the register tile.
        rivals: How many of those meet in one set of the L1 cache.
        footprints: At index n, the bytes touched inside the n outermost loops.
        conditional: Whether it happens only under a condition.
        item: The bytes of an element.
    """

    buffer: str
    scope: str
    strides: dict[Node, int]
    lane_stride: int
    step_stride: int
    per_step: float
    rivals: float
    footprints: list[float]
    conditional: bool
    item: int


@dataclass(slots=True)
class Profile:
    """What one block does at given sizes. Counts are averages, so short edge tiles lower them.

    Attributes:
        block: Its name.
        prepared: Whether it is computed once, from constants.
        packed: Whether it is a packed copy.
        reduces: Whether it is a reduction.
        elements: Evaluations of its body.
        counters: A key for each of its loops and those around it, outermost first.
        trips: The count of each of those loops.
        shared: The depth at which the parallel loops end.
        kernel: The depth at which the micro-kernel starts.
        calls: Entries into the micro-kernel.
        passes: Those that it takes for one result.
        steps: Reduction steps in a call.
        iterations: The turns that take those steps, after unrolling.
        loops: The loops that a call starts.
        points: Vectors that a step updates.
        full_points: The same in a full tile.
        lanes: The elements of a vector.
        lane_use: The share of a register that they use.
        reduces_lanes: Whether the lanes run along the reduction.
        operations: Instructions for a point in each step.
        arithmetic: Those for the whole tile, where points may share some, as to unpack a weight.
        finish_operations: Instructions for a point after the last step.
        registers: Registers needed.
        spills: Those beyond the target's.
        border: The share of calls that must test a padding's conditions.
        accesses: Each read, and then the write.
        traffic: The bytes that enter the L1, L2 and L3 caches.
        resident: The footprint that fits in each of those.
        threads: Threads used.
        tasks: Parallel iterations.
        launches: Starts of the parallel loop.
        balance: How evenly the threads share the work, where 1 is even.
        prefetch: The annotation of that name.
        cycles: The analytic model's time, from its `compute_cycles` and `memory_cycles`.
    """

    block: str
    prepared: bool
    packed: bool
    reduces: bool
    elements: float
    calls: float
    steps: float
    iterations: float
    loops: float
    points: float
    full_points: int
    lanes: int
    lane_use: float
    reduces_lanes: bool
    operations: int
    arithmetic: float
    finish_operations: int
    passes: float
    registers: int
    spills: int
    border: float
    accesses: list[Access]
    traffic: tuple[float, ...]
    resident: tuple[float, ...]
    threads: int
    tasks: float
    launches: float
    balance: float
    prefetch: int
    counters: list[Var]
    trips: list[float]
    shared: int
    kernel: int
    compute_cycles: float = 0.0
    memory_cycles: float = 0.0
    cycles: float = 0.0


def profile_nests(
    roots: list[Nest],
    storages: dict[str, Storage],
    target: Target,
    sizes: Mapping[str, int],
    add_cycles: Callable[[Profile], None],
) -> list[Profile]:
    """A nest that schedules share keeps its profiles, with the cycles that were added."""
    nests = [nest for root in roots for nest in root.tree()]
    shapes = {
        name: tuple([max(each.evaluate(sizes), 1) for each in storage.shape])
        for name, storage in storages.items()
    }
    layouts = {n: (shapes[n], e.scope, e.origin, e.counters) for n, e in storages.items()}
    setting = (*sizes.items(), target.registers, target.l1_bytes, target.l2_bytes, target.l3_bytes)
    by_name = {nest.block.name: nest for nest in nests}
    counts: dict[Var, float] = {}
    for nest in nests:
        count_trips(nest, sizes, counts)
    profiles = []
    for nest in nests:
        outward, known = nest.outward(by_name), nest.notes.profiles
        touched = (*nest.block.sources, nest.block.buffer.name, outward[-1].block.buffer.name)
        causes = (setting, *[layouts[name] for name in touched])
        if (profile := known.get(causes)) is None:
            profile = _profile(outward, storages, shapes, counts, target, sizes)
            add_cycles(profile)
            if len(known) >= _KEPT:
                known.clear()
            known[causes] = profile
        profiles.append(profile)
    return profiles


def count_trips(nest: Nest, sizes: Mapping[str, int], counts: dict[Var, float]) -> None:
    """How often each loop runs on average. A packed copy shares its consumer's counters."""
    if nest.block.packs:
        for level in nest.levels:
            counts.setdefault(level.var, max(level.extent.evaluate(sizes), 1))
        return
    tiles: dict[Var, tuple[int, int]] = {}
    for level in sorted(nest.levels, key=lambda each: -each.stride):
        axis = level.axis
        if axis not in tiles:
            whole = nest.block.extents[axis].evaluate(sizes)
            tiles[axis] = max(min(nest.region[axis].evaluate(sizes), whole), 1), 1
        extent, outer = tiles[axis]
        total = -(-extent // level.stride)
        counts[level.var], tiles[axis] = total / outer, (extent, total)


def _profile(
    outward: list[Nest],
    storages: dict[str, Storage],
    shapes: dict[str, tuple[int, ...]],
    counts: dict[Var, float],
    target: Target,
    sizes: Mapping[str, int],
) -> Profile:
    nest, root = outward[0], outward[-1]
    block, levels, vector = nest.block, nest.outer + nest.levels, nest.vector
    trips = [counts[level.var] for level in levels]
    kernel = len(nest.outer) + nest.kernel
    calls = math.prod(trips[:kernel])
    steps, iterations, loops, points, full_points = 1.0, 1.0, 0.0, 1.0, 1
    tile, stepper = [], levels[kernel - 1].var if kernel else None
    for level, count in zip(levels[kernel:], trips[kernel:]):
        if level is vector:
            break
        if level.reduces and level.kind not in SPREAD:
            steps *= count
            stepper = level.var
            if level.kind == "serial":
                loops, iterations = loops + iterations, iterations * count
        else:
            tile.append(level)
            points, full_points = points * count, full_points * level.steps

    guarded = _guarded(block.body)
    accesses, pressure = [], [0.0] * (len(levels) + 1)
    together, term = runs(block.body), grouped(block.body)
    touched = [
        (each.buffer.name, each.args, each in guarded, run)
        for each in nodes.loads(block.body)
        if (run := together.get(each, 1))
    ]
    for name, indices, conditional, run in (*touched, (block.buffer.name, block.axes, False, 1)):
        storage = storages[name]
        shape, item = shapes[name], ITEM_BYTES[storage.dtype]
        strides = counter_strides(nest.index(indices, storage), shape)
        jumps = [strides.get(level.var, 0) * item for level in levels]
        # Accumulators stay in registers, so the result takes no room inside the micro-kernel.
        crowded = kernel if name == block.buffer.name and block.reducer else len(levels)
        footprints = _footprints(jumps, trips, item, math.prod(shape), pressure, crowded)
        moving = rivals = 1.0
        for level in tile:
            if level.var in strides:
                count = counts[level.var]
                moving *= count
                rivals *= max(count * math.gcd(strides[level.var] * item, _PAGE) / _PAGE, 1)
        lane_stride = -(-strides.get(vector.var, 0) // run) if vector else 0
        step_stride = strides.get(stepper, 0) * item if stepper else 0
        if term and not step_stride and name != block.buffer.name:  # read once for a group
            moving /= counts[stepper] if stepper else 1
        movement = strides, lane_stride, step_stride, moving, rivals
        accesses.append(Access(name, storage.scope.label, *movement, footprints, conditional, item))

    # All but the most varied operand wait in registers while that one streams past.
    operands = sorted(math.ceil(each.per_step) for each in accesses[:-1])
    registers = full_points + sum(operands[:-1]) + 1 if block.reducer else 1
    unrolled = [e for e in levels[kernel:] if e.reduces and e.kind == "unrolled"]
    # A value that a later step reads again, as in a sliding window, waits in a register too.
    registers += sum([int(e.per_step) // 2 for e in accesses[:-1] if _slides(e, unrolled, tile)])
    threads, tasks, launches, balance = _sharing(outward, levels, trips, sizes)
    # A thread gets the same part in every call, and its own caches need to hold only that.
    first = next((level.var for level in levels if level.kind == "parallel"), None)
    others = sum([e.footprints[0] for e in accesses if first in e.strides]) * (1 - 1 / threads)
    caches = (target.l1_bytes, others), (target.l2_bytes, others), (target.l3_bytes / 2, 0)
    traffic, resident = zip(*[_traffic(accesses, trips, pressure, *each) for each in caches])
    finish = nodes.work(block.finish) + len(nodes.loads(block.finish)) if block.finish else 0
    combining = reducer_operations(block)
    if intrinsic := intrinsic_of(block.body):
        pieces = -(-vector.steps // intrinsic._lanes) if vector else 1
        combining = intrinsic._instructions * pieces - 1
    operations = nodes.work(block.body) + combining + assembling(block.body)
    if term:
        # No loop is left to sum a group in integers if the lanes run along it.
        operations = term.operations * (4 if vector and vector.reduces else 1)
        stepping = [math.ceil(each.per_step) for each in accesses[:-1] if each.step_stride]
        registers = full_points + 2 * min(stepping, default=1) + 3
    arithmetic = points * operations
    for axes, work in _partial_work(block.body).items() if block.reducer else ():
        distinct = math.prod([counts[level.var] for level in tile if level.axis in axes])
        arithmetic += work * (distinct - (0 if term else points))
    return Profile(
        block=block.name,
        prepared=storages[root.block.buffer.name].scope is PREPARED,
        packed=block.packs is not None,
        reduces=block.reducer is not None,
        elements=math.prod(trips),
        calls=calls,
        steps=steps,
        iterations=iterations,
        loops=loops,
        points=points,
        full_points=full_points,
        lanes=vector.steps if vector else 1,
        lane_use=(trips[-1] if vector else 1) * nodes.widest(block.body) / target.vector_bytes,
        reduces_lanes=bool(vector and vector.reduces),
        operations=operations,
        arithmetic=arithmetic,
        finish_operations=finish,
        passes=math.prod([counts[e.var] for e in nest.levels[: nest.kernel] if e.reduces]),
        registers=registers,
        spills=max(registers - target.registers, 0),
        border=_border(nest, counts, sizes) if guarded else 0.0,
        accesses=accesses,
        traffic=traffic,
        resident=resident,
        threads=threads,
        tasks=tasks,
        launches=launches,
        balance=balance,
        prefetch=block.annotations.get("prefetch", 0),
        counters=[level.var for level in levels],
        trips=trips,
        shared=max([n for n, level in enumerate(levels, 1) if level.kind == "parallel"], default=0),
        kernel=kernel,
    )


def reducer_operations(block: BlockState) -> int:
    """The instructions that take a term into an accumulator. A sum fuses with a product."""
    fused = block.reducer is SUM and nodes.is_op(block.body, "mul")
    return block.reducer.operations - fused if block.reducer else 0


@nodes.cached
def _partial_work(body: Node) -> dict[frozenset[Var], int]:
    """The work of unpacking integers, by the axes that it varies along."""
    term = grouped(body)
    waiting, found = [dot.args[0] for dot in term.dots] if term else [body], Counter[Any]()
    for part in waiting:  # which grows
        if len(reads := nodes.loads(part)) == 1 and reads[0].dtype in UNSIGNED:
            found[frozenset(nodes.variables(part))] += nodes.work(part)
        elif not isinstance(part, Load) and not intrinsic_of(part):
            waiting += [each for each in part.args if each not in waiting]
    return found


def _slides(access: Access, steps: list[Level], tile: list[Level]) -> bool:
    """Whether different steps read one element for different points of the tile."""
    for step, point in itertools.product(steps, tile):
        along, across = access.strides.get(step.var), access.strides.get(point.var)
        if along and across:
            meeting = math.lcm(along, across)
            if meeting < along * step.steps and meeting < across * point.steps:
                return True
    return False


@nodes.cached
def _guarded(body: Node) -> dict[Node, nodes.Conditions]:
    """The loads that are read only under conditions."""
    return {each: path for each, path in nodes.guarded_loads(body) if path}


def _footprints(
    jumps: list[int], trips: list[float], item: int, size: int, pressure: list[float], crowded: int
) -> list[float]:
    """The bytes that an access touches inside each loop, a step of which moves it by `jumps`.

    Its buffer has `size` elements of `item` bytes. The room that it takes in a cache is added to
    `pressure`, down to the depth `crowded`.
    """
    # What is touched is `rows` runs of `run` bytes, the closest of them `gap` apart.
    whole, run, rows, gap, reach = max(size * item, _LINE), float(item), 1.0, 0, 0.0
    touched = room = float(_LINE)
    footprints = [touched] * (len(jumps) + 1)
    for depth in reversed(range(len(jumps))):
        if stride := jumps[depth]:
            count = trips[depth]
            if stride <= run or (rows == 1 and stride <= _LINE):
                run += stride * (count - 1)
            elif gap and stride % gap == 0 and stride < reach:
                rows += stride / gap * (count - 1)  # a window slides over the same rows
                reach += stride * (count - 1)
            else:
                rows *= count
                if not gap or stride < gap:
                    gap, reach = stride, stride * count
            if gap and run >= gap:
                run, rows, gap = max(run, reach), rows * gap / reach, 0
            width = run if run > _LINE else _LINE
            touched = min(rows * (width + _SPILL_OVER) if gap else rows * width, whole)
            room = min(rows * max(width, math.gcd(gap, _PAGE)), whole) if gap else touched
        footprints[depth] = touched
        pressure[depth] += room if depth <= crowded else 0
    return footprints


def _traffic(
    accesses: list[Access], trips: list[float], pressure: list[float], size: float, spared: float
) -> tuple[float, float]:
    """The bytes that enter a cache of this size, and the footprint that stays in it."""
    room = size * _USABLE
    if pressure[0] - spared <= room:
        return 0.0, max(pressure[0] - spared, 0)
    depth = 1
    while pressure[depth] > room:
        depth += 1
    # What one turn of the loop outside touches is still there for the next turn.
    turns = math.prod(trips[: depth - 1])
    return turns * sum([each.footprints[depth - 1] for each in accesses]), pressure[depth]


def _sharing(
    outward: list[Nest], levels: list[Level], trips: list[float], sizes: Mapping[str, int]
) -> tuple[int, float, float, float]:
    """The threads, tasks and launches of the parallel loop, and how evenly it shares its work."""
    shared = [depth for depth, level in enumerate(levels) if level.kind == "parallel"]
    if not shared:
        return 1, 1.0, 0.0, 1.0
    owner = next(each for each in outward if each.threads > 1)
    tasks = full = 1.0
    for depth in shared:
        level = levels[depth]
        tasks *= trips[depth]
        region = owner.region.get(level.axis)
        exact = trips[depth] if region is None else region.evaluate(sizes) / level.stride
        full *= min(max(exact, 1), trips[depth])
    share = full / owner.threads
    longest = min(math.ceil(tasks / owner.threads), share + 0.5) if tasks > owner.threads else 1
    launches = math.prod(trips[: shared[0]]) if owner is outward[0] else 0.0
    return owner.threads, tasks, launches, min(share / longest, 1.0)


def _border(nest: Nest, counts: dict[Var, float], sizes: Mapping[str, int]) -> float:
    """The share of micro-kernel calls that have to test their conditions: those at either end."""
    paths = _guarded(nest.block.body).values()
    tested = {var for path in paths for each in path for var in nodes.variables(each)}
    interior = 1.0
    for axis in nest.block.axes:
        if axis in tested:
            inner = [counts[e.var] for e in nest.levels[nest.kernel :] if e.axis is axis]
            whole = max(nest.block.extents[axis].evaluate(sizes), 1)
            interior *= max(1 - 2 * math.prod(inner) / whole, 0) if whole > 1 else 1
    return 1 - interior
