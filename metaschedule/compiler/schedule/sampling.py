"""The sampling instructions. Each states its domain, so any strategy can walk any space."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.nodes import Load, Var
from metaschedule.compiler.plan.kinds import UNROLLED
from metaschedule.compiler.plan.state import INLINE, ROOT, BlockState, LoopId, LoopState, State
from metaschedule.compiler.schedule import loops, views
from metaschedule.compiler.schedule.blocks import why_not_inline
from metaschedule.core.errors import ScheduleError

MAX_OPTIONS = 20_000
_MAX_LEVELS = 8
_SYMBOLIC_STEPS = 4  # a guess
_Tile = tuple[int, ...]
_Axes = frozenset[tuple[str, Var]]  # each with the name of its block


class Sample(NamedTuple):
    """The `options` to draw from, and the `outputs` for a decision, which need not be an option.

    A trace stores the option itself, or its index if `indexed`.
    """

    options: tuple[Any, ...]
    prior: tuple[float, ...]
    outputs: Callable[[Any], Sequence[Any]]
    indexed: bool = False


def _normalized(weights: Sequence[float]) -> tuple[float, ...]:
    scale = 1 / sum(weights)
    return tuple([weight * scale for weight in weights])


def _is_weight(value: Any) -> bool:
    return isinstance(value, int | float) and 0 <= value < 1e100


def _check_levels(n: Any, largest: Any) -> None:
    if type(n) is not int or not 1 <= n <= _MAX_LEVELS:
        raise ScheduleError(f"a tile has 1 to {_MAX_LEVELS} levels, not {n!r:.60}")
    if largest is not None and (type(largest) is not int or largest < 1):
        raise ScheduleError(f"max_innermost_factor must be positive, not {largest!r:.60}")


def _check_tile(decision: Any, length: int) -> None:
    is_tuple = isinstance(decision, tuple) and len(decision) == length
    if not is_tuple or not all(type(size) is int and size > 0 for size in decision):
        raise ScheduleError(
            f"the decision must be {length} positive whole numbers, not {decision!r:.60}"
        )


def tile_sizes(extent: int) -> set[int]:
    """Sizes that share the extent evenly, at about every power of two and between."""
    parts = [p << shift for shift in range(extent.bit_length() + 1) for p in (1, 3)]
    return {-(-extent // part) for part in parts} | {1 << i for i in range(extent.bit_length())}


@functools.lru_cache(maxsize=4096)
def _tilings(extent: int, levels: int, largest: int | None, perfect: bool) -> tuple[_Tile, ...]:
    """The sizes of `levels` inner loops, outermost first."""
    if levels == 0:
        return ((),)
    if perfect:
        small = [size for size in range(1, math.isqrt(extent) + 1) if extent % size == 0]
        sizes = {*small, *(extent // size for size in small)}
    else:
        sizes = tile_sizes(extent)
    found: list[_Tile] = []
    for size in sorted(sizes):
        if size <= (largest or extent):
            outers = _tilings(-(-extent // size), levels - 1, None, perfect)
            found += [(*outer, size) for outer in outers]
        if len(found) > MAX_OPTIONS:
            raise ScheduleError(f"over {MAX_OPTIONS} ways to tile {extent}. Use fewer levels.")
    return tuple(found)


def sample_perfect_tile(
    state: State, loop: LoopId, n: Any, max_innermost_factor: Any = None
) -> Sample:
    _check_levels(n, max_innermost_factor)
    extent = loops.extent(state, loop).static
    if extent is None:
        raise ScheduleError("no fixed tile divides a symbolic extent. Use sample_tile.")
    whole = max(extent, 1)
    inner = _tilings(whole, n - 1, max_innermost_factor, True)
    options = tuple([(whole // math.prod(tile), *tile) for tile in inner])

    def outputs(decision: Any) -> Sequence[int]:
        _check_tile(decision, n)
        if math.prod(decision) != whole:
            raise ScheduleError(f"the tile {decision} does not multiply to the extent {whole}")
        return decision  # type: ignore[no-any-return]

    return Sample(options, (1 / len(options),) * len(options), outputs)


def sample_tile(state: State, loop: LoopId, n: Any, max_innermost_factor: Any = None) -> Sample:
    _check_levels(n, max_innermost_factor)
    extent = loops.extent(state, loop).evaluate(views.largest_sizes(state))
    return _tile_sample(max(extent, 1), n, max_innermost_factor)


@functools.lru_cache(maxsize=4096)
def _tile_sample(extent: int, n: int, largest: int | None) -> Sample:
    options = _tilings(extent, n - 1, largest, False)

    def outputs(decision: Any) -> Sequence[int | None]:
        _check_tile(decision, n - 1)
        return (None, *decision)

    return Sample(options, (1 / len(options),) * len(options), outputs)


def sample_categorical(state: State, candidates: Any, probs: Any = None) -> Sample:
    if not isinstance(candidates, tuple) or not isinstance(probs, tuple | None):
        raise ScheduleError("sample_categorical takes a list of candidates, and of their weights")

    def outputs(decision: Any) -> Sequence[Any]:
        if type(decision) is not int or not 0 <= decision < len(candidates):
            raise ScheduleError(
                f"the decision must be an index below {len(candidates)}, not {decision!r:.60}"
            )
        value = candidates[decision]
        return value if isinstance(value, tuple) else (value,)

    return Sample(candidates, categorical_prior(candidates, probs), outputs, indexed=True)


@functools.lru_cache(maxsize=4096)
def categorical_prior(candidates: tuple[Any, ...], probs: Any) -> tuple[float, ...]:
    """Only the prior is cached: to a cache, the candidates (0, 1) and (False, True) are equal."""
    weights = (1.0,) * len(candidates) if probs is None else probs
    valid = len(weights) == len(candidates) and all(map(_is_weight, weights))
    if not valid or sum(weights) < 1e-100:
        raise ScheduleError(
            "sample_categorical needs one weight for each candidate, not all of them zero"
        )
    if len({len(each) if isinstance(each, tuple) else None for each in candidates}) != 1:
        raise ScheduleError("the candidates must all be single values, or all tuples of one length")
    return _normalized(weights)


def sample_compute_location(state: State, name: str, inline: Any = 1.0, root: Any = 1.0) -> Sample:
    if not (_is_weight(inline) and _is_weight(root) and root > 1e-100):
        raise ScheduleError("the weight of inline must not be negative, and that of root positive")
    block = state.block(name)
    path = _shared_loops(state, block)
    options, weights = [int(ROOT)], [root]
    if inline and why_not_inline(state, block) is None:
        options, weights = [int(INLINE), *options], [inline, *weights]

    # Under a loop that the block's elements do not depend on, they are computed again and again.
    drivers = frozenset().union(*_drivers(state, block)) if path else frozenset()
    places: dict[int, float] = {}
    repeats = 1
    for place, (owner, loop) in enumerate(path):
        for axis, _, stride, span in loop.digits:
            whole = span or owner.extents[axis].static
            if whole is None or whole > stride:
                if (owner.name, axis) not in drivers:
                    repeats *= _SYMBOLIC_STEPS if whole is None else -(-whole // stride)
                places[place] = max(repeats**-1.5, 0.01)
    scale = 2 / max(sum(places.values()), 1)
    options += places
    weights += [weight * scale for weight in places.values()]

    def outputs(decision: Any) -> Sequence[LoopId]:
        if type(decision) is not int or not -2 <= decision < len(path):
            raise ScheduleError(
                f"block {name!r} has the locations -2..{len(path) - 1}, not {decision!r:.60}"
            )
        return (LoopId(decision) if decision < 0 else path[decision][1].id,)

    return Sample(tuple(options), _normalized(weights), outputs)


def _shared_loops(state: State, block: BlockState) -> list[tuple[BlockState, LoopState]]:
    """The loops around all of a block's consumers, short of their register tiles."""
    hosts = [e for e in state.blocks.values() if e.after and state.find(e.attach)[0] is block]
    if block.buffer.name in state.outputs or block.after or hosts:
        return []
    paths = [
        state.enclosing(each) + [(each, loop) for loop in _outer_loops(each)]
        for each in state.consumers(block)
    ]
    shared = itertools.takewhile(lambda level: len({e.id for _, e in level}) == 1, zip(*paths))
    return [level[0] for level in shared]


