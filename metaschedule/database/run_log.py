"""Where a trial becomes part of a run: numbered, corrected for drift, and stored."""

from __future__ import annotations

import time
from collections.abc import Sequence

from metaschedule.core.record import Record
from metaschedule.database.database import RUN_IDENTITY, Database


class RunLog:
    """`origin` is the `time.perf_counter()` at which the run's `elapsed` was zero."""

    def __init__(
        self, run: str, database: Database | None, origin: float, identity: str = ""
    ) -> None:
        self._run, self._database, self._origin = run, database, origin
        self._identity = identity
        self._baselines: dict[tuple[object, ...], float] = {}

    def add(self, record: Record, records: list[Record]) -> None:
        """Store a new trial, and append it to `records`, the trials that it is numbered among."""
        if self._identity:
            record.environment = {**record.environment, RUN_IDENTITY: self._identity}
        record.run, record.order = self._run, len(records)
        record.elapsed = time.perf_counter() - self._origin
        if self._database is None:
            self._set_drift(record)
        else:
            self._database.add([record])
        records.append(record)

    def update(self, records: Sequence[Record]) -> None:
        """Store what has changed in records that were measured again."""
        if self._database is None:
            for record in records:
                self._set_drift(record)
        else:
            self._database._update(records)

    def _set_drift(self, record: Record) -> None:
        """As a database does: against the first time of the same kernel and conditions."""
        if record.reference:
            task = record.candidate.workload.key, record.candidate.target.key
            kernel = *task, record.conditions, record.reference_kernel
            first = self._baselines.setdefault(kernel, record.reference)
            record.drift = record.reference / first
