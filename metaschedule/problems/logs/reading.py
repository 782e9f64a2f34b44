"""Records from a file of any format that we read. The format is told by the content."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

from metaschedule.core.errors import ArgumentError, FormatError
from metaschedule.core.record import Record
from metaschedule.core.stored import plain_text
from metaschedule.database import files, json_lines, rows
from metaschedule.database.database import Database
from metaschedule.problems.logs import kernel_tuner, tvm

OnDamage: TypeAlias = Callable[[int, str], object]

_FORMATS = (
    "metaschedule's JSON Lines and databases, TVM MetaSchedule databases, Ansor and TenSet logs, "
    "and Kernel Tuner caches and T4 files, as JSON in UTF-8, gzipped or not"
)


def read_records(path: files.PathLike, damaged: OnDamage | None = None) -> Iterator[Record]:
    """The records of a log, a database or a TVM MetaSchedule folder, one at a time.

    A damaged line raises `FormatError`, unless `damaged` is given. That is called with the line's
    number and a message, and the reading goes on.
    """
    file = Path(path)
    if file.is_dir():
        file = _in_folder(file)
    if files.is_database(file):
        return _from_database(file, damaged)
    for data in files.sample(file):
        match data:
            case {json_lines.VERSION_KEY: _}:
                return _each(file, "line", files.lines(file), json_lines.from_line, damaged)
            case {"i": _, "r": _}:
                found = _each(file, "line", files.lines(file), tvm.ansor_record, damaged)
                return _as_run(found, file.name)
            case [int(), [list(), *_]]:
                return _from_tvm(file, damaged)
            case _ if tvm.is_workload(data):
                records = tvm.companion(file, tvm.WORKLOADS, tvm.RECORDS)
                return _from_tvm(records, damaged)
    start = files.start(file)
    if not start.strip():
        raise FormatError(f"{file} is empty")
    if not kernel_tuner.SIGNATURE.search(start):
        raise FormatError(f"{file} does not begin with a tuning record. We read {_FORMATS}.")
    return _as_run(_each(file, *kernel_tuner.open_document(file), damaged), file.name)


def _in_folder(folder: Path) -> Path:
    found = sorted(folder.glob(f"*{tvm.RECORDS}*"))
    if len({each.name.removesuffix(".gz") for each in found}) != 1:
        raise ArgumentError(
            f"{folder} is a folder, but not that of one TVM MetaSchedule database. Name its files."
        )
    return found[0]


def _from_database(path: Path, damaged: OnDamage | None) -> Iterator[Record]:
    with Database(path, create=False) as database:
        yield from _each(path, "record", enumerate(database._matching(), 1), rows.from_row, damaged)


def _from_tvm(path: Path, damaged: OnDamage | None) -> Iterator[Record]:
    found = _each(path, "line", files.lines(path), tvm.MetaScheduleReader(path), damaged)
    return _as_run(found, path.absolute().parent.name)


def _each(
    path: Path,
    unit: str,
    items: Iterable[tuple[int, Any]],
    read: Callable[[Any], Record],
    damaged: OnDamage | None,
) -> Iterator[Record]:
    for number, item in items:
        try:
            record = read(item)
        except rows.MALFORMED as error:
            why = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
            message = f"{unit} {number}: {why:.300}"
            if damaged is None or isinstance(error, json_lines.NewerFormat):
                raise FormatError(f"{path}, {message}") from None
            damaged(number, message)
        else:
            yield record


def _as_run(records: Iterable[Record], name: str) -> Iterator[Record]:
    """Other tuners have no runs. Their file is one, which takes the time that its trials did."""
    counts: dict[Any, int] = {}
    name, elapsed = plain_text(name), 0.0
    for record in records:
        task = record.candidate.workload.key, record.candidate.target.key
        counts[task] = counts.get(task, 0) + 1
        elapsed = min(elapsed + sum(record.phases.values()), rows.LARGEST / 2)
        record.run, record.order, record.elapsed = name, counts[task] - 1, elapsed
        yield record
