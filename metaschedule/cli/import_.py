"""`metaschedule import`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from metaschedule.cli import options, output
from metaschedule.core.errors import ArgumentError, FormatError
from metaschedule.core.record import Record
from metaschedule.database.database import Database
from metaschedule.problems.logs.reading import read_records

_LISTED = 1000  # damaged lines of one file; more are only counted


def command(
    logs: Annotated[
        list[Path],
        typer.Argument(metavar="LOG...", help="Log files, or folders of TVM MetaSchedule."),
    ],
    db: options.DbOption = options.DEFAULT_DB,
    as_json: options.JsonOption = False,
) -> None:
    """Add the records of logs to a database. Importing a log again adds nothing.

    It reads the JSON Lines of `dump`, TVM MetaSchedule databases, Ansor and TenSet logs, and
    Kernel Tuner caches and T4 files, gzipped or not.
    """
    reports = []
    for log in logs:
        report = {"file": str(log), "read": 0, "added": 0, "failed": 0, "workloads": 0}
        reports.append(report := report | {"damaged": 0, "damage": [], "error": None})
        try:
            _import(log, db, report)
        except (ArgumentError, FormatError) as error:
            report["error"] = str(error)
        if not as_json:
            _print(report)
    if as_json:
        output.print_json({"database": str(db), "files": reports})
    if errors := [str(each["error"]) for each in reports if each["error"]]:
        raise FormatError(output.printable("\nerror: ".join(errors)))


def _import(log: Path, db: Path, report: dict[str, Any]) -> None:
    def damaged(number: int, message: str) -> None:
        report["damaged"] += 1
        if len(report["damage"]) < _LISTED:
            report["damage"].append({"number": number, "message": message})

    def counted() -> Iterator[Record]:
        workloads = set()
        for record in read_records(log, damaged):
            workloads.add(record.candidate.workload.key)
            report["read"] += 1
            report["failed"] += record.failed
            report["workloads"] = len(workloads)
            yield record

    records = counted()
    first = next(records, None)  # a file that we cannot read leaves no empty database behind
    if first is None:
        causes = "".join(f"; {each['message']}" for each in report["damage"][:1])
        raise FormatError(f"{log} holds no record that can be read{causes}")
    with Database(db) as database:
        before = database._last_id()
        try:
            report["added"] = database.add(itertools.chain([first], records))
        except FormatError:
            report["added"] = database._last_id() - before
            raise


def _print(report: dict[str, Any]) -> None:
    lines = [f"{report['file']}, {each['message']}" for each in report["damage"]]
    if report["read"]:
        lines.append(
            "{file}: read {read} records ({failed} failed trials) of {workloads} workloads; "
            "added {added}".format(**report)
            + (f"; skipped {report['damaged']} damaged" if report["damaged"] else "")
        )
    for line in lines:
        print(output.printable(line))
