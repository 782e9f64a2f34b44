"""A real Dask scheduler and three workers, on loopback only."""

import contextlib
import itertools
import json
import os
import socket
import sys
import time
from collections import Counter

import numpy as np
import psutil
import pytest
from distributed import Client

import metaschedule as ms
from metaschedule import ops, te
from metaschedule.cli import main
from metaschedule.compiler.codegen.objects import object_code
from metaschedule.measurement import dask_link as module

LOOPBACK = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
CORES = psutil.Process().cpu_affinity()
WORKER_CORES = [CORES[0], CORES[-1], CORES[0]]  # the first and the last share theirs
TARGET = ms.Target("llvm -num-cores=1")
MATMUL = ops.matmul(24, 40, 16)
CHEAP = {"strategy": "random", "cost_model": "random"}
one_core_each = pytest.mark.skipif(
    not hasattr(os, "sched_getaffinity"), reason="a worker cannot tell which core is its own"
)

# Each worker logs its builds and timings. The first to find the file `die` is killed in mid-task.
SPY = """
import contextlib, json, os, signal, time
import psutil
import metaschedule as ms

def watched(kind, method):
    def call(self, items):
        began, results = time.monotonic(), []
        for result in method(self, items):
            results.append(result)
            with contextlib.suppress(FileNotFoundError):
                os.remove(f"die-{kind}")
                os.kill(os.getpid(), signal.SIGKILL)
        keys = [getattr(each, "candidate", each).key for each in items]
        core = min(psutil.Process().cpu_affinity())
        entry = dict(kind=kind, pid=os.getpid(), core=core, keys=keys)
        with open("log", "a") as log:
            log.write(json.dumps(entry | {"span": [began, time.monotonic()]}) + "\\n")
        return results
    return call

def dask_setup(worker):
    ms.LocalBuilder.build = watched("build", ms.LocalBuilder.build)
    ms.LocalRunner.run = watched("run", ms.LocalRunner.run)
"""


class Cluster:
    def __init__(self, folder):
        self.folder, self.scheduler, self.client, self.workers = folder, None, None, {}
        (folder / "spy.py").write_text(SPY)

    def _start(self, role, *options):
        command = [sys.executable, "-m", "dask", role, "--scheduler-file", "address.json"]
        with open(self.folder / "output", "a") as output:
            environment = os.environ | {"TMPDIR": str(self.folder)}
            process = {"cwd": self.folder, "env": environment, "stdout": output, "stderr": output}
            return psutil.Popen([*command, *LOOPBACK, *options], **process)

    def repair(self):
        """Start whatever is not running."""
        if self.scheduler is None or self.scheduler.poll() is not None:
            self.close()
            (self.folder / "address.json").unlink(missing_ok=True)
            self.scheduler = self._start("scheduler", "--port", "0")
        for place, core in enumerate(WORKER_CORES):
            if place not in self.workers or self.workers[place].poll() is not None:
                options = ["--no-nanny", "--nthreads", "2", "--preload", "spy.py"]
                self.workers[place] = self._start("worker", *options)
                self.workers[place].cpu_affinity([core])
        if self.client is None:
            file = self.folder / "address.json"
            self.client = Client(scheduler_file=str(file), timeout=120, set_as_default=False)
        deadline = time.monotonic() + 120
        while len(self.client.nthreads()) != len(WORKER_CORES):
            assert time.monotonic() < deadline, (self.folder / "output").read_text()
            time.sleep(0.05)
        (self.folder / "log").write_text("")
        self.address = self.client.scheduler.address

    def close(self):
        for client in filter(None, [self.client, *module._clients.values()]):
            client.close()
        for process in filter(None, [*self.workers.values(), self.scheduler]):
            if process.poll() is None:
                process.kill()
                process.wait()
        self.client = None

    def remote(self):
        return {"builder": ms.DaskBuilder(self.client), "runner": ms.DaskRunner(self.client)}

    def log(self, kind=None):
        entries = map(json.loads, (self.folder / "log").read_text().splitlines())
        return [each for each in entries if kind in (None, each["kind"])]

    @contextlib.contextmanager
    def altered(self, name, value):
        """Give one worker another value of `name`, which is a module and its attribute."""
        address = min(self.client.nthreads())
        home, attribute = name.rsplit(".", 1)

        def swap(new):
            old = getattr(sys.modules[home], attribute)
            setattr(sys.modules[home], attribute, new)
            return old

        old = self.client.run(swap, value, workers=[address])[address]
        try:
            yield address
        finally:
            self.client.run(swap, old, workers=[address])


@pytest.fixture(scope="module")
def processes(tmp_path_factory):
    with contextlib.closing(Cluster(tmp_path_factory.mktemp("cluster"))) as made:
        yield made


@pytest.fixture
def cluster(processes):
    processes.repair()
    return processes


