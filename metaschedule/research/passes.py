"""Labels that repeat: a workload's programs are timed in several passes, each in another order.

A disturbance of the machine slows many runs in a row, but seldom the same program in every pass.
Since noise only adds time, a program's label is the mean of its fastest two passes. Which program
is the very fastest is hardest to tell and matters most, so the leaders get more passes.
"""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Sequence

import numpy as np

from metaschedule.core.candidate import Candidate
from metaschedule.core.record import Record
from metaschedule.database.run_log import RunLog
from metaschedule.measurement.estimators import fastest_passes
from metaschedule.measurement.final_timing import add_times, time_again
from metaschedule.measurement.interfaces import Build, Builder, Measurement, Runner
from metaschedule.measurement.trials import build_all, run_builds

_QUANTILE = 0.25  # of the reference kernel's times
_LEADERS = 16  # one program in so many
LONGER = 6  # times as many passes for those


class Passes:
    """The `records` of one workload, each of which is to have `count` times: one from each pass.

    With a `count` of None there is one pass, and the runner's times are kept as they are.
    """

    def __init__(
        self,
        records: list[Record],
        count: int | None,
        log: RunLog,
        builder: Builder,
        runner: Runner,
    ) -> None:
        self.records, self.resumed = records, len(records)
        self._count, self._log, self._builder, self._runner = count, log, builder, runner
        self._builds: dict[Record, Build] = {}
        self._references: dict[str, list[float]] = {}  # by the reference kernel
        self._settled = {
            r.reference_kernel: r.reference for r in records if r.final and r.reference
        }

    def first(self, candidates: Sequence[Candidate], cutoff: float) -> Iterator[Record]:
        """Build, check, time and store new programs."""
        builds = build_all(candidates, self._builder)
        for build, record in zip(builds, run_builds(builds, self._runner, cutoff)):
            self._note(record)
            if self._count and record.status == "ok":
                record.timings = {
                    at: (statistics.median(times),) for at, times in record.timings.items()
                }
                self._builds[record] = build
                # Each pass stores the record again, and to write out a trace takes milliseconds.
                record.candidate._packed = record.candidate._stored_trace()
                record.candidate._trace = None
            self._log.add(record, self.records)
            vars(record.candidate).pop("plan", None)  # the bulk of a record
            yield record

    def due(self, number: int) -> list[Record]:
        """The records that lack pass `number`, counting from 1."""
        timed = [each for each in self.records if each.status == "ok"]
        if self._count and number > self._count:
            # Those that have gone on once stay the leaders, so that a finished run stays finished.
            count = self._count
            timed.sort(key=lambda each: (_passes(each) <= count, each.cost))
            del timed[len(self.records) // _LEADERS :]
        return [each for each in timed if _passes(each) < number]

    def again(self, number: int, rng: np.random.Generator) -> None:
        """Make pass `number`, and store what it found even if it is interrupted."""
        due = self.due(number)
        if lost := [each for each in due if each not in self._builds]:
            self._builds |= zip(lost, build_all([each.candidate for each in lost], self._builder))
        due = [due[i] for i in rng.permutation(len(due)) if self._builds[due[i]].error is None]
        builds = {each: self._builds[each] for each in due}
        try:
            for record, found in time_again(builds, self._runner.run):
                if number <= (self._count or 1):  # the leaders' passes leave the reference as it is
                    self._note(found)
                add_times(record, [found])
                record.final = _passes(record)
                record.counted = {at: fastest_passes(each) for at, each in record.timings.items()}
        finally:
            self._store(due)

    def _note(self, found: Measurement | Record) -> None:
        if found.reference:
            self._references.setdefault(found.reference_kernel, []).append(found.reference)

    def _store(self, timed: Sequence[Record]) -> None:
        """These records were timed in the same passes, so they share one reference time.

        Separate ones would add noise to their ratios.
        """
        shared = {k: float(np.quantile(each, _QUANTILE)) for k, each in self._references.items()}
        shared |= self._settled
        changed = [
            *timed,
            *(each for each in self.records[self.resumed :] if each.status == "slow"),
        ]
        for record in changed:
            record.reference = shared.get(record.reference_kernel, record.reference)
        self._log.update(changed)


def _passes(record: Record) -> int:
    return min(map(len, record.timings.values()))
