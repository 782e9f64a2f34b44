"""Build and measure on the workers of a Dask cluster.

A batch is cut into a few Dask tasks, each of which hands its share to the worker's `LocalBuilder`
or `LocalRunner`. Dask places the tasks, and repeats elsewhere those of a worker that it loses.
"""

from __future__ import annotations

import dataclasses
import functools
import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from metaschedule.core.candidate import Candidate
from metaschedule.core.checks import check_timeout, whole_or_none
from metaschedule.core.errors import TargetError
from metaschedule.core.record import Record
from metaschedule.core.runtime import Runtime, as_runtime
from metaschedule.core.tunable import KINDS, PROGRAMS, Kind
from metaschedule.measurement.cluster_pipeline import ClusterPipeline
from metaschedule.measurement.core_locks import own_cores
from metaschedule.measurement.dask_link import Cluster, Job
from metaschedule.measurement.interfaces import Build, Builder, Measurement, Runner
from metaschedule.measurement.local import LocalBuilder, LocalRunner
from metaschedule.measurement.trials import run_trials


class DaskBuilder(Builder):
    """Compiles on all workers of `cluster`: a scheduler's address or a `distributed.Client`."""

    def __init__(self, cluster: Any, timeout: float = 60) -> None:
        self._timeout, self._cluster = check_timeout(timeout), Cluster(cluster)

    def build(self, candidates: Sequence[Candidate]) -> Iterator[Build]:
        job = functools.partial(_build, self._timeout)
        results = self._cluster.map(job, candidates, (), lambda cause: (b"", cause, 0.0))
        for candidate, result in zip(candidates, results):
            yield Build(candidate, *result)

    def ingredients(self) -> list[Any]:
        return [self._timeout]


class DaskRunner(Runner):
    """Times on the workers of `cluster` that match each candidate's target.

    The other arguments are those of `LocalRunner`.
    """

    remote = True

    def __init__(
        self,
        cluster: Any,
        runtime: Runtime | None = None,
        timeout: float = 10,
        repeats: int | None = None,
    ) -> None:
        self.repeats = whole_or_none("repeats", repeats)
        self.runtime = as_runtime(runtime)
        local = self.runtime, check_timeout(timeout), self.repeats
        self._settings, self._cluster = (uuid.uuid4().hex, *local), Cluster(cluster)

    @property
    def width(self) -> int:  # type: ignore[override]
        return len(self._cluster.machines())

    @property
    def target(self) -> Any:
        """The workers' own target. A cluster of unlike machines has none."""
        return self._target_of(KINDS[PROGRAMS])

    def _target_of(self, kind: Kind) -> Any:
        targets = self._cluster.targets(kind)
        if len(targets) != 1:
            raise TargetError(
                f"the workers at {self._cluster.address} are unlike machines. "
                f"Choose one kind with target= or --target: {sorted(targets)}"
            )
        return targets.popitem()[1]

    def run(self, builds: Sequence[Build]) -> Iterator[Measurement]:
        return self._measure(builds, spread=True)

    def ingredients(self) -> list[Any]:
        return list(self._settings[1:])

    def _forget(self) -> None:
        self._settings = uuid.uuid4().hex, *self._settings[1:]

    def _pipeline(self, builder: Builder, batch_size: int, kind: Kind) -> ClusterPipeline | None:
        """Each worker builds what it times, unless some can only build, or a subclass steps in."""
        if type(self) is not DaskRunner or type(builder) is not DaskBuilder:
            return None
        unlike = len(self._cluster.targets(kind)) > 1
        if unlike or builder._cluster.address != self._cluster.address:
            return None

        def job(workload: Any) -> Job:
            samples = kind.portable_samples(workload)
            return functools.partial(_trials, builder._timeout, self._settings, samples)

        return ClusterPipeline(self._cluster, job, batch_size)

    def _run_together(self, builds: Sequence[Build]) -> Iterator[Measurement]:
        """On one worker, for finalists: else the faster machine would choose the winner."""
        return self._measure(builds, spread=False)

    def _measure(self, builds: Sequence[Build], spread: bool) -> Iterator[Measurement]:
        groups: dict[tuple[Any, Any], list[Build]] = {}
        for build in builds:
            groups.setdefault((build.candidate.workload, build.candidate.target), []).append(build)
        results = {
            (workload, target): self._cluster.map(
                functools.partial(_run, self._settings, workload._kind.portable_samples(workload)),
                own,
                (target, workload._kind),
                lambda cause: Measurement(status="crash", error=cause),
                spread,
            )
            for (workload, target), own in groups.items()
        }
        for build in builds:
            yield next(results[build.candidate.workload, build.candidate.target])


# What follows runs on the workers.


def _build(
    timeout: float, candidates: Sequence[Candidate]
) -> list[tuple[bytes, str | None, float]]:
    with own_cores():
        builds = LocalBuilder(timeout=timeout).build(candidates)
        return [(each.code, each.error, each.seconds) for each in builds]


def _run(
    settings: tuple[Any, ...], samples: Mapping[str, Any], builds: Sequence[Build]
) -> list[Measurement]:
    from distributed import get_worker

    worker = {"worker": get_worker().address}
    with own_cores():
        for build in builds:
            build.candidate.workload.samples = samples
        results = list(_local_runner(*settings).run(builds))
    return [
        dataclasses.replace(each, environment={**each.environment, **worker}) for each in results
    ]


def _trials(
    timeout: float,
    settings: tuple[Any, ...],
    samples: Mapping[str, Any],
    candidates: Sequence[Candidate],
) -> list[dict[str, Any]]:
    from distributed import get_worker

    worker = {"worker": get_worker().address}
    with own_cores():
        candidates[0].workload.samples = samples
        builder, runner = LocalBuilder(timeout=timeout), _local_runner(*settings)
        records = list(run_trials(candidates, builder, runner))
    names = [each.name for each in dataclasses.fields(Record) if each.name != "candidate"]
    return [
        {name: getattr(each, name) for name in names}
        | {"environment": {**each.environment, **worker}}
        for each in records
    ]


@functools.lru_cache(maxsize=16)
def _local_runner(owner: str, runtime: Runtime, timeout: float, repeats: int | None) -> Runner:
    """One for each `DaskRunner`, since a runner remembers the times to beat."""
    return LocalRunner(runtime, timeout, repeats)
