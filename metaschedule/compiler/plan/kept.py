"""The plans of shipped candidates, whose numbers are kept on disk.

Replaying a trace takes milliseconds, and a cost model reads only the plan's numbers.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from metaschedule.compiler.ir.nodes import Node, Var
from metaschedule.compiler.plan.machines import MACHINES
from metaschedule.compiler.plan.plan import Plan, PlanLoop
from metaschedule.compiler.plan.profile import Profile
from metaschedule.core import cache


class KeptPlan(Plan):
    """The plan that `replay()` gives, of a static workload on a CPU. `key` names it in the cache.

    It holds the profiles, the loops and the scratch space. Anything else replays the trace.
    """

    def __init__(self, workload: Any, target: Any, key: str, replay: Callable[[], Plan]) -> None:
        self.workload, self.target, self.sizes, self._replay = workload, target, {}, replay
        profiles, self._loops, self._scratch_bytes = cache.kept(key, lambda: _numbers(replay()))
        self._machine, self._profiles = MACHINES[target.kind], {(): profiles}

    @property
    def loops(self) -> list[PlanLoop]:
        return list(map(PlanLoop._make, self._loops))

    @property
    def scratch_bytes(self) -> int:
        return self._scratch_bytes

    @functools.cached_property
    def _whole(self) -> Plan:
        return self._replay()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "_replay":  # while it is being copied
            raise AttributeError(name)
        return getattr(self._whole, name)


def _numbers(plan: Plan) -> tuple[list[Profile], list[tuple[Any, ...]], int]:
    """A counter's node leads to much of the program, so a bare variable stands in for it."""
    bare: Callable[[Node], Any] = functools.cache(lambda each: Var(getattr(each, "name", "")))
    profiles = [
        dataclasses.replace(
            profile,
            counters=list(map(bare, profile.counters)),
            accesses=[
                each._replace(strides={bare(node): step for node, step in each.strides.items()})
                for each in profile.accesses
            ],
        )
        for profile in plan.profiles
    ]
    return profiles, list(map(tuple, plan.loops)), plan.scratch_bytes
