"""Timing records again. The fastest of many single measurements is partly the luckiest."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from metaschedule.core.record import TIMED, Record, conditions_of
from metaschedule.measurement.estimators import calm_rounds
from metaschedule.measurement.interfaces import Build, Builder, Measurement, Runner
from metaschedule.measurement.trials import build_all, measurements

_FEWEST_ROUNDS, _MOST_ROUNDS = 5, 15


def time_again(
    builds: Mapping[Record, Build], run: Callable[[Sequence[Build]], Iterable[Measurement]]
) -> Iterator[tuple[Record, Measurement]]:
    """Time each record once more, in order, and give those that got a time.

    A record that fails this time has failed. A time under other conditions than its own is dropped.
    """
    listed = list(builds.values())
    for record, found in zip(builds, measurements(run(listed), listed), strict=True):
        conditions = conditions_of(found.environment.get("runtime"))
        if found.status not in TIMED:
            record.status, record.error = found.status, found.error
        elif found.status == "ok" and conditions == record.conditions:
            yield record, found


def add_times(record: Record, results: Sequence[Measurement]) -> None:
    """Append one time at each size for each of `results`: the median of its samples."""
    record.timings = {
        sizes: (*times, *(statistics.median(each.timings[sizes]) for each in results))
        for sizes, times in record.timings.items()
    }


def time_finalists(
    finalists: Sequence[Record], builder: Builder, runner: Runner, budget: int
) -> None:
    """Time records again in interleaved rounds, so that drift and luck hit them all alike.

    There are as many rounds as `budget` measurements allow, within limits.
    """
    rounds = min(max(budget // len(finalists), _FEWEST_ROUNDS), _MOST_ROUNDS)
    built = zip(finalists, build_all([each.candidate for each in finalists], builder))
    builds = {record: build for record, build in built if build.error is None}
    results: dict[Record, list[Measurement]] = {record: [] for record in builds}
    run = getattr(runner, "_run_together", runner.run)  # a cluster keeps a round on one machine
    for _ in range(rounds if builds else 0):
        for record, found in time_again(builds, run):
            results[record].append(found)
        builds = dict(reversed(builds.items()))
    if complete := {record: own for record, own in results.items() if len(own) == rounds}:
        _keep(complete)


def _keep(results: Mapping[Record, Sequence[Measurement]]) -> None:
    """Add the rounds to their records. The same rounds count for all, with one reference time."""
    rounds = list(zip(*results.values()))
    calm = calm_rounds([_pace(each) for each in rounds])
    referred = [each for position in calm for each in rounds[position] if each.reference]
    kernel = referred[-1].reference_kernel if referred else ""
    references = [e.reference for e in referred if e.reference and e.reference_kernel == kernel]
    for record, own in results.items():
        add_times(record, own)
        record.final, record.counted = len(rounds), dict.fromkeys(record.timings, calm)
        record.reference = statistics.median(references) if references else None
        record.reference_kernel = kernel
        record.metrics = {**record.metrics, **_median_metrics([own[each] for each in calm])}


def _median_metrics(results: Sequence[Measurement]) -> dict[str, float]:
    names = dict.fromkeys(name for each in results for name in each.metrics)
    return {
        name: statistics.median(each.metrics[name] for each in results if name in each.metrics)
        for name in names
    }


def _pace(results: Iterable[Measurement]) -> float:
    medians = (statistics.median(times) for each in results for times in each.timings.values())
    return statistics.geometric_mean(medians)
