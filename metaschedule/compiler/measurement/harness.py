"""Inside the runner's worker: hold a workload's arguments, and check and time kernels on them."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import math
import time
from collections.abc import Sequence
from typing import Any

from metaschedule.compiler.codegen.entry import lower
from metaschedule.compiler.ir.workload import Workload
from metaschedule.compiler.measurement.builder import measurable, prepared_sizes
from metaschedule.compiler.measurement.cases import Case, Guarded, Named, Run, WrongResult, reused
from metaschedule.compiler.measurement.eviction import evict
from metaschedule.compiler.measurement.gpu_harness import GpuCase, GpuLoaded
from metaschedule.compiler.measurement.inputs import require_room, tuning_points
from metaschedule.compiler.measurement.watchdog import watchdog
from metaschedule.compiler.runtime import pool
from metaschedule.compiler.runtime.kernel import failure
from metaschedule.compiler.runtime.loader import Library
from metaschedule.compiler.space.design import default_candidate
from metaschedule.compiler.target import Target, require_features
from metaschedule.core.errors import ArgumentError, DeviceError
from metaschedule.core.runtime import Runtime
from metaschedule.measurement import sampling

_CACHE_BYTES = 400 << 20
_ORACLE_SECONDS = 0.015
_QUICK = 3e-3  # an untuned kernel that is faster is timed several times in a row
_BUSY = 0.75  # a thread that had its core for less of a run was held up by something else
_RETRY_FACTOR, _RETRY_SECONDS = 4, 0.05  # such a run is repeated once, with a longer limit
_COLD_SPIN_US = 3000  # the pool stays awake while constants are evicted, as it does in a model
_REMEMBERED = 100_000  # kernels that have passed the check, for each workload


class Loaded:
    """A kernel with its constants prepared, in buffers from `spare`."""

    def __init__(
        self, code: bytes, workload: Workload, all_cases: list[Case], spare: dict[Any, Guarded]
    ) -> None:
        self._library, self._workload = Library(code), workload
        addresses, sizes = self._library.addresses, prepared_sizes(self._library)
        pack = pool.slots_format(workload, len(sizes)).pack
        self.entry, self.prepares = addresses["kernel"], bool(sizes)
        self.unprepared = [pack(*case.cells, *[0] * len(sizes)) for case in all_cases]
        self._report = addresses.get("kernel_report", 0)
        self.slots: list[bytes] = []
        self._buffers: dict[tuple[Any, ...], list[Guarded]] = {}  # for each set of constants
        self._constants: dict[bytes, list[tuple[int, int]]] = {}  # the memory, by the slots
        for case in all_cases:
            fresh = case.constants not in self._buffers
            if fresh:
                self._buffers[case.constants] = [
                    reused(spare, (len(self._buffers), i), nbytes) for i, nbytes in enumerate(sizes)
                ]
            buffers = self._buffers[case.constants]
            self.slots.append(pack(*case.cells, *(each.address for each in buffers)))
            prepared = [(each.address, each.nbytes) for each in buffers]
            self._constants[self.slots[-1]] = [*prepared, *case.constants]
            if fresh and buffers:
                self._watched(addresses["kernel_prepare"], self.slots[-1])
                for each in buffers:
                    each.check("a prepared constant")

    def time(self, slots: bytes, number: int) -> float:
        if not _cold:
            return self._run(self.entry, slots, _options, number) / number
        awake, total = pool.Options(_options.pin, max(_options.spin_us, _COLD_SPIN_US)), 0.0
        for _ in range(number):
            evict(self._constants[slots])
            total += self._run(self.entry, slots, awake, 1)
        return total / number

    def check(
        self, case: Case, slots: bytes, limit: float = math.inf, examine: bool = False
    ) -> Run:
        """Run on poisoned outputs and scratch, and cut the run short after `limit` seconds."""
        if self._report:  # the timer cannot jump out of the stacks of the emulator's fibers
            limit = math.inf
        for allowed in (limit, retry_limit(limit)):
            case.poison()
            run = self._watched(self.entry, slots, allowed)
            if not run.cut:
                case.verify(examine)
                return run
            for (memory, _), expected in zip(case.outputs, case.expected):
                memory.check(expected.name)
            if run.undisturbed:  # otherwise another process took the time, so try again
                break
        return run._replace(seconds=limit)

    def _watched(self, entry: int, slots: bytes, limit: float = math.inf) -> Run:
        scratch: list[Guarded] = []
        aside = aside_busy = 0.0
        timer = watchdog() if limit < math.inf else None

        def reserve(_: int, nbytes: int) -> int:
            nonlocal aside, aside_busy
            began, began_busy = time.perf_counter(), time.thread_time()
            if timer:
                timer.stop()
            try:
                scratch.append(reused(_spare, "scratch", nbytes))
            except (ArgumentError, OSError):
                return 0
            aside += time.perf_counter() - began
            aside_busy += time.thread_time() - began_busy
            if timer:
                timer.start(limit)
            return scratch[-1].address

        callback = _RESERVE(reserve)
        options = pool.Options(
            _options.pin, _options.spin_us, ctypes.cast(callback, ctypes.c_void_p)
        )
        began_busy = time.thread_time()
        if timer:
            entry = timer.around(entry)
            timer.start(limit)
        try:
            seconds = self._run(entry, slots, options, 1) - aside
        finally:
            cut = bool(timer and timer.stop())
        busy = time.thread_time() - began_busy - aside_busy
        for memory in scratch:
            memory.check("its scratch space")
        if cut:  # the time may have run out just before the kernel began, or after it ended
            return Run(limit, busy >= _BUSY * max(seconds, limit), cut=True)
        return Run(max(seconds, 1e-9), busy >= _BUSY * seconds)

    def _run(self, entry: int, slots: bytes, options: pool.Options, number: int) -> float:
        taken = pool.native().time(entry, slots, ctypes.addressof(options), number)
        if taken < 0:
            error = failure(self._workload, -taken, self._report)
            if isinstance(error, DeviceError):
                raise error
            raise (MemoryError if taken == -1 else WrongResult)(str(error))
        return max(taken, 1) * 1e-9


def retry_limit(limit: float) -> float:
    """For the second run of a kernel that was cut short while its thread had lost its core."""
    return _RETRY_FACTOR * limit + _RETRY_SECONDS


class Harness:
    """A workload's cases, and with `trust_untuned` its untuned kernel, which the oracle checks."""

    def __init__(
        self, workload: Workload, target: Target, samples: Sequence[Named], trust_untuned: bool
    ) -> None:
        self.workload, self._loaded = workload, GpuLoaded if target._has_own_memory else Loaded
        kind = GpuCase if target._has_own_memory else Case
        self.nbytes = require_room(workload)
        self.cases: list[Case] = []
        seconds = _ORACLE_SECONDS if trust_untuned else math.inf
        for sizes, given in zip(tuning_points(workload), samples):
            previous = self.cases[-1] if self.cases else None
            self.cases.append(kind(workload, sizes, given, seconds, previous))
        self.passed: dict[bytes, list[Run]] = {}  # by the hash of the code
        self.untuned: Loaded | GpuLoaded | None = None
        self.untuned_seconds: list[float] = []
        self.untuned_key = ""
        if trust_untuned:
            plan = default_candidate(workload, target).plan
            self.untuned_key, lowered = plan.key, lower("kernel", [plan])
            require_features(lowered.features)
            self.untuned = self.load(measurable(lowered), {})
            for case, slots in zip(self.cases, self.untuned.slots):
                self.untuned_seconds.append(self.untuned.check(case, slots, examine=True).seconds)
                pairs = zip(case.expected, case.outputs)
                case.expected[:] = [each.completed(output) for each, (_, output) in pairs]

    def load(self, code: bytes, spare: dict[Any, Guarded]) -> Loaded | GpuLoaded:
        return self._loaded(code, self.workload, self.cases, spare)


