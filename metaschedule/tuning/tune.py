"""`ms.tune`: set a run up from its arguments and from the database."""

from __future__ import annotations

import contextlib
import math
import numbers
import time
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from metaschedule.compiler.ir.workload import Workload
from metaschedule.compiler.measurement.inputs import require_room
from metaschedule.compiler.measurement.runner import LocalRunner
from metaschedule.compiler.target import Runtime, TargetLike
from metaschedule.core.checks import whole, whole_or_none
from metaschedule.core.errors import ArgumentError, TuningError
from metaschedule.core.plugins import is_object, load_plugin, name_of, new_plugin, resolve
from metaschedule.core.record import Record, is_current, measured_under
from metaschedule.database.database import Database, DatabaseLike, opened
from metaschedule.measurement.trials import (
    check_not_all_failed,
    conditions_for,
    load_runner,
    measured_on,
)
from metaschedule.tuning.interfaces import Callback, SearchContext, Task
from metaschedule.tuning.loop import TuningLoop
from metaschedule.tuning.search import Search, outdated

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
    _check_numbers(trials, seed, batch_size, time_limit)
    listed = callbacks if isinstance(callbacks, Iterable) else [callbacks]
    watchers: list[Callback] = [_Watcher(each) for each in listed]
    run = run or "/".join([*map(name_of, (strategy, cost_model, space)), f"seed={seed}"])
    builder, runner = load_plugin("builder", builder), load_runner(runner, runtime)
    if target is None:
        target = getattr(space if is_object("space", space) else runner, "target", None)
    goal = measured_on(target, runner)
    if isinstance(runner, LocalRunner) and hasattr(workload, "_weight_bytes"):
        runner = runner._for_model(workload._weight_bytes, goal)

    def execute(
        work: Any, budget: int | None, began: float, limit: float | None, sharing: Any
    ) -> TuneResult:
        weights = _weights(work)
        with contextlib.nullcontext() if store is None else store._claimed(run, weights, goal):
            tasks = [Task(each, goal, weight) for each, weight in weights.items()]
            search(tasks, len(tasks) > 1 or work is not workload, budget, began, limit, sharing)
        return TuneResult(run, tuple(tasks))

    def search(
        tasks: list[Task],
        shared: bool,
        budget: int | None,
        began: float,
        limit: float | None,
        sharing: Any,
    ) -> None:
        if budget is None and limit is None:
            budget = DEFAULT_TRIALS * len(tasks)
        model = load_plugin("cost model", cost_model)
        model.update(_recall(store, tasks, run, warm_start))
        for task in tasks:  # the model learns from unlike conditions, but the search must not
            if (timed_under := conditions_for(runner, task.workload, goal)) is not None:
                task.history = [each for each in task.history if measured_under(each, timed_under)]

        def start(task: Task) -> Search:
            own = load_plugin("space", space, task.workload, goal)
            if own.workload.key != task.workload.key or own.target.key != goal.key:
                raise ArgumentError(f"the space is not one of {task.workload.name} on {goal}")
            searcher = (new_plugin if shared else load_plugin)("strategy", strategy)
            # A resumed run must not draw again what it drew at its start.
            entropy = [seed, zlib.crc32(task.workload.key.encode()), len(task.records)]
            left = None if budget is None else max(budget - sum(len(t.records) for t in tasks), 0)
            related = store.nearest(task.workload, goal) if store is not None and warm_start else []
            rng, related = np.random.default_rng(entropy), outdated(task) + related
            history = tuple(filter(is_current, (*task.history, *task.records)))
            searcher.start(
                SearchContext(task.workload, goal, own, model, rng, history, left, related)
            )
            return Search(task, searcher)

        scheduler = load_plugin("task scheduler", sharing)
        TuningLoop(
            run, tasks, start, scheduler, model, builder, runner, store, watchers,
            budget, limit, batch_size, began,
        ).execute()  # fmt: skip
        for task in tasks:
            if task.best is None:
                check_not_all_failed(task.workload.name, task.records)

    def tune_part(workloads: Any, trials: int) -> TuneResult:
        """For a graph that first compares its forms, at equal trials, in half the time left."""
        now = time.perf_counter()
        limit = time_limit and max(time_limit - (now - started), 1e-9) / 2
        return execute(workloads, trials, now, limit, "round-robin")

    # A mistake is told before it leaves an empty database behind.
    resolve("strategy", strategy)
    resolve("cost model", cost_model)
    resolve("task scheduler", task_scheduler)
    resolve("space", space, workload, goal)  # its file may define what stored records need
    for each in () if hasattr(workload, "tasks") else _weights(workload):
        if isinstance(runner, LocalRunner) and isinstance(each, Workload):
            require_room(each)
    with opened(database) as store:
        work = workload
        if hasattr(workload, "_resolve"):
            work = workload._resolve(store, goal, tune_part)
        return execute(work, trials, started, time_limit, task_scheduler)


def _check_numbers(trials: Any, seed: Any, batch_size: Any, time_limit: Any) -> None:
    whole_or_none("trials", trials, 0)
    whole("seed", seed, 0)
    whole("batch_size", batch_size)
    if time_limit is not None and not (
        isinstance(time_limit, numbers.Real) and 0 < float(time_limit) < math.inf
    ):
        raise ArgumentError(f"time_limit must be a positive number of seconds, not {time_limit!r}")


def _recall(store: Database | None, tasks: list[Task], run: str, warm_start: bool) -> list[Record]:
    """Give the tasks their stored records, and return all that the cost model may learn from."""
    if store is None:
        return []
    limit = _TRANSFERRED_RECORDS if warm_start else 0
    with store._record_filter() as usable:
        for task in tasks:
            rows = store._matching(task.workload, task.target, None if warm_start else run)
            known = list(filter(usable.builds, usable.records(rows, task.workload)))
            task.records = [record for record in known if record.run == run]
            task.history = [record for record in known if record.run != run]
        recent = store._recent(tasks[0].target, limit, [task.workload for task in tasks])
        others = list(filter(usable.builds, recent))
    return others + [record for task in tasks for record in (*task.history, *task.records)]


class _Watcher(Callback):
    """A function, or any object with some of the methods of a callback."""

    def __init__(self, given: Any) -> None:
        methods = [name for name in ("on_start", "on_record", "on_finish") if hasattr(given, name)]
        if isinstance(given, type) or not (methods or callable(given)):
            raise ArgumentError(f"a callback is an ms.Callback or a function, not {given!r:.60}")
        vars(self).update({name: getattr(given, name) for name in methods} or {"on_record": given})


def _weights(work: Any) -> dict[Any, float]:
    if hasattr(work, "tasks"):
        work = work.tasks()
    if isinstance(work, Mapping):
        pairs = list(work.items())
    else:
        pairs = [(each, 1.0) for each in (work if isinstance(work, list | tuple) else [work])]
    weights: dict[Any, float] = {}
    for each, weight in pairs:
        usable = isinstance(weight, numbers.Real) and 0 < float(weight) < math.inf
        if not hasattr(each, "tuning_sizes") or not usable:
            raise ArgumentError(
                f"tune takes a graph, or workloads with positive weights, not {each!r:.60}"
            )
        weights[each] = weights.get(each, 0.0) + weight
    if not weights:
        raise ArgumentError("there is no workload to tune")
    return weights
