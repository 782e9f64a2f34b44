"""A set of plug-ins, and one run of them. `tune` and `compare` both run through it."""

from __future__ import annotations

import contextlib
import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from metaschedule import version
from metaschedule.core import plugins
from metaschedule.core.errors import ArgumentError, PluginError, TuningError
from metaschedule.core.record import Record, copies, is_current, measured_under
from metaschedule.database.database import Database
from metaschedule.database.run_log import RunLog
from metaschedule.measurement.interfaces import Builder, Runner
from metaschedule.measurement.trials import conditions_for
from metaschedule.tuning.interfaces import Callback, SearchContext, Task
from metaschedule.tuning.loop import Budget, TuningLoop
from metaschedule.tuning.objective import under
from metaschedule.tuning.resuming import Label, claimed
from metaschedule.tuning.search import Search, outdated
from metaschedule.tuning.sources import Source, seeds_of, stored_sources

DEFAULT_TRIALS = 256
_TRANSFERRED_RECORDS = 1024


@dataclass(frozen=True)
class TuneResult:
    """A run so far: a task for each distinct workload.

    `options` has those of the "strategy" and the "cost_model", with what each default came to.
    """

    run: str
    tasks: tuple[Task, ...]
    options: dict[str, Any] = field(default_factory=dict)
    _planned: bool = field(default=True, repr=False)  # whether the strategy read its budget

    @property
    def records(self) -> list[Record]:
        """The run's records, in the order they were measured."""
        return sorted((r for task in self.tasks for r in task.records), key=lambda r: r.elapsed)

    @property
    def best(self) -> Record:
        """The best record; with several tasks, that of the one that takes most of the time."""
        known = [(task.weight, best) for task in self.tasks if (best := task.best)]
        if not known and any(each.status == "slow" for each in self.records):
            raise TuningError(
                f"every trial of run {self.run!r} was cut short, far behind the untuned kernel. "
                "To time them all the same, give runner=ms.LocalRunner(repeats=3)."
            )
        if not known:
            raise TuningError(f"run {self.run!r} has measured nothing yet")
        return max(known, key=lambda pair: pair[0] * pair[1].cost)[1]


@dataclass(frozen=True)
class Tuner:
    """The builder and the runner are made already. The other plug-ins are in any of their forms."""

    strategy: Any
    cost_model: Any
    space: Any
    builder: Builder
    runner: Runner
    task_scheduler: Any = "round-robin"
    batch_size: int = 16
    warm_start: bool = False
    callbacks: Sequence[Callback] = ()
    objective: str = "seconds"
    transfer: Sequence[Source] = ()

    def ingredients(self) -> list[Any]:
        """With the seed, all that decides a run. A plug-in that cannot be made is told here."""
        return [
            *plugins.ingredients("strategy", self.strategy),
            *plugins.ingredients("cost model", self.cost_model),
            *plugins.ingredients("task scheduler", self.task_scheduler),
            *plugins.ingredients("space", self.space, None, None),
            *(self.builder, self.runner, self.batch_size, self.warm_start, version.LOWERING),
            repr(self.objective),
        ]

    def run(
        self,
        tasks: list[Task],
        seed: int,
        budget: Budget,
        store: Database | None,
        label: Label,
        alone: bool = True,
    ) -> TuneResult:
        """Begin or resume a run. Unless it is `alone`, a strategy that is an object is copied."""
        if budget.trials is None and budget.seconds is None:
            budget = budget._replace(trials=DEFAULT_TRIALS * len(tasks))
        make = plugins.load_plugin if alone and len(tasks) == 1 else plugins.new_plugin
        contexts: list[SearchContext] = []

        def start(task: Task) -> Search:
            workload, target = task.workload, task.target
            space = plugins.load_plugin("space", self.space, workload, target)
            if space.workload.key != workload.key or space.target.key != target.key:
                raise ArgumentError(f"the space is not one of {workload.name} on {target}")
            if hasattr(model, "for_space"):
                model.for_space(space)
            strategy = make("strategy", self.strategy)
            # A resumed run must not draw again what it drew at its start.
            entropy = [seed, zlib.crc32(workload.key.encode()), len(task.records)]
            rng = np.random.default_rng(entropy)
            left = budget.trials and max(budget.trials - sum(len(e.records) for e in tasks), 0)
            nearest, sources = [], list(self.transfer)
            if store and self.warm_start:
                nearest = store.nearest(workload, target)
                sources += stored_sources(store, workload, target, self.objective)
            related = copies(outdated(task) + nearest + seeds_of(sources))
            history = tuple(copies([*filter(is_current, task.history), *task.records]))
            known = history, left, related, tuple(sources)
            context = SearchContext(workload, target, space, model, rng, *known)
            contexts.append(context)
            strategy.start(context)
            return Search(task, strategy)

        with contextlib.ExitStack() as stack:
            name = stack.enter_context(claimed(store, tasks, label)) if store else label.name
            model = plugins.load_plugin("cost model", self.cost_model)
            limit = getattr(model, "transfer_limit", lambda source: None)
            transferred = [e for source in self.transfer for e in source.records(limit(source))]
            model.update(transferred + copies(self._recall(store, tasks, name)))
            elapsed = max((each.elapsed for task in tasks for each in task.records), default=0.0)
            logs = {e: RunLog(name, store, budget.began - elapsed, label.on(e)) for e in tasks}
            scheduler = plugins.load_plugin("task scheduler", self.task_scheduler)
            loop = TuningLoop(
                logs, start, scheduler, model, self.builder, self.runner, self.callbacks, budget,
                self.batch_size, self.objective,
            )  # fmt: skip
            loop.execute()
        options, setting = {"cost_model": _resolved(model)}, f"options of {name}"
        if loop.searches:
            options["strategy"] = _resolved(next(iter(loop.searches.values())).strategy)
            if store:
                store._set_setting(setting, options)
        elif store:  # there was nothing left to search
            options = store._setting(setting) or options
        planned = not contexts or any(vars(each)["_planned"] for each in contexts)
        return TuneResult(name, tuple(tasks), options, planned)

    def _recall(self, store: Database | None, tasks: list[Task], run: str) -> list[Record]:
        """Give the tasks their stored records, and give all that the cost model may learn from."""
        if store is None:
            return []
        transfers = self.warm_start and tasks[0].workload._kind.has_compiler
        limit, learned = _TRANSFERRED_RECORDS if transfers else 0, []
        with store._record_filter() as usable:
            for task in tasks:
                rows = store._matching(task.workload, task.target, None if self.warm_start else run)
                stored = filter(usable.builds, usable.records(rows, task.workload))
                known = under(self.objective, stored)
                task.records = [record for record in known if record.run == run]
                task.history = [record for record in known if record.run != run]
                learned += task.history + task.records
                # The model learns from records of unlike conditions, but the search must not.
                if (wanted := conditions_for(self.runner, task.workload, task.target)) is not None:
                    task.history = [each for each in task.history if measured_under(each, wanted)]
            recent = store._recent(tasks[0].target, limit, [task.workload for task in tasks])
            return under(self.objective, filter(usable.builds, recent)) + learned


def _resolved(plugin: Any) -> dict[str, Any]:
    options = plugin.resolved() if hasattr(plugin, "resolved") else {}
    with contextlib.suppress(TypeError, ValueError):
        return dict(json.loads(json.dumps(options, default=plugins.name_of)))
    raise PluginError(f"{type(plugin).__name__}.resolved must give a dict, not {options!r:.60}")
