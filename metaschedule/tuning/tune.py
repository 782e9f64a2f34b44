"""`ms.tune`: set a run up from its arguments and from the database."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import numbers
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from metaschedule.core.checks import whole, whole_or_none
from metaschedule.core.errors import ArgumentError
from metaschedule.core.identity import Identity
from metaschedule.core.plugins import is_object, load_plugin, name_of
from metaschedule.core.record import Record
from metaschedule.core.runtime import Runtime
from metaschedule.core.tunable import KINDS, PROGRAMS, Tunable
from metaschedule.database.database import DatabaseLike, opened
from metaschedule.measurement.local import LocalRunner
from metaschedule.measurement.trials import check_not_all_failed, load_runner, measured_on
from metaschedule.tuning.interfaces import Callback, Task
from metaschedule.tuning.loop import Budget
from metaschedule.tuning.resuming import Label
from metaschedule.tuning.tuner import Tuner, TuneResult


def tune(
    workload: Any,
    trials: int | None = None,
    database: DatabaseLike = None,
    *,
    strategy: Any = "evolutionary",
    cost_model: Any = "xgboost",
    seed: int = 0,
    space: Any = "default",
    target: Any = None,
    runtime: Runtime | None = None,
    builder: Any = "local",
    runner: Any = "local",
    task_scheduler: Any = "gradient",
    callbacks: Sequence[Callback | Callable[[Task, Record], object]] = (),
    run: str | None = None,
    warm_start: bool = True,
    time_limit: float | None = None,
    batch_size: int = 16,
    objective: str | None = None,
    patience: int | None = None,
) -> TuneResult:
    """Search for fast schedules of a workload, a graph or several workloads, or tune a `Problem`.

    Args:
        workload: Several are a list, or a dict of their weights, and share the budget.
        trials: The run's total, so the same call resumes a run and a larger number extends it.
            Without it or `time_limit`, there are 256 for each workload.
        database: Where the records go. Without one, they stay in memory.
        strategy: A plug-in, as are the model, space, builder, runner and task scheduler. Other
            plug-ins, or other options or code of theirs, make a run of their own.
        task_scheduler: Shares the budget among several workloads.
        callbacks: `Callback` objects, or functions of `(task, record)`.
        run: The name to store records under. By default it follows from the plug-ins and the seed.
        warm_start: Whether to learn from the database's other runs, workloads and devices.
        time_limit: Seconds for this call, beside `trials` or in its place.
        batch_size: Trials between two updates of the model.
        objective: The metric to minimise, or after a "-" to maximise. By default it is the
            problem's own, or "seconds".
        patience: A task ends after so many trials in a row that do not improve on its best.
    """
    started = time.perf_counter()
    whole_or_none("trials", trials, 0)
    whole("seed", seed, 0)
    whole("batch_size", batch_size)
    if time_limit is not None and not _is_positive(time_limit):
        raise ArgumentError(f"time_limit must be a positive number of seconds, not {time_limit!r}")
    whole_or_none("patience", patience)
    subjects = {} if hasattr(workload, "_resolve") else _weights(workload)
    if objective is None:
        objective = _own_objective(subjects)
    if not isinstance(objective, str) or objective in ("", "-", "-seconds"):
        raise ArgumentError(
            f'objective is "seconds" or the name of a metric, not {objective!r:.60}'
        )
    listed = callbacks if isinstance(callbacks, Iterable) else [callbacks]
    watchers: list[Callback] = [_Watcher(each) for each in listed]
    builder, runner = load_plugin("builder", builder), load_runner(runner, runtime)
    if target is None and is_object("space", space):
        target = space.target
    goal = measured_on(next((each._kind for each in subjects), KINDS[PROGRAMS]), target, runner)
    if isinstance(runner, LocalRunner) and hasattr(workload, "_weight_bytes"):
        runner = runner._for_model(workload._weight_bytes, goal)

    # Every argument is checked before the database is opened, so a mistake leaves no empty file.
    options = task_scheduler, batch_size, warm_start, watchers, objective
    tuner = Tuner(strategy, cost_model, space, builder, runner, *options)
    name = run or "/".join([*map(name_of, (strategy, cost_model, space)), f"seed={seed}"])
    place = getattr(database, "path", database)
    scope = str(place), *([each.key for each in subjects] or [repr(workload)])
    ingredients = *tuner.ingredients(), seed, repr(run)  # a name of the user's keeps runs apart
    identity = None if database is None else Identity(*ingredients, scope=scope)
    for each in subjects:
        if isinstance(runner, LocalRunner) or not each._kind.has_compiler:
            each._kind.prepare(each)

    def execute(tuner: Tuner, work: Any, budget: Budget) -> TuneResult:
        tasks = [Task(each, goal, weight) for each, weight in _weights(work).items()]
        label = Label(name, identity.key if identity else "")
        result = tuner.run(tasks, seed, budget, store, label, alone=work is subjects)
        for task in tasks:
            if task.best is None:
                check_not_all_failed(task.workload.name, task.records)
        return result

    def tune_part(workloads: Any, trials: int) -> TuneResult:
        """For a graph that first compares its forms, at equal trials, in half the time left."""
        now = time.perf_counter()
        limit = time_limit and max(time_limit - (now - started), 1e-9) / 2
        in_turns = dataclasses.replace(tuner, task_scheduler="round-robin")
        return execute(in_turns, workloads, Budget(trials, limit, now))

    with contextlib.ExitStack() as stack:
        for each in subjects:
            stack.enter_context(each._running())
        if identity:
            identity.warn_of_doubt()
            stack.enter_context(identity.running())
        store = stack.enter_context(opened(database))
        work = subjects or workload._resolve(store, goal, tune_part)
        return execute(tuner, work, Budget(trials, time_limit, started, patience))


def _is_positive(value: Any) -> bool:
    return isinstance(value, numbers.Real) and 0 < float(value) < math.inf


def _own_objective(subjects: Iterable[Tunable]) -> str:
    found = sorted({each.objective for each in subjects}) or ["seconds"]
    if len(found) > 1:
        raise ArgumentError(f"the problems have unlike objectives, {found}. Give objective=.")
    return found[0]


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
        if not isinstance(each, Tunable) or not _is_positive(weight):
            raise ArgumentError(
                f"tune takes a graph, or workloads with positive weights, not {each!r:.60}"
            )
        current = each._current()
        weights[current] = weights.get(current, 0.0) + weight
    if not weights:
        raise ArgumentError("there is no workload to tune")
    if len({each._kind for each in weights}) > 1:
        raise ArgumentError("the workloads of one run must be of one kind. Tune the others apart.")
    return weights
