import ctypes
import os
import signal
import struct
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import metaschedule as ms
from metaschedule.compiler.codegen.objects import assembly, object_code
from metaschedule.compiler.runtime import pool
from metaschedule.compiler.runtime.loader import Library

# Slots: visits, threads seen, count, threads, scratch bytes, microseconds that a chunk sleeps.
# A chunk counts its visits, by 100 if another running chunk has its thread number.
COUNTING = """
declare i32 @usleep(i32)
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)
define internal void @task(ptr %frame, i64 %begin, i64 %end, i64 %thread) {
start:
  %f = load {ptr, ptr, i64, i64, ptr, i64}, ptr %frame
  %visits = extractvalue {ptr, ptr, i64, i64, ptr, i64} %f, 0
  %seen = extractvalue {ptr, ptr, i64, i64, ptr, i64} %f, 1
  %busy = extractvalue {ptr, ptr, i64, i64, ptr, i64} %f, 4
  %nap = extractvalue {ptr, ptr, i64, i64, ptr, i64} %f, 5
  %flag = getelementptr i8, ptr %busy, i64 %thread
  %was = atomicrmw xchg ptr %flag, i8 99 seq_cst
  %wide = zext i8 %was to i64
  %step = add i64 %wide, 1
  %naps = icmp ne i64 %nap, 0
  br i1 %naps, label %sleep, label %loop
sleep:
  %short = trunc i64 %nap to i32
  call i32 @usleep(i32 %short)
  br label %loop
loop:
  %i = phi i64 [%begin, %start], [%begin, %sleep], [%next, %loop]
  %visit = getelementptr i64, ptr %visits, i64 %i
  atomicrmw add ptr %visit, i64 %step monotonic
  %who = getelementptr i64, ptr %seen, i64 %i
  store i64 %thread, ptr %who
  %next = add i64 %i, 1
  %more = icmp slt i64 %next, %end
  br i1 %more, label %loop, label %done
done:
  store atomic i8 0, ptr %flag seq_cst, align 1
  ret void
}
define i32 @kernel(ptr %pool, ptr %slots) {
start:
  %s = load [6 x i64], ptr %slots
  %count = extractvalue [6 x i64] %s, 2
  %threads = extractvalue [6 x i64] %s, 3
  %bytes = extractvalue [6 x i64] %s, 4
  %reserve = load ptr, ptr %pool
  %scratch = call ptr %reserve(ptr %pool, i64 %bytes)
  %number = ptrtoint ptr %scratch to i64
  %none = icmp eq i64 %number, 0
  br i1 %none, label %fail, label %run
fail:
  ret i32 1
run:
  call void @llvm.memset.p0.i64(ptr %scratch, i8 0, i64 %bytes, i1 false)
  %frame = alloca [6 x i64]
  %filled = insertvalue [6 x i64] %s, i64 %number, 4
  store [6 x i64] %filled, ptr %frame
  %launch.at = getelementptr ptr, ptr %pool, i64 1
  %launch = load ptr, ptr %launch.at
  call void %launch(ptr %pool, ptr @task, ptr %frame, i64 %count, i64 %threads)
  %misaligned = and i64 %number, 63
  %status = trunc i64 %misaligned to i32
  ret i32 %status
}
"""


@pytest.fixture(scope="module")
def library():
    return Library(object_code(COUNTING, ms.Target()))


def launch(library, count, threads, scratch=512, nap=0, **runtime):
    """Check that each index is visited once, and give the thread of each."""
    visits, seen = np.zeros((2, max(count, 0) + 1), "int64")
    slots = struct.pack("6q", visits.ctypes.data, seen.ctypes.data, count, threads, scratch, nap)
    options = pool.Options.of(ms.Runtime(**runtime))
    if status := pool.native().call(library.addresses["kernel"], slots, ctypes.addressof(options)):
        raise MemoryError(status)
    assert (visits[:-1] == 1).all() and visits[-1] == 0
    assert (seen < threads).all()
    return seen[:-1]


@pytest.mark.parametrize("spin_us", [0, 300])
def test_every_index_runs_once(library, spin_us):
    for threads in (1, 2, 3, 5):
        for count in (-3, 0, 1, 2, 3, 7, 64, 1021) * 10:
            launch(library, count, threads, spin_us=spin_us)


def test_threads_start_on_their_own_ranges_even_after_sleeping(library):
    launch(library, 2, 2)
    time.sleep(0.02)
    assert list(launch(library, 2, 2, nap=300_000)) == [0, 1]


def test_the_arena_grows_and_survives_a_refusal(library):
    for nbytes in (512, 1 << 20, 5 << 20, 512):
        launch(library, 16, 2, scratch=nbytes)
    for nbytes in (1 << 47, 1 << 62, -1):
        with pytest.raises(MemoryError):
            launch(library, 16, 2, scratch=nbytes)
    launch(library, 16, 2)


def test_callers_at_the_same_time(library):
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(lambda i: launch(library, 9 + i, 2, nap=i % 2 * 100), range(200)))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_child_forked_during_a_call_gets_threads_of_its_own(library):
    with ThreadPoolExecutor(1) as executor:
        running = executor.submit(launch, library, 2, 2, nap=200_000)
        time.sleep(0.05)
        if not (child := os.fork()):
            try:
                signal.alarm(60)
                os._exit(list(launch(library, 2, 2, nap=300_000)) != [0, 1])
            finally:
                os._exit(2)
        running.result()
    assert os.waitpid(child, 0)[1] == 0


def test_pinning_binds_the_pool_and_not_the_caller(library):
    cores = psutil.Process().cpu_affinity()
    if len(cores) < 2:
        pytest.skip("needs two cores")
    wanted = set(pool.pinned_cores(ms.Runtime(pin=True), ms.Target({"num-cores": 2})))

    def bound():
        return [set(psutil.Process(each.id).cpu_affinity()) for each in psutil.Process().threads()]

    for pin in (True, False):
        deadline = time.monotonic() + 20
        while (wanted in bound()) != pin:
            assert time.monotonic() < deadline
            launch(library, 2, 2, nap=2000, pin=pin)
        assert psutil.Process().cpu_affinity() == cores


def test_the_pool_compiles_for_arm():
    target = ms.Target("llvm -mcpu=neoverse-n1")
    assert "isb" in assembly(pool.text(target), target)


def test_bad_code_is_an_error_of_ours():
    calling = "declare void @missing()\ndefine void @f() {\n call void @missing()\n ret void\n}"
    with pytest.raises(ms.BuildError, match="'missing'"):
        Library(object_code(calling, ms.Target()))
    with pytest.raises(ms.BuildError, match="not an object file"):
        Library(b"text")
    with pytest.raises(ms.BuildError, match="LLVM refuses"):
        object_code("define nonsense", ms.Target())


def test_memory_levels_off_over_2000_builds():
    script = """
from metaschedule.compiler.codegen.objects import object_code
from metaschedule.compiler.runtime.loader import Library
from metaschedule.compiler.target import Target
target = Target()
for i in range(2000):
    Library(object_code(f"@table{i} = constant [2048 x i64] zeroinitializer", target))
    if i in (500, 1999):
        print(open("/proc/self/statm").read().split()[1])
"""
    early, late = map(int, subprocess.check_output([sys.executable, "-c", script]).split())
    assert (late - early) * os.sysconf("SC_PAGE_SIZE") < 3 << 20
