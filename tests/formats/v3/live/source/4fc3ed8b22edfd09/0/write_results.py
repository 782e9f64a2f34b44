"""Write what a release's commands leave behind, besides the files of `write.py`.

    python tests/formats/write_results.py tests/formats/v2

Run it with the release that the folder stands for. Times are made up, but for the benchmark log's.
`results.json` keeps what that release read from these files, for later ones to agree with.
"""

import json
import runpy
import sys
import tempfile
import zlib
from pathlib import Path

import metaschedule as ms
from metaschedule import ops
from metaschedule.cli import app
from metaschedule.database import parts

HERE = Path(__file__).parent
SPACES = runpy.run_path(str(HERE / "write_spaces.py"))
SAMPLES = runpy.run_path(str(HERE.parent / "support" / "sample_records.py"))
TARGET = SPACES["TARGETS"][0]
CHEAP = {"strategy": "random", "cost_model": "random", "target": TARGET}
FIELDS = (
    "run", "order", "status", "error", "seconds", "slower_than", "cost", "spread", "final",
    "run_secs", "reference", "drift", "lowering", "reference_kernel", "environment", "phases",
)  # fmt: skip


class Runner(ms.Runner):
    """Noisy times with slow spells. Some programs are cut short and some crash."""

    def __init__(self, **runtime):
        self.calls, self.runtime_options = 0, ms.Runtime().as_json() | runtime

    def run(self, builds):
        for build in builds:
            self.calls += 1
            own = zlib.crc32(build.candidate.key.encode()) % 100
            pace = (1.5 if self.calls // 9 % 3 == 1 else 1) * (1 + self.calls * 7 % 11 / 200)
            pace *= 4 if "cold" in self.runtime_options else 1
            sizes = build.candidate.workload.tuning_sizes
            timings = {at: (1e-6 * (1 + own / 10 + sum(at)) * pace,) for at in sizes}
            environment = {"hardware": {"cpu": "none"}, "runtime": self.runtime_options}
            about = {"reference": 2e-5 * pace, "environment": environment, "reference_kernel": "k"}
            if own < 10:
                yield ms.Measurement({}, "crash", "signal 11", **about)
            elif own > 80:
                yield ms.Measurement(timings, "slow", "cut short", **about)
            else:
                yield ms.Measurement(timings, **about)


def dense():
    return ops.dense(13, 40, 24, activation="relu")


def described(record):
    fields = {name: getattr(record, name) for name in FIELDS}
    return json.loads(json.dumps(fields | {"key": record.candidate.key}))


def command(*words):
    app([str(each) for each in words], standalone_mode=False)


def write_database(path, scratch):
    """Tuned warm and then cold, collected in passes, a graph's choice, and each kind of import."""
    how = {"builder": SPACES["Builder"](), "runner": Runner()}
    ms.tune(dense(), 10, path, run="warm", **CHEAP, **how)
    ms.tune(dense(), 10, path, run="cold", seed=1, **CHEAP, **how | {"runner": Runner(cold=True)})
    for workload, count in ((ops.matmul(24, 16, 8), 32), (SPACES["workloads"]()[-1], 4)):
        ms.collect(workload, count, path, target=TARGET, run="passes", **how)
    graph = ms.combine_parallel_dense(SPACES["graphs"]()[0], to_batch=True)
    ms.tune(graph, 6, path, run="graph", **CHEAP, **how)
    logs = {
        "ansor.json": SAMPLES["ansor_line"](),
        "cache.json": SAMPLES["kernel_tuner_cache"](),
        "t4.json": json.dumps(SAMPLES["t4_results"]()),
        "tvm/database_workload.json": SAMPLES["TVM_WORKLOADS"],
        "tvm/database_tuning_record.json": SAMPLES["tvm_line"](),
    }
    (scratch / "tvm").mkdir()
    for name, text in logs.items():
        (scratch / name).write_text(text)
    command("import", *(scratch / name for name in list(logs)[:4]), "--db", path)


def main(folder, scratch):
    path = folder / "runs.db"
    if path.exists():
        sys.exit(f"{path} exists, and is never written again")
    write_database(path, scratch)
    command("dump", folder / "runs.jsonl.gz", "--db", path)
    with ms.Database(path) as database:
        records, collected = database.records(), database.records(run="passes")
    parts.write(folder / "part.json.xz", [(each, "train") for each in collected])

    arms = {"strategies": ["random", "annealing"], "cost_models": "random", "seeds": 2, "trials": 5}
    live = {"builder": SPACES["Builder"](), "runner": Runner(), "target": TARGET}
    table = ms.ReplaySpace([each for each in collected if not each.candidate.workload.size_names])
    results = {
        "records": [described(each) for each in records],
        "replayed": list(ms.compare(table, out=folder / "replayed", **arms)),
        "live": list(ms.compare(dense(), out=folder / "live", **arms, **live)),
        "scores": ms.score(
            collected, "analytic", hold_out="records", folds=2, out=folder / "scores"
        ),
    }
    (folder / "results.json").write_text(json.dumps(results) + "\n")

    ms.tune(ops.softmax(4, 16), 1, scratch / "real.db", strategy="random", cost_model="random")
    command("bench", "--db", scratch / "real.db", "--out", folder / "bench.jsonl", "--repeats", 2)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(sys.argv[1]), Path(temporary))
