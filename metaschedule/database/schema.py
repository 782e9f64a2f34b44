"""The tables of a database, and those of earlier versions."""

from __future__ import annotations

import json
import sqlite3
import statistics
import struct
from collections.abc import Sequence
from pathlib import Path

from metaschedule.core.errors import DatabaseError
from metaschedule.core.record import conditions_of, handicap
from metaschedule.database.rows import MALFORMED

APPLICATION_ID = int.from_bytes(b"MSch")

# `texts` holds each JSON value that records share, once, under its hash. A task is a workload on a
# target. `rank` is NULL for a record without a time.
_VERSION_1 = f"""
CREATE TABLE texts (id INTEGER PRIMARY KEY, json TEXT NOT NULL);
CREATE TABLE tasks (
    id INTEGER PRIMARY KEY, workload_key TEXT NOT NULL, target_key TEXT NOT NULL,
    workload INTEGER NOT NULL REFERENCES texts, target INTEGER NOT NULL REFERENCES texts,
    family TEXT NOT NULL, is_foreign INTEGER NOT NULL, args_info TEXT NOT NULL,
    shape TEXT NOT NULL, baseline REAL,
    UNIQUE (workload_key, target_key)
);
CREATE TABLE records (
    id INTEGER PRIMARY KEY, task INTEGER NOT NULL REFERENCES tasks, identity INTEGER NOT NULL,
    rank REAL, run TEXT NOT NULL, "order" INTEGER NOT NULL, status TEXT NOT NULL, error TEXT,
    key TEXT NOT NULL, final INTEGER NOT NULL, reference REAL, drift REAL NOT NULL,
    elapsed REAL NOT NULL, timestamp REAL NOT NULL, timings TEXT NOT NULL, phases TEXT NOT NULL,
    decisions TEXT NOT NULL, samples TEXT NOT NULL,
    workload INTEGER NOT NULL REFERENCES texts, target INTEGER NOT NULL REFERENCES texts,
    environment INTEGER NOT NULL REFERENCES texts, sketch INTEGER NOT NULL REFERENCES texts,
    UNIQUE (task, timestamp, identity)
);
CREATE INDEX records_by_rank ON records (task, rank);
CREATE TABLE settings (key TEXT PRIMARY KEY, json TEXT NOT NULL);
PRAGMA application_id = {APPLICATION_ID}
"""
# `baselines` has a row for each lowering and reference kernel that a task's records name, with
# that kernel's first time. It takes the place of `tasks.baseline`.
_VERSION_2 = """
CREATE TABLE baselines (
    task INTEGER NOT NULL REFERENCES tasks, lowering INTEGER NOT NULL,
    reference_kernel TEXT NOT NULL, seconds REAL,
    PRIMARY KEY (task, lowering, reference_kernel)
) WITHOUT ROWID;
INSERT INTO baselines SELECT id, 1, '', baseline FROM tasks;
ALTER TABLE records ADD COLUMN lowering INTEGER NOT NULL DEFAULT 1;
ALTER TABLE records ADD COLUMN reference_kernel TEXT NOT NULL DEFAULT '';
ALTER TABLE records ADD COLUMN size_ranks BLOB;
UPDATE records SET size_ranks = ranks_of(timings, final, drift)
WHERE rank IS NOT NULL AND timings NOT LIKE '[[[],%';
DROP INDEX records_by_rank;
CREATE INDEX records_by_rank ON records (task, lowering, rank);
INSERT INTO settings VALUES ('identity', '"' || hex(randomblob(16)) || '"')
"""
# `claims` has the last holder of each run of a task: see `DatabaseFile.claimed`. Unlike
# conditions get baselines of their own. Each starts as the one they shared, so no cost changes.
_VERSION_3 = """
CREATE TABLE claims (claim INTEGER PRIMARY KEY, holder INTEGER NOT NULL);
ALTER TABLE records ADD COLUMN counted TEXT NOT NULL DEFAULT '[]';
ALTER TABLE records ADD COLUMN metrics TEXT NOT NULL DEFAULT '{}';
ALTER TABLE records ADD COLUMN conditions TEXT NOT NULL DEFAULT '';
UPDATE records SET conditions = (SELECT conditions_of(json) FROM texts WHERE id = environment)
WHERE environment IN (
    SELECT id FROM texts WHERE id IN (SELECT environment FROM records) AND conditions_of(json) != ''
);
DROP INDEX records_by_rank;
CREATE INDEX records_by_rank ON records (task, lowering, conditions, rank);
ALTER TABLE baselines RENAME TO shared_baselines;
CREATE TABLE baselines (
    task INTEGER NOT NULL REFERENCES tasks, lowering INTEGER NOT NULL, conditions TEXT NOT NULL,
    reference_kernel TEXT NOT NULL, seconds REAL,
    PRIMARY KEY (task, lowering, conditions, reference_kernel)
) WITHOUT ROWID;
INSERT INTO baselines
SELECT task, lowering, conditions, reference_kernel, CASE WHEN max(reference) THEN seconds END
FROM records JOIN shared_baselines USING (task, lowering, reference_kernel) GROUP BY 1, 2, 3, 4;
DROP TABLE shared_baselines
"""
_STEPS = (_VERSION_1, _VERSION_2, _VERSION_3)
SCHEMA_VERSION = len(_STEPS)


def version_of(connection: sqlite3.Connection, path: Path) -> int:
    """0 for an empty file. One that is not ours to touch is refused."""
    application, version, tables = connection.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) "
        "FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if not (application or version or tables):
        return 0
    if application != APPLICATION_ID or version < 1:
        raise DatabaseError(f"{str(path)!r} is another program's database. Name another file.")
    if version > SCHEMA_VERSION:
        raise DatabaseError(
            f"{str(path)!r} has schema version {version}, from a newer metaschedule; "
            f"this one reads up to version {SCHEMA_VERSION}. Upgrade metaschedule."
        )
    return int(version)


def upgrade(connection: sqlite3.Connection, version: int) -> None:
    """Bring the file to today's version, within the caller's transaction."""
    for reached, step in enumerate(_STEPS[version:], version + 1):
        for statement in [*step.split(";"), f"PRAGMA user_version = {reached}"]:
            connection.execute(statement)


def define_functions(connection: sqlite3.Connection) -> None:
    connection.create_function("ranks_of", 3, _ranks_of)
    connection.create_function("scaled_ranks", 2, _scaled_ranks)
    connection.create_function("conditions_of", 1, _conditions_of)


def pack_ranks(ranks: Sequence[float]) -> bytes:
    """The column `size_ranks`: a record's rank at each size, in order of size."""
    return struct.pack(f"<{len(ranks)}f", *ranks)


def _scaled_ranks(packed: bytes | None, factor: float) -> bytes | None:
    return packed and pack_ranks([rank * factor for (rank,) in struct.iter_unpack("<f", packed)])


def _conditions_of(environment: str) -> str:
    try:
        return conditions_of(json.loads(environment).get("runtime"))
    except MALFORMED:
        return ""


def _ranks_of(timings: str, final: int, drift: float) -> bytes | None:
    """`size_ranks` for a record of version 1."""
    try:
        medians = [statistics.median(times[-final:]) for _, times in sorted(json.loads(timings))]
        return pack_ranks([each * handicap(final) / drift for each in medians])
    except MALFORMED:
        return None
