"""The questions that a rule may ask of a schedule. None of them lengthens the trace."""

from __future__ import annotations

import math
from typing import Any, NamedTuple, overload

from metaschedule.compiler.intrinsics.base import BUILT_IN, INTRINSICS, Intrinsic
from metaschedule.compiler.intrinsics.nvidia import MMA
from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.dtypes import INTEGERS
from metaschedule.compiler.plan.gpu import launches
from metaschedule.compiler.plan.gpu.products import factors
from metaschedule.compiler.plan.gpu.thread_groups import across
from metaschedule.compiler.plan.kinds import BLOCKS
from metaschedule.compiler.plan.regions import place_blocks
from metaschedule.compiler.plan.state import BlockState, LoopId, LoopState
from metaschedule.compiler.schedule import blocks, chains, masks, tensorize, views
from metaschedule.compiler.schedule.recorder import Branches, Mode, Recorder
from metaschedule.compiler.schedule.trace import Block, Factor, Handle, Loop
from metaschedule.compiler.schedule.views import BlockInfo, LoopInfo

_REMEMBERED = 2048  # descriptions of blocks


class IntrinsicInfo(NamedTuple):
    """An instruction for `tensorize`, which takes `steps` steps of a sum at once.

    A GPU's has `operands`: the types of its rows and of its columns.
    """

    name: str
    steps: int
    built_in: bool
    operands: tuple[str, ...] = ()


class RegionInfo(NamedTuple):
    """What a block computes at a time: an extent for each dimension, None if symbolic.

    The length of its buffer's rows is always a multiple of `row_multiple`.
    On a GPU its launch has at most `blocks` blocks, of `threads` threads.
    """

    extents: dict[str, int | None]
    row_multiple: int
    blocks: int
    threads: int


class CopyInfo(NamedTuple):
    """A copy to shared memory: `bytes` in each of `turns` steps of the loop that it is in.

    It allows the annotation "stages" if it `can_stage`, and "double_buffer" if it `can_double`.
    `free_bytes` is the shared memory that its launch leaves unused.
    """

    name: str
    bytes: int
    turns: int
    can_stage: bool
    can_double: bool
    free_bytes: int


class _SampledLoop(LoopInfo):
    """A loop whose extent follows from a sample."""

    @property
    def extent(self) -> int:
        raise Branches

    largest = extent


