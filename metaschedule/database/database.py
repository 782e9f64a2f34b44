"""The store of records: one SQLite file that stands alone, and that several processes may share."""

from __future__ import annotations

import contextlib
import json
import os
import sqlite3
import time
import warnings
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Self, TypeAlias, overload

from metaschedule.core.errors import ArgumentError, FormatError
from metaschedule.core.record import Record, is_conditions
from metaschedule.core.stored import plain_text
from metaschedule.core.tunable import KINDS, PROGRAMS, Tunable
from metaschedule.database import rows, writing
from metaschedule.database.connection import DatabaseFile
from metaschedule.database.ranking import Ranking
from metaschedule.database.record_filter import RecordFilter
from metaschedule.database.rows import FIRST_SHARED, Row

RUN_IDENTITY = "run_identity"  # in a record's environment, so that it survives a dump and a merge
_BATCH = 2000
_NEAREST_WORKLOADS = 4
_NEAREST_RECORDS = 4
_AMONG = "IN (SELECT value FROM json_each(?))"


class Database:
    """The records in the file at `path`, which is made if it is missing unless `create` is false.

    Workloads are matched by what they compute, whatever they and their tensors are called.
    A record that cannot be used is left out, with a warning.
    """

    def __init__(self, path: str | os.PathLike[str], *, create: bool = True) -> None:
        if not isinstance(path, str | os.PathLike):
            raise ArgumentError(f"a database is a path or an ms.Database, not {path!r:.60}")
        self.path = Path(path)
        self._file = DatabaseFile(self.path, create)

    def close(self) -> None:
        """Let go of the file. A `with` block does so at its end."""
        self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Database({str(self.path)!r})"

    def records(
        self, workload: Any = None, target: Any = None, run: str | None = None
    ) -> list[Record]:
        """The records in the order they were stored. An argument that is None matches all."""
        workload = None if workload is None else _checked(workload)
        with self._record_filter() as usable:
            found = list(usable.records(self._matching(workload, target, run), workload))
            if usable.damage and not found:
                raise usable.damage
        return found

    def best(self, workload: Any, target: Any = None, *, conditions: str = "") -> Record | None:
        """The best record on `target`, by default this machine. None if none succeeded."""
        return next(iter(self.top(workload, target, 1, conditions=conditions)), None)

    def top(
        self, workload: Any, target: Any = None, k: int = 1, *, conditions: str = ""
    ) -> list[Record]:
        """The `k` best records on `target`, by default this machine, best first.

        They are all of one lowering: today's if it has a successful record, or else the newest.
        And they were timed alike: under `conditions`, such as "cold", or else the nearest to those.
        """
        if not is_conditions(conditions):
            raise ArgumentError(
                f"conditions are words like cold, pin and spin_us=0, not {conditions!r:.60}"
            )
        with self._record_filter() as usable:
            ranking = Ranking(self, usable, _checked(workload), target, wanted=conditions)
            return ranking.top(max(int(k), 0))

    def _recent(self, target: Any, limit: int, without: Iterable[Any] = ()) -> list[Record]:
        """The last `limit` tensor programs' records on `target`, oldest first."""
        excluded = json.dumps([each.key for each in without])
        found = self._query(
            "SELECT id FROM records WHERE task IN (SELECT id FROM tasks WHERE target_key = ? "
            f"AND NOT is_foreign AND workload_key NOT {_AMONG}) ORDER BY id DESC LIMIT ?",
            (_target_key(target), excluded, limit),
        )
        with self._record_filter() as usable:
            return list(usable.records(self._rows([number for (number,) in reversed(found)])))

    def nearest(self, workload: Any, target: Any = None, *, conditions: str = "") -> list[Record]:
        """The best few records of the same computation at its nearest shapes, nearest first."""
        relatives = self._query(
            "SELECT shape, json FROM tasks JOIN texts ON workload = texts.id WHERE family = ? "
            "AND target_key = ? AND workload_key != ? AND NOT is_foreign "
            "AND EXISTS (SELECT 1 FROM records WHERE task = tasks.id AND rank IS NOT NULL)",
            (workload.family, _target_key(target, workload), workload.key),
        )
        own, distances = workload._extents(), {}
        for shape, text in relatives:
            with self._skipping_task():
                distances[text] = sum(abs(a - b) for a, b in zip(own, json.loads(shape)))
        found: list[list[Record]] = []
        for text in sorted(distances, key=distances.__getitem__):
            other = None
            with self._skipping_task():
                other = rows.parse_workload(text)
            if other and (best := self.top(other, target, _NEAREST_RECORDS, conditions=conditions)):
                found.append(best)
            if len(found) == _NEAREST_WORKLOADS:
                break
        return [record for best in found for record in best]

    def tasks(self) -> list[tuple[Any, Any]]:
        """Each pair of a workload and a target that has records, in the order they first came."""
        return self._tasks()

    def _relatives(self, workload: Any, target: Any) -> list[tuple[Any, Any]]:
        """The other tasks of its family. For a tensor program, only its own on other targets."""
        where = "family = ?3 AND (workload_key, target_key) != (?1, ?2)"
        where += " AND workload_key = ?1" * workload._kind.has_compiler
        return self._tasks(where, (*self._keys(workload, target), workload.family))

    def _tasks(self, where: str = "1", values: Sequence[Any] = ()) -> list[tuple[Any, Any]]:
        texts = (f"(SELECT json FROM texts WHERE id = {each})" for each in ("workload", "target"))
        statement = f"SELECT {', '.join(texts)} FROM tasks WHERE {where} ORDER BY id"
        pairs = []
        for workload, target in self._query(statement, values):
            with self._skipping_task():
                pairs.append((rows.parse_workload(workload), rows.parse_target(target)))
        return pairs

    def runs(self) -> list[str]:
        """The names of the runs, in the order they began."""
        found = self._query("SELECT run FROM records GROUP BY 1 ORDER BY min(id)")
        return [run for (run,) in found]

    def _run_identities(self, workload: Any, target: Any) -> list[tuple[str, str | None]]:
        """Each run of a task, with each identity that its records have."""
        return self._query(
            f"SELECT DISTINCT run, CASE WHEN json_valid(json) THEN json_extract(json, "
            f"'$.{RUN_IDENTITY}') END FROM (SELECT DISTINCT run, environment FROM records "
            "WHERE task = (SELECT id FROM tasks WHERE workload_key = ? AND target_key = ?)) "
            "LEFT JOIN texts ON id = environment",
            self._keys(workload, target),
        )

    def add(self, records: Iterable[Record]) -> int:
        """Store and commit records, and count those that were new.

        Each record's `drift` is set from its reference time, and a missing `timestamp` to now.
        """
        return self._store(records, force=False)

    def _update(self, records: Iterable[Record]) -> None:
        """Store the new status and timings of records that were measured again."""
        self._store(records, force=True)

    def merge(self, other: Database | str | os.PathLike[str]) -> int:
        """Add the records and settings of another database, and count the records that were new."""
        with opened(other, create=False) as source:
            with source._record_filter() as usable:
                added = self.add(record for _, record in usable.read(source._matching()))
            settings = source._query("SELECT key, json FROM settings")
        with self._transaction() as connection:
            connection.executemany("INSERT OR IGNORE INTO settings VALUES (?, ?)", settings)
        return added

    def _setting(self, key: str) -> Any:
        """What `_set_setting` stored under `key`, or None."""
        found = self._query("SELECT json FROM settings WHERE key = ?", (key,))
        try:
            return json.loads(found[0][0]) if found else None
        except rows.MALFORMED as error:
            raise FormatError(f"cannot read a setting of {str(self.path)!r}: {error}") from None

    def _set_setting(self, key: str, value: Any) -> None:
        """Keep a small choice, as JSON, beside the records that it follows from."""
        with self._transaction() as connection:
            connection.execute("REPLACE INTO settings VALUES (?, ?)", (key, json.dumps(value)))

    def _claimed(
        self, run: str, workloads: Iterable[Any], target: Any, key: str = ""
    ) -> AbstractContextManager[None]:
        """Lock `run` on these tasks. Two processes that extend it would repeat trials."""
        claims = {
            writing.hash_of(json.dumps([key or str(run), *self._keys(each, target)])): (
                f"run {run!r} of {each.name} is already under way in {str(self.path)!r}. "
                "Wait for it, or give this one another seed or run name."
            )
            for each in workloads
        }
        return self._file.claimed(claims)

    def _outcomes(self, workload: Any, target: Any, run: str | None) -> Counter[tuple[Any, ...]]:
        """How many records have each run, status and error, in the order that those first came."""
        found = self._query(
            "SELECT run, status, error, count(*) FROM records "
            "WHERE id IN (SELECT id FROM records WHERE task = "  # so the file is read in order
            "(SELECT id FROM tasks WHERE workload_key = ?1 AND target_key = ?2)) "
            "AND (?3 IS NULL OR run = ?3) GROUP BY 1, 2, 3 ORDER BY min(id)",
            (*self._keys(workload, target), run and plain_text(run)),
        )
        return Counter({tuple(each[:3]): each[3] for each in found})

    def _last_id(self) -> int:
        """Nothing is ever deleted, so this is also the number of records."""
        return int(self._query(writing.LAST_ID)[0][0])

    def _keys(self, workload: Any, target: Any) -> tuple[str, str]:
        return workload.key, _target_key(target, workload)

    def _record_filter(self) -> RecordFilter:
        return RecordFilter(repr(str(self.path)))

    @contextlib.contextmanager
    def _skipping_task(self) -> Iterator[None]:
        try:
            yield
        except rows.MALFORMED as error:
            where = repr(str(self.path))
            warnings.warn(f"skipped an unreadable workload of {where}: {error}", stacklevel=4)

    def _transaction(self) -> AbstractContextManager[sqlite3.Connection]:
        return self._file.transaction()

    def _query(self, statement: str, values: Sequence[Any] = ()) -> list[Any]:
        return self._file.query(statement, values)

    def _matching(
        self,
        workload: Any = None,
        target: Any = None,
        run: str | None = None,
        tasks: Iterable[tuple[Any, Any]] | None = None,
    ) -> Iterator[Row]:
        tests: dict[str, str] = {}
        if tasks is not None:
            keys = json.dumps([f"{each.key} {goal.key}" for each, goal in tasks])
            tests[f"workload_key || ' ' || target_key {_AMONG}"] = keys
        if workload is not None:
            tests["workload_key = ?"] = workload.key
        if target is not None:
            tests["target_key = ?"] = _target_key(target, workload)
        where = f"task IN (SELECT id FROM tasks WHERE {' AND '.join(tests)})" if tests else "1"
        values = list(tests.values())
        if run is not None:
            where, values = f"{where} AND run = ?", [*values, plain_text(str(run))]
        ((ids,),) = self._query(f"SELECT json_group_array(id) FROM records WHERE {where}", values)
        return self._rows(array("q", sorted(json.loads(ids))))

    def _rows(self, ids: Sequence[int]) -> Iterator[Row]:
        """Streams: only a batch is in memory at a time, and writers get their turns between."""
        for first in range(0, len(ids), _BATCH):
            wanted = list(ids[first : first + _BATCH])
            statement = f"SELECT id, {writing.COLUMNS} FROM records WHERE id {_AMONG}"
            batch = {each[0]: each[1:] for each in self._query(statement, (json.dumps(wanted),))}
            needed = {n for each in batch.values() for n in each[FIRST_SHARED:] if type(n) is int}
            statement = f"SELECT id, json FROM texts WHERE id {_AMONG}"
            texts = dict(self._query(statement, (json.dumps(list(needed)),)))
            for found in filter(None, map(batch.get, wanted)):
                yield Row(*found[:FIRST_SHARED], *map(texts.get, found[FIRST_SHARED:]))

    def _store(self, records: Iterable[Record], force: bool) -> int:
        """Rows are made outside the transactions, so that other writers get their turns."""
        added, size = 0, 0
        batch: list[tuple[Record, Row]] = []
        try:
            for record in records:
                row = rows.to_row(record)
                if not row.timestamp and not record.candidate.workload._imported:
                    record.timestamp = time.time()
                    row = row._replace(timestamp=record.timestamp)
                batch.append((record, row))
                size += 1 + (len(row.sketch) + len(row.timings)) // 8192
                if size >= _BATCH:
                    full, batch, size = batch, [], 0
                    added += self._write(full, force)
        finally:  # what came before a bad record or a Ctrl-C is kept
            if batch:
                added += self._write(batch, force)
        return added

    def _write(self, batch: list[tuple[Record, Row]], force: bool) -> int:
        with self._transaction() as connection:
            return writing.write(connection, batch, force)


DatabaseLike: TypeAlias = Database | str | os.PathLike[str] | None


@overload
def opened(
    database: Database | str | os.PathLike[str], create: bool = True
) -> AbstractContextManager[Database]: ...
@overload
def opened(
    database: DatabaseLike, create: bool = True
) -> AbstractContextManager[Database | None]: ...
@contextlib.contextmanager
def opened(database: DatabaseLike, create: bool = True) -> Iterator[Any]:
    """The database for an argument. It is closed afterwards only if it was opened here."""
    if database is None:
        yield None
        return
    with contextlib.ExitStack() as stack:
        if not isinstance(database, Database):
            database = stack.enter_context(Database(database, create=create))
        yield database
        if database._file.written:  # a run must not report success if its file is gone
            database._query("SELECT 1")


def _checked(workload: Any) -> Tunable:
    if not isinstance(workload, Tunable):
        raise ArgumentError(f"records are looked up by a workload, not by {workload!r:.60}")
    return workload._current()


def _target_key(target: Any, workload: Any = None) -> str:
    if workload is None and hasattr(target, "key"):
        return str(target.key)
    return str((KINDS[PROGRAMS] if workload is None else workload._kind).target(target).key)
