"""From candidates to records, through a builder and a runner."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from metaschedule.core.candidate import Candidate
from metaschedule.core.errors import ArgumentError, FormatError, PluginError, TuningError
from metaschedule.core.plugins import load_plugin
from metaschedule.core.record import STATUSES, TIMED, Record, conditions_of
from metaschedule.core.runtime import Runtime, as_runtime
from metaschedule.core.tunable import Kind
from metaschedule.database.database import DatabaseLike, opened
from metaschedule.database.rows import LARGEST, as_metrics
from metaschedule.database.run_log import RunLog
from metaschedule.measurement.interfaces import Build, Builder, Measurement, Runner
from metaschedule.measurement.local import LocalRunner

CUTOFF = 10.0  # times the best: in a search, a runner may cut a slower candidate short
_BATCH = 32
_T = TypeVar("_T")


def measure(
    candidates: Iterable[Candidate],
    database: DatabaseLike = None,
    *,
    target: Any = None,
    runtime: Runtime | None = None,
    builder: Any = "local",
    runner: Any = "local",
    run: str = "measure",
) -> list[Record]:
    """Build, check and time each candidate, and store its record. A failure is a record too.

    With `target`, each candidate's trace is applied for that target in place of its own.
    """
    builder, runner = load_plugin("builder", builder), load_runner(runner, runtime)
    queue = list(candidates)
    if not all(isinstance(each, Candidate) for each in queue):
        raise ArgumentError(
            "measure takes candidates. Make one with ms.Candidate(workload, trace)."
        )
    for place, each in enumerate(queue):
        goal = measured_on(each.workload._kind, each.target if target is None else target, runner)
        queue[place] = each if each.target == goal else Candidate(each.workload, each.trace, goal)
    records: list[Record] = []
    with opened(database) as store:
        log = RunLog(run, store, time.perf_counter())
        for first in range(0, len(queue), _BATCH):
            for record in run_trials(queue[first : first + _BATCH], builder, runner, math.inf):
                log.add(record, records)
    return records


def load_runner(spec: Any, runtime: Runtime | None) -> Runner:
    if runtime is not None and not isinstance(spec, str):
        raise ArgumentError("give runtime= to the runner that you made, not beside it")
    options = {} if runtime is None else {"runtime": as_runtime(runtime)}
    return load_plugin("runner", spec, **options)  # type: ignore[no-any-return]


def measured_on(kind: Kind, target: Any, runner: Runner) -> Any:
    """The target that a runner's times belong to: by default its own. An emulator's is no GPU."""
    if target is None:
        own = getattr(runner, "_target_of", lambda _: getattr(runner, "target", None))
        target = own(kind)
    runtime = getattr(runner, "runtime", None)
    return kind.target(target, runtime if isinstance(runtime, Runtime) else None)


def conditions_for(runner: Runner, workload: Any, target: Any) -> str | None:
    """The `conditions` that a runner's records of a task will have. None if it does not say."""
    if isinstance(runner, LocalRunner):
        return str(workload._kind.conditions(workload, target, runner))
    runtime = getattr(runner, "runtime", None)
    return conditions_of(runtime.as_json()) if isinstance(runtime, Runtime) else None


def run_trials(
    candidates: Sequence[Candidate], builder: Builder, runner: Runner, cutoff: float = CUTOFF
) -> Iterator[Record]:
    """A record for each candidate, in order, as soon as it is measured. See `Build.cutoff`."""
    yield from run_builds(build_all(candidates, builder), runner, cutoff)


def build_all(candidates: Sequence[Candidate], builder: Builder) -> list[Build]:
    builds = list(_counted(builder.build(candidates), len(candidates), "builder"))
    return [dataclasses.replace(build, candidate=own) for own, build in zip(candidates, builds)]


def run_builds(builds: Sequence[Build], runner: Runner, cutoff: float) -> Iterator[Record]:
    good = [dataclasses.replace(each, cutoff=cutoff) for each in builds if each.error is None]
    results = measurements(runner.run(good) if good else [], good)
    for build in builds:
        failed = build.error is not None
        found = dict(vars(Measurement({}, "build_error", build.error) if failed else next(results)))
        phases = {"build": build.seconds, "run": found.pop("seconds")}
        yield Record(build.candidate, **found, phases=phases, timestamp=time.time())


def measurements(results: Iterable[Measurement], builds: Sequence[Build]) -> Iterator[Measurement]:
    """What a runner gave for `builds`, checked, with its times as tuples of floats."""
    for build, found in zip(builds, _counted(results, len(builds), "runner")):
        wanted = build.candidate.workload.tuning_sizes
        if not isinstance(found, Measurement) or not isinstance(found.timings, Mapping):
            raise PluginError(
                f"a runner must give ms.Measurement({{sizes: times}}), not {found!r:.60}"
            )
        timings = {sizes: _times(times) for sizes, times in found.timings.items()}
        lacks_times = found.status in TIMED and not all(map(timings.get, wanted))
        if found.status not in STATUSES or lacks_times:
            raise PluginError(
                f"a runner must give a status among {STATUSES}, and times for {list(wanted)}"
            )
        reference = None if found.reference is None else _times([found.reference])[0]
        try:
            metrics = as_metrics(found.metrics)
        except FormatError as error:
            raise PluginError(f"a runner gave a bad measurement: {error}") from None
        yield dataclasses.replace(found, timings=timings, reference=reference, metrics=metrics)


def _times(given: Any) -> tuple[float, ...]:
    with contextlib.suppress(TypeError, ValueError):
        times = np.array(list(given))
        if times.ndim == 1 and times.dtype.kind in "fiu":
            seconds = tuple(times.astype(float).tolist())
            if all(0 < each < LARGEST for each in seconds):
                return seconds
    raise PluginError(
        f"a runner's times must be a list of positive, finite seconds, not {given!r:.60}. "
        "Report a failure by the measurement's status."
    )


def check_not_all_failed(name: str, records: Sequence[Record]) -> None:
    if records and all(each.failed for each in records):
        causes = Counter((record.status, record.error) for record in records)
        (status, cause), count = causes.most_common(1)[0]
        raise TuningError(
            f"all {len(records)} trials of {name} failed; {count} of them with {status}: {cause}"
        )


def _counted(results: Iterable[_T], count: int, kind: str) -> Iterator[_T]:
    """A plug-in's results, and at their end an error unless there were `count`."""
    given = 0
    for given, result in enumerate(results, 1):  # noqa: B007
        yield result
    if given != count:
        raise PluginError(f"the {kind} gave {given} results for {count} candidates")
