"""Count what each nest of a launch does at given sizes: the raw material of cost models."""

from __future__ import annotations

import functools
import itertools
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from metaschedule.compiler.gpu import architectures as limits
from metaschedule.compiler.gpu.architectures import BANK_BYTES, BANKS, SECTOR_BYTES, WARP_SIZE
from metaschedule.compiler.gpu.target import CudaTarget
from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.nodes import ITEM_BYTES, Node, Var
from metaschedule.compiler.plan import kinds
from metaschedule.compiler.plan.gpu import launches
from metaschedule.compiler.plan.gpu.launches import Launch, volume
from metaschedule.compiler.plan.gpu.products import Operand
from metaschedule.compiler.plan.gpu.thread_groups import across
from metaschedule.compiler.plan.kinds import BOUND, DISTRIBUTED, LOCAL, PREPARED, SHARED, UNROLLED
from metaschedule.compiler.plan.nest import Level, Nest, Storage
from metaschedule.compiler.plan.profile import count_trips, reducer_operations
from metaschedule.compiler.plan.strides import counter_strides

_REGISTER_MARGIN = 1.25  # the assembler loads further ahead than we count
_REGISTER_DOUBT = 1.4  # under a tight limit, what might spill counts as spilling
_BASE_REGISTERS = 16  # for addresses and counters
_UNCOUNTED = kinds.BLOCKS | {kinds.TOGETHER}  # these loops add nothing to what one block touches


class GpuAccess(NamedTuple):
    """One read or write of a `buffer` in a `scope`.

    `strides` has the elements that a step of each counter moves by.
    A thread makes `requests` in all, each for `width` bytes. A warp's request takes `passes`: one
    for each 32-byte sector of global memory, or for each turn at the banks of shared memory.
    `waste` is how many times the least possible that is: 1 if coalesced, or free of conflicts.
    `block_bytes` are those of global memory that one block touches, and `bytes` those of all.
    """

    buffer: str
    scope: str
    strides: dict[Node, int]
    requests: float
    width: int
    passes: int
    waste: float
    block_bytes: float
    bytes: float


@dataclass(slots=True)
class LaunchProfile:
    """One launch of `blocks` of `threads`, named after its outermost `block`.

    It uses `shared_bytes` and `local_bytes`, and for each thread an estimated number of `registers`
    and `spills`. If it is `prepared`, it follows from constants alone.

    An SM holds `resident` blocks at once, so the grid takes `waves`. `occupancy` is the share of an
    SM's threads in use. `traffic` is the bytes from shared memory, L1, L2 and the GPU's memory.
    `limits` has the seconds that each of these alone would take: issuing (or the tensor cores),
    moving data inside an SM, L2, the GPU's memory, and one thread's waits.
    The analytic `seconds` follow from those.
    """

    block: str
    prepared: bool
    blocks: float
    threads: int
    registers: int
    spills: int
    shared_bytes: int
    local_bytes: int
    resident: int
    waves: float
    occupancy: float
    traffic: tuple[float, ...] = ()
    limits: tuple[float, ...] = ()
    seconds: float = 0.0


@dataclass(slots=True)
class GpuProfile:
    """One `block` of a GPU's plan, in its `launch`. Counts are for one thread, at given sizes.

    `threads` work on it. Each goes through `turns` stretches of straight code, of `unrolled` steps
    on `points` values, with `operations` instructions each and `finish_operations` in all.
    `useful` is the share of that work that lies inside the tensors, and `guards` counts its edges.
    If it `reduces`, `partners` threads share a total. The block waits at `barriers`. `accesses`
    ends with the write. On the tensor cores, a turn has `products` matrix instructions in place of
    its operations. A copy may be `doubled`, or be asynchronous and have `stages`.
    """

    block: str
    launch: LaunchProfile
    reduces: bool
    threads: int
    turns: float
    unrolled: int
    points: int
    operations: int
    finish_operations: float
    useful: float
    guards: int
    partners: int
    barriers: float
    doubled: bool
    accesses: list[GpuAccess]
    products: int = 0
    stages: int = 0