def _outer_loops(block: BlockState) -> list[LoopState]:
    """Those outside its vector loop and, if it has a register tile, outside its micro-kernel."""
    kinds, outer = [loop.kind for loop in block.loops], list(block.loops)
    if not UNROLLED.isdisjoint(kinds):
        while outer and (outer[-1].kind in UNROLLED or loops.reduces(block, outer[-1])):
            outer.pop()
    return outer[: [*kinds, "vectorized"].index("vectorized")]


def _drivers(state: State, block: BlockState) -> list[_Axes]:
    """For each axis of a block, the axes of the blocks around it that choose its region."""
    if block.after:
        host = state.enclosing(block)[-1][0]
        return [frozenset([(host.name, each) for each in host.axes])] * len(block.axes)
    found: list[_Axes] = [frozenset()] * len(block.axes)
    for consumer in state.consumers(block):
        further = () if consumer.attach is None else tuple(_drivers(state, consumer))
        reads = tuple(consumer.reads(block.buffer))
        driven = _driven(consumer.name, consumer.axes, reads, further)
        found = [a | b for a, b in zip(found, driven)]
    return found


@functools.lru_cache(maxsize=4096)
def _driven(
    reader: str, axes: tuple[Var, ...], reads: tuple[Load, ...], further: tuple[_Axes, ...]
) -> list[_Axes]:
    """What drives each dimension of some reads, given what drives the `axes` of their block."""
    beyond = dict(zip(axes, further))
    return [
        frozenset(
            driver
            for index in indices
            for each in nodes.variables(index)
            for driver in ((reader, each), *beyond.get(each, ()))
        )
        for indices in zip(*[access.args for access in reads])
    ]
