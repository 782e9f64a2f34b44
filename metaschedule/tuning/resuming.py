"""The name that a run is stored under. It continues only records of its own identity."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from metaschedule.core.digest import digest
from metaschedule.core.errors import DatabaseError
from metaschedule.core.identity import identity
from metaschedule.database.database import Database
from metaschedule.tuning.interfaces import Task


class Label(NamedTuple):
    """The `name` that a run would like, and the `identity` of all that decides its trials."""

    name: str
    identity: str

    def on(self, task: Task) -> str:
        """The identity on a task, whose sample inputs decide its times too."""
        samples = task.workload.samples
        return digest([self.identity, identity(samples)]) if samples else self.identity


@contextlib.contextmanager
def claimed(store: Database, tasks: Sequence[Task], label: Label) -> Iterator[str]:
    """The name of the run that has this identity on the tasks, or else a name that is free.

    Nobody else can extend that run meanwhile.
    """
    workloads, target = [task.workload for task in tasks], tasks[0].target
    with contextlib.ExitStack() as claims:
        claims.enter_context(store._claimed(label.name, workloads, target, label.identity))
        ours: dict[str, bool] = {}
        for task in tasks:
            wanted = label.on(task)
            for run, found in store._run_identities(task.workload, target):
                ours[run] = ours.get(run, True) and found == wanted
        longer = f"{label.name}/{label.identity[:8]}"
        numbered = (f"{longer}-{number}" for number in itertools.count(2))
        free = (
            each for each in itertools.chain([label.name, longer], numbered) if each not in ours
        )
        name = next((each for each, own in ours.items() if own), None) or next(free)
        try:
            claims.enter_context(store._claimed(name, workloads, target))
        except DatabaseError:  # another run has just begun under it
            name = next(free)
        yield name
