"""Give threads to the blocks that are not tiled, and decide where each is computed."""

from __future__ import annotations

from metaschedule.compiler.space.rules.gpu.base import Cuts, GpuRule, arrange, product, share, up_to
from metaschedule.rules import AxisInfo, Block, BlockInfo, Schedule, ScheduleError, volume

_THREADS = {8: 0.0, 16: 0.0, 32: 0.0, 64: 0.2, 128: 1.0, 256: 1.5, 512: 0.4, 1024: 0.2}
_REPEATS = {1: 1.5, 2: 1.0, 4: 1.0, 8: 0.0}
_UNROLLED = {1: 0.2, 2: 0.3, 4: 1.0, 9: 1.0, 16: 0.3}
_MOST_KEPT = 8192  # elements of one buffer in shared memory


class Threads(GpuRule):
    """Consumers come first. A block is inlined, joins its consumers' launch, or gets its own.

    It can join where each block of threads has whole rows of the consumers, as in a softmax.
    """

    name = "threads"

    def edit(self, sch: Schedule, block: Block, info: BlockInfo) -> None:
        if not info.is_untiled:
            return
        consumers = sch.consumers_of(block)
        options = {"root": 1.0}
        if sch.can_inline(block):
            copied = all(each.is_shared for each in consumers)
            options["inline"] = (8.0 if copied else 2.0) if info.operations < 32 else 0.3
        if inside := _inside_consumers(sch, block, info):
            options["inside"] = 6.0 if info.reducer else 1.0
        if info.is_constant and info.operations:
            options["root"] = 40.0  # it can be computed ahead
        place = self.choose(sch, f"{info.name}.location", options)
        if place == "inline":
            sch.compute_inline(block)
        elif place == "inside" and inside:
            _place_in_launch(sch, block)
            self._join(sch, block, *inside)
        elif info.reduced_axes:
            self._reduce(sch, block, info, 0)
        else:
            self._map(sch, block, info)

    def _join(self, sch: Schedule, block: Block, info: BlockInfo, threads: int) -> None:
        """What is not bound here is distributed among the threads."""
        spatial = info.spatial_axes
        sch.annotate(block, "storage_scope", "shared")
        if info.reduced_axes and volume(spatial) < threads:
            self._reduce(sch, block, info, threads)
        elif spatial and not info.reducer and spatial[-1] == info.axes[-1]:
            width = self.choose(sch, f"{info.name}.width", _widths(spatial[-1].extent, info.lanes))
            if width > 1:
                sch.vectorize(sch.split(sch.get_own_loops(block)[-1], [None, width])[1])

    def _map(self, sch: Schedule, block: Block, info: BlockInfo) -> None:
        spatial, name, cuts = info.spatial_axes, info.name, Cuts(sch, block)
        if not spatial:
            return
        last, idle = spatial[-1], [axis for axis in info.axes if axis.reduces]
        own = [axis for axis in info.axes if not axis.reduces]
        inner = {last.name: self.choose(sch, f"{name}.width", _widths(last.extent, info.lanes))}
        count = self.choose(sch, f"{name}.threads", _THREADS)
        vector, rows = cuts.cut(inner), _row_axes(sch, info)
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

    def _reduce(self, sch: Schedule, block: Block, info: BlockInfo, given: int) -> None:
        """In a launch of its own, or in one that has `given` threads for all of its results."""
        name, spatial, reduced = info.name, info.spatial_axes, info.reduced_axes
        largest = min(info.reads, key=info.reuse, default=None)
        along = [axis for axis in reduced if largest and largest.strides.get(axis.name) == 1]
        along = along[-1:] if info.reorders else []
        reduced = [axis for axis in reduced if axis not in along] + along
        count = given or self.choose(sch, f"{name}.threads", _THREADS)
        inner = {
            axis.name: self.choose(sch, f"{name}.width", _widths(axis.extent, info.lanes))
            for axis in (along or ([] if given else spatial[-1:]))
        }
        steps = volume(reduced) // (product(inner) if along else 1)
        most = min(count // volume(spatial) if given else count, steps) if info.reorders else 1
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

        cuts = Cuts(sch, block)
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


def _widths(extent: int | None, lanes: int) -> dict[int, float]:
    """A vector pays only where it is known to be aligned."""
    found = {1: 1.0}
    for width in (2, 4, 8, 16):
        if width <= lanes and (extent is None or width <= extent):
            found[width] = 0.0 if extent is None or extent % width else width**2 / lanes
    return found


def _row_axes(sch: Schedule, info: BlockInfo) -> list[AxisInfo] | None:
    """The axes that pick the results of a reduction ahead, if those serve whole rows."""
    reducing: set[str] = set()
    for each in map(sch.get, sch.block_names):
        if each.reducer or any(read.buffer in reducing for read in each.reads):
            reducing.add(each.buffer)
    spatial = info.spatial_axes
    found = [
        [axis for axis in spatial if axis.name in read.strides]
        for read in info.reads
        if read.buffer in reducing
    ]
    return next((axes for axes in found if 0 < len(axes) < len(spatial)), None)


def _place_in_launch(sch: Schedule, block: Block) -> None:
    sch.compute_at(block, sch.get_loops(sch.get_consumers(block)[0])[0])


def _inside_consumers(sch: Schedule, block: Block, info: BlockInfo) -> tuple[BlockInfo, int] | None:
    """`info` with the extents that one block of its consumers' threads needs, and their number.

    None unless all consumers are in one launch, and that computes little of this block twice.
    """
    names = [each.name for each in sch.consumers_of(block)]
    outermost = {next(iter(sch.loops_around(name) or sch.loops_of(name)), None) for name in names}
    loop = outermost.pop() if len(outermost) == 1 else None
    if info.is_output or loop is None or not loop.kind.startswith("blockIdx"):
        return None
    trial = sch.copy()
    try:
        _place_in_launch(trial, block)
        region = trial.region_of(block)
    except ScheduleError:
        return None
    extents = {name: extent or 0 for name, extent in region.extents.items()}
    size, whole = product(extents), volume(axis for axis in info.axes if not axis.reduces)
    fits = 0 < size <= _MOST_KEPT and size * region.blocks <= 2 * whole
    inside = {name: AxisInfo(name, extent, extent, False) for name, extent in extents.items()}
    axes = tuple([inside.get(axis.name, axis) for axis in info.axes])
    return (info._replace(axes=axes), region.threads) if fits else None
