"""Our own log: one record a line, each complete in itself, so that any subset of lines is a log."""

from __future__ import annotations

import functools
import json
from typing import Any

from metaschedule.core.errors import FormatError
from metaschedule.core.record import Record
from metaschedule.core.stored import to_text
from metaschedule.database import files, rows
from metaschedule.database.rows import FIRST_JSON, FIRST_SHARED, Row

FORMAT_VERSION = 3
VERSION_KEY = "record_version"

# The fields that each earlier version lacks.
_LACKED_BY_2: dict[str, Any] = {"counted": [], "metrics": {}}
_LACKED = {1: _LACKED_BY_2 | {"lowering": 1, "reference_kernel": ""}, 2: _LACKED_BY_2}
_OWN, _SHARED = Row._fields[:FIRST_SHARED], Row._fields[FIRST_SHARED:]
_TEMPLATE = "%s" + "".join(f',"{name}":%s' for name in Row._fields[FIRST_JSON:]) + "}\n"


class NewerFormat(FormatError):
    """The line is sound, but this version cannot read it."""


def to_line(row: Row, record: Record) -> str:
    """The line of a record, from the row that it was read from."""
    head = {
        VERSION_KEY: FORMAT_VERSION,
        "name": record.candidate.workload.name,
        "seconds": record.seconds,
        **({"slower_than": record.slower_than} if record.status == "slow" else {}),
        **dict(zip(Row._fields[:FIRST_JSON], row)),
    }
    return _TEMPLATE % (to_text(head)[:-1], *row[FIRST_JSON:])


def from_line(line: str) -> Record:
    """Most of a line repeats in other lines. That part comes last, and is parsed once."""
    head, _, tail = files.require_utf8(line).partition(',"workload":')
    try:
        data, shared = json.loads(head + "}"), _shared_of_tail(tail)
    except rows.MALFORMED:  # damaged, or written again by another program
        data, shared = files.parse(line), None
    match data:
        case {"record_version": 1 | 2 | 3 as version}:
            data = data | _LACKED.get(version, {})
            record = rows.restore(Row(*[data[name] for name in _OWN], *(shared or _shared(data))))
            # Refuse now what would fail when the trace is needed.
            record.candidate.workload._kind.read_trace(record.candidate._stored)
            return record
        case {"record_version": int(version)} if version > FORMAT_VERSION:
            raise NewerFormat(f"this record has format {version}. Upgrade metaschedule.")
    raise FormatError("not a record of metaschedule")


@functools.lru_cache(maxsize=256)
def _shared_of_tail(tail: str) -> tuple[str, ...]:
    data = json.loads('{"workload":' + tail)
    if len(data) != len(_SHARED):
        raise ValueError("the fields were reordered")
    return _shared(data)


def _shared(data: Any) -> tuple[str, ...]:
    return tuple(to_text(data[name]) for name in _SHARED)