def candidates(count, target=TARGET, workload=MATMUL):
    space, rng = ms.design_space(workload, target), np.random.default_rng(0)
    return list(dict.fromkeys(space.sample(rng) for _ in range(4 * count)))[:count]


def command(*words):
    with pytest.raises(SystemExit) as ended:
        main([str(word) for word in words])
    return ended.value.code or 0


@one_core_each
def test_tune_spreads_over_the_workers_and_never_shares_a_core(cluster, tmp_path):
    words = "tune matmul m=24 n=40 k=16 --trials 24 --strategy random --cost-model random"
    assert command(*words.split(), "--db", tmp_path / "t.db", "--cluster", cluster.address) == 0
    with ms.Database(tmp_path / "t.db") as database:
        records = database.records(MATMUL, TARGET)  # the workers' single core, not ours
    assert [record.status for record in records] == ["ok"] * 24
    assert {record.environment["worker"] for record in records} == set(cluster.client.nthreads())
    assert all(record.environment["hardware"]["mcpu"] == TARGET.mcpu for record in records)
    assert len({entry["pid"] for entry in cluster.log("build")}) == 3
    for core in CORES:
        spans = sorted(entry["span"] for entry in cluster.log() if entry["core"] == core)
        assert all(first[1] <= second[0] for first, second in itertools.pairwise(spans))
    finalists = {record.candidate.key for record in records if record.final}
    assert [set(entry["keys"]) for entry in cluster.log("run")[-5:]] == [finalists] * 5

    rng = np.random.default_rng(0)
    a, b = rng.random((24, 16), np.float32), rng.random((16, 40), np.float32)
    kernel = ms.compile(MATMUL, database=tmp_path / "t.db", target=TARGET)
    np.testing.assert_allclose(kernel(a, b), a @ b, rtol=1e-5)
    for process in [cluster.scheduler, *cluster.workers.values()]:
        assert {each.laddr.ip for each in process.net_connections()} == {"127.0.0.1"}


