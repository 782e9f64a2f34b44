"""One bad record must not spoil the rest: it is left out, with a warning."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

from metaschedule.core.candidate import Candidate
from metaschedule.core.errors import FormatError
from metaschedule.core.record import Record
from metaschedule.database import rows
from metaschedule.database.rows import Row

_NAMED_CAUSES = 3


class RecordFilter:
    """Tells `note` once, when its `with` ends, what it has left out of `source`."""

    def __init__(self, source: object, note: Callable[[str], object] | None = None) -> None:
        self._source, self._note = str(source), note
        self._refused: dict[tuple[Any, ...], str] = {}
        self.damage: FormatError | None = None  # of the first row that could not be read at all

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if failure is None and self._refused:
            causes: dict[str, str] = {}
            for trial, cause in self._refused.items():
                causes.setdefault(cause, f"trial {trial[1]} of run {trial[0]!r:.100}: {cause:.300}")
            count = len(self._refused)
            named = list(causes.values())[:_NAMED_CAUSES]
            head = f"skipped {count} unusable record{'s' * (count > 1)} of {self._source}:"
            message = "\n  ".join([head, *named])
            warnings.warn(message, stacklevel=3) if self._note is None else self._note(message)

    def read(self, found: Iterable[Row], workload: Any = None) -> Iterator[tuple[Row, Record]]:
        """The rows that can be read, with their records. No trace is parsed."""
        for row in found:
            try:
                record = rows.from_row(row, workload)
            except FormatError as error:
                self.damage = self.damage or error
                self._refused[row.run, row.order, row.timestamp, row.key] = str(error)
            else:
                yield row, record

    def records(self, found: Iterable[Row], workload: Any = None) -> Iterator[Record]:
        """Those of `read` that need no plug-in that is missing."""
        for _, record in self.read(found, workload):
            if self._passes(record, lambda each: each.workload._kind.require_plugins(each._stored)):
                yield record

    def builds(self, record: Record) -> bool:
        """Whether its trace leads to a plan, which the candidate then keeps."""
        return self._passes(record, lambda each: each.plan)

    def _passes(self, record: Record, check: Callable[[Candidate], object]) -> bool:
        try:
            check(record.candidate)
        except rows.MALFORMED as error:
            trial = record.run, record.order, record.timestamp, record.candidate.key
            self._refused[trial] = str(error)
            return False
        return True
