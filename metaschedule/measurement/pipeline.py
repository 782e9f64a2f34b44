"""How the tuning loop's batches become records: in turn with the search, or beside it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

from metaschedule.core.candidate import Candidate
from metaschedule.core.checks import whole
from metaschedule.core.errors import PluginError
from metaschedule.core.record import Record
from metaschedule.core.tunable import Kind
from metaschedule.measurement.interfaces import Builder, Runner
from metaschedule.measurement.local import LocalBuilder, LocalRunner
from metaschedule.measurement.trials import CUTOFF, build_all, run_builds, run_trials

# Trials queued for each machine while the next batch is searched for. With fewer, machines go idle
# during the search. With more, the search knows fewer of the results that it has asked for.
_QUEUED = 4


class Pipeline:
    """Takes batches, and gives their records one at a time.

    This one works only when it is asked for a record, since anything that runs beside a timing on
    this machine disturbs it. A subclass for other machines works beside the search, and may give
    records out of order. The next batch is due when no more than `reserve` trials are left.
    """

    reserve = 0

    def __init__(self, builder: Builder, runner: Runner) -> None:
        self._builder, self._runner = builder, runner

    def submit(self, candidates: Sequence[Candidate]) -> None:
        self._records = run_trials(candidates, self._builder, self._runner)

    def take(self) -> Record:
        """Wait for a record. Its candidate is the very object that was submitted."""
        return next(self._records)

    def finish(self) -> Iterator[Record]:
        """Start nothing more, and give the records that there are or that are being made."""
        return iter(())

    def close(self) -> None:
        """Drop whatever is left, without waiting."""


def pipeline(builder: Builder, runner: Runner, batch_size: int, kind: Kind) -> Pipeline:
    if not getattr(runner, "remote", False):
        if isinstance(builder, LocalBuilder) and isinstance(runner, LocalRunner):
            kind.start_workers()  # they start up beside the first search, which takes one core
        return Pipeline(builder, runner)
    own: Pipeline | None = getattr(runner, "_pipeline", lambda *_: None)(builder, batch_size, kind)
    return own or _Threads(builder, runner, batch_size)


def reserve_for(width: int, batch_size: int) -> int:
    return batch_size if width == 1 else max(batch_size, _QUEUED * width)


class _Threads(Pipeline):
    """One thread builds each batch, and as many as the runner is wide time its builds."""

    def __init__(self, builder: Builder, runner: Runner, batch_size: int) -> None:
        super().__init__(builder, runner)
        self._width = whole("a runner's width", getattr(runner, "width", 1), error=PluginError)
        self.reserve = reserve_for(self._width, batch_size)
        self._building, self._timing = ThreadPoolExecutor(1), ThreadPoolExecutor(self._width)
        self._results: SimpleQueue[Record | BaseException] = SimpleQueue()
        self._open = True

    def submit(self, candidates: Sequence[Candidate]) -> None:
        if self._width == 1:  # its builder and runner may share a connection
            self._timing.submit(self._drain, run_trials(candidates, self._builder, self._runner))
        else:
            self._building.submit(self._build, candidates)

    def take(self) -> Record:
        result = self._results.get()
        if isinstance(result, BaseException):
            raise result
        return result

    def finish(self) -> Iterator[Record]:
        self.close()
        self._building.shutdown()
        self._timing.shutdown()
        while not self._results.empty():
            if isinstance(result := self._results.get(), Record):
                yield result

    def close(self) -> None:
        self._open = False
        for threads in (self._building, self._timing):
            threads.shutdown(wait=False, cancel_futures=True)

    def _build(self, candidates: Sequence[Candidate]) -> None:
        try:
            for build in build_all(candidates, self._builder):
                self._timing.submit(self._drain, run_builds([build], self._runner, CUTOFF))
        except BaseException as error:
            self._results.put(error)

    def _drain(self, records: Iterator[Record]) -> None:
        try:
            while self._open and (record := next(records, None)):
                self._results.put(record)
        except BaseException as error:
            self._results.put(error)