_RESERVE = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
_harnesses: dict[str, Harness] = {}  # the one in use is last
_spare: dict[Any, Guarded] = {}
_options, _cold = pool.Options(), False
_checked: list[tuple[Loaded | GpuLoaded, bytes, list[Run]]] = []


def _current() -> Harness:
    return next(reversed(_harnesses.values()))


# The jobs of the worker.


def select(key: str, runtime: Runtime, cold: bool, *description: Any) -> tuple[str, list[float]]:
    """Turn to a workload. Gives its untuned kernel's key and the seconds of its checked runs."""
    global _options, _cold
    _options, _cold = pool.Options.of(runtime), cold
    _harnesses[key] = _harnesses.pop(key) if key in _harnesses else Harness(*description)
    while len(_harnesses) > 1 and sum(each.nbytes for each in _harnesses.values()) > _CACHE_BYTES:
        del _harnesses[next(iter(_harnesses))]
        _spare.clear()
    return _harnesses[key].untuned_key, _harnesses[key].untuned_seconds


def time_untuned() -> list[float]:
    """A warm time at each size. The shared cache may take several runs to fill."""
    harness = _current()
    assert harness.untuned is not None
    runs = [functools.partial(harness.untuned.time, slots) for slots in harness.untuned.slots]
    return [
        min(sampling.fixed(run, first, 3 if first < _QUICK else 1))
        for run, first in zip(runs, harness.untuned_seconds)
    ]


def check(code: bytes, limits: Sequence[float]) -> dict[int, Run]:
    """Load a candidate and check it at each size, by its index, until one is cut short.

    The largest size comes first: what is hopeless there is seldom the best at another.
    """
    harness = _current()
    _checked.clear()
    kernel, name = harness.load(code, _spare), hashlib.blake2b(code, digest_size=16).digest()
    if any(run.seconds > limit for run, limit in zip(harness.passed.get(name, ()), limits)):
        del harness.passed[name]
    runs = dict(enumerate(harness.passed.get(name, ())))
    if not runs:
        points = list(harness.workload.tuning_sizes)
        for index in sorted(range(len(points)), key=lambda each: -math.prod(points[each])):
            runs[index] = kernel.check(harness.cases[index], kernel.slots[index], limits[index])
            if runs[index].cut:
                return runs
    _checked.append((kernel, name, [runs[index] for index in sorted(runs)]))
    return runs


def time_checked(bests: Sequence[float], repeats: int | None) -> list[tuple[float, ...]]:
    """The times of the candidate last checked, given the times to beat at each size."""
    harness, (kernel, name, firsts) = _current(), _checked[0]
    again = name in harness.passed
    results: list[tuple[float, ...]] = []
    for index, (case, first, best) in enumerate(zip(harness.cases, firsts, bests)):
        if again:  # its checked run was long ago, and is no part of this measurement
            case.poison()
        elif repeats is None and sampling.is_settled(first.seconds, first.undisturbed, best):
            results.append((first.seconds,))
            continue
        run = functools.partial(kernel.time, kernel.slots[index])
        if repeats is None:
            share = 1 / math.sqrt(len(harness.cases))
            results.append(sampling.raced(run, math.inf if again else first.seconds, best, share))
        else:
            results.append(sampling.fixed(run, first.seconds, repeats))
        # The pool may have slept through the checked run, which would hide a race.
        case.verify()
        if kernel.prepares and min(results[-1]) < best:
            kernel.check(case, kernel.unprepared[index])
    if len(harness.passed) < _REMEMBERED:
        harness.passed[name] = firsts
    _checked.clear()
    return results
