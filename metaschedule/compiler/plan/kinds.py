"""The kinds of loop and the scopes of storage that a plan can have.

A loop is "serial", "parallel", or of a kind in the sets below.
"""

from __future__ import annotations

from typing import NamedTuple

# On a GPU, over as many threads as the block has, in turns. The spelling is a part of stored keys.
DISTRIBUTED = "dealt"
TOGETHER = "together"  # a loop across threads, as a nest sees it that serves all its steps at once
_WARP = frozenset(["warp.rows", "warp.columns"])
_MMA = frozenset(["mma.steps", "mma.rows", "mma.columns"])
# The loops of a matrix instruction. Each takes all its steps, even where its axis is shorter.
MATRIX = _WARP | _MMA

# The steps run across a GPU's blocks, or across the threads of a block.
BLOCKS = frozenset(["blockIdx.x", "blockIdx.y", "blockIdx.z"])
THREADS = _WARP | {"threadIdx.x", "threadIdx.y", "threadIdx.z", DISTRIBUTED}
BOUND = BLOCKS | THREADS

# The code has the loop's body once for each step.
COPIED = frozenset(["unrolled", "striped", "vthread"])
# The loop moves innermost, and each step has a register or a lane of its own.
SPREAD = _MMA | {"vectorized", "striped", "vthread"}
UNROLLED = COPIED | SPREAD  # no loop is left in the code: it is unrolled or vectorised

# What a printed plan calls a loop, where that is not the name of its kind.
PRINTED = {
    "serial": "range",
    "unrolled": "unroll",
    "striped": "unroll",
    "vectorized": "vector",
    DISTRIBUTED: "deal",
}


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
