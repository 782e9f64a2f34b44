"""Other people's machines: containers, OpenMP's binding, and Pythons that lack a call."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import metaschedule as ms
from metaschedule.compiler.runtime.arrays import aligned_empty
from metaschedule.core import affinity, host

CORES = sorted(affinity.reclaim())
GIB = 1 << 30
V2 = "30 23 0:26 / /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1 = """33 32 0:30 {root} /cg/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct
35 32 0:32 {root} /cg/cpuset rw - cgroup cgroup rw,cpuset
36 32 0:33 {root} /cg/memory ro master:9 - cgroup cgroup rw,memory
42 32 0:39 / /cg/unified rw - cgroup2 cgroup2 rw"""
IN_V1 = "5:cpuset:/other\n4:memory:/a/b\n2:cpu,cpuacct:/a/b\n0::/"


@pytest.fixture
def machine(monkeypatch):
    """Eight cores and 16 GiB, with these cgroups."""

    def make(mounts, membership, files):
        files = {f"/cg/{name}": str(text) for name, text in files.items()} | {
            "/proc/self/mountinfo": "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n" + mounts,
            "/proc/self/cgroup": membership,
            "/proc/meminfo": f"MemTotal: 33554432 kB\nMemAvailable: {16 << 20} kB",
        }
        monkeypatch.setattr(host, "cores", lambda: list(range(8)))
        monkeypatch.setattr(host, "_read", lambda path: files.get(str(path), ""))

    return make


def quota(group, microseconds):
    start = f"cpu,cpuacct/{group}cpu.cfs_"
    return {f"{start}quota_us": microseconds, f"{start}period_us": 100000}


def limit(group, most, used):
    start = f"memory/{group}memory."
    return {f"{start}limit_in_bytes": most, f"{start}usage_in_bytes": used}


@pytest.mark.parametrize(
    ("mounts", "membership", "files", "expected"),
    [
        ("", "", {}, 8),
        (V2, "0::/", {"cpu.max": "max 100000"}, 8),
        (V2, "0::/", {"cpu.max": "50000 100000"}, 1),
        (V2, "0::/a/b", {"a/cpu.max": "250000 100000", "a/b/cpu.max": "max 100000"}, 3),
        (V2, "0::/a/b", {"a/c/cpu.max": "100000 100000"}, 8),
        (V1.format(root="/"), IN_V1, quota("a/b/", 400000) | quota("", -1), 4),
        (V1.format(root="/"), IN_V1, quota("a/b/", -1) | quota("a/", 200000), 2),
        (V1.format(root="/"), IN_V1, quota("other/", 100000), 8),
        (V1.format(root="/a/b"), IN_V1, quota("", 200000), 2),
        (V1.format(root="/a"), IN_V1, quota("b/", 300000), 3),
        (V1.format(root="/elsewhere"), IN_V1, quota("", 200000), 2),
    ],
)
def test_a_quota_caps_the_cores(machine, mounts, membership, files, expected):
    machine(mounts, membership, files)
    assert host.usable_cores() == expected


@pytest.mark.parametrize(
    ("mounts", "membership", "files", "expected"),
    [
        ("", "", {}, 16),
        (V2, "0::/", {"memory.max": "max", "memory.current": GIB}, 16),
        (V2, "0::/", {"memory.max": 4 * GIB, "memory.current": GIB}, 3),
        (V2, "0::/", {"memory.max": GIB, "memory.current": 2 * GIB}, 0),
        (
            V2,
            "0::/a/b",
            {
                "a/b/memory.max": 8 * GIB,
                "a/memory.max": 4 * GIB,
                "a/memory.current": 4 * GIB,
                "a/memory.stat": f"file {3 * GIB}\nactive_file {GIB}\ninactive_file {GIB}",
            },
            2,
        ),
        (V1.format(root="/"), IN_V1, limit("a/b/", 2**63 - 4096, GIB), 16),
        (V1.format(root="/a/b"), IN_V1, limit("", 2 * GIB, GIB), 1),
        (
            V1.format(root="/"),
            IN_V1,
            limit("a/", 6 * GIB, 5 * GIB)
            | {"memory/a/memory.stat": f"inactive_file 0\ntotal_inactive_file {2 * GIB}"},
            3,
        ),
    ],
)
def test_a_limit_caps_the_free_memory(machine, mounts, membership, files, expected):
    machine(mounts, membership, files)
    assert host.free_bytes() == expected * GIB


def test_an_array_past_the_containers_limit_is_refused(machine):
    machine(V2, "0::/", {"memory.max": GIB, "memory.current": 0})
    with pytest.raises(ms.ArgumentError, match=r"only 1\.0 GiB is free"):
        aligned_empty([2 * GIB], "uint8")


def printed(script, *arguments, **variables):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return json.loads(subprocess.check_output(command, env=os.environ | variables, timeout=300))


two_cores = pytest.mark.skipif(
    host.usable_cores() < 2 or not hasattr(os, "sched_getaffinity"),
    reason="needs two cores to bind to",
)
USE_ALL = """
import json, os, sys, time
if sys.argv[1] == "first":
    import xgboost
    assert len(os.sched_getaffinity(0)) == 1
