"""Check and time builds in a worker process, one at a time."""

from __future__ import annotations

import hashlib
import math
import operator
import pickle
import statistics
import time
import warnings
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from metaschedule.compiler import host
from metaschedule.compiler.ir.workload import Workload
from metaschedule.compiler.measurement import harness, untuned_failures
from metaschedule.compiler.measurement.cases import WrongResult, examine_doubtful
from metaschedule.compiler.measurement.inputs import samples_at, tuning_points
from metaschedule.compiler.measurement.tolerance import Unexamined
from metaschedule.compiler.runtime.pool import pinned_cores
from metaschedule.compiler.space.design import default_candidate
from metaschedule.compiler.target import Target, require_features
from metaschedule.core.errors import ArgumentError, DeviceError, MetaScheduleError, TuningError
from metaschedule.measurement.core_locks import own_cores
from metaschedule.measurement.interfaces import Build, Measurement
from metaschedule.measurement.local import LocalRunner
from metaschedule.measurement.worker import Failure, Worker, borrowed

_ORACLE_SECONDS = 300  # for making the reference, or for examining one doubtful output
_REFERENCE_SHARE = 0.04  # of the wall time
_REFERENCE_SAMPLES = 9
_REFERENCE_FRESH_SECONDS = 2.0
_REFERENCE_CHEAP_SECONDS = 0.01
_SETTLING_SECONDS = 0.03  # new threads may share a core for some milliseconds
_GREATEST_DRIFT = 2.0  # a reference that is slower than this has stalled by itself
_NEGLIGIBLE_SECONDS = 0.3e-3  # added to the best time, since a short run is not worth stopping
_CUT_SHORT = "cut short, far behind the best"


def runtime_options(workload: Workload, target: Target, runner: LocalRunner) -> dict[str, Any]:
    """What a record says of how its kernel ran."""
    cold = runner.cold and target.kind == "llvm" and workload._program.constants
    return runner.runtime.as_json() | ({"cold": True} if cold else {})


