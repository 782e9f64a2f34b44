"""The schedule that users and rules edit: one documented method for each instruction."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from metaschedule.compiler.intrinsics.base import INTRINSICS, Intrinsic
from metaschedule.compiler.schedule.kinds import KINDS, is_free
from metaschedule.compiler.schedule.trace import Block, Factor, Loop, frozen
from metaschedule.compiler.schedule.tvm_spelling import TvmSpelling
from metaschedule.core.errors import ScheduleError
from metaschedule.core.plugins import load_entry_point

_UNSET: Any = object()


class Schedule(TvmSpelling):
    """A way to run `workload` on `target`. A primitive that raises leaves it as it was.

    `seed` drives the sampling instructions that are given no `decision`. Their `name` is the one
    that strategies see.
    """

    def __getattr__(self, name: str) -> Any:
        """A primitive from `ms.primitive`. It gives None, one handle, or a list of several."""
        if is_free(name) and name not in KINDS:
            load_entry_point("primitives", name)
        if name not in KINDS:
            return super().__getattr__(name)

        def call(*inputs: Any, **attrs: Any) -> Any:
            if attrs.get("decision") is not None and KINDS[name].role != "sampler":
                raise TypeError(f"{name} samples nothing, so it takes no decision")
            results = self._do(name, *inputs, **attrs)
            return results[0] if len(results) == 1 else results or None

        return functools.update_wrapper(call, KINDS[name].run, updated=())

    def get_block(self, name: str, func_name: str | None = None) -> Block:
        """The block of a stage, by the name of its tensor. "root" is the one around them all."""
        return self._get_block(name) if func_name is None else self.get_sblock(name, func_name)

    def get_loops(self, block: Block) -> list[Loop]:
        """The loops around a block, outermost first: those that it is computed in, then its own."""
        return self._do("get_loops", block)

    def get_own_loops(self, block: Block) -> list[Loop]:
        """The last of `get_loops`: those of the block itself."""
        loops = self.get_loops(block)
        return loops[len(loops) - len(self._find(block).loops) :]

    def get_axis_loops(self, block: Block) -> dict[str, Loop]:
        """The own loops of a block that has one for each axis, by the names of the axes."""
        names = [loop.digits[0].axis.name for loop in self._find(block).loops]
        return dict(zip(names, self.get_own_loops(block)))

    def get_producers(self, block: Block) -> list[Block]:
        """The blocks that it reads."""
        return self._do("get_producers", block)

    def get_consumers(self, block: Block) -> list[Block]:
        """The blocks that read it."""
        return self._do("get_consumers", block)

    def get_child_blocks(self, block_or_loop: Block | Loop) -> list[Block]:
        """The blocks inside a loop, or inside the block "root", in the order that they run."""
        return self._do("get_child_blocks", block_or_loop)

    def split(
        self,
        loop: Loop,
        factors: Sequence[int | Factor | None],
        preserve_unit_iters: bool = True,
        disable_predication: bool = False,
    ) -> list[Loop]:
        """Split a loop into nested loops. The factors need not divide its extent; one may be None.

        ```text
        for i in range(100)   ->   for i0 in range(7):
                                       for i1 in range(min(16, 100 - 16 * i0)):
        ```

        For a symbolic extent, the first factor must be None.
        A fused loop is cut so that no tile straddles two of its rows, which may round a factor up.
        """
        return self._do("split", loop, factors=factors)

    def fuse(self, *loops: Loop, preserve_unit_iters: bool = True) -> Loop:
        """Make neighbouring serial loops of one block into one, to run them in parallel together.

        ```text
        for i in range(4):   ->   for i_j in range(32):
            for j in range(8):
        ```
        """
        fused: Loop = self._do("fuse", *loops)[0]
        return fused

    def reorder(self, *loops: Loop) -> None:
        """Put loops of one block in this order, in the places that they had between them."""
        self._do("reorder", *loops)

    def parallel(self, loop: Loop) -> None:
        """Share a spatial loop among the threads. Inside another parallel one it runs serially.

        A reduction loop is refused: use `rfactor` first.
        """
        self._do("parallel", loop)

    def bind(self, loop: Loop, thread_axis: str) -> None:
        """Run a loop across a GPU's blocks or a block's threads: "blockIdx.x", "threadIdx.y", ...

        Several loops may share an axis. Threads that share a reduction combine their results.
        "vthread" keeps a loop's steps in one thread, as a part of its register tile.
        """
        self._do("bind", loop, thread_axis=thread_axis)

    def vectorize(self, loop: Loop) -> None:
        """Run one loop of a block in vector lanes, innermost. A reduction sums in each lane."""
        self._do("vectorize", loop)

    def unroll(self, loop: Loop) -> None:
        """Unroll a static loop fully. Inside a reduction, its accumulators stay in registers."""
        self._do("unroll", loop)

    def cache_read(
        self,
        block: Block,
        read_buffer_index: int,
        storage_scope: str = "global",
        pack: bool | str = False,
        consumer_blocks: Sequence[Block] | None = None,
    ) -> Block:
        """Read the block's nth input through a copy, which is the block returned.

        With `pack`, the copy has one dimension for each of the block's loops, so it is read in
        order: `w[k, 16 * j0 + j1]` becomes `w_pack[j0, k, j1]`. Only `compute_at` applies to it.
        The block must read the input at one index; inline and `rfactor` first. Steps that read one
        element, as 32 of `scales[j, k // 32]` do, share it if no split cuts between them. With
        `pack="float32"`, such a copy of halves holds them widened.

        On a GPU, a "shared" copy holds what all threads of a block read, and they fill it together.
        """
        if any(self._resolve(each) != self._resolve(block) for each in consumer_blocks or ()):
            raise ScheduleError("a copy serves one block. Give each consumer its own cache_read.")
        index = self._input_index(block, read_buffer_index)
        return self._block("cache_read", block, index, storage_scope=storage_scope, pack=pack)

    def cache_write(
        self,
        block: Block,
        write_buffer_index: int = 0,
        storage_scope: str = "global",
        consumer_blocks: Sequence[Block] | None = None,
    ) -> Block:
        """Write to a buffer of its own. The block returned copies that to the result."""
        if consumer_blocks:
            raise ScheduleError("consumers read the result, not the cache. Give them a cache_read.")
        return self._block("cache_write", block, write_buffer_index, storage_scope=storage_scope)

    def compute_at(
        self, block: Block, loop: Loop, preserve_unit_loops: bool = True, index: int = -1
    ) -> None:
        """Compute, at the start of each step of `loop`, just what the consumers inside it read.

        ```text
        b[0:64] = ...           ->   for i0 in range(4):
        for i0 in range(4):              b[16 * i0 : 16 * i0 + 16] = ...
            c[...] = b[...]              c[...] = b[...]
        ```

        The block keeps its loops, splits included; the outermost of each axis shrinks. It may not
        be an output, and all its consumers must be inside the loop.
        """
        self._move("compute_at", block, loop, preserve_unit_loops)

    def reverse_compute_at(
        self, block: Block, loop: Loop, preserve_unit_loops: bool = True, index: int = -1
    ) -> None:
        """Compute a consumer at the end of each step of `loop`, on the tile that is then done.

        No reduction loop may be around that place, and the consumer must read the tile by its own
        axes.
        """
        self._move("reverse_compute_at", block, loop, preserve_unit_loops)

    def compute_inline(self, block: Block) -> None:
        """Put the expression of an elementwise block, which is no output, where it is read."""
        self._do("compute_inline", block)

    def reverse_compute_inline(self, block: Block) -> None:
        """Fold an elementwise block into its producer. After a reduction it works on registers.

        It must be the only consumer of its last producer, and read each element once. A transpose
        will do.
        """
        self._do("reverse_compute_inline", block)

    def rfactor(self, loop: Loop, factor_axis: int = 0) -> Block:
        """Keep a partial result for each step of a reduction loop, to make them independent.

        ```text
        y = sum(x[k0, k1])   ->   y_rf[k0] = sum(x[k0, k1]);  y = sum(y_rf[k0])
        ```

        The block returned computes the partial results, and takes over the loops.
        """
        partial = self._block("rfactor", loop, factor_axis=factor_axis)
        self._after_rfactor(partial, loop)
        return partial

    def tensorize(
        self, loop: Loop, intrinsic: str | Intrinsic, preserve_unit_iters: bool = True
    ) -> None:
        """Let one instruction take several steps of a sum's loop. Do it before packing.

        ```text
        for k in range(64):          ->   for k in range(16):
            c += a[i, k] * b[k, j]            c += vnni512(a_words[i, k], b_words[k, j])
        ```

        The packed operands are new blocks, to be placed like any other. The vector loop fills the
        lanes. Given the loop just around the sum's, that one becomes the vector loop.
        On a GPU, `loop` is the first of the block's last three: steps, rows and columns.
        """
        name = intrinsic.name if isinstance(intrinsic, Intrinsic) else intrinsic
        if isinstance(name, str) and name not in INTRINSICS:
            load_entry_point("primitives", name)
        self._do("tensorize", loop, intrinsic=name)

    def reorder_storage(self, block: Block, order: Sequence[int]) -> None:
        """Store an intermediate, unpacked block's dimensions in another order. Its loops stay.

        ```text
        b[i, j] = ...;  c = f(b[i, j])   ->   b[j, i] = ...;  c = f(b[j, i])
        ```
        """
        self._do("reorder_storage", block, order=order)

    def skip_masked(self, block: Block) -> None:
        """Leave out the steps of a sum or a maximum that a linear mask on its indices makes idle.

        ```text
        y[i] = sum(if_then_else(j <= i, x[i, j], 0) * v[j])   ->   for j in range(i + 1):
        ```

        The mask may stand in the blocks before it, which then pass over what no one uses. A call in
        which v[j] is not finite skips nothing. It takes a reduction over one axis, on a CPU. Apply
        it before `rfactor` and `reverse_compute_inline`.
        """
        self._do("skip_masked", block)

    def annotate(
        self,
        block_or_loop: Block | Loop,
        key: str = _UNSET,
        value: Any = _UNSET,
        *,
        ann_key: str = _UNSET,
        ann_val: Any = _UNSET,
    ) -> None:
        """Set an option of a block. Keys other than these are only kept, in its plan and key.

        - "threads": the most threads for its parallel loop, up to 256; 0 is all.
        - "unroll": how many of its innermost reduction steps to unroll, up to 512.
        - "prefetch": how many reduction steps ahead to fetch its vector operands, up to 4,096.
        - "shared_pad", on a GPU: how many elements to add to each row of its shared memory.
        - "double_buffer", on a GPU: 1 fetches a shared copy's next tile while this one is in use.
        - "stages", on a GPU: how many tiles of a shared copy take turns, loaded ahead: 2 to 8.
        - "resident", on a GPU: how many blocks of its launch the registers of an SM must hold.
        """
        if (key is _UNSET) == (ann_key is _UNSET) or (value is _UNSET) == (ann_val is _UNSET):
            raise TypeError("annotate takes one key and one value")
        given = [each for each in (key, ann_key, value, ann_val) if each is not _UNSET]
        self._do("annotate", block_or_loop, *given)

    def unannotate(self, block_or_loop: Block | Loop, ann_key: str) -> None:
        """Remove an annotation, if the block has it."""
        self._do("unannotate", block_or_loop, ann_key)

    def sample_perfect_tile(
        self,
        loop: Loop,
        n: int,
        max_innermost_factor: int | None = None,
        decision: Sequence[int] | None = None,
        name: str | None = None,
    ) -> list[Factor]:
        """`n` factors whose product is the loop's extent."""
        limits = _tile_limits(n, max_innermost_factor)
        return self._sample("sample_perfect_tile", loop, decision, **limits, name=name)

    def sample_tile(
        self,
        loop: Loop,
        n: int,
        max_innermost_factor: int | None = None,
        decision: Sequence[int] | None = None,
        name: str | None = None,
    ) -> list[Factor]:
        """`n` factors that need not divide the extent: None, then those of the decision."""
        limits = _tile_limits(n, max_innermost_factor)
        return self._sample("sample_tile", loop, decision, **limits, name=name)

    def sample_categorical(
        self,
        candidates: Sequence[Any],
        probs: Sequence[float] | None = None,
        decision: int | None = None,
        name: str | None = None,
    ) -> Any:
        """One of `candidates`; the decision is its index. Tuples give a factor for each part."""
        factors = self._sample("sample_categorical", candidates, decision, probs=probs, name=name)
        return factors if isinstance(frozen(candidates)[0], tuple) else factors[0]

    def sample_compute_location(
        self,
        block: Block,
        decision: int | None = None,
        name: str | None = None,
        inline: float = 1.0,
        root: float = 1.0,
    ) -> Loop:
        """A place for `compute_at`: a loop around all consumers, the root (-1), or inline (-2).

        `inline` and `root` weigh those two against 2 for the loops together.
        """
        attrs = {"inline": inline, "root": root, "name": name}
        place: Loop = self._sample("sample_compute_location", block, decision, **attrs)[0]
        return place


def _tile_limits(n: int, largest: int | None) -> dict[str, int | None]:
    """TVM writes -1 for no limit."""
    return {"n": n, "max_innermost_factor": None if largest == -1 else largest}
