"""The measurements that ship with the package: data sets, and spaces to replay."""

from __future__ import annotations

from pathlib import Path

from metaschedule.core.errors import ArgumentError, suggest
from metaschedule.core.record import Record
from metaschedule.database import parts, rows

DATA = Path(__file__).parent / "data"  # written by experiments/dataset.py
SUFFIX = ".json.xz"
TRAIN = "train"


def replay_spaces() -> list[str]:
    """The names of the fully measured spaces that `ReplaySpace` and `--replay` take."""
    return sorted(each.name.removesuffix(SUFFIX) for each in DATA.glob(f"*{SUFFIX}"))


def replay_records(name: str) -> list[Record]:
    if (own := name.strip().lower()) not in (known := replay_spaces()):
        raise ArgumentError(f"{name!r:.60} is no file, and no space. {suggest(own, known)}")
    batches = parts.read(DATA / f"{own}{SUFFIX}")
    return [rows.from_row(row) for batch in batches for row in batch.rows()]


def space_of(record: Record) -> str:
    return record.run.partition("/")[0]
