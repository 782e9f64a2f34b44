"""`ms.collect`: measure random samples of many workloads, as a data set for cost models."""

from __future__ import annotations

import contextlib
import dataclasses
import numbers
import statistics
import time
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from metaschedule import version
from metaschedule.core import plugins
from metaschedule.core.candidate import Candidate
from metaschedule.core.checks import whole, whole_or_none
from metaschedule.core.errors import ArgumentError
from metaschedule.core.identity import Identity
from metaschedule.core.plugins import load_plugin, name_of
from metaschedule.core.record import Record
from metaschedule.core.runtime import Runtime
from metaschedule.core.space import Space
from metaschedule.core.tunable import Tunable
from metaschedule.database.database import DatabaseLike, opened
from metaschedule.database.run_log import RunLog
from metaschedule.measurement.interfaces import Runner
from metaschedule.measurement.trials import check_not_all_failed, load_runner, measured_on
from metaschedule.research.passes import LONGER, Passes
from metaschedule.research.splits import costs
from metaschedule.tuning.interfaces import SearchContext, Task
from metaschedule.tuning.resuming import Label, claimed

DEFAULT_REPEATS, DEFAULT_CUTOFF = 5, 50.0
_BATCH = 64
_HELD = 8192  # programs whose object code is kept at once, unless one workload has more