class KernelSession:
    """What a runner knows of one workload on one target."""

    def __init__(self, workload: Workload, target: Target, runner: LocalRunner) -> None:
        runtime, self.timeout, self.repeats = runner.runtime, runner.timeout, runner.repeats
        if (real := target._under(runtime)) != target:
            raise ArgumentError(
                f"the emulator's times are not those of {target}. Measure for {real}."
            )
        target._require_runnable()
        self.workload, self._target, self._runtime = workload, target, runtime
        options = runtime_options(workload, target, runner)
        self.environment, self._cold = {**target._describe(), "runtime": options}, "cold" in options
        if runtime.pin:
            self.environment["runtime"]["pinned_cores"] = pinned_cores(runtime, target)
        points = tuning_points(workload)
        self._samples = [samples_at(workload, sizes) for sizes in points]
        described = pickle.dumps((workload._text, target.as_json(), self._samples))
        self._key = hashlib.sha256(described).hexdigest()
        self._trust_untuned = True
        self.untuned_key = ""
        self._untuned_firsts = [0.0] * len(points)  # the seconds of its checked runs
        self._untuned_latest = [math.inf] * len(points)
        self.reference: float | None = None
        self._history: deque[tuple[float, float]] = deque(maxlen=_REFERENCE_SAMPLES)
        self._cost = self._due = 0.0
        self._quickest = math.inf  # of the references so far
        self._bests = [math.inf] * len(points)  # in units of the reference, so they follow drift
        self._leaders = [math.inf] * len(points)  # in seconds, and of candidates alone

    def measure(self, build: Build) -> Measurement:
        if self._target.kind == "llvm" and not self._target.features <= host.features():
            require_features(build.candidate.plan._features)
        with own_cores(), borrowed("runner") as (worker,):
            began = time.perf_counter()
            outcome = self._measure(worker, build)
            seconds = time.perf_counter() - began
        return Measurement(*outcome, self.reference, seconds, self.environment, self.untuned_key)

    def _measure(self, worker: Worker, build: Build) -> tuple[Any, str, str | None]:
        self._select(worker)
        self._follow_drift(worker)
        points = self.workload.tuning_sizes
        cutoff = build.cutoff if self.repeats is None else math.inf
        paces = self._leaders  # the best times known, which a hopeless candidate is far behind
        if build.candidate._rivals_untuned:
            paces = list(map(min, paces, self._untuned_latest))
        limits = self._limits(paces, cutoff)
        patience = self.timeout + 2 * sum(self._untuned_firsts)
        if self._target.kind == "llvm":  # the watchdog can stop a slow kernel, and spare the worker
            patience += sum(each + harness.retry_limit(each) for each in limits if each < math.inf)
        try:
            runs = _checked_call(worker, patience, harness.check, build.code, limits)
            if any(run.cut for run in runs.values()):
                # At the sizes where it never ran, it is taken to trail as far.
                bounds = {i: min(cutoff * pace, limits[i]) for i, pace in enumerate(paces)}
                bounds |= {i: run.seconds for i, run in runs.items()}
                return {at: (bounds[i],) for i, at in enumerate(points)}, "slow", _CUT_SHORT
            once = sum(run.seconds for run in runs.values())
            patience = self.timeout + 3 * once * (self.repeats or 8)
            bests = self._times_to_beat()
            times = _checked_call(worker, patience, harness.time_checked, bests, self.repeats)
        except Failure as failure:
            return {}, failure.status, str(failure)
        except WrongResult as error:
            worker.stop()  # it may have written anywhere
            return {}, "wrong_result", str(error)
        except DeviceError as error:
            worker.stop()  # a GPU's context is of no more use
            return {}, "crash", str(error)
        except MetaScheduleError as error:
            return {}, "build_error", str(error)
        medians = list(map(statistics.median, times))
        if any(map(operator.lt, medians, bests)):
            self._due = 0.0  # it may only seem better, if the machine has sped up meanwhile
            self._follow_drift(worker)
        self._note(medians)
        self._leaders = list(map(min, self._leaders, medians))
        return dict(zip(points, times)), "ok", None

    def _select(self, worker: Worker) -> None:
        """Have the worker hold this task. If the untuned kernel fails, the oracle alone judges."""
        while worker.state is not self:
            worker.start()
            worker.state = None
            description = self.workload, self._target, self._samples, self._trust_untuned
            key = f"{self._key} {self._trust_untuned}"
            how = self._runtime, self._cold
            try:
                self.untuned_key, firsts = worker.call(
                    self.timeout + _ORACLE_SECONDS, harness.select, key, *how, *description
                )
            except ArgumentError:
                raise
            except (Failure, MetaScheduleError) as error:
                if not self._trust_untuned:
                    raise TuningError(f"cannot measure {self.workload.name}: {error}") from None
                self._distrust(worker, error)
            else:
                worker.state, self._untuned_firsts = self, firsts or self._untuned_firsts

    def _follow_drift(self, worker: Worker) -> None:
        """Time the untuned kernel when that is due, and set the reference from its recent times.

        Too slow a reference makes candidates look fast, so it falls at once and rises slowly.
        """
        fresh = max(_REFERENCE_FRESH_SECONDS, 5 * self._cost / _REFERENCE_SHARE)
        while self._history and self._history[0][0] < time.perf_counter() - fresh:
            self._history.popleft()
        settled = time.perf_counter() + (_SETTLING_SECONDS if self.reference is None else 0)
        patience = self.timeout + 10 * sum(self._untuned_firsts)
        while self._trust_untuned and (
            not settled <= time.perf_counter() < self._due
            or (len(self._history) < 5 and self._cost < _REFERENCE_CHEAP_SECONDS)
        ):
            began = time.perf_counter()
            try:
                times = worker.call(patience, harness.time_untuned)
            except (Failure, MetaScheduleError):
                # It has passed before, so the process was killed or starved: skip this sample.
                worker.stop()
                self._select(worker)
                return
            ended, self._untuned_latest = time.perf_counter(), times
            self._cost = min(ended - began, 1.5 * self._cost or math.inf)
            self._due = ended + self._cost / _REFERENCE_SHARE
            weights = self.workload.tuning_sizes.values()
            self._history.append((ended, math.prod(t**w for t, w in zip(times, weights))))
            recent = statistics.median(seconds for _, seconds in self._history)
            self._quickest = min(self._quickest, recent)
            self.reference = min(recent, self._history[-1][1], _GREATEST_DRIFT * self._quickest)
            if math.inf in self._bests:
                # Until a candidate is timed, the time to beat is twice the untuned kernel's.
                self._note([2 * each for each in times])

    def _times_to_beat(self) -> list[float]:
        return [each * (self.reference or 1.0) for each in self._bests]

    def _note(self, times: Sequence[float]) -> None:
        relative = [each / (self.reference or 1.0) for each in times]
        self._bests = list(map(min, self._bests, relative))

    def _limits(self, paces: Sequence[float], cutoff: float) -> list[float]:
        """The seconds after which a checked run is cut short at each size."""
        if cutoff == math.inf:
            return [math.inf] * len(paces)
        return [
            min(cutoff * (pace + _NEGLIGIBLE_SECONDS), self.timeout + 2 * untuned)
            for pace, untuned in zip(paces, self._untuned_firsts)
        ]

    def _distrust(self, worker: Worker, error: Exception) -> None:
        worker.stop()
        self._trust_untuned, self.reference = False, None
        self._bests = self._untuned_latest = [math.inf] * len(self._bests)
        self.environment = self.environment | {untuned_failures.FIELD: str(error)}
        if isinstance(error, WrongResult | DeviceError | Failure):  # it was built, and it ran
            untuned_failures.note(default_candidate(self.workload, self._target), str(error))
        warnings.warn(
            f"the untuned kernel of {self.workload.name} failed ({error}). The oracle computes "
            "the whole reference instead, and times are not corrected for drift.",
            stacklevel=1,
        )


def _checked_call(worker: Worker, timeout: float, job: Callable[..., Any], *arguments: Any) -> Any:
    """If the job meets a doubtful output, the oracle examines that, and the job starts again.

    The oracle's results are kept, so the same output then passes at once.
    """
    while True:
        try:
            return worker.call(timeout, job, *arguments)
        except Unexamined:
            worker.call(_ORACLE_SECONDS, examine_doubtful)
