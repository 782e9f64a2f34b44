"""Which blocks there are: inlining, epilogues, intrinsics, partial reductions and copies."""

from __future__ import annotations

from metaschedule.rules import (
    AccessInfo,
    AxisInfo,
    Block,
    BlockInfo,
    Rule,
    Schedule,
    attempt,
    volume,
)

_CHEAP = 2  # operations that cost less than storing their result and loading it again
_LIGHT = 12  # operations that fit beside a full register tile
_LONG, _VERY_LONG = 256, 4096  # steps of a reduction that threads may share, and should
_SHORTEST_PART = 64  # steps, on a GPU
_OFTEN = 32  # uses of a half, for which it is better widened once, in its copy
_NO_INTRINSIC = ""


class Inline(Rule):
    """Inline an elementwise block: by default, if it is read once or costs next to nothing.

    Where it is a trade, as for padding, the rule that places the block leaves it to the search.
    """

    name = "inline"

    def edit(self, sch: Schedule, block: Block, info: BlockInfo) -> None:
        if sch.can_inline(block):
            pays = not self.wide and _inlining_pays(sch, info)
            if self.choose(sch, f"{info.name}.inline", {False: not pays, True: pays}):
                attempt(sch.compute_inline, block)  # a block that is placed there may need it


def _inlining_pays(sch: Schedule, info: BlockInfo) -> bool:
    consumers, size = sch.consumers_of(info.name), volume(info.axes)
    if info.is_packed:
        return False
    if info.is_constant and info.operations and not all(each.is_constant for each in consumers):
        return False  # it can be computed ahead
    reads = sum(
        volume(each.axes) * max(sum(read.buffer == info.name for read in each.reads), 1)
        for each in consumers
    )
    reduced = any(each.reducer for each in consumers)
    follows_reduction = any(
        each.reducer and volume(axis for axis in each.axes if not axis.reduces) == size
        for each in sch.producers_of(info.name)
    )
    if info.operations and (reduced or reads > size) and follows_reduction:
        return False  # it is better off as an epilogue
    if reads <= size:
        return not (reduced and info.is_conditional)
    few = info.operations <= _CHEAP and reads <= 4 * size
    return not info.is_conditional and (info.operations == 0 or few)


class Epilogue(Rule):
    """Apply an elementwise block to a reduction's accumulators while they are in registers."""

    name = "epilogue"

    def edit(self, sch: Schedule, block: Block, info: BlockInfo) -> None:
        last = None if info.reducer else next(reversed(sch.producers_of(block)), None)
        if not last or not last.reducer or set(last.shape) != set(info.shape):
            return
        if sch.target.kind == "cuda":
            fits = attempt(sch.copy().reverse_compute_inline, block)
            weights = {True: True, False: False}
        else:  # the result must be able to hold partial sums
            fits = info.dtype == last.dtype and len(sch.consumers_of(last.name)) == 1
            light = info.operations <= _LIGHT or len(last.reads) == 1
            weights = {False: not light, True: light}
        if fits and self.choose(sch, f"{info.name}.epilogue", weights):
            attempt(sch.reverse_compute_inline, block)  # it may not be one to one


class Tensorize(Rule):
    """Map a reduced axis onto an instruction that fits, and perhaps inline its packed operands.

    Beside the plain sum, the default space has the best built-in one and each of the user's.
    """

    name = "tensorize"

    def apply(self, sch: Schedule, block: Block) -> list[Schedule]:
        info, fitting = sch.get(block), sch.intrinsics_for(block)
        if not fitting or not info.reduced_axes or not info.is_untiled:
            return [sch]
        if not self.wide:
            fitting.sort(key=lambda each: not each.built_in)
        weights = {each.name: each is fitting[0] or not each.built_in for each in fitting}
        steps = {each.name: each.steps for each in fitting}
        forks = self.fork(sch, f"{info.name}.intrinsic", {_NO_INTRINSIC: True} | weights)
        for own, intrinsic in forks:
            if intrinsic == _NO_INTRINSIC:
                continue
            best = _packed_axis(info, steps[intrinsic])
            axes = {axis.name: axis is best for axis in info.reduced_axes}
            axis = self.choose(own, f"{info.name}.words", axes)
            own.tensorize(own.get_axis_loops(block)[axis], intrinsic)
            for read in own.get(block).reads:
                if self.choose(own, f"{read.buffer}.inline", {False: 1, True: 0}):
                    attempt(own.compute_inline, own.get_block(read.buffer))
        return [own for own, _ in forks]


