"""What a plan leaves to each kind of target."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from metaschedule.compiler.plan import estimate, levels, profile
from metaschedule.compiler.plan.gpu import estimate as gpu_estimate
from metaschedule.compiler.plan.gpu import launches, thread_groups
from metaschedule.compiler.plan.kinds import GLOBAL, SCRATCH, THREAD, Scope
from metaschedule.compiler.plan.nest import Nest, Storage
from metaschedule.compiler.plan.state import State
from metaschedule.compiler.target import Target
from metaschedule.core.errors import ScheduleError


class Machine(NamedTuple):
    """The steps, in their order.

    `join` decides who computes a nest, given its host and its readers. `settle` gives its levels
    their final kinds. `allocate` gives a scope to the part of a buffer that one nest writes, and
    that lasts for one turn of another; whole buffers are in `scratch`. `launches` is how the
    outermost nests run, which `profile` counts at given sizes.
    """

    join: Callable[[State, Nest, Nest | None, list[Nest]], None]
    settle: Callable[[Nest, Target, set[int]], None]
    scratch: Scope
    allocate: Callable[[Storage, Nest, Nest], None]
    launches: Callable[[list[Nest], dict[str, Storage], Any], Any]
    profile: Callable[[Any, dict[str, Storage], Any, Mapping[str, int]], list[Any]]
    seconds: Callable[[list[Any]], float]


def _allocate(storage: Storage, writer: Nest, owner: Nest) -> None:
    storage.scope = THREAD if owner.in_parallel else SCRATCH


def _in_order(roots: list[Nest], storages: dict[str, Storage], target: Target) -> list[Nest]:
    for nest in [nest for root in roots for nest in root.tree()]:
        if (reducer := nest.block.reducer) and not reducer.resumes and nest.takes_passes:
            raise ScheduleError(
                f"the accumulators of block {nest.block.name!r} cannot wait in memory. "
                "Put its reduction loops innermost, or unroll the loops inside them."
            )
    return roots


MACHINES = {
    "llvm": Machine(
        lambda *_: None,
        levels.settle_kinds,
        SCRATCH,
        _allocate,
        _in_order,
        functools.partial(profile.profile_nests, add_cycles=estimate.add_cycles),
        estimate.seconds,
    ),
    "cuda": Machine(
        thread_groups.join,
        thread_groups.settle,
        GLOBAL,
        thread_groups.allocate,
        launches.launches,
        gpu_estimate.timed_profiles,
        gpu_estimate.seconds,
    ),
}
