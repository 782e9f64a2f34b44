"""One point of a design space."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any

from metaschedule.compiler.ir.workload import Workload
from metaschedule.compiler.plan.plan import Plan
from metaschedule.compiler.schedule.schedule import Schedule
from metaschedule.compiler.schedule.trace import Trace
from metaschedule.compiler.target import TargetLike, as_target
from metaschedule.core.choice import Choice


class Candidate:
    """A way to run `workload` on `target`. Two are equal when they give the same program.

    `decisions` rebuild it through `space.candidate`; they are empty if it came from no space.
    """

    # False if its space lacks built-in rules, and so may have nothing near the untuned kernel.
    _rivals_untuned = True

    def __init__(self, workload: Workload, trace: Trace, target: TargetLike = None) -> None:
        self.workload = workload
        self.target = as_target(target)
        self.decisions: tuple[Any, ...] = ()
        self.sizes: dict[str, int] = {}
        self._trace: Trace | Callable[[], Trace] = trace
        self._choices: tuple[object, Sequence[Choice]] | None = None  # and whose they are

    @classmethod
    def _later(
        cls, workload: Workload, trace: Trace | Callable[[], Trace], target: TargetLike
    ) -> Candidate:
        """Its trace may be given as a function, to be made when needed."""
        return cls(workload, trace, target)  # type: ignore[arg-type]

    @classmethod
    def _restore(
        cls,
        workload: Workload,
        trace: Trace | Callable[[], Trace],
        target: TargetLike,
        decisions: tuple[Any, ...],
        key: str,
    ) -> Candidate:
        """A stored candidate."""
        candidate = cls._later(workload, trace, target)
        candidate.decisions, candidate.key = decisions, key
        return candidate

    @property
    def trace(self) -> Trace:
        if not isinstance(self._trace, Trace):
            self._trace = self._trace()
        return self._trace

    @functools.cached_property
    def plan(self) -> Plan:
        """The loops and buffers that the trace leads to. `str(plan)` is the loop nest."""
        return self.trace.apply(Schedule(self.workload, self.target)).plan.at(**self.sizes)

    @functools.cached_property
    def key(self) -> str:
        """Identifies the program among those of its workload and target."""
        return self.plan.key

    def at(self, **sizes: int) -> Candidate:
        """The same candidate, with a plan whose extents and strides are those at `sizes`."""
        bound = copy.copy(self)
        bound.sizes, bound.plan = self.sizes | sizes, self.plan.at(**sizes)
        return bound

    def _identity(self) -> tuple[Any, ...]:
        return self.key, self.workload.key, self.target.key, *sorted(self.sizes.items())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Candidate) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name != "plan"}
        return state | {"_trace": self.trace, "_choices": None}

    def __repr__(self) -> str:
        return f"Candidate({self.workload.name!r}, {self.decisions})"
