"""What TVM's scripts and printed traces say, put into our own instructions.

A script counts on the loops that TVM leaves after `rfactor` and `compute_at`. So once it has asked
for a block in TVM's words, those are followed by the `fuse` or `reorder` that makes such loops.
The trace holds only our instructions, and replays without any of this.
"""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from metaschedule.compiler.plan.state import BlockState
from metaschedule.compiler.schedule import loops
from metaschedule.compiler.schedule.queries import Queries
from metaschedule.compiler.schedule.recorder import NO_INIT, NO_INIT_REASON
from metaschedule.compiler.schedule.trace import Block, Loop
from metaschedule.core.errors import ScheduleError, suggest

_PACK = "Use cache_read(block, index, pack=True), or define a primitive with ms.primitive."
_PADDED = "Factors need not divide an extent, so split the loop as it is."
_SCOPED = "A buffer's size and scope follow from where its block is computed: use compute_at."
# TVM's other instructions, and what to do here.
ALTERNATIVES = {
    "add_unit_loop": "Use split(loop, [1, None]).",
    "annotate_buffer_access": _SCOPED,
    "blockize": "tensorize takes a loop as it is.",
    "cache_index": "Indices are linear, and computed outside the inner loops. Leave it out.",
    "cache_inplace": "Use cache_read and cache_write.",
    "decompose_padding": "Inline the padding: interior tiles run without its conditions.",
    "fuse_reduction_epilogue": "Use reverse_compute_inline on the epilogue.",
    "get_output_blocks": "sch.get(block).is_output tells them, among sch.block_names.",
    "loop_partition": _PADDED,
    "merge": "Use compute_at or reverse_compute_at to put two blocks in one loop.",
    "mod": "print(sch) shows the loops, and ms.build(workload, sch.trace) makes the kernel.",
    "pad_einsum": _PADDED,
    "read_at": "Use cache_read, then compute_at.",
    "reindex": _PACK,
    "reindex_cache_read": _PACK,
    "reindex_cache_write": "Use cache_write.",
    "reorder_block_iter_var": "Use reorder.",
    "rolling_buffer": _SCOPED,
    "sample_partitioned_tile": "Use sample_perfect_tile.",
    "seed": "Give seed= to ms.Schedule.",
    "set_axis_separator": _PACK,
    "set_scope": _SCOPED,
    "show": "print(sch) shows the loops, and print(sch.trace) the instructions.",
    "storage_align": 'On a GPU, use annotate(block, "shared_pad", elements).',
    "transform_block_layout": "Use split, fuse and reorder.",
    "unsafe_set_dtype": "Convert with .astype in the workload.",
    "write_at": "Use cache_write, then reverse_compute_at.",
}


class _NoInstruction(ScheduleError, AttributeError):
    """Also an `AttributeError`, so that `hasattr` tells the truth."""


