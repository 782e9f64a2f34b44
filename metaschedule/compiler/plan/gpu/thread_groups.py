"""Which threads of a block compute each nest, and so where its result lives.

A nest inside another is private: each thread computes what it needs itself, in its registers.
Or it leads a thread group: the block's threads share the work, and the result is in shared memory.
"""

from __future__ import annotations

import math

from metaschedule.compiler.gpu.architectures import MAX_THREADS_PER_BLOCK
from metaschedule.compiler.plan.kinds import BLOCKS, DISTRIBUTED, LOCAL, SHARED, THREADS, TOGETHER
from metaschedule.compiler.plan.levels import tile_start
from metaschedule.compiler.plan.nest import UNBOUNDED, Level, Nest, Storage
from metaschedule.compiler.plan.state import BlockState, State
from metaschedule.compiler.target import Target
from metaschedule.core.errors import ScheduleError

_SLOWEST_FIRST = {
    "threadIdx.z": 0, "threadIdx.y": 1, "blockIdx.z": 0, "blockIdx.y": 1,
    "warp.rows": 3, "warp.columns": 4,
}  # fmt: skip


def across(levels: list[Level], kinds: frozenset[str] = THREADS) -> list[Level]:
    """The levels of these kinds, as the digits of a thread's or a block's number."""
    own = [level for level in levels if level.kind in kinds]
    return sorted(own, key=lambda level: _SLOWEST_FIRST.get(level.kind, 2))


def join(state: State, nest: Nest, host: Nest | None, readers: list[Nest]) -> None:
    block = nest.block
    if block.packs:
        raise ScheduleError(
            f'cannot pack for {block.packs!r} on a GPU. Use cache_read with storage_scope="shared".'
        )
    if host is None:
        nest.thread_group = block.name
        return
    if block.after:
        leads = _follows_all_threads(state, nest, host)
    else:
        known = {level.var for level in nest.outer}
        leads = _asks_for_thread_group(block) or any(
            each.thread_group != host.thread_group
            or not known.issuperset(e.var for e in across(each.levels))
            for each in readers
        )
    nest.thread_group = block.name if leads else host.thread_group
    if leads:
        nest.outer = [e._replace(kind=TOGETHER) if e.kind in THREADS else e for e in nest.outer]


def _asks_for_thread_group(block: BlockState) -> bool:
    return _is_shared(block) or any(loop.kind in THREADS for loop in block.loops)


def _is_shared(block: BlockState) -> bool:
    return block.annotations.get("storage_scope") == "shared"


def _follows_all_threads(state: State, nest: Nest, host: Nest) -> bool:
    """The blocks after one loop take the same tile, so all of them lead or none does."""
    block, depth = nest.block, len(nest.outer) - len(host.outer)
    what = f"cannot compute block {block.name!r} after that loop of {host.block.name!r}"
    if across(host.levels[depth:], BLOCKS):
        raise ScheduleError(f"{what}: other blocks of threads are still at work on its tile")
    siblings = [e for e in state.blocks.values() if e.after and e.attach == block.attach]
    shared = _is_shared(host.block) or any(map(_asks_for_thread_group, siblings))
    leads = shared or bool(across(host.levels[depth:]))
    in_turns = any(level.kind == DISTRIBUTED for level in host.levels[:depth])
    if leads and (in_turns or not host.leads):
        raise ScheduleError(f"{what}: the threads do not finish one tile together there")
    return leads


def settle(nest: Nest, target: Target, stops: set[int]) -> None:
    """Find the register tile, and distribute unbound loops over the nest's thread group."""
    levels, name = nest.levels, nest.block.name
    if nest.host is not None and across(levels, BLOCKS):
        raise ScheduleError(
            f"cannot bind a loop of {name!r} to blockIdx: it runs inside a loop of {nest.host!r}"
        )
    counts = [level.steps for level in across(levels)]
    if (count := math.prod(counts)) > MAX_THREADS_PER_BLOCK:
        asked = "a symbolic number of" if UNBOUNDED in counts else count
        raise ScheduleError(
            f"cannot run block {name!r} in {asked} threads: a block of threads has at most "
            f"{MAX_THREADS_PER_BLOCK}. Split the loop, and bind its inner part."
        )
    nest.tile = tile_start(nest)
    nest.kernel = min([nest.tile, *(depth for depth, e in enumerate(levels) if e.reduces)])
    if nest.leads and nest.host is not None and not counts:
        for depth, level in enumerate(levels[: nest.kernel]):
            if level.kind != "serial" or (depth and depth in stops):
                break
            levels[depth] = level._replace(kind=DISTRIBUTED)


def allocate(storage: Storage, writer: Nest, owner: Nest) -> None:
    storage.scope = SHARED if owner.leads else LOCAL
    if owner.leads and len(storage.shape) > 1:
        *rows, last = storage.shape
        storage.shape = (*rows, last + writer.block.annotations.get("shared_pad", 0))
