"""Tune from nothing in a new process, and keep what the run cost beside its database."""

import json
import multiprocessing
import re
import shutil
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import psutil

import metaschedule as ms
from experiments.harness.publishing import state
from metaschedule.core.identity import identity


class Tuning(NamedTuple):
    """`elapsed` has the seconds at which each trial ended. `milestones` pairs such a time with a
    trace, as JSON, for each trial that was the best so far."""

    database: str
    seconds: float
    elapsed: list[float]
    peak_bytes: int
    milestones: list[tuple[float, dict]]

    @property
    def trials(self):
        return len(self.elapsed)


def in_new_process(function, *args):
    """So that nothing is inherited: no loaded module, cache, worker or memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def folder_of(experiment):
    return state(f"{experiment}-{ms.Target().num_cores}-threads")


def forget(folder):
    shutil.rmtree(folder, ignore_errors=True)


def tuned(folder, workload, trials, **options):
    """The run kept in `folder`, or a new one. An unfinished run starts over, to be timed whole."""
    summary = folder / "summary.json"
    key = identity(workload, ms.Target().key, trials, options, ms, "evolutionary", "xgboost")
    if not summary.exists() or json.loads(summary.read_text())["identity"] != key:
        forget(folder)
        folder.mkdir(parents=True)
        run = in_new_process(_tune, str(folder / "tuning.db"), workload, trials, options)
        print(f"{folder.name}: {run.trials} trials in {run.seconds:.1f} s", flush=True)
        summary.write_text(json.dumps({"identity": key, "run": run}))
    return Tuning(*json.loads(summary.read_text())["run"])


def _tune(database, workload, trials, options):
    elapsed, leaders, peaks = [], [], []

    def watch(task, record):
        elapsed.append(time.perf_counter() - start)
        if record.status == "ok" and (not leaders or record.cost < leaders[-1][1]):
            leaders.append((elapsed[-1], record.cost, record.candidate))
        if len(elapsed) % 32 == 1 or len(elapsed) == trials:
            peaks.append(_peak_bytes())

    start = time.perf_counter()
    ms.tune(workload, trials, database, warm_start=False, callbacks=[watch], **options)
    seconds = time.perf_counter() - start
    milestones = [(when, candidate.trace.as_json()) for when, _, candidate in leaders]
    return Tuning(database, seconds, elapsed, max(*peaks, _peak_bytes()), milestones)


def _peak_bytes():
    """The peaks of resident memory of this process and its living descendants, added up."""
    total = 0
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        try:
            status = Path(f"/proc/{process.pid}/status").read_text()
        except OSError:  # it has just ended
            continue
        total += sum(map(int, re.findall(r"VmHWM:\s*(\d+) kB", status))) * 1024
    return total


def seconds_to_build(workload):
    """How long the untuned kernel takes to be ready. Run it in a new process."""
    start = time.perf_counter()
    ms.build(workload)
    return time.perf_counter() - start
