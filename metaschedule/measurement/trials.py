"""From candidates to records, through a builder and a runner."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import statistics
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from metaschedule.compiler.space.candidate import Candidate
from metaschedule.compiler.target import Runtime, TargetLike, as_runtime, as_target
from metaschedule.core.errors import ArgumentError, PluginError, TuningError
from metaschedule.core.plugins import load_plugin
from metaschedule.core.record import STATUSES, TIMED, Record
from metaschedule.database.database import DatabaseLike, opened
from metaschedule.database.foreign import ForeignTarget
from metaschedule.database.rows import LARGEST
from metaschedule.database.run_log import RunLog
from metaschedule.measurement.interfaces import Build, Builder, Measurement, Runner

CUTOFF = 10.0  # times the best: in a search, a runner may cut a slower candidate short
_BATCH = 32
_FEWEST_ROUNDS, _MOST_ROUNDS = 5, 15
_CALM, _FEWEST_CALM = 1.1, 3  # a round that is slower than the fastest by more was disturbed
_T = TypeVar("_T")


def measure(
    candidates: Iterable[Candidate],
    database: DatabaseLike = None,
    *,
    target: TargetLike = None,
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
    goals = [measured_on(each.target if target is None else target, runner) for each in queue]
    queue = [
        c if c.target == g else Candidate(c.workload, c.trace, g) for c, g in zip(queue, goals)
    ]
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


def measured_on(target: Any, runner: Runner) -> Any:
    """The target that a runner's times belong to: the emulator's are never a GPU's."""
    if isinstance(target, ForeignTarget):
        return target
    runtime = getattr(runner, "runtime", None)
    return as_target(target)._under(runtime if isinstance(runtime, Runtime) else None)


def run_trials(
    candidates: Sequence[Candidate], builder: Builder, runner: Runner, cutoff: float = CUTOFF
) -> Iterator[Record]:
    """A record for each candidate, in order, as soon as it is measured. See `Build.cutoff`."""
    yield from run_builds(build_all(candidates, builder), runner, cutoff)


def build_all(candidates: Sequence[Candidate], builder: Builder) -> list[Build]:
    builds = list(_exactly(builder.build(candidates), len(candidates), "builder"))
    return [dataclasses.replace(build, candidate=own) for own, build in zip(candidates, builds)]


def run_builds(builds: Sequence[Build], runner: Runner, cutoff: float) -> Iterator[Record]:
    good = [dataclasses.replace(each, cutoff=cutoff) for each in builds if each.error is None]
    results = measurements(runner.run(good) if good else [], good)
    for build in builds:
        found = (
            next(results) if build.error is None else Measurement({}, "build_error", build.error)
        )
        yield Record(
            build.candidate,
            found.status,
            found.timings,
            found.error,
            reference=found.reference,
            phases={"build": build.seconds, "run": found.seconds},
            timestamp=time.time(),
            environment=found.environment,
            reference_kernel=found.reference_kernel,
        )


def measurements(results: Iterable[Measurement], builds: Sequence[Build]) -> Iterator[Measurement]:
    """What a runner gave for `builds`, checked, with its times as tuples of floats."""
    for build, found in zip(builds, _exactly(results, len(builds), "runner")):
        wanted = build.candidate.workload.tuning_sizes
        if not isinstance(found, Measurement) or not isinstance(found.timings, Mapping):
            raise PluginError(
                f"a runner must give ms.Measurement({{sizes: times}}), not {found!r:.60}"
            )
        timings = {sizes: _times(times) for sizes, times in found.timings.items()}
        if found.status not in STATUSES or (
            found.status in TIMED and not all(map(timings.get, wanted))
        ):
            raise PluginError(
                f"a runner must give a status among {STATUSES}, and times for {list(wanted)}"
            )
        reference = None if found.reference is None else _times([found.reference])[0]
        yield dataclasses.replace(found, timings=timings, reference=reference)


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


def confirm(finalists: Sequence[Record], builder: Builder, runner: Runner, budget: int) -> None:
    """Measure records again in interleaved rounds, so that drift and luck hit them all alike.

    There are as many rounds as `budget` measurements allow, within limits.
    """
    turns = min(max(budget // len(finalists), _FEWEST_ROUNDS), _MOST_ROUNDS)
    builds = build_all([each.candidate for each in finalists], builder)
    entrants = [(r, build) for r, build in zip(finalists, builds) if build.error is None]
    rounds: dict[Record, list[Measurement]] = {record: [] for record, _ in entrants}
    run = getattr(runner, "_run_together", runner.run)  # a cluster keeps a round on one machine
    for turn in range(turns if entrants else 0):
        order = entrants[::-1] if turn % 2 else entrants
        built = [build for _, build in order]
        for (record, _), found in zip(order, measurements(run(built), built)):
            rounds[record].append(found)
    for record, results_of in list(rounds.items()):
        if failed := next((each for each in results_of if each.status not in TIMED), None):
            record.status, record.error = failed.status, failed.error
        if any(each.status != "ok" for each in results_of):
            del rounds[record]
    if rounds:
        _keep(rounds)


def _keep(rounds: dict[Record, list[Measurement]]) -> None:
    """Add the rounds' times to their records, the calm ones last. Only those count."""
    turns = list(zip(*rounds.values()))
    paces = [
        statistics.geometric_mean(
            statistics.median(times) for each in turn for times in each.timings.values()
        )
        for turn in turns
    ]
    limit = max(_CALM * min(paces), sorted(paces)[_FEWEST_CALM - 1])
    calm = [turn for turn, pace in zip(turns, paces) if pace <= limit]
    disturbed = [turn for turn, pace in zip(turns, paces) if pace > limit]
    referred = [each for turn in calm for each in turn if each.reference]
    kernel = referred[-1].reference_kernel if referred else ""
    references = [e.reference for e in referred if e.reference and e.reference_kernel == kernel]
    for record, results in zip(rounds, zip(*disturbed, *calm)):
        record.timings = {
            sizes: (*times, *(statistics.median(each.timings[sizes]) for each in results))
            for sizes, times in record.timings.items()
        }
        record.final = len(calm)
        record.reference = statistics.median(references) if references else None
        record.reference_kernel = kernel


def _exactly(results: Iterable[_T], count: int, kind: str) -> Iterator[_T]:
    given = 0
    for given, result in enumerate(results, 1):  # noqa: B007
        yield result
    if given != count:
        raise PluginError(f"the {kind} gave {given} results for {count} candidates")
