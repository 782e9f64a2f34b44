"""The kinds of loop and the scopes of storage that a plan can have."""

from __future__ import annotations

from typing import NamedTuple


class LoopKind(NamedTuple):
    """`head` is what a printed plan calls it. The code has a `copied` loop's body once for each
    step. A `spread` loop moves innermost, and each step has a register or a lane of its own.
    On a GPU, the steps of a loop may run `across` the "blocks" or the "threads" of a block.
    A loop of a `matrix` instruction takes all its steps, even where its axis is shorter.
    """

    head: str
    copied: bool = False
    spread: bool = False
    across: str = ""
    matrix: bool = False


# Over as many threads as the block has, in turns. The spelling is a part of stored keys.
DISTRIBUTED = "dealt"
LOOP_KINDS = {
    "serial": LoopKind("range"),
    "parallel": LoopKind("parallel"),
    "unrolled": LoopKind("unroll", copied=True),
    "striped": LoopKind("unroll", copied=True, spread=True),
    "vectorized": LoopKind("vector", spread=True),
    **{f"blockIdx.{axis}": LoopKind(f"blockIdx.{axis}", across="blocks") for axis in "zyx"},
    **{f"threadIdx.{axis}": LoopKind(f"threadIdx.{axis}", across="threads") for axis in "zyx"},
    "vthread": LoopKind("vthread", copied=True, spread=True),
    DISTRIBUTED: LoopKind("deal", across="threads"),
    "warp.rows": LoopKind("warp.rows", across="threads", matrix=True),
    "warp.columns": LoopKind("warp.columns", across="threads", matrix=True),
    **{
        f"mma.{part}": LoopKind(f"mma.{part}", spread=True, matrix=True)
        for part in ("steps", "rows", "columns")
    },
}
TOGETHER = "together"  # a loop across threads, as a nest sees it that serves all its steps at once
BLOCKS = frozenset(name for name, kind in LOOP_KINDS.items() if kind.across == "blocks")
THREADS = frozenset(name for name, kind in LOOP_KINDS.items() if kind.across == "threads")
BOUND = BLOCKS | THREADS
COPIED = frozenset(name for name, kind in LOOP_KINDS.items() if kind.copied)
SPREAD = frozenset(name for name, kind in LOOP_KINDS.items() if kind.spread)
UNROLLED = COPIED | SPREAD  # no loop is left in the code: it is unrolled or vectorised
MATRIX = frozenset(name for name, kind in LOOP_KINDS.items() if kind.matrix)


class Scope(NamedTuple):
    """Where a buffer lives. `label` is its name in `Plan.buffers`, in profiles and in print.

    A buffer that is `given` has a cell among a call's arguments, and one that is `reserved` has
    room in the scratch memory. One that is both takes that room only if the cell is empty.
    """

    label: str
    given: bool = False
    reserved: bool = False
    per_thread: bool = False


ARGUMENT = Scope("argument", given=True)
SCRATCH = Scope("shared", reserved=True)
THREAD = Scope("thread", reserved=True, per_thread=True)
PREPARED = Scope("prepared", given=True, reserved=True)  # follows from constant inputs alone
# On a GPU: scratch in its memory, a block's shared memory, and a thread's registers.
GLOBAL = Scope("global", reserved=True)
SHARED = Scope("shared")
LOCAL = Scope("local")
