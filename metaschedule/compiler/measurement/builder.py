"""Compile candidates in worker processes, on all cores."""

from __future__ import annotations

import ctypes
import gc
import time
from collections.abc import Sequence
from multiprocessing.connection import wait

from metaschedule.compiler.codegen.entry import Lowered, lower
from metaschedule.compiler.codegen.objects import object_code
from metaschedule.compiler.ir.workload import Workload
from metaschedule.compiler.runtime.loader import Library
from metaschedule.compiler.schedule.trace import Trace
from metaschedule.compiler.target import Target
from metaschedule.core import host
from metaschedule.core.candidate import Candidate
from metaschedule.core.errors import MetaScheduleError
from metaschedule.measurement.core_locks import own_cores
from metaschedule.measurement.interfaces import Build
from metaschedule.measurement.worker import Failure, Worker, borrowed


def build_kernels(candidates: Sequence[Candidate], most: int | None, timeout: float) -> list[Build]:
    """In at most `most` workers, with `timeout` seconds for each."""
    waiting = list(enumerate(candidates))[::-1]
    builds: dict[int, Build] = {}
    jobs: dict[Worker, tuple[int, float]] = {}  # the candidate's index, and when it was sent
    count = min(most or host.usable_cores(), len(candidates))
    with own_cores(), borrowed("builder", count) as workers:
        while waiting or jobs:
            for worker in workers:
                if waiting and worker not in jobs:
                    index, candidate = waiting.pop()
                    worker.start()
                    worker.send(_build, candidate.workload, candidate.trace, candidate.target)
                    jobs[worker] = index, time.perf_counter()
            oldest = min(began for _, began in jobs.values())
            patience = oldest + timeout - time.perf_counter()
            ready = wait([worker.connection for worker in jobs], max(patience, 0))
            for worker, (index, began) in list(jobs.items()):
                seconds = time.perf_counter() - began
                if worker.connection in ready or seconds >= timeout:
                    del jobs[worker]
                    # The builds overlap, so each is charged its share of the wall time.
                    builds[index] = Build(
                        candidates[index], *_result(worker, timeout), seconds / count
                    )
    return [builds[index] for index in range(len(candidates))]


def _result(worker: Worker, timeout: float) -> tuple[bytes, str | None]:
    try:
        return worker.receive(0), None
    except Failure as failure:
        late = failure.status == "timeout"
        return b"", f"the build took over {timeout:g} s" if late else str(failure)
    except MetaScheduleError as error:
        return b"", f"{type(error).__name__}: {error}"


def measurable(lowered: Lowered) -> bytes:
    """Object code that stands alone: `kernel_prepared` has the sizes of its prepared buffers."""
    sizes = [len(lowered.prepared), *(each.nbytes for each in lowered.prepared)]
    table = f"[{len(sizes)} x i64] [{', '.join(f'i64 {each}' for each in sizes)}]"
    return object_code(f"{lowered.text}\n@kernel_prepared = constant {table}\n", lowered.host)


def prepared_sizes(library: Library) -> list[int]:
    """The table that `measurable` has put into the code."""
    table = ctypes.cast(library.addresses["kernel_prepared"], ctypes.POINTER(ctypes.c_int64))
    return list(table[1 : 1 + table[0]])


def _build(workload: Workload, trace: Trace, target: Target) -> bytes:
    gc.disable()  # nearly all that a build makes is in use until its end
    try:
        plan = Candidate(workload, trace, target).plan
        # Our random floats lie within 1, so most checks never reach the plan that skips nothing.
        reached = any(e.limit < 1 or workload.samples.keys() & e.inputs for e in plan._assumptions)
        return measurable(lower("kernel", [plan], fallback=reached))
    finally:
        gc.enable()