class LaunchCounter:
    def __init__(self, launch: Launch, storages: dict[str, Storage], sizes: Mapping[str, int]):
        self.launch, self.storages, self.sizes = launch, storages, sizes
        self.nests = list(launch.root.tree())
        self.trips: dict[Var, float] = {}
        for nest in self.nests:
            count_trips(nest, sizes, self.trips)
            # A thread or a register that has nothing to do takes its time all the same.
            held = [e for e in across(nest.levels) if not e.extent.terms] + launches.tile_of(nest)
            self.trips.update({level.var: level.steps for level in held})
        # For each block: how often the inside of the first n loops around it is reached.
        self.turns: dict[str, dict[int, float]] = {}

    def profiles(self, target: CudaTarget) -> list[GpuProfile]:
        launch, row = self.launch, target.architecture
        blocks = math.prod([self.trips[level.var] for level in launch.blocks])
        name = launch.root.block.name
        prepared = self.storages[launch.root.block.buffer.name].scope is PREPARED
        whole = LaunchProfile(
            name, prepared, blocks, launch.threads, 0, 0, launch.shared_bytes, launch.local_bytes,
            1, 1.0, 1.0,
        )  # fmt: skip
        profiles = [self._profile(nest, whole) for nest in self.nests]

        held = sum(launches.fetched(nest, launch.threads) or 0 for nest in launch.doubled)
        held += sum(map(self._addresses, self.nests))
        wanted = _BASE_REGISTERS + held + launch.local_bytes // 4
        own = list(map(self._registers, self.nests, profiles))
        wanted += max(own) + (sorted(own)[-2] // 2 if launch.products else 0)  # a copy beside them
        wanted = round(wanted * _REGISTER_MARGIN)
        most = launches.register_limit(launch.threads, launch.resident)
        whole.registers = min(wanted, most)
        if most < target.registers:
            wanted = round(wanted * _REGISTER_DOUBT)
        whole.spills = max(wanted - most, 0)
        threads = -(-launch.threads // WARP_SIZE) * WARP_SIZE
        room = min(
            row.blocks_per_sm,
            row.threads_per_sm // threads,
            limits.REGISTERS_PER_SM // (threads * (-(-whole.registers // 8) * 8)),
            (row.shared_kib_per_sm << 10) // (launch.shared_bytes + 1024),
        )
        whole.resident = max(min(room, math.ceil(blocks / target.num_sms)), 1)
        whole.waves = blocks / (whole.resident * target.num_sms)
        whole.occupancy = whole.resident * threads / row.threads_per_sm * min(whole.waves, 1)
        return profiles

    def _addresses(self, nest: Nest) -> int:
        """The registers for the places that a copy reads and writes."""
        threads, size = self.launch.threads, volume(launches.tile_of(nest))
        if nest not in self.launch.stages:
            return 2 * (launches.fetched(nest, threads) or 0) // size
        # Where each turn distributes whole rows, a thread's places differ only by numbers.
        row = volume([level for level in nest.levels if level.kind == DISTRIBUTED][1:])
        return (launches.copied(nest, threads) or 0) // size * (4 if threads % row else 1)

    def _registers(self, nest: Nest, profile: GpuProfile) -> int:
        """Accumulators, a step's operands twice over, and an address for each global load."""
        size, reads = launches.words(nest.block.body.dtype), profile.accesses[:-1]
        if profile.stages:
            return 0
        if not nest.block.reducer:
            count = launches.fetched(nest, self.launch.threads) or profile.points
            return count * size + count * len(reads)
        tile, excess = launches.tile_of(nest), launches.excess(nest)
        count = profile.points * (size if excess is None else 3)
        if product := self.launch.products.get(nest):
            return count + product.left.matrices + product.right.matrices
        for each in reads:
            values = volume([level for level in tile if level.var in each.strides])
            along = not any(each.strides.get(level.var) == 1 for level in tile)
            count += values * (max(each.width // 4, 2) if along else 2) * size
            count += 2 * values * (along and each.scope not in (SHARED.label, LOCAL.label))
        return count

    def _profile(self, nest: Nest, whole: LaunchProfile) -> GpuProfile:
        block, trips, launch = nest.block, self.trips, self.launch
        tile = launches.tile_of(nest)
        steps = launches.steps_of(nest.levels[nest.floor :])
        unrolled = [level for level in steps if level.kind in UNROLLED]
        entries = self.turns[nest.host][len(nest.outer)] if nest.host else 1.0
        reached, distributed = [entries], 1.0
        for level in nest.levels:
            if level.kind == DISTRIBUTED:
                distributed *= trips[level.var]
                reached.append(entries * math.ceil(distributed / launch.threads))
            else:
                plain = level.kind not in BOUND and level not in tile and level not in unrolled
                reached.append(reached[-1] * (trips[level.var] if plain else 1))
        self.turns[block.name] = dict(enumerate(reached, len(nest.outer)))
        turns, stores = reached[-1], reached[nest.kernel]

        lanes = across(nest.outer + nest.levels)
        threads = min(round(math.prod([trips[level.var] for level in lanes])), launch.threads)
        loads = [(e, tile + unrolled, turns) for e in nodes.loads(block.body)]
        loads += [(e, tile, stores) for e in (nodes.loads(block.finish) if block.finish else ())]
        loads.append((nodes.load(block.buffer, block.axes), tile, stores))
        accesses = [self._access(nest, each, lanes, *rest) for each, *rest in loads]  # type: ignore[arg-type]

        operations, products = nodes.work(block.body) + reducer_operations(block), 0
        if product := launch.products.get(nest):
            rounds = volume(unrolled) // product.instruction.steps
            operations, products = 0, rounds * volume(tile) // 4
            for operand in (product.left, product.right):
                place = nodes.loads(block.body).index(operand.load)
                accesses[place] = _of_matrices(accesses[place], operand, turns * rounds)
        crossing, doubled = launch.crossings.get(nest), nest in launch.doubled
        ahead = doubled or nest in launch.stages
        barriers = entries * (2 - ahead) if nest.leads and nest.host else 0.0
        work = whole.blocks * threads * turns * volume(tile + unrolled)
        needed = math.prod([max(each.evaluate(self.sizes), 1) for each in block.extents.values()])
        return GpuProfile(
            block=block.name,
            launch=whole,
            reduces=block.reducer is not None,
            threads=threads,
            turns=turns,
            unrolled=volume(unrolled),
            points=volume(tile),
            operations=operations,
            finish_operations=stores * nodes.work(block.finish) if block.finish else 0.0,
            useful=min(needed / work, 1.0),
            guards=sum(map(len, nest.guards.values())) + len(nest.predicates),
            partners=crossing.group * crossing.partners if crossing else 1,
            barriers=barriers + (2 * stores if crossing and crossing.exchange else 0),
            doubled=doubled,
            accesses=accesses,
            products=products,
            stages=launch.stages.get(nest, 0),
        )

    def _access(
        self, nest: Nest, access: nodes.Load, lanes: list[Level], written: list[Level], turns: float
    ) -> GpuAccess:
        storage = self.storages[access.buffer.name]
        shape = [max(each.evaluate(self.sizes), 1) for each in storage.shape]
        strides = counter_strides(nest.index(access.args, storage), shape)
        item = ITEM_BYTES[storage.dtype]
        moving = [level for level in written if level.var in strides]
        width = 1
        if nest in self.launch.stages:
            width = volume(written)
        elif run := next((level for level in moving if strides[level.var] == 1), None):
            others = [stride for var, stride in strides.items() if var is not run.var]
            symbolic = len(shape) > 1 and bool(storage.shape[-1].terms)
            width = math.gcd(run.steps, limits.VECTOR_BYTES // item, int(symbolic), *others)
        digits = tuple([(min(e.steps, WARP_SIZE), strides.get(e.var, 0) * item) for e in lanes])
        on_chip = storage.scope in (SHARED, LOCAL)
        passes, least = _passes(digits, width * item, storage.scope is SHARED)
        if storage.scope is LOCAL:
            passes = least = 0
        inside = [e.var for e in nest.outer + nest.levels if e.kind not in _UNCOUNTED]
        spans = sorted((strides[var] * item, self.trips[var]) for var in inside if var in strides)
        nbytes = 0 if on_chip else math.prod(shape) * item
        return GpuAccess(
            storage.name,
            storage.scope.label,
            strides,
            turns * volume(moving) / width,
            width * item,
            passes,
            passes / least if least else 1.0,
            min(_touched(spans, item), nbytes),
            nbytes,
        )


def _of_matrices(access: GpuAccess, operand: Operand, rounds: float) -> GpuAccess:
    """The banks serve `ldmatrix` one of its four matrices at a time."""
    item = ITEM_BYTES[operand.load.dtype]
    width, times = (item, 1) if operand.way == "single" else (limits.VECTOR_BYTES, 4)
    digits = tuple([(2, abs(stride) * item) for stride in reversed(operand.lanes)])
    passes, least = _passes(digits, width, True)
    requests = rounds * operand.matrices * 4 / width
    waste = passes / least
    return access._replace(requests=requests, width=width, passes=times * passes, waste=waste)


def _touched(spans: list[tuple[int, float]], item: int) -> float:
    """The bytes in the sectors that loops of these strides and trips reach, nearest first."""
    run, rows = float(item), 1.0
    for stride, count in spans:
        if stride <= max(run, SECTOR_BYTES):
            run += stride * (count - 1)
        else:
            rows *= count
    return rows * math.ceil(run / SECTOR_BYTES) * SECTOR_BYTES


@functools.lru_cache(maxsize=4096)
def _passes(digits: tuple[tuple[int, int], ...], width: int, banked: bool) -> tuple[int, int]:
    """What the first warp's request takes, and the least for so many bytes."""
    steps = [[stride * step for step in range(count)] for count, stride in digits]
    starts = [sum(each) for each in itertools.islice(itertools.product(*steps), WARP_SIZE)]
    unit = BANK_BYTES if banked else SECTOR_BYTES
    units = {at // unit for start in starts for at in range(start, start + width, BANK_BYTES)}
    if not banked:
        return len(units), -(-len(set(starts)) * width // SECTOR_BYTES)
    least = -(-len(units) // BANKS)
    # Wide requests are served for a half or a quarter of the warp at a time.
    part, worst = min(WARP_SIZE * BANK_BYTES // width, WARP_SIZE), 1
    for first in range(0, len(starts), part):
        own = {start // BANK_BYTES for start in starts[first : first + part]}
        worst = max(worst, *Counter(word % BANKS for word in own).values())
    return least * worst, least