def _packed_axis(info: BlockInfo, steps: int) -> AxisInfo:
    """The reduced axis that pads its packed elements least, and then one that runs along memory."""

    def use(axis: AxisInfo) -> tuple[float, int]:
        along = sum(read.strides.get(axis.name) == 1 for read in info.reads)
        return round(axis.largest / -(-axis.largest // steps) / steps, 1), along

    return max(info.reduced_axes, key=use)


class Rfactor(Rule):
    """Cut a long reduction with few results into parts, which threads or a GPU's blocks share.

    A second block then joins the parts.
    """

    name = "rfactor"

    def apply(self, sch: Schedule, block: Block) -> list[Schedule]:
        info, cores, gpu = sch.get(block), sch.target.num_cores, sch.target.kind == "cuda"
        reduced = info.reduced_axes
        shortest = max(_LONG, volume(info.spatial_axes)) if self.wide and not gpu else _LONG
        if volume(reduced) < shortest or not info.resumes or not info.is_untiled:
            return [sch]
        first_long = next((each for each in reduced if each.largest >= 4 * cores), reduced[0])
        axis = max(reduced, key=lambda each: each.largest) if gpu else first_long
        weights = (_gpu_parts if gpu else _cpu_parts)(info, axis, cores)
        forks = self.fork(sch, f"{info.name}.parts", weights)
        for own, parts in forks:
            if parts > 1:
                size = -(-axis.largest // parts)
                size = -(-size // 16) * 16 if gpu and size > 16 else size
                own.rfactor(own.split(own.get_axis_loops(block)[axis.name], [None, size])[0])
        return [own for own, _ in forks]


class GpuRfactor(Rfactor):
    """As with all rules for GPUs, its options are decisions of one sketch."""

    branches = True


def _cpu_parts(info: BlockInfo, axis: AxisInfo, cores: int) -> dict[int, float]:
    spatial, steps = info.spatial_axes, volume(info.reduced_axes)
    # A row of contiguous results is one vector, and no work to share.
    in_lanes = spatial and any(read.strides.get(spatial[-1].name) == 1 for read in info.reads)
    tasks = volume(spatial) / (8 * info.lanes if in_lanes else 1)
    pays = steps >= _VERY_LONG and tasks < 2 * cores
    return {1: 1.0, cores: 0.0, 4 * cores: 0.0} | {cores if axis.extent else 4 * cores: float(pays)}


def _gpu_parts(info: BlockInfo, axis: AxisInfo, sms: int) -> dict[int, float]:
    steps, results = volume(info.reduced_axes), volume(info.spatial_axes)
    if steps < 8 * _SHORTEST_PART or results > 1024 * sms:
        return {1: 1.0}
    # Results that share operands, or that lie side by side in them, go into one block.
    last = info.spatial_axes[-1:]
    beside = any(read.strides.get(each.name) == 1 for read in info.reads for each in last)
    shared = sum(info.reuse(read) > 1 for read in info.reads) > 1
    count = max(results / (1024 if shared else 32 if beside else 1), 1)
    weights = {1: 1.0 if steps < 1 << 16 or count > sms else 0.1}
    for parts in (2, 4, 8, 16, 64, 256, 1024):
        if parts <= axis.largest and parts * _SHORTEST_PART <= steps:
            weights[parts] = 0.3 if count < sms and count * parts <= 8 * sms else 0.0
    return weights


class WriteCache(Rule):
    """Let a reduction that reuses its operands write an output through a buffer of its own.

    Any other block has such a buffer once it is placed.
    """

    name = "write-cache"

    def edit(self, sch: Schedule, block: Block, info: BlockInfo) -> None:
        if info.reducer and info.is_output and info.is_untiled:
            reuses = any(info.reuse(read) > 1 for read in info.reads)
            if reuses and self.choose(sch, f"{info.name}.cache", {False: 1, True: 0}):
                sch.cache_write(block)


class Pack(Rule):
    """Read an operand of a reduction through a packed copy, if it is reused or constant.

    The default space packs wherever it may pay. Placing the copy inline is then not to pack.
    """

    name = "packing"

    def edit(self, sch: Schedule, block: Block, info: BlockInfo) -> None:
        if not info.reducer or self.options.pack == "none":
            return
        sources = [read.buffer for read in info.reads]
        placed = [each.buffer for each in sch.producers_of(block) if each.is_attached]
        for read in info.reads:
            useful = read.constant or (self.options.pack == "all" and info.reuse(read) > 1)
            if not useful or not any(axis.name in read.strides for axis in info.reduced_axes):
                continue
            if sources.count(read.buffer) > 1 or (self.wide and read.buffer in placed):
                continue
            pays = not self.wide and _packing_may_pay(sch, info, read)
            if self.choose(sch, f"{info.name}.pack.{read.buffer}", {False: not pays, True: pays}):
                # Indices stay as they are: the copy takes the place of its source.
                how = "float32" if _is_widened_often(info, read) else True
                attempt(sch.cache_read, block, read.index, pack=how)


def vector_axis(sch: Schedule, name: str) -> str | None:
    return next((each.axes[-1] for each in sch.loops_of(name) if each.kind == "vectorized"), None)


def _is_widened_often(info: BlockInfo, read: AccessInfo) -> bool:
    """A constant stays narrow, since its copy is kept and comes from main memory."""
    return (
        read.dtype in ("float16", "bfloat16") and not read.constant and info.reuse(read) >= _OFTEN
    )


def _packing_may_pay(sch: Schedule, info: BlockInfo, read: AccessInfo) -> bool:
    used = [axis for axis in info.axes if axis.name in read.strides and axis.largest > 1]
    vector = vector_axis(sch, info.name)
    if vector is None or (stride := read.strides.get(vector, 0)) is None:
        return False
    if stride == 1:
        return (read.constant or info.reuse(read) >= 8) and volume(used) > 512
    if stride != 0 or _is_widened_often(info, read):
        return True
    # A broadcast operand: a matrix that outgrows the cache, or is read across its rows.
    along = any(read.strides[axis.name] == 1 for axis in used if axis.reduces)
    large = 4 * volume(used) > (sch.target.l2_bytes if along else sch.target.l1_bytes)
    return large and len(info.reduced_axes) == 1 and info.reuse(read) >= 64