import numpy as np
import metaschedule as ms
from metaschedule.measurement import worker
x = ms.te.placeholder((64,))
sch = ms.Schedule(ms.Workload([x], [ms.te.compute((64,), lambda i: x[i] + 1, name="y")]))
sch.parallel(sch.get_loops(sch.get_block("y"))[0])
kernel = ms.build(sch.workload, sch.trace)
if sys.argv[1] == "last":
    import xgboost
    assert len(os.sched_getaffinity(0)) == 1
before = set(os.listdir("/proc/self/task"))
kernel(np.zeros(64, "float32"))
threads = set(os.listdir("/proc/self/task")) - before
time.sleep(0.5)  # a new thread is narrow for a moment, to leave the caller's core
with worker.borrowed("test") as (child,):
    found = [child.call(60, eval, "__import__('xgboost') and os.sched_getaffinity(0)")]
found.append(os.sched_getaffinity(int(min(threads))))
print(json.dumps([ms.Target().key, *map(sorted, found)]))
"""


@two_cores
@pytest.mark.parametrize("xgboost", ["first", "last"])
def test_openmps_binding_narrows_neither_target_nor_workers_nor_pool(xgboost):
    assert printed(USE_ALL, xgboost, OMP_PROC_BIND="true") == [ms.Target().key, CORES, CORES]


# Only the module under test, and the OpenMP that XGBoost loads: both start much sooner alone.
STEPS = """
import ctypes, json, os, runpy, sys, threading
def ours(): global reclaim; reclaim = runpy.run_path(sys.argv[1])["reclaim"]
def openmp(): ctypes.CDLL(sys.argv[2])
def narrow(core): os.sched_setaffinity(0, {core})
def show(): print(json.dumps(sorted(reclaim())))
def show_in_thread(): threading.Thread(target=show).start()
first, *_, last = sorted(os.sched_getaffinity(0))
exec(sys.argv[3])
"""


@two_cores
@pytest.mark.parametrize(
    ("steps", "variables", "expected"),
    [
        ("narrow(first); openmp(); ours(); show()", {}, CORES[:1]),  # as under taskset
        ("ours(); narrow(first); openmp(); show()", {}, CORES[:1]),
        ("openmp(); ours(); narrow(first); show()", {}, CORES[:1]),
        ("ours(); openmp(); reclaim(); narrow(first); show()", {}, CORES[:1]),
        ("ours(); openmp(); narrow(last); show()", {}, CORES[-1:]),
        ("ours(); openmp(); narrow(first); show()", {"OMP_PROC_BIND": "false"}, CORES[:1]),
        ("ours(); openmp(); show_in_thread()", {}, CORES),
        ("openmp(); ours(); show()", {"OMP_PLACES": "cores"}, CORES),
        ("ours(); openmp(); show()", {"GOMP_CPU_AFFINITY": str(CORES[-1])}, CORES),
    ],
)
def test_only_openmps_own_narrowing_is_undone(steps, variables, expected):
    import threadpoolctl
    import xgboost  # noqa: F401

    openmp = threadpoolctl.ThreadpoolController().select(user_api="openmp").info()[0]["filepath"]
    ours = Path(host.__file__).with_name("affinity.py")
    assert printed(STEPS, ours, openmp, steps, **{"OMP_PROC_BIND": "true"} | variables) == expected


WITHOUT_MEMFD = """
import os, sys
vars(os).pop("memfd_create", None)
import numpy as np
import metaschedule as ms
workload = ms.ops.matmul(m=4, n=4, k=4)
result = ms.tune(workload, trials=2, strategy="random", cost_model="random")
assert all(record.status == "ok" for record in result.records)
ms.export(workload, sys.argv[1])
(kernel,) = ms.load(sys.argv[1]).values()
print(kernel(*np.ones((2, 4, 4), "float32")).sum())
"""


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_a_python_without_memfd_create_tunes_and_loads_exports(tmp_path):
    assert printed(WITHOUT_MEMFD, tmp_path / "kernels.so") == 64


def test_children_do_not_inherit_a_memory_file():
    with open(host.memory_file("test"), "r+b") as file:
        assert not os.get_inheritable(file.fileno())
