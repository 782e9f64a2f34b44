"""What a search may learn from besides its own trials: records of other devices and shapes."""

from __future__ import annotations

import functools
import hashlib
import operator
import pickle
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any

from metaschedule.core.errors import ArgumentError
from metaschedule.core.record import Record, comparable, copies
from metaschedule.database import rows
from metaschedule.database.database import Database
from metaschedule.tuning.objective import under

_STORED_SOURCES = 8  # the latest tasks of a database,
_STORED_RECORDS = 20_000  # and the latest records of each
_SEEDS = 4  # of each source


class Source:
    """The records of one `workload` on one `target`, whose times compare only with each other.

    `candidates` come fastest first, and `costs` are theirs: infinite for a failure.
    """

    def __init__(self, records: Iterable[Record]) -> None:
        ranked = sorted(comparable(records), key=operator.attrgetter("cost"))
        if len({(each.candidate.workload.key, each.candidate.target.key) for each in ranked}) != 1:
            raise ArgumentError("a source has some records, all of one workload on one target")
        best: dict[str, Record] = {}
        for each in ranked:
            best.setdefault(each.candidate.key, each)
        self._records = list(best.values())
        self.candidates = tuple(each.candidate for each in self._records)
        self.costs = tuple(each.cost for each in self._records)
        self.workload, self.target = self.candidates[0].workload, self.candidates[0].target

    def records(self, limit: int | None = None) -> list[Record]:
        """Copies, fastest first. With a `limit`, that many, at even steps from fast to slow."""
        count = len(self._records)
        wanted = count if limit is None else min(limit, count)
        return copies(self._records[n * count // wanted] for n in range(wanted))

    def __repr__(self) -> str:
        return f"{self.workload.name} on {self.target}: {len(self.costs):,} records"

    @functools.cached_property
    def _packed(self) -> bytes:
        return pickle.dumps(list(map(rows.to_row, self._records)))

    def ingredients(self) -> list[Any]:
        known = [(each.key, each.decisions) for each in self.candidates], self.costs
        text = repr([self.workload.key, self.target.key, known])
        return [hashlib.sha256(text.encode()).hexdigest()]

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpacked, (self._packed,)


@functools.lru_cache(maxsize=16)
def _unpacked(packed: bytes) -> Source:
    """A worker gets the same sources with each of its jobs."""
    return Source(map(rows.from_row, pickle.loads(packed)))


def stored_sources(store: Database, workload: Any, target: Any, objective: str) -> list[Source]:
    """The workload on other devices of its kind.

    Plain parameters also get the other problems of their name, which is how their shapes differ.
    A tensor program's other shapes come as seeds, from `Database.nearest`.
    """

    def guides(other: Any, device: Any) -> bool:
        if workload._kind.has_compiler:
            return bool(device.kind == target.kind)
        return bool(other.parameters.keys() & workload.parameters.keys())

    found = []
    tasks = [each for each in store._relatives(workload, target) if guides(*each)]
    with store._record_filter() as usable:
        for other, device in tasks[-_STORED_SOURCES:]:
            own = workload if workload._kind.has_compiler else other  # its tensors' names count
            latest = deque(store._matching(other, device), _STORED_RECORDS)
            stored = usable.records(latest, own)
            records = under(objective, filter(usable.builds, stored))
            if any(each.status == "ok" for each in records):
                found.append(Source(records))
    return found


def seeds_of(sources: Sequence[Source]) -> list[Record]:
    """The best of each source, then the second best of each, and so on."""
    found = (record for n in range(_SEEDS) for e in sources for record in e._records[n : n + 1])
    return [each for each in found if each.status == "ok"]
