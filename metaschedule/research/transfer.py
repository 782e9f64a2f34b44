"""The tables that `compare` is given as `transfer`, and which of them a run may learn from."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Sequence
from typing import Any

from metaschedule.core.errors import ArgumentError
from metaschedule.core.record import Record
from metaschedule.problems import tables
from metaschedule.problems.replay import ReplaySpace, blinded
from metaschedule.tuning.sources import Source

_Task = tuple[str, str]  # the keys of a workload and a target


class TransferTable:
    """A space by its name, a file of records, or a `ReplaySpace`. A file may hold several tasks."""

    def __init__(self, given: Any) -> None:
        if isinstance(given, ReplaySpace):
            self._source, self.records = given._source, given._unblinded
        elif isinstance(given, str | os.PathLike):
            self._source, self.records = tables.named_or_read(given)
        else:
            raise ArgumentError(f"transfer takes names, files and spaces, not {given!r:.60}")
        self.name = str(self._source or given.workload.name)
        by_task: dict[_Task, list[Record]] = {}
        for each in self.records:
            task = each.candidate.workload.key, each.candidate.target.key
            by_task.setdefault(task, []).append(each)
        self.sources = {
            task: Source(own) for task, own in by_task.items() if any(not e.failed for e in own)
        }
        if not self.sources:
            raise ArgumentError(f"{self.name} has no successful record to transfer")

    @functools.cached_property
    def blind(self) -> dict[_Task, Source]:
        return {task: Source(blinded(each._records)) for task, each in self.sources.items()}

    def ingredients(self) -> list[Any]:
        return list(self.sources.values())


class Tables:
    """Reads each table once, however many arms name it."""

    def __init__(self) -> None:
        self._known: dict[Any, TransferTable] = {}
        self._suited: set[TransferTable] = set()

    def load(self, given: Any) -> list[TransferTable]:
        """`given` is one table, a group of spaces, or a list of those."""
        items = given if isinstance(given, list | tuple) else [] if given is None else [given]
        found = []
        for item in items:
            for each in tables.in_group(item) if isinstance(item, str) else [item]:
                key = os.fspath(each) if isinstance(each, str | os.PathLike) else id(each)
                if key not in self._known:
                    self._known[key] = TransferTable(each)
                found.append(self._known[key])
        return list(dict.fromkeys(found))

    def sources(
        self, given: Sequence[TransferTable], workload: Any, target: Any, space: Any
    ) -> tuple[Source, ...]:
        """Those that suit the workload, but never its own records on its own target."""
        own, blind = (workload.key, target.key), False
        if isinstance(space, ReplaySpace):
            seen = space._unblinded[0].candidate
            own, blind = (seen.workload.key, seen.target.key), seen.workload != workload
            workload = seen.workload
        found: dict[_Task, Source] = {}
        for table in given:
            for task, source in table.sources.items():
                if _suits(source.workload, workload, blind):
                    self._suited.add(table)
                    if task != own:
                        found.setdefault(task, table.blind[task] if blind else source)
        return tuple(found.values())

    def require_use(self, subjects: Iterable[str]) -> None:
        """A group may hold other problems, but if nothing suits, that is a mistake."""
        if self._known and not self._suited:
            names = ", ".join(each.name for each in self._known.values())
            raise ArgumentError(
                f"nothing in {names:.200} can guide {', '.join(subjects):.200}. A table of plain "
                "parameters needs the same name or the same parameters as the problem."
            )


def _suits(other: Any, workload: Any, blind: bool) -> bool:
    """A model can learn from any plans, but decisions say something only of the same problem."""
    if other.features != workload.features:
        return False
    if workload.features == "plan" and not blind:
        return True
    same_names = workload.parameters and other.parameters.keys() == workload.parameters.keys()
    return bool(other.family == workload.family or same_names)
