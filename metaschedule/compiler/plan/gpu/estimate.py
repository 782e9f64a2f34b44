"""An analytic guess at a launch's time: the tightest of five limits, and a share of the others.

It needs only to order schedules roughly. The constants are typical of NVIDIA's recent GPUs, and
are not fitted to measurements.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

from metaschedule.compiler.gpu.architectures import SECTOR_BYTES, WARP_SIZE
from metaschedule.compiler.gpu.target import CudaTarget
from metaschedule.compiler.plan.gpu.launches import Launch
from metaschedule.compiler.plan.gpu.profile import GpuProfile, LaunchCounter
from metaschedule.compiler.plan.kinds import LOCAL, SHARED
from metaschedule.compiler.plan.nest import Storage

_LAUNCH_SECONDS = 2e-6
_BLOCK_INSTRUCTIONS = 40  # of a warp, to find its place in the grid
_SCHEDULERS = 4  # in an SM, each of which issues one warp's instruction in a cycle
_LINE_BYTES = 128  # that an SM moves from L1 or shared memory in a cycle
_L2_BYTES_PER_CYCLE = 32  # into one SM
_GLOBAL_WAIT, _SHARED_WAIT, _BARRIER_WAIT, _STEP_WAIT = 400, 30, 40, 4  # cycles
_IN_FLIGHT = 8  # loads of one thread
_OVERLAP = 0.3  # the share of the lesser limits that is not hidden


def seconds(profiles: list[GpuProfile]) -> float:
    own = [each.launch for each in profiles if each.block == each.launch.block]
    return sum([each.seconds for each in own if not each.prepared]) or _LAUNCH_SECONDS


def timed_profiles(
    launches: list[Launch], storages: dict[str, Storage], gpu: CudaTarget, sizes: Mapping[str, int]
) -> list[GpuProfile]:
    found = []
    for launch in launches:
        profiles = LaunchCounter(launch, storages, sizes).profiles(gpu)
        _add_seconds(profiles, gpu)
        found += profiles
    return found


def _add_seconds(profiles: list[GpuProfile], target: CudaTarget) -> None:
    """Fill in the launch that these blocks share."""
    launch, hertz = profiles[0].launch, target.clock_mhz * 1e6
    slowness = _SCHEDULERS * WARP_SIZE / target.architecture.lanes
    issued = _BLOCK_INSTRUCTIONS * launch.threads / WARP_SIZE
    shared = cached = fetched = waits = multiplied = 0.0  # for one block
    wholes = {}
    for each in profiles:
        warps = math.ceil(each.threads / WARP_SIZE)
        arithmetic = each.points * (each.turns * each.unrolled * each.operations)
        arithmetic += each.points * (each.finish_operations + 2 * math.log2(each.partners))
        requests = sum([access.requests for access in each.accesses if access.passes])
        spilled = 2 * launch.spills * each.turns * each.unrolled * each.reduces
        own = arithmetic * slowness + requests + spilled + each.turns * (4 + 2 * each.guards)
        own += each.turns * each.products
        issued += warps * own
        # Each scheduler has a tensor core of its own.
        products = each.turns * each.products * target.architecture.mma_cycles * _SCHEDULERS
        multiplied += warps * products
        cached += warps * spilled * _LINE_BYTES
        wait, far = 0, 0.0
        for access in each.accesses:
            if access.scope == SHARED.label:
                shared += warps * access.requests * access.passes * _LINE_BYTES
                wait = max(wait, _SHARED_WAIT)
            elif access.scope != LOCAL.label:
                moved = warps * access.requests * max(access.passes * SECTOR_BYTES, _LINE_BYTES)
                cached += moved
                # L1 keeps what is read again soon. What does not fit is fetched again.
                lost = min(access.block_bytes * launch.resident / target.l1_bytes, 1)
                fetched += access.block_bytes + lost * max(moved - access.block_bytes, 0) / 4
                # A buffer is read from memory again unless L2 holds what all blocks at work touch.
                at_work = min(access.bytes, access.block_bytes * launch.resident * target.num_sms)
                key = access.buffer, at_work > target.l2_bytes / 2 and each.block
                wholes[key] = min(access.bytes, access.block_bytes * launch.blocks)
                if access is not each.accesses[-1]:
                    ahead = each.stages - 1 if each.stages else each.doubled
                    wait = _GLOBAL_WAIT // (4 * ahead or 1)
                    far += 0 if each.stages else access.requests
        # A thread asks for several values before it waits for the first.
        rounds = each.barriers / 2 if each.barriers and not each.reduces else each.turns
        rounds = max(rounds, far / _IN_FLIGHT)
        waits += rounds * wait + each.barriers * _BARRIER_WAIT
        waits += max(own, products or each.turns * each.unrolled * _STEP_WAIT * each.reduces)

    memory = sum(wholes.values())
    if memory < target.l2_bytes / 2:  # it is still there from the call before
        memory = 0.0
    launch.traffic = (*[each * launch.blocks for each in (shared, cached, fetched)], memory)
    busiest = math.ceil(launch.blocks / target.num_sms)
    launch.limits = (
        busiest * max(issued, multiplied) / _SCHEDULERS / hertz,
        busiest * (shared + cached) / _LINE_BYTES / hertz,
        busiest * fetched / _L2_BYTES_PER_CYCLE / hertz,
        memory / (target.bandwidth_gbs * 1e9),
        math.ceil(launch.waves) * waits / hertz,
    )
    tightest = max(launch.limits)
    launch.seconds = _LAUNCH_SECONDS + tightest + _OVERLAP * (sum(launch.limits) - tightest)
