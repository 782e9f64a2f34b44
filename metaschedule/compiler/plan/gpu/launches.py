"""Each outermost nest is one launch: its blocks, threads and memories, within the device's limits.

Blocks and threads are each numbered along one axis, so each nest shapes the threads its own way.
"""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

from metaschedule.compiler.gpu import architectures as limits
from metaschedule.compiler.gpu.architectures import VECTOR_BYTES, WARP_SIZE
from metaschedule.compiler.gpu.target import CudaTarget
from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.linear import Linear
from metaschedule.compiler.ir.nodes import ITEM_BYTES
from metaschedule.compiler.plan import kinds, long_sums
from metaschedule.compiler.plan.gpu import products, transfers
from metaschedule.compiler.plan.gpu.thread_groups import across
from metaschedule.compiler.plan.kinds import BOUND, DISTRIBUTED, LOCAL, SHARED
from metaschedule.compiler.plan.levels import MAX_UNROLLED
from metaschedule.compiler.plan.nest import Level, Nest, Storage
from metaschedule.core.errors import ScheduleError

_MOST_FETCHED = 64  # values of a copy that a thread holds between loading and storing them
_MOST_STARTED = 32  # asynchronous transfers of a thread, for one tile
_MOST_UPDATES = 2 * MAX_UNROLLED


class Crossing(NamedTuple):
    """How threads combine their accumulators: by shuffles in each `group`, and then through
    `exchange`, where one thread reads those of `partners` groups.
    """

    group: int
    partners: int
    exchange: Storage | None


class Launch(NamedTuple):
    """An SM has registers for at least `resident` of its blocks.

    `rooms` has the bytes of each buffer in shared or local memory, and `starts` their places in
    the shared one. A `doubled` nest's buffer has two tiles, and that of an asynchronous copy has
    as many as `stages` says. `crossings` reduce across threads, and `products` use tensor cores.
    """

    root: Nest
    blocks: list[Level]
    threads: int
    resident: int
    rooms: dict[Storage, int]
    starts: dict[Storage, int]
    shared_bytes: int
    local_bytes: int
    doubled: set[Nest]
    stages: dict[Nest, int]
    crossings: dict[Nest, Crossing]
    products: dict[Nest, products.Product]


def tile_of(nest: Nest) -> list[Level]:
    """A thread has a register for each point of these levels, whatever their kind."""
    return [e for e in nest.levels[nest.kernel :] if not e.reduces and e.kind not in BOUND]


def steps_of(levels: list[Level]) -> list[Level]:
    """The reduction loops that a thread runs itself."""
    return [level for level in levels if level.reduces and level.kind not in BOUND]


def volume(levels: list[Level]) -> int:
    return math.prod([level.steps for level in levels])


def excess(nest: Nest) -> Linear | None:
    """Positive at the sizes where a thread's sum needs wide accumulators. None if it never does."""
    is_long = volume(steps_of(nest.levels)) > long_sums.BLOCK
    return long_sums.surplus(nest.block) if is_long else None


def is_filled(nest: Nest) -> bool:
    """Whether it writes its whole region, with zeros beyond the tensor."""
    return nest.host is not None and not nest.block.after and not nest.block.reducer


