"""Build and measure on the workers of a Dask cluster.

A batch is cut into chunks. Each is a Dask task, which hands its candidates to the worker's
`LocalBuilder` or `LocalRunner`. Dask places the tasks, and repeats those of a worker that it loses.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import time
import uuid
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from queue import Empty, SimpleQueue
from typing import Any

from metaschedule.core.candidate import Candidate
from metaschedule.core.checks import check_timeout, whole_or_none
from metaschedule.core.errors import TargetError
from metaschedule.core.record import Record
from metaschedule.core.runtime import Runtime, as_runtime
from metaschedule.core.tunable import KINDS, PROGRAMS, Kind
from metaschedule.measurement.core_locks import own_cores
from metaschedule.measurement.dask_link import POLL, Chunk, Cluster, split
from metaschedule.measurement.interfaces import Build, Builder, Measurement, Runner
from metaschedule.measurement.local import LocalBuilder, LocalRunner
from metaschedule.measurement.pipeline import Pipeline, reserve_for
from metaschedule.measurement.trials import run_trials


class DaskBuilder(Builder):
    """Compiles on all workers of `cluster`: a scheduler's address or a `distributed.Client`."""

    def __init__(self, cluster: Any, timeout: float = 60) -> None:
        self._local, self._cluster = LocalBuilder(timeout=timeout), Cluster(cluster)

    def build(self, candidates: Sequence[Candidate]) -> Iterator[Build]:
        job = functools.partial(_build, self._local)
        results = self._cluster.map(job, candidates, (), lambda cause: (b"", cause, 0.0))
        for candidate, result in zip(candidates, results):
            yield Build(candidate, *result)

    def ingredients(self) -> list[Any]:
        return self._local.ingredients()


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
        self.runtime, self.repeats = as_runtime(runtime), whole_or_none("repeats", repeats)
        self._options = self.runtime, check_timeout(timeout), self.repeats
        self._search_id, self._cluster = uuid.uuid4(), Cluster(cluster)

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
        return self._measure(builds, together=False)

    def _run_together(self, builds: Sequence[Build]) -> Iterator[Measurement]:
        """Finalists are timed on one worker, or else the faster machine would choose the winner."""
        return self._measure(builds, together=True)

    def _measure(self, builds: Sequence[Build], together: bool) -> Iterator[Measurement]:
        tasks = itertools.groupby(builds, lambda e: (e.candidate.workload, e.candidate.target))
        started = []
        for (workload, target), own in tasks:
            job, where = self._on_workers(workload).run, (target, workload._kind)
            started.append(self._cluster.map(job, list(own), where, _crash, together))
        yield from itertools.chain(*started)

    def ingredients(self) -> list[Any]:
        return list(self._options)

    def _forget(self) -> None:
        self._search_id = uuid.uuid4()

    def _on_workers(self, workload: Any) -> _WorkersRunner:
        samples = workload._kind.portable_samples(workload)
        return _WorkersRunner(self._search_id, self._options, samples)

    def _pipeline(self, builder: Builder, batch_size: int, kind: Kind) -> Pipeline | None:
        """Each worker builds what it times, unless some can only build, or a subclass steps in."""
        if type(self) is not DaskRunner or type(builder) is not DaskBuilder:
            return None
        unlike = len(self._cluster.targets(kind)) > 1
        if unlike or builder._cluster.address != self._cluster.address:
            return None
        return _ClusterPipeline(builder, self, batch_size)


class _ClusterPipeline(Pipeline):
    """A batch goes out in one message, as tasks that each build and time a few candidates.

    So the workers are kept busy without a thread of ours, which the search would starve.
    """

    def __init__(self, builder: DaskBuilder, runner: DaskRunner, batch_size: int) -> None:
        super().__init__(builder._local, runner)
        self._cluster, self._batch_size = runner._cluster, batch_size
        self._runner_for = functools.cache(runner._on_workers)
        self._in_flight: set[Chunk] = set()
        self._ended: SimpleQueue[Chunk] = SimpleQueue()
        self._ready: deque[Record] = deque()

    def submit(self, candidates: Sequence[Candidate]) -> None:
        workload = candidates[0].workload
        where = candidates[0].target, workload._kind
        workers = set(self._cluster.machines(*where))
        self.reserve = reserve_for(len(workers), self._batch_size)
        # Each worker has a task running and one waiting.
        parts = split(candidates, len(workers), max(self.reserve // (2 * len(workers)), 1))
        job = functools.partial(_trials, self._builder, self._runner_for(workload))
        self._watch(self._cluster.submit(job, parts, where, workers))

    def take(self) -> Record:
        while not self._ready:
            try:
                self._fetch([self._ended.get(timeout=POLL)])
            except Empty:
                self._watch(self._cluster.move_stranded(self._in_flight))
        return self._ready.popleft()

    def finish(self) -> Iterator[Record]:
        """Dask cannot tell a task to end early, so those that have not ended are dropped."""
        self._fetch([])
        self.close()
        return iter(self._ready)

    def close(self) -> None:
        while self._in_flight:
            self._in_flight.pop().future.release()

    def _watch(self, chunks: list[Chunk]) -> None:
        for chunk in chunks:
            self._in_flight.add(chunk)
            chunk.future.add_done_callback(lambda _, chunk=chunk: self._ended.put(chunk))

    def _fetch(self, ended: list[Chunk]) -> None:
        while not self._ended.empty():
            ended.append(self._ended.get())
        chunks = [chunk for chunk in dict.fromkeys(ended) if chunk in self._in_flight]
        self._cluster.prefetch(chunks)
        for chunk in chunks:
            results = self._cluster.collect(chunk, lambda why: {"status": "crash", "error": why})
            self._in_flight.remove(chunk)
            for each, fields in zip(chunk.items, results):
                self._ready.append(Record(**fields | {"candidate": each, "timestamp": time.time()}))


def _crash(cause: str) -> Measurement:
    return Measurement(status="crash", error=cause)


# What follows runs on the workers. Candidates are not sent back, since the client has them.


@dataclasses.dataclass
class _WorkersRunner(Runner):
    """What a `DaskRunner` sends: a `LocalRunner`'s options, and a workload's sample inputs."""

    search_id: uuid.UUID
    options: tuple[Any, ...]
    samples: Mapping[str, Any]

    def run(self, builds: Sequence[Build]) -> list[Measurement]:
        from distributed import get_worker

        for build in builds:
            build.candidate.workload.samples = self.samples
        with own_cores():
            found = list(_local_runner(self.search_id, self.options).run(builds))
        worker = {"worker": get_worker().address}
        return [dataclasses.replace(e, environment={**e.environment, **worker}) for e in found]


@functools.lru_cache(maxsize=16)
def _local_runner(search_id: uuid.UUID, options: tuple[Any, ...]) -> Runner:
    """One for each search, since a runner remembers the times to beat."""
    return LocalRunner(*options)


def _build(builder: Builder, candidates: Sequence[Candidate]) -> list[tuple[Any, ...]]:
    with own_cores():
        return [(each.code, each.error, each.seconds) for each in builder.build(candidates)]


def _trials(builder: Builder, runner: Runner, candidates: Sequence[Candidate]) -> list[Any]:
    with own_cores():
        return [vars(e) | {"candidate": None} for e in run_trials(candidates, builder, runner)]
