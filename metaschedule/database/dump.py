"""Records for other programs. Each writer streams, and gives the number of records written."""

from __future__ import annotations

import csv
import io
import itertools
import math
import shutil
import tempfile
import zipfile
from array import array
from collections.abc import Iterable, Iterator
from typing import IO, Any

import numpy as np

from metaschedule.core.errors import ArgumentError, PluginError
from metaschedule.core.record import Record
from metaschedule.database import json_lines
from metaschedule.database.record_filter import RecordFilter
from metaschedule.database.rows import Row

CSV_COLUMNS = (
    "workload", "workload_key", "target", "run", "order", "status", "seconds", "drift", "spread",
    "elapsed", "timestamp", "error", "key", "decisions", "timings", "slower_than", "lowering",
    "conditions", "metrics",
)  # fmt: skip
_CHUNK = 256


def write_json_lines(rows: Iterable[Row], file: IO[bytes]) -> int:
    count = 0
    for chunk in _chunks(rows):
        file.write("".join(json_lines.to_line(*each) for each in chunk).encode())
        count += len(chunk)
    return count


def write_csv(rows: Iterable[Row], file: IO[bytes]) -> int:
    file.write(_csv([CSV_COLUMNS]))
    count = 0
    for chunk in _chunks(rows):
        file.write(_csv(itertools.starmap(_cells, chunk)))
        count += len(chunk)
    return count


def _csv(table: Iterable[Iterable[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(table)
    return text.getvalue().encode(errors="replace")


def _cells(row: Row, record: Record) -> list[Any]:
    workload, target = record.candidate.workload, record.candidate.target
    cells = (
        workload.name, workload.key, target.key, row.run, row.order, row.status, record.seconds,
        row.drift, record.spread, row.elapsed, row.timestamp, row.error, row.key, row.decisions,
        row.timings, record.slower_than, row.lowering, record.conditions, row.metrics,
    )  # fmt: skip
    return [as_text(each) if isinstance(each, str) else each for each in cells]


def as_text(cell: str) -> str:
    """A spreadsheet would run a cell that begins like a formula, unless an apostrophe leads it."""
    risky = cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r"))
    return f"'{cell}" if risky else cell


def write_arrays(rows: Iterable[Row], file: IO[bytes], extractor: Any) -> int:
    """An `.npz` file with a row for each record and size. Its features never are all in memory."""
    tasks: dict[tuple[str, str, str, int, str], int] = {}
    names: dict[str, str] = {}
    seconds, bounds, task, number = array("d"), array("d"), array("q"), array("q")
    count, width = 0, None
    with tempfile.TemporaryFile() as spool:
        for chunk in _chunks(rows, plans=True):
            candidates = []
            for _, record in chunk:
                workload, target = record.candidate.workload, record.candidate.target
                names.setdefault(workload.key, workload.name)
                for sizes in workload.tuning_sizes:
                    bound = dict(zip(workload.size_names, sizes))
                    candidates.append(record.candidate.at(**bound) if bound else record.candidate)
                    where = " ".join(f"{name}={size}" for name, size in bound.items())
                    about = workload.key, target.key, where, record.lowering, record.conditions
                    task.append(tasks.setdefault(about, len(tasks)))
                    seconds.append(_corrected(record, sizes, "ok"))
                    bounds.append(_corrected(record, sizes, "slow"))
                    number.append(count)
                count += 1
            matrix = np.asarray(extractor.extract(candidates), "<f4")
            width = matrix.shape[-1] if width is None and matrix.ndim else width
            if matrix.shape != (len(candidates), width):
                raise PluginError(
                    f"{type(extractor).__name__}.extract must give a row of one length for each of "
                    f"{len(candidates)} candidates, not an array of shape {matrix.shape}"
                )
            spool.write(matrix.tobytes())
        if width is None:
            raise ArgumentError("there are no records to take features from")
        keys, targets, sizes_of, lowerings, timed_under = zip(*tasks)
        arrays = {
            "labels": _labels(np.array(seconds), np.array(task)),
            "seconds": np.array(seconds),
            "slower_than": np.array(bounds),
            "task": np.array(task),
            "record": np.array(number),
            "feature_names": np.array(list(getattr(extractor, "names", ())), str),
            "task_workload": np.array([names[key] for key in keys]),
            "task_key": np.array(keys),
            "task_target": np.array(targets),
            "task_sizes": np.array(sizes_of),
            "task_lowering": np.array(lowerings),
            "task_conditions": np.array(timed_under),
        }
        spool.seek(0)
        _write_archive(file, spool, (len(task), width), arrays)
    return count


def _corrected(record: Record, sizes: tuple[int, ...], status: str) -> float:
    return record.seconds_at(sizes) / record.drift if record.status == status else math.nan


def _labels(seconds: np.ndarray, task: np.ndarray) -> np.ndarray:
    """The task's best time over the row's: 1 for the best, and 0 for a row without a time."""
    best = np.full(task.max() + 1, np.inf)
    np.fmin.at(best, task, seconds)
    labels: np.ndarray = (seconds == 0).astype(float)
    np.divide(best[task], seconds, out=labels, where=seconds > 0)
    return labels


def _write_archive(
    file: IO[bytes], features: IO[bytes], shape: tuple[int, int], arrays: dict[str, Any]
) -> None:
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        with archive.open("features.npy", "w", force_zip64=True) as member:
            header = {"descr": "<f4", "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(member, header)
            shutil.copyfileobj(features, member)
        for name, values in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, values, allow_pickle=False)


def _chunks(rows: Iterable[Row], plans: bool = False) -> Iterator[list[tuple[Row, Record]]]:
    """The rows that can be read, with their records; with `plans`, only those that have one."""
    with RecordFilter("the database") as usable:
        remaining = (each for each in usable.read(rows) if not plans or usable.builds(each[1]))
        while chunk := list(itertools.islice(remaining, _CHUNK)):
            yield chunk
