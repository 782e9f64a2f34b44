"""The untuned kernels that are known to be wrong, so that none of them is handed out."""

from __future__ import annotations

import re
from collections.abc import Iterable

from metaschedule.core.candidate import Candidate
from metaschedule.core.record import Record, is_current

FIELD = "untuned_failure"  # of a record's environment: why the untuned kernel failed its check
# Running out of time or memory, or being killed, says nothing about a kernel's results.
_BLAMELESS = re.compile(r"no result within|MemoryError|ended with signal (9|15) ")
_causes: dict[tuple[str, str], str] = {}  # found by this process, by workload and program


def note(untuned: Candidate, cause: str) -> None:
    if not _BLAMELESS.search(cause):
        _causes[untuned.workload.key, untuned.key] = cause


def cause_of(untuned: Candidate, records: Iterable[Record] = ()) -> str | None:
    """Why the kernel is wrong, as this process or the workload's stored `records` have found."""
    stored = None
    for record in filter(is_current, records):  # the latest verdict counts
        if record.status == "wrong_result" and record.candidate.key == untuned.key:
            stored = record.error
        elif record.reference_kernel == untuned.key and not record.failed:
            stored = None
        elif not _BLAMELESS.search(cause := record.environment.get(FIELD, "")):
            stored = cause or stored
    return _causes.get((untuned.workload.key, untuned.key), stored)
