"""Measure a `Problem` in a worker process, so that a crash or a hang is only a record."""

from __future__ import annotations

import dataclasses
import math
import os
import sys
import time
from collections.abc import Callable
from typing import Any, cast

from metaschedule.core import host
from metaschedule.core.errors import ArgumentError
from metaschedule.measurement.core_locks import own_cores
from metaschedule.measurement.interfaces import Build, Measurement
from metaschedule.measurement.local import LocalRunner
from metaschedule.measurement.worker import Failure, Worker, borrowed
from metaschedule.problems import harness

ROLE = "problem"
_LOAD_SECONDS = 300  # for importing what the problem's functions use
_BUILD_SECONDS = 60


def in_new_worker(what: str, job: Callable[..., Any], *arguments: Any) -> Any:
    with borrowed(ROLE, all_threads=True) as (worker,):
        return _begin(worker, object(), what, job, *arguments)


def _begin(worker: Worker, owner: Any, what: str, job: Callable[..., Any], *arguments: Any) -> Any:
    """The first job of a new process, which has the folder and variables that we have now."""
    if worker.state is not None:
        worker.stop()
        worker.start()
    worker.state = object()  # it is used, even if the job fails
    try:
        worker.call(_LOAD_SECONDS, harness.follow, os.getcwd(), sys.path, dict(os.environ))
        result = worker.call(_LOAD_SECONDS, job, *arguments)
    except Failure as failure:
        raise ArgumentError(f"a worker process cannot {what}: {failure}") from None
    worker.state = owner
    return result


class ProblemSession:
    def __init__(self, problem: Any, runner: LocalRunner) -> None:
        self._problem, self._repeats = problem, runner.repeats
        self._timeout = problem.timeout or runner.timeout
        self._environment, self._best = host.describe(), math.inf

    def measure(self, build: Build) -> Measurement:
        with own_cores(), borrowed(ROLE, all_threads=True) as (worker,):
            if worker.state is not self:
                what = f"load the problem {self._problem.name!r}"
                _begin(worker, self, what, self._problem._harness.load, self._problem)
            began = time.perf_counter()
            try:
                found = self._measure(worker, build.candidate.decisions)
            except Failure as failure:
                advice = ". The problem's timeout= allows more" * (failure.status == "timeout")
                found = Measurement(status=failure.status, error=f"{failure}{advice}")
            if found.status in ("wrong_result", "crash") and self._problem.build:
                worker.stop()  # it may have written anywhere
        seconds = found.seconds or time.perf_counter() - began
        environment = {**self._environment, **found.environment}
        return dataclasses.replace(found, seconds=seconds, environment=environment)

    def _measure(self, worker: Worker, decisions: tuple[Any, ...]) -> Measurement:
        if self._problem.build is None:
            return cast(Measurement, worker.call(self._timeout, harness.measure, decisions))
        steps = self._problem._harness
        limit = self._problem.timeout or max(self._timeout, _BUILD_SECONDS)
        # Each step gives a measurement only if it ends the trial.
        found = worker.call(limit, steps.build, decisions)
        found = found or worker.call(self._timeout, steps.check)
        if not isinstance(found, Measurement):
            patience = self._timeout + 3 * found * (self._repeats or 8)
            found = worker.call(patience, steps.time_checked, found, self._best, self._repeats)
        self._best = min([self._best, *found.timings.get((), ())])
        return cast(Measurement, found)
