"""From records to the rows of the tables, within a transaction."""

from __future__ import annotations

import hashlib
import json
import math
import sqlite3
import statistics
from collections.abc import Sequence
from typing import Any, TypeAlias

from metaschedule.core.record import UNCONFIRMED_HANDICAP, Record, handicap
from metaschedule.database import schema
from metaschedule.database.rows import FIRST_SHARED, Row

COLUMNS = ", ".join(f'"{name}"' for name in Row._fields)
_MEASURED = (
    "rank, size_ranks, status, error, final, reference, reference_kernel, drift, timings, counted, "
    "metrics"
)
_UPSERT = f"""
INSERT INTO records (task, identity, conditions, rank, size_ranks, {COLUMNS})
VALUES (?, ?, ?, ?, ?{", ?" * len(Row._fields)})
ON CONFLICT (task, timestamp, identity) DO UPDATE
SET ({_MEASURED}) = ({", ".join(f"excluded.{name}" for name in _MEASURED.split(", "))})
"""
# Two copies of a record differ if one was measured again. That one has more times, or has failed.
_IF_LATER = """
WHERE status = 'ok' AND (excluded.status != 'ok' OR length(excluded.timings) > length(timings))
"""
LAST_ID = "SELECT coalesce(max(id), 0) FROM records"  # nothing is ever deleted
_BASELINE = "(task, lowering, conditions, reference_kernel)"
_Baseline: TypeAlias = tuple[int, int, str, str]  # the values of those columns


def write(connection: sqlite3.Connection, batch: Sequence[tuple[Record, Row]], force: bool) -> int:
    """Count the new records. A stored copy gives way to a later one, and with `force` to any."""
    texts = {text: hash_of(text) for text in {t for _, row in batch for t in row.shared}}
    connection.executemany("INSERT OR IGNORE INTO texts (json, id) VALUES (?, ?)", texts.items())
    tasks: dict[tuple[str, str], int] = {}
    baselines: dict[_Baseline, float | None] = {}
    values = []
    links: dict[_Baseline, list[float]] = {}
    for record, row in batch:
        pair = record.candidate.workload.key, record.candidate.target.key
        if pair not in tasks:
            tasks[pair] = _task(connection, record, texts[row.workload], texts[row.target])
        kernel = tasks[pair], row.lowering, record.conditions, row.reference_kernel
        if kernel not in baselines or (row.reference and not baselines[kernel]):
            baselines[kernel] = _baseline(connection, kernel, row)
        if row.reference and (baseline := baselines[kernel]):
            drift = min(max(row.reference / baseline, 1e-9), 1e9)
            if not math.isclose(drift, row.drift):
                record.drift, row = drift, row._replace(drift=drift)
        head = tasks[pair], _identity(record, row), record.conditions, *_ranks(record)
        if force and (ratio := _link(connection, head, record)):
            links.setdefault(kernel, []).append(ratio)
        values.append((*head, *row[:FIRST_SHARED], *(texts[text] for text in row.shared)))
    (before,) = connection.execute(LAST_ID).fetchone()
    connection.executemany(_UPSERT if force else _UPSERT + _IF_LATER, values)
    for kernel, ratios in links.items():
        _rescale(connection, kernel, statistics.median(ratios))
    return int(connection.execute(LAST_ID).fetchone()[0] - before)


def hash_of(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), signed=True)


def _task(connection: sqlite3.Connection, record: Record, *texts: int) -> int:
    """The number of a record's task, which is stored if it is new."""
    workload: Any = record.candidate.workload
    keys = workload.key, record.candidate.target.key
    found = connection.execute(
        "SELECT id FROM tasks WHERE workload_key = ? AND target_key = ?", keys
    ).fetchone()
    if found:
        return int(found[0])
    arguments = json.dumps([info.as_json() for info in workload.args_info])
    foreign = not workload._kind.has_compiler
    details = workload.family, foreign, arguments, json.dumps(workload._extents())
    added = connection.execute(
        "INSERT INTO tasks VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, NULL)", (*keys, *texts, *details)
    )
    return added.lastrowid or 0


def _baseline(connection: sqlite3.Connection, kernel: _Baseline, row: Row) -> float | None:
    """The first time of a reference kernel, which `row` gives if none is known."""
    connection.execute(
        f"INSERT INTO baselines VALUES (?, ?, ?, ?, ?) ON CONFLICT {_BASELINE} "
        "DO UPDATE SET seconds = excluded.seconds WHERE seconds IS NULL",
        (*kernel, row.reference / row.drift if row.reference else None),
    )
    return connection.execute(  # type: ignore[no-any-return]
        f"SELECT seconds FROM baselines WHERE {_BASELINE} = (?, ?, ?, ?)", kernel
    ).fetchone()[0]


def _link(connection: sqlite3.Connection, head: tuple[Any, ...], record: Record) -> float | None:
    """A record's stored cost over its new one, if it was measured again beside another kernel."""
    found = connection.execute(
        "SELECT rank / (CASE WHEN final THEN 1 ELSE ? END) FROM records "
        "WHERE task = ? AND identity = ? AND timestamp = ? "
        "AND rank > 0 AND reference > 0 AND reference_kernel != ?",
        (UNCONFIRMED_HANDICAP, *head[:2], record.timestamp, record.reference_kernel),
    ).fetchone()
    timed = record.reference and 0 < record.cost < math.inf
    return found[0] / record.cost if found and timed else None


def _rescale(connection: sqlite3.Connection, kernel: _Baseline, ratio: float) -> None:
    """Two baselines were timed at two speeds of the machine. Scale this one to the other's."""
    own = f"{_BASELINE} = (?2, ?3, ?4, ?5)"
    connection.execute(f"UPDATE baselines SET seconds = seconds * ?1 WHERE {own}", (ratio, *kernel))
    connection.execute(
        "UPDATE records SET drift = drift / ?1, rank = rank * ?1, "
        "size_ranks = scaled_ranks(size_ranks, ?1) "
        f"WHERE {own} AND reference > 0",
        (ratio, *kernel),
    )


def _ranks(record: Record) -> tuple[float | None, bytes | None]:
    """By time, whatever the objective of its run."""
    if record.seconds is None:
        return None, None
    workload, factor = record.candidate.workload, handicap(record.final) / record.drift
    overall = record.seconds * factor
    if not workload.size_names:
        return overall, None
    points = sorted(workload.tuning_sizes)
    return overall, schema.pack_ranks([record.seconds_at(sizes) * factor for sizes in points])


def _identity(record: Record, row: Row) -> int:
    """With its task and timestamp, what tells a trial from every other, in any database.

    An imported record's run and order are only the name and line of the file that it came in.
    """
    if record.candidate.workload._imported:
        return hash_of(f"{row.key} {record.run_secs[:1]}")
    return hash_of(f"{row.key} {row.order} {row.run}")
