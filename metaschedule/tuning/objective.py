"""What a run minimises, and when it has stopped improving."""

from __future__ import annotations

import math
from collections.abc import Iterable

from metaschedule.core.errors import ArgumentError, suggest
from metaschedule.core.record import Record


def under(objective: str, records: Iterable[Record]) -> list[Record]:
    """Those stored records that say something of the objective, with it as their cost."""
    found = [each for each in records if _fault(objective, each) is None]
    for each in found:
        each.objective = objective
    return found


def apply(objective: str, record: Record) -> None:
    """Make the objective a new record's cost."""
    if fault := _fault(objective, record):
        raise ArgumentError(fault)
    record.objective = objective


def _fault(objective: str, record: Record) -> str | None:
    if objective == "seconds" or record.status != "ok":
        return None
    if (value := record.metrics.get(name := objective.removeprefix("-"))) is None:
        known = ["seconds", *record.metrics]
        return f"{record.candidate} has no metric {name!r}. {suggest(name, known)}"
    if value < 0:
        return (
            f"{name} is {value}, but an objective is compared by ratios and cannot be negative. "
            f'To maximise a metric, give objective="-{name}".'
        )
    return None


class Patience:
    """How many trials a task has `left` to improve on its best."""

    def __init__(self, trials: int | None, records: Iterable[Record]) -> None:
        self._trials = self.left = trials or math.inf
        self._best = math.inf
        for each in records:
            self.note(each)

    def note(self, record: Record) -> None:
        self.left = self._trials if record.cost < self._best else self.left - 1
        self._best = min(self._best, record.cost)