@one_core_each
def test_collect_and_compare_measure_on_the_workers(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    words = f"matmul m=24 n=40 k=16 --trials 3 --cluster {cluster.address}".split()
    assert command("collect", *words, "--db", "c.db") == 0
    assert command("compare", *words, "--seeds=1", "--strategy=random", "--cost-model=random") == 0
    for path in ("c.db", *tmp_path.glob("comparison/*.db")):
        with ms.Database(path) as database:
            records = database.records(MATMUL, TARGET)
        assert len(records) == 3 and all("worker" in each.environment for each in records)
    assert path != "c.db"


@one_core_each
def test_the_search_goes_on_while_a_batch_is_measured(cluster):
    class Watcher(ms.SearchStrategy):
        def ask(self, n):
            asked.append(n)
            # Waits inside the search for a timing, which only overlap can bring.
            deadline = time.monotonic() + 60
            while len(asked) == 2 and not cluster.log("run"):
                assert time.monotonic() < deadline
                time.sleep(0.01)
            return [queue.pop() for _ in range(n)]

        def tell(self, records):
            told.append(len(asked))

    queue, asked, told = candidates(4), [], []
    ms.tune(MATMUL, 4, strategy=Watcher, cost_model="random", batch_size=2, **cluster.remote())
    assert told == [2, 2]


def test_samples_of_a_dynamic_workload_reach_the_workers(cluster):
    n = te.var("n", sizes=[4, 9])
    x, offsets = te.placeholder((n,), name="x"), te.placeholder((n,), "int32", name="offsets")
    y = te.compute((n,), lambda i: x[i + offsets[i]])  # random offsets would read outside x
    workload = ms.Workload([x, offsets], [y], samples={"offsets": lambda n: -np.arange(n)})
    (record,) = ms.measure(candidates(1, workload=workload), **cluster.remote())
    assert (record.status, set(record.timings)) == ("ok", {(4,), (9,)})


def test_a_crashing_kernel_is_a_record_and_the_worker_lives(cluster):
    text = """@kernel_prepared = constant [1 x i64] zeroinitializer
        define i32 @kernel(ptr %pool, ptr %slots) { store volatile i32 0, ptr null ret i32 0 }"""
    builder, runner = cluster.remote().values()
    (good,) = builder.build(candidates(1))
    bad, before = ms.Build(good.candidate, object_code(text, TARGET)), cluster.client.nthreads()
    results = list(runner.run([bad, good, good, good]))
    assert [each.status for each in results] == ["crash", "ok", "ok", "ok"]
    assert "signal 11" in results[0].error and cluster.client.nthreads() == before


@one_core_each
def test_unlike_machines_are_never_mixed(cluster):
    other = ms.Target("llvm -core-kind=little -num-cores=1")
    with cluster.altered("metaschedule.core.host.used_core_kinds", lambda: "little") as address:
        with pytest.raises(ms.TargetError, match="unlike machines") as refusal:
            ms.tune(MATMUL, 1, **CHEAP, **cluster.remote())
        assert other.key in str(refusal.value) and TARGET.key in str(refusal.value)
        records = ms.measure(candidates(4) + candidates(4, other), **cluster.remote())
    assert [each.environment["worker"] == address for each in records] == [False] * 4 + [True] * 4


@one_core_each
def test_no_matching_worker_or_another_version_is_a_clear_error(cluster):
    with pytest.raises(ms.TargetError, match=f"no worker at .* matches .*{TARGET.key}"):
        ms.tune(MATMUL, 1, target="llvm -num-cores=3", **CHEAP, **cluster.remote())
    with (
        cluster.altered("metaschedule.__version__", "0.0.1") as address,
        pytest.raises(ms.TuningError, match=f"{address} has version 0.0.1"),
    ):
        ms.tune(MATMUL, 1, **CHEAP, **cluster.remote())
    assert not cluster.log("run")


@pytest.mark.parametrize("stage", ["build", "run"])
def test_a_lost_workers_candidates_are_measured_elsewhere_once(cluster, stage):
    wanted = candidates(9)
    (cluster.folder / f"die-{stage}").touch()
    records = ms.measure(wanted, **cluster.remote())
    assert sorted(each.poll() or 0 for each in cluster.workers.values()) == [-9, 0, 0]
    assert [(each.candidate, each.status) for each in records] == [(c, "ok") for c in wanted]
    assert {each.environment["worker"] for each in records} <= set(cluster.client.nthreads())
    timed = Counter(key for entry in cluster.log("run") for key in entry["keys"])
    assert timed == Counter(each.key for each in wanted)


def test_the_scheduler_forgets_a_task_whose_results_have_arrived(cluster):
    link = module.Cluster(cluster.client)
    (chunk,) = link.submit(list, [[1, 2]], (), set(link.machines()))
    assert link.collect(chunk, str) == [1, 2]
    deadline = time.monotonic() + 20
    while cluster.client.who_has().get(chunk.future.key):
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("builder", ["local", "dask"])
def test_a_search_outlives_a_worker(cluster, builder):
    (cluster.folder / "die-run").touch()
    remote = cluster.remote() | ({"builder": "local"} if builder == "local" else {})
    remote["runner"].exact = True
    records = ms.tune(MATMUL, 10, batch_size=4, **CHEAP, **remote).records
    assert sorted(each.poll() or 0 for each in cluster.workers.values()) == [-9, 0, 0]
    assert len({each.candidate for each in records}) == 10 and not any(r.failed for r in records)
    assert all(each.phases["build"] > 0 and each.phases["run"] > 0 for each in records)


def test_losing_all_workers_and_then_the_scheduler_ends_with_errors(cluster, tmp_path, monkeypatch):
    def kill_workers(task, record):
        for worker in cluster.workers.values():
            if worker.poll() is None:
                worker.kill()
                worker.wait()

    monkeypatch.setattr(module, "_PATIENCE", 0.5)
    remote, path = cluster.remote(), tmp_path / "t.db"
    with pytest.raises(ms.TuningError, match="has no workers"):
        ms.tune(MATMUL, 64, path, batch_size=1, callbacks=[kill_workers], **CHEAP, **remote)
    with ms.Database(path) as database:
        assert {record.status for record in database.records()} == {"ok"}
    monkeypatch.setattr(cluster.client, "_timeout", 1)  # for which it tries to reconnect
    cluster.scheduler.kill()
    cluster.scheduler.wait()
    with pytest.raises(ms.TuningError, match="lost the Dask scheduler"):
        ms.measure(candidates(1), **remote)


def test_an_unreachable_scheduler_is_one_message(capsys, monkeypatch):
    monkeypatch.setattr(module, "_PATIENCE", 0.5)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        assert command("tune", "GMM", "--cluster", address) == 1  # the connection is refused
        silent.listen()
        assert command("tune", "GMM", "--cluster", address) == 1  # it is never answered
    errors = capsys.readouterr().err
    assert errors.count(f"error: cannot reach a Dask scheduler at '{address}'") == 2
    assert "Traceback" not in errors


def test_a_problem_is_tuned_on_the_workers(cluster):
    scale = 2
    measured = ms.Problem("p", {"a": range(1, 9)}, measure=lambda p: scale * p["a"])
    result = ms.tune(measured, 8, **CHEAP, **cluster.remote())
    assert result.best.candidate.configuration == {"a": 1} and result.best.seconds == 2
    assert all("worker" in each.environment for each in result.records)
    built = ms.Problem("q", {"n": [1, 2]}, build=lambda p: lambda: p["n"], expected=2)
    result = ms.tune(built, 2, **CHEAP, **cluster.remote())
    assert result.best.final and sum(each.status == "wrong_result" for each in result.records) == 1
