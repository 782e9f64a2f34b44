"""A task's best records, found without reading the others."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from metaschedule import version
from metaschedule.core.record import TIMED, Record, likeness, preference
from metaschedule.core.stored import plain_text
from metaschedule.database.record_filter import RecordFilter
from metaschedule.database.rows import Row

_LEADERS, _FEWEST_AT_A_SIZE = 1024, 16


class Store(Protocol):
    """What a ranking needs of a `Database`."""

    def _keys(self, workload: Any, target: Any) -> tuple[str, str]: ...
    def _query(self, statement: str, values: Sequence[Any] = ()) -> list[Any]: ...
    def _rows(self, ids: Sequence[int]) -> Iterator[Row]: ...


class _Group(NamedTuple):
    """What records must share to be ranked against each other."""

    lowering: int
    conditions: str


class Ranking:
    """The records of a workload on a target, or those of one `run`, group by group.

    Today's lowering comes first, and within a lowering the conditions nearest to `wanted`.
    """

    def __init__(
        self,
        store: Store,
        usable: RecordFilter,
        workload: Any,
        target: Any,
        run: str | None = None,
        wanted: str = "",
    ) -> None:
        self._store, self.usable, self._workload, self._run = store, usable, workload, run
        found = store._query(
            "SELECT DISTINCT task, lowering, conditions FROM baselines JOIN tasks ON task = id "
            "WHERE workload_key = ? AND target_key = ?",
            store._keys(workload, target),
        )
        self._task = found[0][0] if found else None
        self._groups = sorted(
            (_Group(lowering, str(own)) for _, lowering, own in found),
            key=lambda each: (preference(each.lowering), likeness(each.conditions, wanted)),
        )

    def top(self, count: int) -> list[Record]:
        """The best that build, of the first group that has any."""
        return next(filter(None, (self._top_of(each, count) for each in self._groups)), [])

    def _top_of(self, group: _Group, count: int) -> list[Record]:
        records = filter(self.usable.builds, self._best_first(group, count))
        return list(itertools.islice(records, count))

    def leaders(self, best: Record) -> list[Record]:
        """`best`, and those of its group that are among the fastest overall or at some size."""
        where, values = self._timed(_Group(best.lowering, best.conditions))
        among = f"id IN (SELECT id FROM records WHERE {where})"  # so the file is read in order
        statement = f"SELECT id, rank, size_ranks FROM records WHERE {among}"
        found = self._store._query(statement, values)
        width = len(self._workload.tuning_sizes)
        most = max(_LEADERS // width, _FEWEST_AT_A_SIZE)
        whole = [each for each in found if type(each[2]) is bytes and len(each[2]) == 4 * width]
        chosen = {each[0] for each in found}
        if len(whole) > most:
            ids = np.array([each[0] for each in whole])
            ranks = np.frombuffer(b"".join([each[2] for each in whole]), "<f4").reshape(-1, width)
            chosen.difference_update(ids.tolist())
            for column in (np.array([each[1] for each in whole]), *ranks.T):
                chosen.update(ids[np.argpartition(column, most)[:most]].tolist())
        return [*self._read(sorted(chosen)), best]

    def displaced(self, best: Record) -> Record | None:
        """Another lowering's best, if it looked faster than `best` and was not measured again."""
        alike = [each for each in self._groups if each.conditions == best.conditions]
        earlier = [each for each in alike if preference(each.lowering) > preference(best.lowering)]
        for group in earlier[:1]:
            for other in self._top_of(group, 1):
                statement = "SELECT 1 FROM records WHERE task = ? AND lowering = ? AND key = ?"
                values = self._task, best.lowering, other.candidate.key
                if other.cost < best.cost and not self._store._query(statement, values):
                    return other
        return None

    def _read(self, ids: Sequence[int]) -> Iterator[Record]:
        return self.usable.records(self._store._rows(ids), self._workload)

    def _best_first(self, group: _Group, page_size: int) -> Iterator[Record]:
        """Further pages are read only if records turn out unusable, and double in size."""
        where, values = self._timed(group)
        statement = f"SELECT id FROM records WHERE {where} ORDER BY rank, id LIMIT ? OFFSET ?"
        given = 0
        while page := self._store._query(statement, (*values, max(page_size, given), given)):
            yield from self._read([number for (number,) in page])
            given += len(page)

    def _timed(self, group: _Group) -> tuple[str, list[Any]]:
        where = "task = ? AND lowering = ? AND conditions = ? AND rank IS NOT NULL"
        values = [self._task, *group]
        if self._run is not None:
            where += " AND run = ?"
            values.append(plain_text(self._run))
        measured_today = any(each.lowering == version.LOWERING for each in self._groups)
        if group.lowering != version.LOWERING and measured_today:
            # A program that has failed under today's compiler is left out, however fast it was.
            where += (
                " AND key NOT IN (SELECT key FROM records WHERE task = ? AND lowering = ? "
                f"AND rank IS NULL AND status NOT IN {TIMED})"
            )
            values += [self._task, version.LOWERING]
        return where, values
