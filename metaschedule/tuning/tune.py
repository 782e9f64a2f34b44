"""`ms.tune`: set a run up from its arguments and from the database."""

from __future__ import annotations

import copy
import math
import numbers
import time
import zlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from metaschedule.database.database import DatabaseLike, opened
from metaschedule.database.record import Record, best_of
from metaschedule.errors import ArgumentError, TuningError
from metaschedule.measurement.trials import load_runner
from metaschedule.space.base import Space
from metaschedule.target import Runtime, TargetLike, as_target
from metaschedule.tuning.interfaces import Callback, SearchContext, Task
from metaschedule.tuning.loop import Loop
from metaschedule.tuning.plugins import is_object, load_plugin, name_of
from metaschedule.tuning.search import Search

DEFAULT_TRIALS = 256
_TRANSFERRED_RECORDS = 1024


@dataclass(frozen=True)
class TuneResult:
    """A run so far: a task for each distinct workload."""

    run: str
    tasks: tuple[Task, ...]

    @property
    def records(self) -> list[Record]:
        """The run's records, in the order they were measured."""
        return sorted((r for task in self.tasks for r in task.records), key=lambda r: r.elapsed)

    @property
    def best(self) -> Record:
        """The best record; with several tasks, that of the one that takes most of the time."""
        known = [(task.weight, best) for task in self.tasks if (best := task.best)]
        if not known:
            raise TuningError(f"run {self.run!r} has measured nothing yet")
        return max(known, key=lambda pair: pair[0] * pair[1].cost)[1]


def tune(
    workload: Any,
    trials: int | None = None,
    database: DatabaseLike = None,
    *,
    strategy: Any = "evolutionary",
    cost_model: Any = "xgboost",
    seed: int = 0,
    space: Any = "default",
    target: TargetLike = None,
    runtime: Runtime | None = None,
    builder: Any = "local",
    runner: Any = "local",
    task_scheduler: Any = "gradient",
    callbacks: Sequence[Callback | Callable[[Task, Record], object]] = (),
    run: str | None = None,
    warm_start: bool = True,
    time_limit: float | None = None,
    batch_size: int = 16,
) -> TuneResult:
    """Search for fast schedules of a workload, a graph, or several workloads.

    Several are a list, or a dict of their weights, and share the budget. `trials` is the run's
    total, so the same call resumes a run and a larger number extends it. Without `trials` or
    `time_limit` (seconds), the budget is 256 trials for each workload.
    """
    started = time.perf_counter()
    for name, value, least in (("trials", trials, 0), ("seed", seed, 0), ("batch_size", batch_size, 1)):
        if value is not None and (not isinstance(value, numbers.Integral) or value < least):
            raise ArgumentError(f"{name} must be a whole number of at least {least}, not {value!r}")
    if time_limit is not None and not (isinstance(time_limit, numbers.Real) and time_limit > 0):
        raise ArgumentError(f"time_limit must be a positive number of seconds, not {time_limit!r}")
    run = run or "/".join([*map(name_of, (strategy, cost_model, space)), f"seed={seed}"])
    builder, runner = load_plugin("builder", builder), load_runner(runner, runtime)
    if isinstance(space, Space) and target is None:
        goal = space.target
    else:
        goal = as_target(getattr(runner, "target", None) if target is None else target)
    tasks = [Task(each, goal, weight) for each, weight in _weights(workload).items()]
    if trials is None and time_limit is None:
        trials = DEFAULT_TRIALS * len(tasks)
    model = load_plugin("cost model", cost_model)

    with opened(database) as store:
        others: list[Record] = []
        if store is not None:
            for task in tasks:
                known = store.records(task.workload, goal, None if warm_start else run)
                task.records = [record for record in known if record.run == run]
                task.history = [record for record in known if record.run != run]
            if warm_start:
                others = store.recent(goal, _TRANSFERRED_RECORDS, [task.workload for task in tasks])
        model.update(others + [r for task in tasks for r in (*task.history, *task.records)])

        def start(task: Task) -> Search:
            own = load_plugin("space", space, task.workload, goal)
            if own.workload.key != task.workload.key or own.target.key != goal.key:
                raise ArgumentError(f"the space is not one of {task.workload.name} on {goal}")
            shared = is_object("strategy", strategy) and len(tasks) > 1
            searcher = copy.deepcopy(strategy) if shared else load_plugin("strategy", strategy)
            rng = np.random.default_rng([seed, zlib.crc32(task.workload.key.encode()), len(task.records)])
            left = None if trials is None else max(trials - sum(len(t.records) for t in tasks), 0)
            related = store.nearest(task.workload, goal) if store is not None and warm_start else []
            history = (*task.history, *task.records)
            searcher.start(SearchContext(task.workload, goal, own, model, rng, history, left, related))
            return Search(task, searcher)

        scheduler = load_plugin("task scheduler", task_scheduler)
        watchers = [each if hasattr(each, "on_record") else _OnRecord(each) for each in callbacks]
        Loop(
            run, tasks, start, scheduler, model, builder, runner, store, watchers,  # type: ignore[arg-type]
            trials, time_limit, batch_size, started,
        ).execute()  # fmt: skip

    for task in tasks:
        if task.records and not best_of(task.records + task.history):
            (status, cause), count = Counter((r.status, r.error) for r in task.records).most_common(1)[0]
            raise TuningError(
                f"all {len(task.records)} trials of {task.workload.name} failed; "
                f"{count} of them with {status}: {cause}"
            )
    return TuneResult(run, tuple(tasks))


class _OnRecord(Callback):
    def __init__(self, function: Any) -> None:
        if not callable(function):
            raise ArgumentError(f"a callback is an ms.Callback or a function, not {function!r:.60}")
        self._function = function

    def on_record(self, task: Task, record: Record) -> None:
        self._function(task, record)


def _weights(work: Any) -> dict[Any, float]:
    if hasattr(work, "tasks"):
        work = work.tasks()
    if isinstance(work, Mapping):
        pairs = list(work.items())
    else:
        pairs = [(each, 1.0) for each in (work if isinstance(work, list | tuple) else [work])]
    weights: dict[Any, float] = {}
    for each, weight in pairs:
        if not hasattr(each, "tuning_sizes") or not 0 < weight < math.inf:
            raise ArgumentError(f"tune takes a graph, or workloads with positive weights, not {each!r:.60}")
        weights[each] = weights.get(each, 0.0) + weight
    if not weights:
        raise ArgumentError("there is no workload to tune")
    return weights
