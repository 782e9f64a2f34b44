"""Build and measure on this machine. Each kind of workload does the work in its own way."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from metaschedule.core.candidate import Candidate
from metaschedule.core.checks import check_timeout, whole_or_none
from metaschedule.core.errors import ArgumentError
from metaschedule.core.runtime import Runtime, as_runtime
from metaschedule.core.tunable import KINDS, PROGRAMS, Session
from metaschedule.measurement.interfaces import Build, Builder, Measurement, Runner


class LocalBuilder(Builder):
    """Builds in `workers` processes, by default one a core, with `timeout` seconds for each."""

    def __init__(self, workers: int | None = None, timeout: float = 60) -> None:
        self.workers, self.timeout = whole_or_none("workers", workers), check_timeout(timeout)

    def build(self, candidates: Sequence[Candidate]) -> list[Build]:
        groups = itertools.groupby(candidates, lambda each: each.workload._kind)
        return [build for kind, own in groups for build in kind.build(list(own), self)]

    def ingredients(self) -> list[Any]:
        return [self.timeout]


class LocalRunner(Runner):
    """Measures on this machine.

    A candidate far behind the best so far is dropped after a run or two, and a close one is timed
    for some milliseconds; with `repeats`, each gets that many samples, and none is cut short. A run
    times out when it takes `timeout` seconds longer than twice the untuned kernel. If it is `cold`,
    constants come from main memory in every call; by default, only those of a large model do.
    """

    def __init__(
        self,
        runtime: Runtime | None = None,
        timeout: float = 10,
        repeats: int | None = None,
        cold: bool | None = None,
    ) -> None:
        if not isinstance(cold, bool | None):
            raise ArgumentError(f"cold must be True, False or None, not {cold!r:.60}")
        if cold and not KINDS[PROGRAMS].can_run_cold():
            raise ArgumentError("cold=True needs an x86 CPU with the instruction clflushopt")
        self.runtime, self.cold = as_runtime(runtime), cold
        self.timeout, self.repeats = check_timeout(timeout), whole_or_none("repeats", repeats)
        self._sessions: dict[tuple[str, str], Session] = {}

    def run(self, builds: Sequence[Build]) -> Iterator[Measurement]:
        for build in builds:
            workload, target = build.candidate.workload, build.candidate.target
            if (task := (workload.key, target.key)) not in self._sessions:
                self._sessions[task] = workload._kind.session(workload, target, self)
            yield self._sessions[task].measure(build)

    def ingredients(self) -> list[Any]:
        return [self.runtime, self.timeout, self.repeats, bool(self.cold)]

    def __getstate__(self) -> dict[str, Any]:
        """A copy has the options, and none of the times to beat."""
        return vars(self) | {"_sessions": {}}

    def _for_model(self, weight_bytes: int, target: Any) -> LocalRunner:
        """The runner for a model's tasks. Large weights are evicted between two runs of a layer."""
        if self.cold is not None or not target._runs_cold(weight_bytes):
            return self
        other = copy.copy(self)
        other.cold = KINDS[PROGRAMS].can_run_cold()
        return other

    def _forget(self) -> None:
        """Time what follows without regard to the best candidates so far."""
        self._sessions.clear()