def copied(nest: Nest, threads: int) -> int | None:
    """The values for each thread, if the nest is a copy to shared memory with nothing inside."""
    if not is_filled(nest) or not nest.leads or nest.before or nest.after:
        return None
    distributed = [level for level in nest.levels if level.kind == DISTRIBUTED]
    own = [level for level in nest.levels if level.kind not in BOUND]
    return -(-volume(distributed) // threads) * volume(own)


def fetched(nest: Nest, threads: int) -> int | None:
    """The same, if the copy is so short that it is all unrolled."""
    count = copied(nest, threads)
    return count if count and count <= _MOST_FETCHED else None


def can_double(nest: Nest, storages: dict[str, Storage], threads: int) -> bool:
    on_chip = any(storages[name].scope in (SHARED, LOCAL) for name in nest.block.sources)
    return not on_chip and bool(fetched(nest, threads))


def why_not_staged(nest: Nest, storages: dict[str, Storage], threads: int) -> str | None:
    """What keeps a nest from being an asynchronous copy."""
    count, tile = copied(nest, threads), tile_of(nest)
    if not count or count > _MOST_STARTED * volume(tile):
        return f"it must be a copy to shared memory of at most {_MOST_STARTED} vectors a thread"
    return transfers.why_not(nest, tile, storages)


def register_limit(threads: int, resident: int) -> int:
    """Registers are given to whole warps, eight at a time, in each quarter of an SM."""
    warps = -(-math.ceil(threads / WARP_SIZE) * resident // 4) * 4
    return min(limits.REGISTERS_PER_SM // (warps * WARP_SIZE) // 8 * 8, limits.REGISTERS_PER_THREAD)


def words(dtype: str) -> int:
    """The registers that a value takes."""
    return -(-ITEM_BYTES[dtype] // 4)


def launches(roots: list[Nest], storages: dict[str, Storage], target: CudaTarget) -> list[Launch]:
    return [_launch(root, storages, target) for root in roots]


def _launch(root: Nest, storages: dict[str, Storage], target: CudaTarget) -> Launch:
    nests, what = list(root.tree()), f"cannot launch block {root.block.name!r}"
    bound = {nest: [e for e in across(nest.levels) if e.kind != DISTRIBUTED] for nest in nests}
    threads = max(map(volume, bound.values()))
    crossing = [nest for nest in nests if any(level.reduces for level in bound[nest])]
    tensorized = [e for e in nests if any(loop.kind in kinds.MATRIX for loop in e.block.loops)]
    if crossing or tensorized:  # their instructions take whole warps
        threads = -(-threads // WARP_SIZE) * WARP_SIZE
    if threads > target.max_threads_per_block:
        raise ScheduleError(
            f"{what}: it has {threads} threads in a block, over the limit of "
            f"{target.max_threads_per_block}. Bind shorter loops to threadIdx."
        )
    blocks = across(root.levels, kinds.BLOCKS)
    if (count := volume([e for e in blocks if not e.extent.terms])) > limits.MAX_GRID:
        raise ScheduleError(f"{what}: {count} blocks are too many. Give each block more work.")
    room = target.architecture.threads_per_sm // (-(-threads // WARP_SIZE) * WARP_SIZE)
    resident = min(root.block.annotations.get("resident") or 1, room)
    for nest in nests:
        _check_tile(nest, threads, resident)

    crossings = {nest: _crossing(nest, bound[nest], threads) for nest in crossing}
    stages = _stages(nests, storages, threads)
    doubled = {e for e in nests if e not in stages and _is_doubled(e, nests, storages, threads)}
    copies = {storages[e.block.buffer.name]: stages.get(e, 1 + (e in doubled)) for e in nests}
    copies |= {each.exchange: 1 for each in crossings.values() if each.exchange}
    rooms = {e: n * tile_bytes(e) for e, n in copies.items() if e.scope in (SHARED, LOCAL)}
    starts, used = {}, {SHARED: 0, LOCAL: 0}
    for storage, room in rooms.items():
        if storage.scope is SHARED:
            starts[storage] = used[SHARED]
        used[storage.scope] += room
    most = {SHARED: target.max_shared_memory_per_block, LOCAL: limits.LOCAL_BYTES_PER_THREAD}
    for scope, nbytes in used.items():
        if nbytes > most[scope]:
            largest = max((each for each in rooms if each.scope is scope), key=rooms.__getitem__)
            raise ScheduleError(
                f"{what}: it needs {nbytes} bytes of {scope.label} memory, over the limit of "
                f"{most[scope]}. Compute {largest.name!r} at a loop further in, or tile smaller."
            )
    shared, local = used.values()
    filled = {nest.block.buffer.name: nest for nest in nests if is_filled(nest)}
    found = {nest: products.product(nest, tile_of(nest), filled, storages) for nest in tensorized}
    return Launch(
        root, blocks, threads, resident, rooms, starts, shared, local, doubled, stages, crossings,
        found,
    )  # fmt: skip


def tile_bytes(storage: Storage) -> int:
    """Rounded up, so that the next buffer can be read in vectors too."""
    if any(each.terms for each in storage.shape):
        raise ScheduleError(
            f"cannot keep {storage.name!r} in {storage.scope.label} memory: its shape "
            f"{list(storage.shape)} is symbolic. Compute it at a loop further in, or at the root."
        )
    nbytes = math.prod([max(each.offset, 0) for each in storage.shape]) * ITEM_BYTES[storage.dtype]
    return -(-nbytes // VECTOR_BYTES) * VECTOR_BYTES


def _check_tile(nest: Nest, threads: int, resident: int) -> None:
    block, tile = nest.block, tile_of(nest)
    if hosting := [level for level in nest.levels[: nest.floor] if level in tile]:
        raise ScheduleError(
            f"cannot compute a block inside loop {hosting[0].var.name} of {block.name!r}: that is "
            "inside the reduction, and so a part of the register tile. Choose a loop further out."
        )
    most, points = register_limit(threads, resident), volume(tile)
    if points * words(block.body.dtype) > most:
        names = ", ".join(level.var.name for level in tile)
        raise ScheduleError(
            f"cannot keep the tile of block {block.name!r} in registers: its loops {names} have "
            f"more steps than the {most} registers of each of {threads} threads hold. "
            "Bind them, make them shorter, or move them outside the reduction."
        )
    written = [e for e in nest.outer + nest.levels if e.kind in kinds.UNROLLED and e not in tile]
    if points * volume([e for e in written if e.kind not in kinds.MATRIX]) > _MOST_UPDATES:
        raise ScheduleError(
            f"cannot unroll the loops of {block.name!r}: the limit is {_MOST_UPDATES} copies"
        )


def _crossing(nest: Nest, levels: list[Level], threads: int) -> Crossing:
    neighbours = itertools.takewhile(lambda level: level.reduces, reversed(levels))
    group = math.gcd(volume(list(neighbours)), WARP_SIZE)
    partners = volume([level for level in levels if level.reduces]) // group
    if partners == 1:
        return Crossing(group, 1, None)
    body = nest.block.body
    parts = body.args if nodes.is_op(body, "tuple") else [body]
    dtype = "int64" if excess(nest) or any(words(each.dtype) > 1 for each in parts) else "int32"
    shape = Linear(volume(tile_of(nest)) * len(parts)), Linear(threads // group)
    return Crossing(group, partners, Storage(f"totals of {nest.block.name}", dtype, shape, SHARED))


def looping_host(nest: Nest, nests: list[Nest]) -> Nest | None:
    """Outside a loop of its host, a copy has no next tile to load ahead."""
    host = next((each for each in nests if each.block.name == nest.host), None)
    in_loop = host and len(nest.outer) > len(host.outer) and nest.outer[-1].kind == "serial"
    return host if in_loop else None


def _outlives_loop(nest: Nest, host: Nest) -> bool:
    finish = () if host.block.finish is None else nodes.loads(host.block.finish)
    return any(each.buffer == nest.block.buffer for each in finish)


def _is_doubled(nest: Nest, nests: list[Nest], storages: dict[str, Storage], threads: int) -> bool:
    block = nest.block
    if not block.annotations.get("double_buffer") or not (host := looping_host(nest, nests)):
        return False
    if not can_double(nest, storages, threads) or _outlives_loop(nest, host):
        raise ScheduleError(
            f"cannot double-buffer block {block.name!r}: it must be a copy from global to shared "
            f"memory of at most {_MOST_FETCHED} values for each thread, read only inside its loop"
        )
    return True


def _stages(nests: list[Nest], storages: dict[str, Storage], threads: int) -> dict[Nest, int]:
    found: dict[Nest, int] = {}
    for nest in nests:
        count = nest.block.annotations.get("stages", 0)
        if count < 2 or not (host := looping_host(nest, nests)):
            continue
        reason = why_not_staged(nest, storages, threads)
        if _outlives_loop(nest, host):
            reason = "it must be read only inside its loop"
        if any(n != count and e.outer[-1] == nest.outer[-1] for e, n in found.items()):
            reason = "the copies in one loop must have the same number"
        if reason:
            name = nest.block.name
            raise ScheduleError(f"cannot give {count} stages to block {name!r}: {reason}")
        found[nest] = count
    return found
