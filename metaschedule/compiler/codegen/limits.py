"""Get guards out of the innermost code: into loop bounds, and into a few cases of each tile."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from metaschedule.compiler.codegen.expressions import Expressions
from metaschedule.compiler.codegen.function import Value
from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.linear import Linear
from metaschedule.compiler.ir.nodes import Var
from metaschedule.compiler.plan.nest import UNBOUNDED, Level

Case = tuple[float, float]
Point = dict[Var, int]  # a step of each of some unrolled loops


class Limits(NamedTuple):
    """A loop's range, and the guards that it does not settle."""

    low: Value | int
    high: Value | int
    guards: list[Linear]


def extreme(guard: Linear, levels: Iterable[Level], best: bool) -> Linear | None:
    """The greatest or the least value of a guard over some loops; None if it cannot be told."""
    steps = {level.var: level.steps for level in levels}
    rest = guard.without(steps.__contains__)
    if any(var in steps for term in rest.terms for var in nodes.variables(term)):
        return None
    for var, count in steps.items():
        coefficient = guard.terms.get(var, 0)
        if coefficient and (coefficient > 0) == best:
            if count == UNBOUNDED:
                return None
            rest += coefficient * (count - 1)
    return rest


def loop_limits(
    e: Expressions, level: Level, inner: list[Level], guards: Sequence[Linear], best: bool = True
) -> Limits:
    """The steps at which the guards hold somewhere in `inner`; or, if not `best`, everywhere."""
    low: Value | int = 0
    # The guards of a packed copy do not hold it to the extents of its consumer's hosts.
    high = e.frame.size(e.bind(level.extent)) if level.steps == UNBOUNDED else level.steps
    left = []
    for guard in guards:
        scale = guard.terms.get(level.var, 0)
        reach = extreme(guard, inner, best) if scale else None
        rest = reach and extreme(reach.without(lambda term: term is level.var), [level], best)
        if rest is None or any(each.var in guard.terms for each in inner):
            left.append(guard)
        if rest is None:
            continue
        rest = e.bind(rest)
        if e.range_of(rest)[0] + min(scale, 0) * (level.steps - 1) >= 0:
            continue
        if scale < 0:
            high = e.fn.fold("smin", high, _quotient(e, rest - scale, -scale))
        else:
            low = e.fn.fold("smax", low, _quotient(e, rest * -1 + (scale - 1), scale))
    return Limits(low, high, left)


def _quotient(e: Expressions, form: Linear, divisor: int) -> Value | int:
    """The quotient, or zero for a negative number."""
    positive = e.fn.fold("smax", e.number(form), 0)
    if isinstance(positive, int):
        return positive // divisor
    return positive if divisor == 1 else e.fn.binary("udiv", positive, divisor)


def tile_cases(
    e: Expressions, tile: Sequence[Level], guards: Sequence[Linear], most: int
) -> dict[Linear, list[Case]]:
    """Ranges of what varies from tile to tile, within each of which the same registers are in use.

    The fullest comes first, and there is none for an empty tile. Past `most` combinations, ranges
    are merged, and the points that they leave in doubt are masked.
    """
    counters = {level.var for level in tile}
    groups: dict[Linear, list[Linear]] = {}
    for guard in map(e.bind, guards):
        if extreme(guard, tile, best=True) is not None:
            varying = Linear(0, guard.without(counters.__contains__).terms)
            groups.setdefault(varying, []).append(guard)
    cases = {varying: _cases(e, varying, own, tile) for varying, own in groups.items()}
    while math.prod(map(len, cases.values())) > most:
        longest = max(cases.values(), key=len)
        kept = 1 if len(longest) > 2 else 0
        pairs = [longest[at : at + 2] for at in range(kept, len(longest), 2)]
        longest[kept:] = [(pair[-1][0], pair[0][1]) for pair in pairs]
    return cases


def _cases(
    e: Expressions, varying: Linear, guards: list[Linear], tile: Sequence[Level]
) -> list[Case]:
    first = full = -math.inf
    cuts: set[float] = set()
    for guard in guards:
        offsets, lanes = {guard.offset}, (0, 0)
        for level in tile:
            scale = guard.terms.get(level.var, 0)
            if level.kind == "vectorized":
                lanes = (0, scale * (level.steps - 1))
            elif scale:
                offsets = {each + scale * step for each in offsets for step in range(level.steps)}
        cuts.update(-each - max(lanes) for each in offsets)
        first, full = max(first, -max(offsets) - max(lanes)), max(full, -min(offsets) - min(lanes))
    edges = sorted({cut for cut in cuts if first <= cut < full} | {full})
    least, most = e.range_of(varying)
    unit = math.gcd(*varying.terms.values()) or 1
    found: list[Case] = []
    for low, stop in itertools.pairwise([*edges, math.inf]):
        low, high = -(-max(low, least) // unit) * unit, min(stop - 1, most)
        high = high if high == math.inf else high // unit * unit
        if low <= high:
            found.insert(0, (low, high))
    return found


def points_of(levels: Sequence[Level]) -> list[Point]:
    counters = [level.var for level in levels]
    grid = itertools.product(*[range(level.steps) for level in levels])
    return [dict(zip(counters, steps)) for steps in grid]


def axes_of(guard: Linear, tile: Sequence[Level]) -> frozenset[Var]:
    """The tile's counters on the axes that a guard limits."""
    used = guard.variables()
    axes = {level.axis for level in tile if level.var in used}
    return frozenset(level.var for level in tile if level.axis in axes)
