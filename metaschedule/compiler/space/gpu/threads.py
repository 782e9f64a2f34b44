"""Give threads to the blocks that are not tiled, and decide where each is computed."""

from __future__ import annotations

import math

from metaschedule.compiler.plan.gpu.launches import volume as steps_in
from metaschedule.compiler.plan.gpu.thread_groups import across
from metaschedule.compiler.plan.kinds import BLOCKS
from metaschedule.compiler.plan.regions import place_blocks
from metaschedule.compiler.plan.state import BlockState
from metaschedule.compiler.schedule import blocks
from metaschedule.compiler.schedule.schedule import Schedule
from metaschedule.compiler.schedule.trace import Block
from metaschedule.compiler.schedule.views import AxisInfo, BlockInfo
from metaschedule.compiler.space.gpu.base import (
    Cuts,
    GpuRule,
    arrange,
    product,
    share,
    up_to,
    widths,
)
from metaschedule.compiler.space.rules.base import reduced_axes, spatial_axes, volume
from metaschedule.compiler.space.wide.base import is_plain, own_loops
from metaschedule.core.errors import ScheduleError

_THREADS = {8: 0.0, 16: 0.0, 32: 0.0, 64: 0.2, 128: 1.0, 256: 1.5, 512: 0.4, 1024: 0.2}
_REPEATS = {1: 1.5, 2: 1.0, 4: 1.0, 8: 0.0}
_UNROLLED = {1: 0.2, 2: 0.3, 4: 1.0, 9: 1.0, 16: 0.3}
_MOST_KEPT = 8192  # elements of one buffer in shared memory


