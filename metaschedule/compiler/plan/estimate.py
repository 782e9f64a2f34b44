"""An analytic guess at a block's time, for a generic core with two vector and two load units.

It needs only to order schedules roughly. A learned model starts from it, and corrects it. The
constants are rounded from a fit to 1,600 kernels of 24 workloads, none of them a benchmark's. The
costs of prefetches and crowded sets come from matrix-vector products of six shapes.
"""

from __future__ import annotations

from metaschedule.compiler.plan.kinds import SCRATCH
from metaschedule.compiler.plan.profile import Access, Profile

_HERTZ = 3e9
_CALL_CYCLES = 100
_LAUNCH_CYCLES = 6000
_LATENCY = 4
_BYTES_PER_CYCLE = (110, 35, 5)  # into L1, L2 and L3
_PAGE, _PAGES = 4096, 256  # a micro-kernel that walks more pages waits for their addresses
_WAYS = 8  # lines in a set of the L1 cache
_DECODED = 256  # updates in a loop's body, past which decoding them starts to cost


def seconds(profiles: list[Profile]) -> float:
    return (_CALL_CYCLES + sum([each.cycles for each in profiles if not each.prepared])) / _HERTZ


def add_cycles(profile: Profile) -> None:
    work = profile.compute_cycles = _compute_cycles(profile)
    memory = profile.memory_cycles = _memory_cycles(profile)
    alone = max(work, memory) + 0.85 * min(work, memory)
    if profile.threads > 1:  # with few tasks, a slowed core holds up the others
        alone *= 1 + 0.06 * profile.threads / max(profile.tasks, profile.threads)
    handover = profile.launches * (_LAUNCH_CYCLES + 4 * profile.tasks)
    profile.cycles = alone / (profile.threads * profile.balance) + handover


def _instructions(access: Access, profile: Profile) -> float:
    """Lanes that are not next to each other move one by one, unless a block is transposed."""
    each = 1.0 if access.lane_stride <= 1 else 2.0 * profile.lanes
    if each > 1 and not profile.reduces and access is not profile.accesses[-1]:
        tile = zip(profile.counters[profile.kernel :], profile.trips[profile.kernel :])
        if any(access.strides.get(counter) == 1 and trips > 3 for counter, trips in tile):
            each /= 4
    return access.per_step * (each + 3 * profile.border * access.conditional)


def _compute_cycles(profile: Profile) -> float:
    *reads, write = profile.accesses
    loads = sum([_instructions(each, profile) for each in reads]) + 2 * profile.spills
    if profile.prefetch:
        loads += 0.5 * sum([each.per_step for each in reads if each.lane_stride == 1])
    arithmetic = profile.arithmetic
    turn = profile.iterations / profile.steps if profile.loops else 0
    step = max(arithmetic / 2, loads / 2, (arithmetic + loads + 3 * turn) / 4.5)
    step += 0.22 * (loads + 3 * turn) + 0.3 * profile.spills
    code = profile.steps / profile.iterations * profile.full_points * max(profile.operations, 1)
    step *= 1 + 0.13 * min(code / _DECODED, 2)
    if not profile.reduces:
        testing = 10 * any(each.conditional for each in reads)
        return profile.calls * (max(step, _instructions(write, profile)) + 3 + testing)
    step = max(step, _LATENCY if profile.steps > 16 else 1)
    ending = _instructions(write, profile) * (1 + (profile.passes > 1) + 4 * profile.reduces_lanes)
    ending += profile.points * profile.finish_operations / profile.passes / 2
    return profile.calls * (profile.steps * step + ending + 12 + 6 * profile.loops)


def _memory_cycles(profile: Profile) -> float:
    cycles = max([moved / rate for moved, rate in zip(profile.traffic, _BYTES_PER_CYCLE)])
    for each in profile.accesses:
        # The first reading surely misses L2, and what another nest left is often with another core.
        cost = 0.035 * bool(profile.traffic[1]) + 0.015 * (each.scope == SCRATCH.label)
        cycles += cost * each.footprints[0]
    for each in profile.accesses[:-1]:
        # The hardware does not prefetch across long strides.
        if each.step_stride > 512 and profile.steps * min(each.step_stride, _PAGE) > _PAGES * _PAGE:
            lines = each.per_step if each.lane_stride == 1 else 1
            cycles += profile.calls * profile.steps * lines * (0.8 if profile.prefetch else 1.5)
        # Rows that stream through one set evict the lines that were fetched ahead for them.
        if each.lane_stride == 1 and each.step_stride and profile.traffic[0]:
            crowding = max(each.rivals - _WAYS, 0)
            cycles += profile.calls * profile.steps * each.per_step * 0.3 * crowding
    return cycles
