"""How busy one search keeps eight Dask workers that sleep, on loopback. About a minute.

With --real: records a second on workers that build and time, each pinned to a core. That takes
about 2 minutes, and two cores.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
import zlib
from pathlib import Path

import numpy as np

import metaschedule as ms
from experiments.harness.publishing import cached, publish, source, table
from metaschedule import ops

SIZE, BATCH, WORKERS = 256, 16, 8
# A strategy with its model, the mean milliseconds of a trial, and the trials of the run.
CASES = [
    ("evolutionary", "xgboost", 250, 320),
    ("evolutionary", "xgboost", 100, 384),
    ("evolutionary", "xgboost", 50, 384),
    ("evolutionary:effort=4", "xgboost", 50, 384),
    ("random", "random", 50, 384),
]
SPREAD, BUILDING, OPENING = 0.5, 0.85, 4 * BATCH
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
    """Each worker has a list of cores, and locks of its own as if on a machine of its own."""
    from distributed import Client

    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        file = f"{folder}/scheduler.json"

        def start(role, cores, *options):
            command = ["taskset", "-c", ",".join(map(str, cores)), sys.executable, "-m", "dask"]
            command += [role, "--scheduler-file", file, *LOOPBACK, *options]
            own = {"env": os.environ | {"TMPDIR": tempfile.mkdtemp(dir=folder)}}
            process = stack.enter_context(
                subprocess.Popen(command, stderr=subprocess.DEVNULL, **own)
            )
            stack.callback(process.kill)

        start("scheduler", os.sched_getaffinity(0), "--port", "0")
        for cores in worker_cores:
            start("worker", cores, "--nthreads", "1", "--no-nanny", "--local-directory", folder)
        client = stack.enter_context(Client(scheduler_file=file))
        client.wait_for_workers(len(worker_cores), timeout=120)
        yield client


def measure(setup, seed, trials):
    """One run, in a process of its own so that its threads and workers have the right cores."""
    cores = sorted(os.sched_getaffinity(0))
    own, workers = ([cores[place] for place in places] for places in SETUPS[setup])
    with tempfile.TemporaryDirectory() as folder:
        job = json.dumps([workers, seed, trials, folder])
        command = ["taskset", "-c", ",".join(map(str, own)), sys.executable, "-m", __spec__.name]
        command += ["--job", job]
        subprocess.run(command, check=True)
        return json.loads(Path(folder, "result.json").read_text())


def run_job(workers, seed, trials, folder):
    with contextlib.ExitStack() as stack:
        remote = {}
        if workers:
            client = stack.enter_context(cluster([[core] for core in workers]))
            remote = {"builder": ms.DaskBuilder(client), "runner": ms.DaskRunner(client)}
        workload = ops.matmul(SIZE, SIZE, SIZE)
        records = ms.tune(workload, trials, f"{folder}/t.db", seed=seed, **remote).records
    if failed := [record.error for record in records if record.failed]:
        raise RuntimeError(f"{len(failed)} trials failed: {failed[0]}")
    # The first batch pays for imports and for starting processes.
    seconds = records[-1].elapsed - records[BATCH - 1].elapsed
    result = {"seconds": seconds, "records": len(records) - BATCH}
    Path(folder, "result.json").write_text(json.dumps(result))


def rate(runs):
    return sum(run["records"] for run in runs) / sum(run["seconds"] for run in runs)


def throughput(quick):
    if len(os.sched_getaffinity(0)) < 2:
        sys.exit("This experiment needs two cores.")
    seeds, trials = (1, 2 * BATCH) if quick else (2, 6 * BATCH)
    saved = cached("cluster-rates.json")
    done = json.loads(saved.read_text()) if saved.exists() and not quick else {}
    runs = {setup: [] for setup in SETUPS}
    for seed in range(seeds):
        for setup in reversed(SETUPS) if seed % 2 else SETUPS:
            key = f"{setup}, seed {seed}, {trials} trials"
            done[key] = done.get(key) or measure(setup, seed, trials)
            runs[setup].append(done[key])
            print(f"{key}: {rate([done[key]]):.1f} records a second", flush=True)
            if not quick:
                saved.write_text(json.dumps(done))

    local = runs["Local runner"]
    rows = [
        [
            setup,
            f"{rate(own):.1f}",
            ", ".join(f"{rate([run]):.1f}" for run in own),
            f"{rate(own) / rate(local):.0%}",
        ]
        for setup, own in runs.items()
    ]
    return (
        f"{table(['Set-up', 'Records a second', 'Each seed', 'Of local'], rows)}\n\n"
        f"Matmul {SIZE}³ for one thread, the default search, {trials} trials a run, without the "
        f"first batch. Each worker is pinned to a core. {source('--real')}"
    )


def sleep_instead(mean):
    """On a worker: stand in for building and timing. A kernel's time is its analytic estimate."""

    def sleep(candidate, share):
        luck = np.random.default_rng(zlib.crc32(candidate.key.encode())).normal()
        began = time.monotonic()
        time.sleep(mean * share * np.exp(SPREAD * luck - SPREAD**2 / 2))
        return began, time.monotonic()

    def build(self, candidates):
        return [ms.Build(each, json.dumps(sleep(each, BUILDING)).encode()) for each in candidates]

    def run(self, builds):
        for each in builds:
            spans = {"spans": [json.loads(each.code), sleep(each.candidate, 1 - BUILDING)]}
            yield ms.Measurement({(): (each.candidate.plan.estimate(),)}, environment=spans)

    ms.LocalBuilder.build, ms.LocalRunner.run = build, run