class Threads(GpuRule):
    """Consumers come first. A block is inlined, joins its consumers' launch, or gets its own.

    It can join where each block of threads has whole rows of the consumers, as in a softmax.
    """

    name = "threads"

    def edit(self, sch: Schedule, block: Block, state: BlockState) -> None:
        if not is_plain(state):
            return
        info, consumers = sch.get(block), sch._state.consumers(state)
        options = {"root": 1.0}
        if blocks.why_not_inline(sch._state, state) is None:
            copied = all(each.annotations.get("storage_scope") for each in consumers)
            options["inline"] = (8.0 if copied else 2.0) if info.operations < 32 else 0.3
        if inside := _inside_consumers(sch, state):
            options["inside"] = 6.0 if state.reducer else 1.0
        if info.is_constant and info.operations:
            options["root"] = 40.0  # it can be computed ahead
        place = self.choose(sch, f"{info.name}.location", options)
        if place == "inline":
            sch.compute_inline(block)
        elif place == "inside" and inside:
            consumer = sch.get_consumers(block)[0]
            sch.compute_at(block, sch.get_loops(consumer)[0])
            self._join(sch, block, state, info, *inside)
        elif reduced_axes(info):
            self._reduce(sch, block, state, info, 0)
        else:
            self._map(sch, block, state, info)

    def _join(
        self,
        sch: Schedule,
        block: Block,
        state: BlockState,
        info: BlockInfo,
        region: dict[str, int],
        threads: int,
    ) -> None:
        """What is not bound here is dealt out to the threads."""
        axes = [
            each
            if each.reduces
            else AxisInfo(each.name, region[each.name], region[each.name], False)
            for each in info.axes
        ]
        info = info._replace(axes=tuple(axes))
        spatial = spatial_axes(info)
        sch.annotate(block, "storage_scope", "shared")
        if reduced_axes(info) and volume(spatial) < threads:
            self._reduce(sch, block, state, info, threads)
        elif spatial and not info.reducer and spatial[-1] == info.axes[-1]:
            width = self.choose(sch, f"{info.name}.width", widths(spatial[-1].extent, info.lanes))
            if width > 1:
                sch.vectorize(sch.split(own_loops(sch, block, state)[-1], [None, width])[1])

    def _map(self, sch: Schedule, block: Block, state: BlockState, info: BlockInfo) -> None:
        spatial, name, cuts = spatial_axes(info), info.name, Cuts(sch, block, state)
        if not spatial:
            return
        last, idle = spatial[-1], [axis for axis in info.axes if axis.reduces]
        own = [axis for axis in info.axes if not axis.reduces]
        inner = {last.name: self.choose(sch, f"{name}.width", widths(last.extent, info.lanes))}
        count = self.choose(sch, f"{name}.threads", _THREADS)
        vector, rows = cuts.cut(inner), _row_axes(sch, state, info)
        if rows is not None and self.choose(sch, f"{name}.rows", {True: 4.0, False: 1.0}):
            columns = [axis for axis in spatial if axis not in rows]
            lanes = {size: 1.0 for size in (1, 8, 32, 64, 128, 256, 512, 1024) if size <= count}
            steps = -(-volume(columns) // product(inner))
            xs = share(self.choose(sch, f"{name}.lanes", up_to(steps, lanes)), columns, inner)
            ys = cuts.cut(share(count // product(xs), rows, inner))
            outer = cuts.rest([axis for axis in own if axis not in columns])
            return arrange(sch, outer, ys, cuts.cut(xs), cuts.rest(columns + idle), (), vector)

        # A transposed operand is read along another axis, which then shares the threads.
        crossing = [read for read in info.reads if read.strides.get(last.name, 0) not in (0, 1)]
        others = [e for e in spatial[:-1] if any(r.strides.get(e.name) == 1 for r in crossing)]
        sizes = {}
        if others:
            lanes = {size: 1.0 for size in (4, 8, 16, 32) if size <= count}
            sizes = share(self.choose(sch, f"{name}.lanes", lanes), [last], inner)
            spatial = [axis for axis in spatial[:-1] if axis not in others] + others
        sizes |= share(count // product(sizes), spatial, inner)
        threads = cuts.cut(sizes)
        done = {key: size * inner.get(key, 1) for key, size in sizes.items()}
        repeats = cuts.cut(share(self.choose(sch, f"{name}.repeats", _REPEATS), spatial, done))
        arrange(sch, cuts.rest(own), (), threads, cuts.rest(idle), repeats, vector)
        for read in crossing[:1] if others else ():
            if self.choose(sch, f"{name}.{read.buffer}.shared", {True: 2.0, False: 1.0}):
                copy = sch.cache_read(block, read.index, storage_scope="shared")
                sch.compute_at(copy, sch.get_loops(block)[0])
                sch.annotate(copy, "shared_pad", 1)

    def _reduce(
        self, sch: Schedule, block: Block, state: BlockState, info: BlockInfo, given: int
    ) -> None:
        """In a launch of its own, or in one that has `given` threads for all of its results."""
        name, spatial, reduced = info.name, spatial_axes(info), reduced_axes(info)
        assert state.reducer is not None
        largest = max(
            info.reads,
            key=lambda read: volume([axis for axis in info.axes if axis.name in read.strides]),
            default=None,
        )
        along = [axis for axis in reduced if largest and largest.strides.get(axis.name) == 1]
        reorders = state.reducer.reorders
        along = along[-1:] if reorders else []
        reduced = [axis for axis in reduced if axis not in along] + along
        count = given or self.choose(sch, f"{name}.threads", _THREADS)
        inner = {
            axis.name: self.choose(sch, f"{name}.width", widths(axis.extent, info.lanes))
            for axis in (along or ([] if given else spatial[-1:]))
        }
        steps = volume(reduced) // (product(inner) if along else 1)
        most = min(count // volume(spatial) if given else count, steps) if reorders else 1
        few = volume(spatial) < 256 * sch.target.num_cores
        lanes = {
            1 << n: (1.0 if n >= 3 else 0.3) if along else (0.5 * few if n else 2.0)
            for n in range(max(most, 1).bit_length())
        }
        if given:
            lanes[max(lanes)] += 6.0
        shares = share(self.choose(sch, f"{name}.lanes", lanes), reduced, inner)
        results = share(count // product(shares), spatial, inner)
        if given:
            results = {axis.name: axis.largest for axis in spatial}

        cuts = Cuts(sch, block, state)
        vector, sharing, own = cuts.cut(inner), cuts.cut(shares), cuts.cut(results)
        repeats = []
        if spatial and not given:
            done = {key: size * inner.get(key, 1) for key, size in results.items()}
            repeats = cuts.cut(share(self.choose(sch, f"{name}.repeats", _REPEATS), spatial, done))
        outer = cuts.rest([axis for axis in info.axes if not axis.reduces])
        serial = cuts.rest([axis for axis in info.axes if axis.reduces])
        ys, xs = (own, sharing) if along else (sharing, own)
        if given:
            outer, serial = [], outer + serial
        arrange(sch, outer, ys, xs, serial, repeats, vector)
        counts = up_to(steps // product(shares), _UNROLLED)
        sch.annotate(block, "unroll", self.choose(sch, f"{name}.unroll", counts))


def _row_axes(sch: Schedule, state: BlockState, info: BlockInfo) -> list[AxisInfo] | None:
    """The axes that pick the results of a reduction ahead, if those serve whole rows."""
    reducing: set[str] = set()
    for each in sch._state.blocks.values():
        if each.reducer or reducing.intersection(each.sources):
            reducing.add(each.buffer.name)
    spatial = spatial_axes(info)
    found = [
        [axis for axis in spatial if axis.name in read.strides]
        for read in info.reads
        if read.buffer in reducing
    ]
    return next((axes for axes in found if 0 < len(axes) < len(spatial)), None)


def _inside_consumers(sch: Schedule, state: BlockState) -> tuple[dict[str, int], int] | None:
    """The block's region in a block of its consumers' threads, and how many threads there are.

    None unless all consumers are in one launch, and that computes little of this block twice.
    """
    own, consumers = sch._state, sch._state.consumers(state)
    paths = [[*own.enclosing(each), *((each, loop) for loop in each.loops)] for each in consumers]
    if state.buffer.name in own.outputs or not paths or not all(paths):
        return None
    root, loop = paths[0][0]
    if loop.kind not in BLOCKS or any(path[0][1].id != loop.id for path in paths):
        return None
    trial = own.copy()
    try:
        blocks.compute_at(trial, state.name, loop.id)
        nests = place_blocks(trial)
    except ScheduleError:
        return None
    region = {axis.name: nests[state.name].region[axis].static for axis in state.axes}
    if not all(region.values()) or (size := math.prod(filter(None, region.values()))) > _MOST_KEPT:
        return None
    tops = {each.name: domain.high for each, domain in own.workload._program.sizes.items()}
    levels = nests[root.name].levels
    count = math.prod([level.extent.evaluate(tops) for level in across(levels, BLOCKS)])
    if size * count > 2 * math.prod([each.evaluate(tops) for each in state.buffer.shape]):
        return None
    return {name: each or 1 for name, each in region.items()}, steps_in(across(levels))
