"""A database of a million records: the time to find a best, and the memory of dump and import.

python -m experiments.tuner.million [--quick]
"""

import contextlib
import json
import os
import re
import shutil
import sqlite3
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import metaschedule as ms
from experiments.harness.publishing import publish, state, table
from metaschedule import ops
from metaschedule.compiler import host

QUICK = "--quick" in sys.argv
COUNT = 5_000 if QUICK else 1_000_000
SEEDS = 1000
# Half of all records belong to the first workload, which is the hard case for finding a best.
WORKLOADS = [ops.matmul(64 * (1 + index), 256, 256) for index in range(26)]
FOLDER = state("million-quick" if QUICK else "million")


def fill(path, log):
    """A database and a log: samples of the design space with made-up times, under many runs."""
    rng, environment = np.random.default_rng(0), host.describe()
    spaces = [ms.design_space(each) for each in WORKLOADS]
    records = [
        ms.Record(
            spaces[order % 2 * (1 + order // 2 % 25)].sample(rng),
            timings={(): tuple(rng.uniform(1e-4, 1e-3, 3).tolist())},
            order=order,
            phases={"search": 0.001, "model": 0.001, "build": 0.02, "run": 0.01},
            environment=environment,
        )
        for order in range(SEEDS)
    ]
    with ms.Database(path) as database:
        database.add(records)
    lines = command("dump", "--db", path)[2].splitlines()
    parts = [re.split(r'(?<="run":")|(?<="timestamp":)[0-9.]+', line) for line in lines]
    with log.open("w") as file:
        for order in range(COUNT):
            start, middle, end = parts[order % SEEDS]
            file.write(f"{start}run {order // SEEDS}{middle}{1.7e9 + order}{end}\n")
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        names = [row[1] for row in connection.execute("PRAGMA table_info(records)")][1:]
        changed = {"run": "'run ' || :copy", "timestamp": "timestamp + 1000 * :copy"}
        columns = ", ".join(changed.get(name, f'"{name}"') for name in names)
        connection.executemany(
            f"INSERT INTO records SELECT NULL, {columns} FROM records WHERE id <= {SEEDS}",
            [{"copy": copy} for copy in range(1, COUNT // SEEDS)],
        )
    return [min(r.seconds for r in records if r.candidate.workload == each) for each in WORKLOADS]


def command(*words):
    """The seconds, the peak resident megabytes and the output of a command."""
    began = time.perf_counter()
    # A child inherits its parent's peak, so a small process stands between us.
    wrapper = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    line = [sys.executable, "-c", wrapper, sys.executable, "-m", "metaschedule", *map(str, words)]
    *text, kilobytes = subprocess.check_output(line, text=True).splitlines()
    return time.perf_counter() - began, int(kilobytes) * 1024 / 1e6, "\n".join(text)


def step(name, function):
    """The result of a step, which is run only if no earlier call finished it."""
    done = FOLDER / f"{name}.json"
    if not done.exists():
        for leftover in FOLDER.glob(f"{name}.db*"):
            leftover.unlink()
        done.write_text(json.dumps(function()))
    return json.loads(done.read_text())


def find_best(path, workload):
    """Milliseconds to open the file and find the best, and that record."""
    began = time.perf_counter()
    with ms.Database(path, create=False) as database:
        best = database.best(workload)
        return 1e3 * (time.perf_counter() - began), best


def add_one(path):
    with ms.Database(path) as database:
        stored, times = database.best(WORKLOADS[0]).candidate, []
        for order in range(500):
            candidate = ms.Candidate(stored.workload, stored.trace)
            candidate.key = stored.key  # as in tuning, where the search has worked it out
            record = ms.Record(candidate, timings={(): (1.0,)}, run="added", order=order)
            began = time.perf_counter()
            database.add([record])
            times.append(1e3 * (time.perf_counter() - began))
    return statistics.fmean(times)


def main():
    FOLDER.mkdir(exist_ok=True)
    source, log, copy = FOLDER / "source.db", FOLDER / "records.jsonl", FOLDER / "copy.db"
    fastest = step("source", lambda: fill(source, log))
    with ThreadPoolExecutor(1) as beside:  # each command keeps one core busy
        out = FOLDER / "dump.jsonl.gz"
        dumping = beside.submit(step, "dump", lambda: command("dump", out, "--db", source))
        imported = step("copy", lambda: command("import", log, "--db", copy, "--json"))
        dumped = dumping.result()
    assert f"Wrote {COUNT} records" in dumped[2]
    assert json.loads(imported[2])["files"][0]["added"] == COUNT
    found = [find_best(copy, each) for each in WORKLOADS]
    assert [best.seconds for _, best in found] == fastest
    sizes = [f"{os.path.getsize(each) / 1e6:,.0f} MB" for each in (copy, log, out)]
    rows = [
        [
            "Open, and find a workload's best (the slowest)",
            f"{max(t for t, _ in found):.1f} ms",
            "",
        ],
        ["Add and commit one record (the mean)", f"{add_one(copy):.2f} ms", ""],
        ["`metaschedule dump`, gzipped", f"{dumped[0]:.0f} s", f"{dumped[1]:.0f} MB"],
        ["`metaschedule import`", f"{imported[0]:.0f} s", f"{imported[1]:.0f} MB"],
    ]
    text = (
        f"{table([f'With {COUNT:,} records', 'Time', 'Peak memory'], rows)}\n\n"
        f"The database takes {sizes[0]}, and its JSON Lines {sizes[1]}, or {sizes[2]} gzipped. "
        f"The two commands ran side by side, just after the files were written. {source()}"
    )
    print(text) if QUICK else publish("results/tuner.md", "million", text)
    shutil.rmtree(FOLDER)


if __name__ == "__main__":
    main()
