"""Which axis to put in the lanes, and which register tiles the hardware favours."""

from __future__ import annotations

import functools
import itertools
import math
from collections import Counter
from collections.abc import Sequence

from metaschedule.rules import AxisInfo, BlockInfo, volume

_MAX_SKETCHES = 3
_MAX_TILES = 36
_CONTENDER = 1.6
_LATENCY = 4


def vector_axes(info: BlockInfo) -> list[AxisInfo]:
    """The axes worth a sketch each, best first; and the best where symbolic extents are short."""
    short = [
        a if a.extent is not None else a._replace(largest=min(a.largest, 4)) for a in info.axes
    ]
    names = [each.name for each in (*_ranked(info), *_ranked(info._replace(axes=(*short,)))[:1])]
    by_name = {axis.name: axis for axis in info.axes}
    return [by_name[name] for name in dict.fromkeys(names)]


def _ranked(info: BlockInfo) -> list[AxisInfo]:
    spatial = info.spatial_axes
    steps = volume(info.reduced_axes)

    def cost(axis: AxisInfo) -> float:
        """The time for each useful operation, where 1 is the peak."""
        extra = 0.0
        for read in info.reads:
            stride = read.strides.get(axis.name, 0)
            if stride is None:
                extra += 0.05  # perhaps the same for all lanes
            elif stride not in (0, 1):
                extra += 0.01 if read.constant else 2 * info.lanes / info.reuse(read)
        if axis.reduces:
            extra += 4 * info.lanes / steps
        elif axis is not spatial[-1]:
            extra += 2 * info.lanes / steps
        return (1 + extra) * -(-axis.largest // info.lanes) * info.lanes / axis.largest

    ranked = sorted(spatial + info.reduced_axes, key=cost)
    if not ranked or cost(ranked[0]) < 1.001 or all(info.reuse(e) == 1 for e in info.reads):
        return ranked[:1]
    return [axis for axis in ranked[:_MAX_SKETCHES] if cost(axis) < _CONTENDER * cost(ranked[0])]


def row_axes(info: BlockInfo, vector: AxisInfo) -> list[AxisInfo]:
    """Up to two more axes for the tile: first those along which a vector operand stays the same."""
    others = [axis for axis in info.spatial_axes if axis.name != vector.name]
    vectors = [read for read in info.reads if read.strides.get(vector.name)]
    sharing = [axis for axis in others if any(axis.name not in read.strides for read in vectors)]
    chosen = sorted(sharing, key=lambda axis: min(axis.largest, 4))[-2:] or others[-1:]
    return [axis for axis in others if axis in chosen]


def register_tiles(
    info: BlockInfo, rows: Sequence[AxisInfo], vector: AxisInfo, registers: int
) -> dict[tuple[int, ...], float]:
    """Sizes for the `rows` and the `vector` axis, each with a weight for how well it should do."""
    # The parts of one operand pass through one register, and a group's scale is seldom read.
    reads, last = list({e.buffer: e for e in info.reads}.values()), info.reduced_axes[-1].name
    stepping = [each for each in reads if last in each.strides]
    uses = tuple(
        (*[read.strides.get(e.name, 0) != 0 for e in rows], bool(read.strides.get(vector.name)))
        for read in (stepping if len(stepping) > 1 else info.reads)
    )
    return dict(_weigh((*rows, vector), uses, max(info.operations, 1), info.lanes, registers))


@functools.lru_cache(maxsize=256)
def _weigh(
    axes: tuple[AxisInfo, ...],
    uses: tuple[tuple[bool, ...], ...],  # for each operand, the axes that it varies along
    operations: int,
    lanes: int,
    registers: int,
) -> list[tuple[tuple[int, ...], float]]:
    *rows, vector = axes

    def cycles(shape: Sequence[int]) -> float:
        loads = sorted(math.prod(itertools.compress(shape, use)) for use in uses)
        accumulators = math.prod(shape)
        spills = max(accumulators + sum(loads[:-1]) + 1 - registers, 0)
        busy = max(accumulators * operations / 2, sum(loads) / 2, _LATENCY)
        return busy + 0.1 * sum(loads) + 2 * spills

    def time(shape: Sequence[int], extents: Sequence[int]) -> float:
        """For one step over all tiles, the short ones at the edges included."""
        pieces = [((size, whole // size), (whole % size, 1)) for size, whole in zip(shape, extents)]
        edges = sum(whole % size > 0 for size, whole in zip(shape, extents))  # each is more code
        return (1 + 0.01 * edges) * sum(
            cycles([size for size, _ in piece]) * math.prod(count for _, count in piece)
            for piece in itertools.product(*pieces)
            if all(size and count for size, count in piece)
        )

    largest = [axis.largest for axis in rows] + [-(-vector.largest // lanes)]
    limits = [min(each, registers - 2) for each in largest[:-1]] + [min(largest[-1], 8)]
    shapes = [
        shape
        for shape in itertools.product(*[range(1, limit + 1) for limit in limits])
        if math.prod(shape) < registers
    ]
    # A symbolic extent may be anything down to 1, where other tiles win.
    smallest = [1 if axis.extent is None else each for axis, each in zip(axes, largest)]
    weights: dict[tuple[int, ...], float] = {}
    for extents, share in ((largest, 1.0), (smallest, 0.3)):
        fitting = [s for s in shapes if all(size <= whole for size, whole in zip(s, extents))]
        times = {shape: time(shape, extents) for shape in fitting}
        best = min(times.values())
        for shape in _varied(times):
            sizes = (*shape[:-1], shape[-1] * lanes)
            weight = round(share * max((best / times[shape]) ** 10, 0.03), 3)
            weights[sizes] = max(weights.get(sizes, 0), weight)
    return sorted(weights.items())


def _varied(times: dict[tuple[int, ...], float]) -> list[tuple[int, ...]]:
    """The fastest shapes of each width and rough size. Those fastest of all are too much alike."""
    seen: Counter[tuple[int, int]] = Counter()
    handicapped = {}
    for shape in sorted(times, key=times.__getitem__):
        kind = shape[-1], int(math.log(math.prod(shape), 1.45))
        handicapped[shape] = times[shape] * 1.08 ** seen[kind]
        seen[kind] += 1
    return sorted(handicapped, key=handicapped.__getitem__)[:_MAX_TILES]