def collect(
    workloads: Any,
    trials: int = 256,
    database: DatabaseLike = "tuning.db",
    *,
    repeats: int | None = None,
    seed: int = 0,
    space: Any = "default",
    target: Any = None,
    runtime: Runtime | None = None,
    builder: Any = "local",
    runner: Any = "local",
    run: str | None = None,
    progress: Callable[[int, int], object] | None = None,
    cutoff: float = DEFAULT_CUTOFF,
    note: Callable[[str], object] | None = None,
) -> list[dict[str, Any]]:
    """Measure `trials` distinct random candidates of each workload, and give a row for each.

    `workloads` is a workload, several, or a graph. The candidates are timed in `repeats` shuffled
    passes, by default 5 and more for the fastest. Those that take over `cutoff` times the best are
    cut short. The same call resumes, and more `trials` extend the data set with the samples that
    one call would have drawn. Under another `run` it collects the same programs independently.
    `progress(done, total)` is told of each new record, and `note` of each later pass.
    """
    trials, seed = whole("trials", trials), whole("seed", seed, 0)
    repeats = whole_or_none("repeats", repeats)
    if not isinstance(cutoff, numbers.Real) or not float(cutoff) > 1:
        raise ArgumentError(f"cutoff must be a number above 1, or infinite, not {cutoff!r:.60}")
    if database is None:
        raise ArgumentError("collect needs a database to keep the records in")
    suite = _distinct(workloads)
    builder, runner = load_plugin("builder", builder), load_runner(runner, runtime)
    count = _count_of_passes(runner, repeats, suite)
    if isinstance(space, Space) and target is None:
        target = space.target
    goal = measured_on(suite[0]._kind, target, runner)
    spaces = [load_plugin("space", space, workload, goal) for workload in suite]
    for workload, own in zip(suite, spaces):
        if own.workload.key != workload.key or own.target.key != goal.key:
            raise ArgumentError(f"the space is not one of {workload.name} on {goal}")
    ingredients = *plugins.ingredients("space", space, None, None), builder, runner, seed
    scope = str(getattr(database, "path", database)), *(each.key for each in suite)
    identity = Identity(*ingredients, repr(run), cutoff, version.LOWERING, scope=scope)
    identity.warn_of_doubt()
    label = Label(run or f"collect/{name_of(space)}/seed={seed}", identity.key)
    tasks = [Task(each, goal) for each in suite]

    rows: list[dict[str, Any]] = []
    hopeless: dict[Tunable, list[Record]] = {}
    together = max(_HELD // trials, 1)
    with contextlib.ExitStack() as stack:
        for running in (identity.running(), *(each._running() for each in suite)):
            stack.enter_context(running)
        store = stack.enter_context(opened(database))
        run = stack.enter_context(claimed(store, tasks, label))
        rng = np.random.default_rng([seed, zlib.crc32(run.encode(errors="replace"))])
        for first in range(0, len(suite), together):
            # A pass goes through many workloads, so that it is long before a program's next.
            group: dict[Tunable, Passes] = {}
            for place, workload in list(enumerate(suite))[first : first + together]:
                records, own = store.records(workload, goal, run), label.on(tasks[place])
                origin = time.perf_counter() - max((each.elapsed for each in records), default=0.0)
                group[workload] = Passes(
                    records, count, RunLog(run, store, origin, own), builder, runner
                )
                for batch in _unmeasured(spaces[place], records, trials, seed):
                    for _ in group[workload].first(batch, float(cutoff)):
                        if progress is not None:
                            progress(place * trials + len(records), len(suite) * trials)
            last = (count or 1) * (LONGER if count and repeats is None else 1)
            for number in range(2, last + 1):
                due = [each for each in group.values() if each.due(number)]
                if due and note is not None and count and number <= count + 1:
                    note(f"pass {number} of {count}" if number <= count else "the leaders' passes")
                for passes in due:
                    passes.again(number, rng)
            for workload, passes in group.items():
                rows.append(_row(workload, goal.key, run, passes.records, passes.resumed))
                if rows[-1]["failed"] == len(passes.records):
                    hopeless[workload] = passes.records
    for workload, records in hopeless.items():
        check_not_all_failed(workload.name, records)
    return rows


def _distinct(work: Any) -> list[Tunable]:
    work = work.tasks() if hasattr(work, "tasks") else work
    suite = list(work) if isinstance(work, list | tuple | Mapping) else [work]
    if not suite or not all(isinstance(each, Tunable) for each in suite):
        raise ArgumentError(f"collect takes workloads, problems or a graph, not {work!r:.60}")
    if len({each._kind for each in suite}) > 1:
        raise ArgumentError(
            "the workloads of one run must be of one kind. Collect the others apart."
        )
    return list(dict.fromkeys(each._current() for each in suite))


def _count_of_passes(runner: Runner, repeats: int | None, suite: list[Tunable]) -> int | None:
    """None for a runner whose own times are to be kept, from one pass."""
    own = getattr(runner, "repeats", None)
    if own is not None and repeats is not None:
        raise ArgumentError("give repeats= to collect or to the runner that you made, not to both")
    if own or getattr(runner, "exact", False):
        return None
    return repeats or (None if suite[0]._timed_by_user else DEFAULT_REPEATS)


def _unmeasured(
    space: Space, records: list[Record], trials: int, seed: int
) -> Iterator[list[Candidate]]:
    """Batches of the seed's samples, drawn from their start, until `records` number `trials`."""
    if len(records) >= trials:
        return
    known = {each.candidate.key for each in records}
    rng = np.random.default_rng([seed, zlib.crc32(space.workload.key.encode())])
    sampler, model = load_plugin("strategy", "random"), load_plugin("cost model", "random")
    sampler.start(SearchContext(space.workload, space.target, space, model, rng))
    while len(records) < trials and (asked := sampler.ask(min(_BATCH, trials - len(records)))):
        if batch := [each for each in asked if each.key not in known]:
            yield batch


def _row(
    workload: Tunable, target: str, run: str, records: list[Record], resumed: int
) -> dict[str, Any]:
    times = [each.cost for each in records if each.status == "ok"]
    ranked = [each for each in records if not each.failed]
    passes = (dataclasses.replace(each, final=0) for each in records)
    spreads = [spread for each in passes if (spread := each.spread) is not None]
    return {
        "workload": workload.name,
        "key": workload.key,
        "target": target,
        "run": run,
        "records": len(records),
        "new": len(records) - resumed,
        "failed": len(records) - len(ranked),
        "slow": len(ranked) - len(times),
        "best_seconds": min(times, default=None),
        "median_seconds": float(np.median(costs(ranked))) if times else None,
        "spread": statistics.median(spreads) if spreads else None,
    }
