"""Records a second on a loopback Dask cluster, and a simulation of larger ones. About 2 minutes.

Needs two cores. Workers are pinned to one each, so every kernel is tuned for one thread.
"""

import argparse
import contextlib
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import machine, publish, state, table

import metaschedule as ms
from metaschedule import ops

SIZE, BATCH, SHARE = 256, 16, 8
LOOPBACK = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
# Each set-up's cores for the search and the scheduler, and its core for each worker.
SETUPS = {
    "Local runner": ([1], []),
    "One worker; search and scheduler on its core": ([1], [1]),
    "One worker; search and scheduler on the other core": ([0], [1]),
    "Two workers; search and scheduler share their cores": ([0, 1], [0, 1]),
}


@contextlib.contextmanager
def cluster(worker_cores):
    from distributed import Client

    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        file = f"{folder}/scheduler.json"

        def start(role, cores, *options):
            command = ["taskset", "-c", ",".join(map(str, cores)), sys.executable, "-m", "dask"]
            command += [role, "--scheduler-file", file, *LOOPBACK, *options]
            process = stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
            stack.callback(process.kill)

        start("scheduler", os.sched_getaffinity(0), "--port", "0")
        for core in worker_cores:
            start("worker", [core], "--nthreads", "1", "--no-nanny", "--local-directory", folder)
        client = stack.enter_context(Client(scheduler_file=file))
        client.wait_for_workers(len(worker_cores), timeout=120)
        yield client


def measure(setup, seed, trials):
    """One run, in a process of its own so that its threads and workers have the right cores."""
    cores = sorted(os.sched_getaffinity(0))
    own, workers = ([cores[place] for place in places] for places in SETUPS[setup])
    with tempfile.TemporaryDirectory() as folder:
        job = json.dumps([workers, seed, trials, folder])
        command = ["taskset", "-c", ",".join(map(str, own)), sys.executable, __file__, "--job", job]
        subprocess.run(command, check=True)
        return json.loads(Path(folder, "result.json").read_text())


def run_job(workers, seed, trials, folder):
    with contextlib.ExitStack() as stack:
        remote, trips = {}, []
        if workers:
            client = stack.enter_context(cluster(workers))
            remote = {"builder": ms.DaskBuilder(client), "runner": ms.DaskRunner(client)}
            for _ in range(10):
                began = time.perf_counter()
                client.submit(int, pure=False).result()
                trips.append(time.perf_counter() - began)
        workload = ops.matmul(SIZE, SIZE, SIZE)
        records = ms.tune(workload, trials, f"{folder}/t.db", seed=seed, **remote).records
    if failed := [record.error for record in records if record.status != "ok"]:
        raise RuntimeError(f"{len(failed)} trials failed: {failed[0]}")
    # The first batch pays for imports and for starting processes.
    seconds = records[-1].elapsed - records[BATCH - 1].elapsed
    phases = [dict(record.phases) for record in records[BATCH:]]
    Path(folder, "result.json").write_text(
        json.dumps({"seconds": seconds, "phases": phases, "trips": trips})
    )


def rate(runs):
    return sum(len(run["phases"]) for run in runs) / sum(run["seconds"] for run in runs)


def simulate(phases, trip, workers, batch, rng, batches=200):
    """Records a second. The search may run one batch ahead of the one being measured."""
    search = batch * statistics.fmean(each["search"] + each["model"] for each in phases)
    costs = np.array([[each["build"], each["run"]] for each in phases])
    shares = min(batch, workers * math.ceil(batch / workers / SHARE))
    proposed, measured = 0.0, [0.0, 0.0]
    for _ in range(batches):
        proposed = max(proposed, measured[-2]) + search
        clock = max(proposed, measured[-1])
        for stage in rng.choice(costs, batch).T:
            busy = np.zeros(workers)
            for share in np.array_split(stage, shares):
                busy[busy.argmin()] += trip + share.sum()
            clock += busy.max()
        measured.append(clock)
    return batches * batch / measured[-1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a smoke test; publishes nothing")
    parser.add_argument("--job", type=json.loads, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.job:
        return run_job(*args.job)
    if len(os.sched_getaffinity(0)) < 2:
        sys.exit("This experiment needs two cores.")
    seeds, trials = (1, 2 * BATCH) if args.quick else (2, 6 * BATCH)
    saved = state("cluster.json")
    done = json.loads(saved.read_text()) if saved.exists() and not args.quick else {}
    runs = {setup: [] for setup in SETUPS}
    for seed in range(seeds):
        for setup in reversed(SETUPS) if seed % 2 else SETUPS:
            key = f"{setup}, seed {seed}, {trials} trials"
            done[key] = done.get(key) or measure(setup, seed, trials)
            runs[setup].append(done[key])
            print(f"{key}: {rate([done[key]]):.1f} records a second", flush=True)
            if not args.quick:
                saved.write_text(json.dumps(done))

    local, _, apart, _ = runs.values()
    rows = [
        [
            setup,
            f"{rate(own):.1f}",
            ", ".join(f"{rate([run]):.1f}" for run in own),
            f"{rate(own) / rate(local):.0%}",
        ]
        for setup, own in runs.items()
    ]
    throughput = (
        f"{table(['Set-up', 'Records a second', 'Each seed', 'Of local'], rows)}\n\n"
        f"Matmul {SIZE}³ for one thread, the default search, {trials} trials a run, without the "
        f"first batch. Each worker is pinned to a core. From `python experiments/cluster.py` on "
        f"{machine()}."
    )
    phases = [each for run in local for each in run["phases"]]
    trip = statistics.median(each for run in apart for each in run["trips"])
    rng = np.random.default_rng(0)
    rows = [
        [count, *(f"{simulate(phases, trip, count, size, rng):.0f}" for size in (BATCH, 8 * count))]
        for count in (1, 2, 4, 8, 16, 32)
    ]
    search, build, run = (
        1e3 * statistics.fmean(sum(each[name] for name in names) for each in phases)
        for names in (("search", "model"), ("build",), ("run",))
    )
    header = ["Workers", "Simulated records a second, batches of 16", "Batches of 8 a worker"]
    simulation = (
        f"{table(header, rows)}\n\nRecorded per candidate: {search:.1f} ms of search and learning, "
        f"{build:.1f} ms of building and {run:.1f} ms of timing; {trip * 1e3:.1f} ms a round trip. "
        f"So one search process feeds at most {1e3 / search:.0f} records a second, the work of "
        f"{(build + run) / search:.1f} workers. Slower kernels keep more workers busy."
    )
    for section, text in (("throughput", throughput), ("simulation", simulation)):
        print(text) if args.quick else publish("cluster.md", section, text)


if __name__ == "__main__":
    main()
