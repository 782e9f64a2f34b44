"""The tuning loop: choose a task, ask, build, run, store, learn, tell."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from metaschedule.core.candidate import Candidate
from metaschedule.core.checks import whole
from metaschedule.core.errors import MetaScheduleError, PluginError
from metaschedule.core.garbage import collecting_seldom
from metaschedule.core.record import Record, copies
from metaschedule.database.run_log import RunLog
from metaschedule.measurement.final_timing import time_finalists
from metaschedule.measurement.interfaces import Builder, Runner
from metaschedule.measurement.pipeline import pipeline
from metaschedule.tuning import objective
from metaschedule.tuning.interfaces import Callback, CostModel, Task, TaskScheduler
from metaschedule.tuning.objective import Patience
from metaschedule.tuning.search import Search, finalists
from metaschedule.tuning.stopwatch import Stopwatch

_FINALS_SHARE = 0.08  # of a time limit, kept for measuring the finalists again
_TRIALS_PER_FINAL = 3  # the finalists get one measurement for every so many trials of the run


class Budget(NamedTuple):
    """The run's total of `trials`, and the `seconds` from the `time.perf_counter()` of `began`.

    A task also ends after `patience` trials in a row that do not improve on its best.
    """

    trials: int | None
    seconds: float | None
    began: float
    patience: int | None = None


@dataclass(eq=False)
class _Batch:
    """`shares` is what each of its trials is charged for the search and for the model."""

    search: Search
    size: int
    shares: dict[str, float]
    records: list[Record] = field(default_factory=list)


@dataclass
class TuningLoop:
    """One call's worth of a run. `start` begins the search for a task when it is first chosen."""

    logs: Mapping[Task, RunLog]
    start: Callable[[Task], Search]
    scheduler: TaskScheduler
    cost_model: CostModel
    builder: Builder
    runner: Runner
    callbacks: Sequence[Callback]
    budget: Budget
    batch_size: int
    objective: str
    searches: dict[Task, Search] = field(default_factory=dict)

    def execute(self) -> None:
        self.tasks = list(self.logs)
        spent = sum(len(task.records) for task in self.tasks)
        self._deadline = self.budget.began + (self.budget.seconds or math.inf) * (1 - _FINALS_SHARE)
        self._left = (math.inf if self.budget.trials is None else self.budget.trials) - spent
        self._patience = {each: Patience(self.budget.patience, each.records) for each in self.tasks}
        self._changed: set[Task] = set()
        self._in_flight: dict[Candidate, _Batch] = {}
        self._watch = Stopwatch()
        kind = self.tasks[0].workload._kind
        self._pipeline = pipeline(self.builder, self.runner, self.batch_size, kind)
        for callback in self.callbacks:
            callback.on_start(self.tasks, self.budget.trials)
        try:
            with collecting_seldom():
                self._search()
            self._time_finalists()
        finally:
            self._pipeline.close()
            for callback in self.callbacks:
                callback.on_finish(self.tasks)

    def _search(self) -> None:
        try:
            self._keep_busy()
        except Exception:
            # Keep what other machines have measured all the same.
            with contextlib.suppress(MetaScheduleError):
                for record in self._pipeline.finish():
                    self._store(record, callbacks=())
            raise
        unfinished = dict.fromkeys(self._in_flight.values())
        for record in self._pipeline.finish():
            self._store(record, self.callbacks)
        for batch in unfinished:
            if batch.records:
                self._learn(batch)

    def _keep_busy(self) -> None:
        """Search whenever the trials in flight run low, until the budget or the time is spent."""
        starved = False  # the strategy has nothing new to offer before it is told more
        while not (self._late() and (self._changed or not self._in_flight)):
            waiting = [each for each in self.tasks if not each.done and self._room(each) > 0]
            due = len(self._in_flight) <= self._pipeline.reserve and not (starved or self._late())
            if due and waiting and self._left > 0:
                starved = not self._launch(waiting) and bool(self._in_flight)
            elif self._in_flight:
                batch = self._store(self._pipeline.take(), self.callbacks)
                if len(batch.records) == batch.size:
                    self._learn(batch)
                    starved = False
            else:
                return

    def _room(self, task: Task) -> float:
        """The trials that it may be given before it must have improved."""
        own = (batch.search.task is task for batch in self._in_flight.values())
        return self._patience[task].left - (sum(own) if self.budget.patience else 0)

    def _late(self) -> bool:
        return time.perf_counter() > self._deadline

    def _launch(self, waiting: list[Task]) -> bool:
        with self._watch.watching(self.cost_model):
            task = self.scheduler.choose(waiting)
            if task not in waiting:
                name = type(self.scheduler).__name__
                raise PluginError(f"{name}.choose must give one of its tasks")
            if task not in self.searches:
                self.searches[task] = self.start(task)
            search = self.searches[task]
            # A small budget must still reach every task.
            untried = sum(not each.records and each not in self.searches for each in waiting)
            count = int(min(self.batch_size, max(self._left / (untried + 1), 1), self._room(task)))
            if hasattr(self.scheduler, "trials_for"):
                wanted = self.scheduler.trials_for(task, count)
                count = min(whole("what trials_for gives", wanted, error=PluginError), count)
            candidates = search.propose(count)
        if candidates:
            shares = {phase: spent / len(candidates) for phase, spent in self._watch.take().items()}
            self._in_flight |= dict.fromkeys(candidates, _Batch(search, len(candidates), shares))
            self._left -= len(candidates)
            self._pipeline.submit(candidates)
        return bool(candidates)

    def _store(self, record: Record, callbacks: Sequence[Callback]) -> _Batch:
        batch = self._in_flight.pop(record.candidate)
        task = batch.search.task
        record.phases = {**batch.shares, **record.phases}
        self.logs[task].add(record, task.records)
        objective.apply(self.objective, record)
        self._patience[task].note(record)
        self._changed.add(task)
        batch.records.append(record)
        for callback in callbacks:
            callback.on_record(task, record)
        return batch

    def _learn(self, batch: _Batch) -> None:
        with self._watch.watching(self.cost_model):
            self.cost_model.update(copies(batch.records))
            batch.search.tell(batch.records)
        for record in batch.records:  # plans take most of the memory, and are remade on demand
            vars(record.candidate).pop("plan", None)

    def _time_finalists(self) -> None:
        if getattr(self.runner, "exact", False) or self.objective != "seconds":
            return
        # The tasks that matter most go first, in case the time runs out.
        shares = {task: task.weight * task.best.cost for task in self.tasks if task.best}
        for task in sorted(shares, key=lambda each: -shares[each]):
            if time.perf_counter() > self.budget.began + (self.budget.seconds or math.inf):
                return
            settled = task not in self._changed and any(record.final for record in task.records)
            if settled or task.workload._timed_by_user:
                continue
            if chosen := finalists(task):
                budget = len(task.records) // _TRIALS_PER_FINAL
                time_finalists(chosen, self.builder, self.runner, budget)
                task._leader = 0, None
                self.logs[task].update(chosen)
