"""One point of a design space."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any

from metaschedule.core.choice import Choice
from metaschedule.core.errors import ArgumentError
from metaschedule.core.stored import StoredTrace
from metaschedule.core.tunable import Tunable


class Candidate:
    """A way to run `workload` on `target`. Two are equal when they give the same program.

    `decisions` rebuild it through `space.candidate`; they are empty if it came from no space.
    `trace` may be given as a function, to be made when it is needed.
    """

    # False if its space lacks built-in rules, and so may have nothing near the untuned kernel.
    _rivals_untuned = True
    _packed: StoredTrace | Callable[[], StoredTrace] | None = None

    def __init__(self, workload: Any, trace: Any, target: Any = None) -> None:
        if not isinstance(workload, Tunable):
            raise ArgumentError(f"a candidate is of an ms.Workload, not of {workload!r:.60}")
        self.workload: Any = workload
        self.target = workload._kind.target(target)
        self.decisions: tuple[Any, ...] = ()
        self.sizes: dict[str, int] = {}
        self._trace = trace
        self._choices: tuple[object, Sequence[Choice]] | None = None  # and whose they are

    @staticmethod
    def _restore(
        workload: Any,
        trace: StoredTrace | Callable[[], StoredTrace],
        target: Any,
        decisions: tuple[Any, ...],
        key: str,
    ) -> Candidate:
        """A candidate from stored data. Its trace is read only if it is asked for."""
        candidate = Candidate(workload, None, target)
        candidate._packed, candidate.decisions, candidate.key = trace, decisions, key
        return candidate

    @property
    def _stored(self) -> StoredTrace | None:
        return self._packed() if callable(self._packed) else self._packed

    @property
    def trace(self) -> Any:
        """An `ms.Trace`."""
        if self._trace is None:
            self._trace = self.workload._kind.read_trace(self._stored)
        elif callable(self._trace):
            self._trace = self._trace()
        return self._trace

    def _stored_trace(self) -> StoredTrace:
        if (stored := self._stored) is None or stored.renamed:
            return self.workload._kind.write_trace(self.trace)  # type: ignore[no-any-return]
        return stored

    @functools.cached_property
    def plan(self) -> Any:
        """The `ms.Plan` that the trace leads to, of a tensor program. `str(plan)` prints it."""
        return self.workload._kind.plan(self)

    @functools.cached_property
    def key(self) -> str:
        """Identifies the program among those of its workload and target."""
        return str(self.plan.key)

    @property
    def configuration(self) -> dict[str, Any]:
        """The value of each parameter, or of each decision of its trace, by name."""
        return dict(self.workload._kind.configuration(self))

    def at(self, **sizes: int) -> Candidate:
        """The same candidate, with a plan whose extents and strides are those at `sizes`."""
        if self.workload.features != "plan":
            return self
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
        return state | {"_trace": self.trace, "_choices": None, "_packed": self._stored}

    def __repr__(self) -> str:
        shown = self.configuration if self.workload.parameters else self.decisions
        return f"Candidate({self.workload.name!r}, {shown})"