class TvmSpelling(Queries):
    # Each is replaced, never edited, so copies of a schedule can share it.
    _follows_tvm = False
    _decomposed: frozenset[str] = frozenset()
    _factored: Mapping[str, int] = MappingProxyType({})  # a block of partial results, and its loop

    def __getattr__(self, name: str) -> Any:
        if name in ALTERNATIVES:
            raise _NoInstruction(f"TVM's {name} has no counterpart here. {ALTERNATIVES[name]}")
        raise AttributeError(f"a schedule has no attribute {name!r}", name=name, obj=self)

    def get_sblock(self, name: str, func_name: str | None = None) -> Block:
        """`get_block`, which also knows TVM's names for the blocks that primitives make."""
        if func_name is not None:
            self.work_on(func_name)
        block = self._get_block(self._our_name(name))
        self._follows_tvm = True
        return block

    def work_on(self, func_name: str) -> None:
        """A workload is one function, so this only checks the name."""
        known = {"main", self.workload.name}
        if func_name not in known:
            raise ScheduleError(f"no function {func_name!r:.60}. {suggest(func_name, known)}")

    def enter_postproc(self) -> None:
        """Does nothing: the instructions after it run like any other."""

    def decompose_reduction(self, block: Block, loop: Loop) -> Block:
        """Changes no code: accumulators are initialised correctly in any loop order."""
        own = self._find(block)
        self._state.find(self._resolve(loop))
        if not own.reducer:
            raise ScheduleError(f"block {own.name!r} is no reduction")
        self._decomposed |= {own.name}
        return NO_INIT

    def transform_layout(
        self,
        block: Block,
        buffer: Any,
        index_map: Any = None,
        pad_value: Any = None,
        *,
        assume_injective_transform: bool = False,
    ) -> None:
        """Pack the copy that TVM's layout rewrite has marked. `index_map` is not looked at.

        Both lay a constant out in the order that the block's loops read it.
        """
        own, copy = self._find(block), None
        match buffer:
            case ("read", int(index)):
                index = self._input_index(block, index)
                if 0 <= index < len(own.inputs):
                    copy = self._state.blocks.get(own.inputs[index].name)
        if copy is None or "meta_schedule.layout_rewrite_preproc" not in copy.annotations:
            raise ScheduleError(f"a layout cannot be given as an index map. {_PACK}")
        with self._atomically(check=False):
            self._do("compute_inline", copy.name)
            self._do("cache_read", block, index, storage_scope="global", pack=True)

    def _our_name(self, name: str) -> str:
        if not isinstance(name, str) or name in self._state.names:
            return name
        base, _, suffix = name.rpartition("_")
        if base in self._decomposed and suffix == "init":
            raise ScheduleError(NO_INIT_REASON)
        if base in self._decomposed and suffix == "update":
            return base
        copies = [f"{base}_local", f"{base}_cache"] if suffix in ("global", "local") else []
        return next((each for each in copies if each in self._state.blocks), name)

    def _input_index(self, block: Block, index: int) -> int:
        """To TVM, the first input of a decomposed reduction is its own result."""
        if self._resolve(block) not in self._decomposed or type(index) is not int:
            return index
        if index == 0:
            raise ScheduleError(
                "after decompose_reduction, input 0 is the block's own result. Use cache_write."
            )
        return index - 1

    def _after_rfactor(self, partial: Block, loop: Loop) -> None:
        """TVM adds up the partial results in one loop, even if `loop` was fused from several."""
        if not self._follows_tvm:
            return
        own = self._find(partial)
        self._factored = {**self._factored, own.name: self._resolve(loop)}
        (rest,) = self._state.consumers(own)
        if (count := len(rest.reduced_axes)) > 1:
            self._do("fuse", *self._do("get_loops", rest.name)[-count:])

    def _move(self, kind: str, block: Block, loop: Loop, preserve_unit_loops: bool) -> None:
        if not self._follows_tvm:
            self._do(kind, block, loop)
            return
        with self._atomically(check=False):
            self._do(kind, block, loop)
            own = self._state.blocks.get(self._resolve(block))
            if own and own.attach is not None and own.loops:
                self._order_as_tvm(own)
                if not preserve_unit_loops:
                    self._hide_unit_loops(self._state.block(own.name))

    def _own_loops(self, block: BlockState) -> list[Loop]:
        return self._do("get_loops", block.name)[-len(block.loops) :]

    def _order_as_tvm(self, block: BlockState) -> None:
        """A block of partial results that moves has the factored loop first, reductions last."""
        if block.name in self._factored:
            first = self._factored[block.name]
            ranks = [(each.id != first, loops.reduces(block, each)) for each in block.loops]
            if ranks != sorted(ranks):
                ranked = sorted(zip(ranks, self._own_loops(block)), key=lambda pair: pair[0])
                self._do("reorder", *[loop for _, loop in ranked])

    def _hide_unit_loops(self, block: BlockState) -> None:
        """Every axis has a loop here, so one that runs once is fused into a neighbour."""
        places = range(len(block.loops))
        moving = [at for at in places if loops.extent(self._state, block.loops[at].id).static != 1]
        if len(moving) == len(places) or any(each.kind != "serial" for each in block.loops):
            return
        own = self._own_loops(block)
        starts = [0, *(at + 1 for at in moving[:-1])]
        for start, stop in zip(starts, [*starts[1:], len(own)]):
            if stop - start > 1:
                self._do("fuse", *own[start:stop])
