"""Share a long reduction with few results among the threads."""

from __future__ import annotations

from metaschedule.compiler.schedule.schedule import Schedule
from metaschedule.compiler.schedule.trace import Block
from metaschedule.compiler.space.rules.base import (
    SketchRule,
    is_untouched,
    loops_by_axis,
    reduced_axes,
    reducer_in,
    spatial_axes,
    volume,
)

_LONG = 4096


class Rfactor(SketchRule):
    """Add a sketch in which each thread reduces a part, and a second block joins the parts."""

    name = "rfactor"

    def apply(self, sch: Schedule, block: Block) -> list[Schedule]:
        info, cores = sch.get(block), sch.target.num_cores
        reduced, spatial = reduced_axes(info), spatial_axes(info)
        # A row of contiguous results is one vector, and no work to share.
        in_lanes = spatial and any(read.strides.get(spatial[-1].name) == 1 for read in info.reads)
        tasks = volume(spatial) / (8 * info.lanes if in_lanes else 1)
        if volume(reduced) < _LONG or tasks >= 2 * cores or not is_untouched(sch, block):
            return [sch]
        if not reducer_in(sch, info).resumes:
            return [sch]
        axis = next((each for each in reduced if each.largest >= 4 * cores), reduced[0])
        shared = sch.copy()
        part = -(-axis.largest // (cores if axis.extent else 4 * cores))
        outer, _ = shared.split(loops_by_axis(shared, block)[axis.name], [None, part])
        shared.rfactor(outer, factor_axis=0)
        return [sch, shared]