def sleeping_run(client, strategy, model, milliseconds, trials):
    client.run(sleep_instead, milliseconds / 1e3)
    remote = {"builder": ms.DaskBuilder(client), "runner": ms.DaskRunner(client)}
    remote["runner"].exact = True
    with tempfile.TemporaryDirectory() as folder:
        began, cpu = time.monotonic(), time.process_time()
        search = {"strategy": strategy, "cost_model": model, **remote}
        records = ms.tune(ops.matmul(SIZE, SIZE, SIZE), trials, f"{folder}/t.db", **search).records
        ended, cpu = time.monotonic(), time.process_time() - cpu
    spans = np.array([record.environment["spans"] for record in records])

    def busy(start, end):
        return np.diff(spans.clip(start, end)).sum() / (end - start) / WORKERS

    starts = np.sort(spans[:, 0, 0])
    opening = min(OPENING, trials // 2)
    searching = np.mean([each.phases["search"] + each.phases["model"] for each in records])
    return [
        f"`{strategy}`",
        milliseconds,
        trials,
        f"{busy(starts[opening], starts[-1]):.0%}",
        f"{busy(began, ended):.0%}",
        f"{(trials - 1 - opening) / (starts[-1] - starts[opening]):.0f}",
        f"{searching * 1e3:.1f}",
        f"{cpu / trials * 1e3:.1f}",
    ]


def utilisation(quick):
    with cluster([os.sched_getaffinity(0)] * WORKERS) as client:
        sleeping_run(client, "evolutionary:effort=1", "xgboost", 1, 5 * BATCH)  # for the imports
        cases = [("random", "random", 50, 2 * BATCH)] if quick else CASES
        rows = [sleeping_run(client, *case) for case in cases]
    header = ["Strategy", "A trial, ms", "Trials", "Busy", "Busy, whole run", "Trials a second"]
    return (
        f"{table([*header, 'Search and model, ms a trial', 'Client CPU, ms a trial'], rows)}\n\n"
        f'Matmul {SIZE}³, batches of {BATCH}, with a database. "Busy" and the rate are from trial '
        f"{OPENING} to the start of the last. The client, the scheduler and the workers share the "
        f"cores. {source()}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--real", action="store_true", help="build and time real kernels")
    parser.add_argument("--quick", action="store_true", help="a smoke test; publishes nothing")
    parser.add_argument("--job", type=json.loads, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.job:
        return run_job(*args.job)
    experiment = throughput if args.real else utilisation
    text = experiment(args.quick)
    print(text) if args.quick else publish("results/tuner.md", experiment.__name__, text)


if __name__ == "__main__":
    main()