class Queries(Recorder):
    """Each takes a block as a handle or by its name."""

    @overload
    def get(self, handle: Block | str) -> BlockInfo: ...
    @overload
    def get(self, handle: Loop) -> LoopInfo: ...
    @overload
    def get(self, handle: Factor) -> Any: ...
    def get(self, handle: Handle | str) -> Any:
        """A block's axes and accesses, a loop's extent and kind, or a sampled value."""
        if type(handle) is Factor:
            if self._mode is Mode.SKETCH:
                raise Branches
            return self._resolve(handle)
        if isinstance(handle, Loop | LoopId):
            info = views.describe_loop(self._state, self._resolve(handle))
            sampled = self._mode is Mode.SKETCH and self._is_sampled(handle)
            return _SampledLoop(*info) if sampled else info
        return self._describe(self._find(handle))

    def producers_of(self, block: Block | str) -> list[BlockInfo]:
        """The blocks that it reads."""
        return [self._describe(each) for each in self._state.producers(self._find(block))]

    def consumers_of(self, block: Block | str) -> list[BlockInfo]:
        """The blocks that read it."""
        return [self._describe(each) for each in self._state.consumers(self._find(block))]

    def loops_of(self, block: Block | str) -> list[LoopInfo]:
        """A block's own loops, with the extents that they have if it stands at the root."""
        own = self._find(block)
        return self._describe_loops(own, own.loops)

    def loops_around(self, block: Block | str) -> list[LoopInfo]:
        """The other blocks' loops that it is computed in, outermost first."""
        path = self._state.enclosing(self._find(block))
        return [self._describe_loops(owner, (loop,))[0] for owner, loop in path]

    def can_inline(self, block: Block | str) -> bool:
        """Whether `compute_inline` applies, and leaves expressions that are quick to compile."""
        return blocks.why_not_inline(self._state, self._find(block)) is None

    def is_masked(self, block: Block | str) -> bool:
        """Whether `skip_masked` finds steps to leave out."""
        return bool(masks.masks_of(self._state, self._find(block)))

    def chain_into(self, block: Block | str) -> chains.Chain | None:
        """The blocks from a first product to this one, if they can run some rows at a time."""
        return chains.chain_into(self._state, self._find(block))

    def intrinsics_for(self, block: Block | str) -> list[IntrinsicInfo]:
        """The target's instructions that fit a sum, those that do the most first."""
        state, own = self._state, self._find(block)
        if self.target.kind == "cuda":
            types = sorted(each.dtype for each in factors(own) or ())
            return [
                IntrinsicInfo(each.name, each.steps, True, operands)
                for operands, each in (MMA.items() if types else ())
                if sorted(operands) == types and not tensorize.lacking(each, self.target)
            ]
        if not own.reducer or not _may_be_narrow(own.body):
            return []

        def speed(each: Intrinsic) -> tuple[float, bool]:
            plain = all(way.flipped is None for way in tensorize.ways_to_sum(state, own, each))
            return each._lanes * each._steps / each._instructions, plain

        fitting = [
            each
            for each in INTRINSICS.values()
            if not tensorize.lacking(each, self.target) and not tensorize.why_not(state, own, each)
        ]
        fitting.sort(key=speed, reverse=True)
        return [IntrinsicInfo(each.name, each._steps, each.name in BUILT_IN) for each in fitting]

    def region_of(self, block: Block | str) -> RegionInfo:
        """What a block computes at a time."""
        own, nests = self._find(block), place_blocks(self._state)
        root = next((owner for owner, _ in self._state.enclosing(own)), own)
        levels, sizes = nests[root.name].levels, views.largest_sizes(self._state)
        rows = own.buffer.shape[-1:]
        return RegionInfo(
            {axis.name: nests[own.name].region[axis].static for axis in own.axes},
            math.gcd(*[n for row in rows for n in (row.offset, *row.terms.values())]),
            math.prod([level.extent.evaluate(sizes) for level in across(levels, BLOCKS)]),
            launches.volume(across(levels)),
        )

    def copies_for(self, block: Block | str) -> list[CopyInfo]:
        """On a GPU, the producers that fill shared memory in a loop of this block's launch."""
        own, plan = self._find(block), self.plan
        storages, producers = plan._storages, self._state.producers(own)
        launch = next((each for each in plan._launches if each.root.block.name == own.name), None)
        nests = list(launch.root.tree()) if launch else []
        return [
            CopyInfo(
                nest.block.name,
                launch.rooms[storages[nest.block.buffer.name]],
                nest.outer[-1].steps,
                not launches.why_not_staged(nest, storages, launch.threads),
                launches.can_double(nest, storages, launch.threads),
                self.target.max_shared_memory_per_block - launch.shared_bytes,  # type: ignore[attr-defined]
            )
            for nest in [plan._nests[each.name] for each in producers]
            if launch and nest in nests and launches.looping_host(nest, nests)
        ]

    def _find(self, block: Handle | str) -> BlockState:
        return self._state.block(self._resolve(block))

    def _describe(self, block: BlockState) -> BlockInfo:
        """Rules ask again for each candidate, so the answers are kept by what they follow from."""
        if self._state.rewritten:  # a plug-in may have changed anything
            return views.describe_block(self._state, block.name)
        if len(self._described) > _REMEMBERED:
            self._described.clear()
        untiled = len(block.loops) == len(block.extents) and block.loops
        place = block.attach is None, "storage_scope" in block.annotations
        # Inlining a block of symbolic size can make its consumers constant.
        others = self.workload._program.sizes and tuple(self._state.blocks)
        own = block.name, block.buffer.name, block.body, block.finish, block.axes
        key = own, untiled, place, others or None
        if (info := self._described.get(key)) is None:
            info = self._described[key] = views.describe_block(self._state, block.name)
        return info

    def _describe_loops(self, block: BlockState, loops: tuple[LoopState, ...]) -> list[LoopInfo]:
        axes = self._describe(block).axes
        return [views.describe_digits(block.name, axes, each.digits, each.kind) for each in loops]

    def _is_sampled(self, loop: Loop) -> bool:
        sampled = set()
        for each in self._instructions:
            if each.kind in ("split", "fuse") and (
                any(isinstance(factor, Factor) for factor in each.attrs.get("factors", ()))
                or any(self._resolve(source) in sampled for source in each.inputs)
            ):
                sampled.update(self._resolve(each.outputs))
        return self._resolve(loop) in sampled


def _may_be_narrow(term: nodes.Node) -> bool:
    """A quick test, since the wide space asks for each candidate."""
    return term.dtype in INTEGERS or any(nodes.ITEM_BYTES[e.dtype] <= 2 for e in nodes.walk(term))
