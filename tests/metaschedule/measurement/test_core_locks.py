"""The locks by which the tuners of one machine take turns."""

import os
import stat
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import hand_written
import pytest

import metaschedule as ms
from metaschedule.core import host
from metaschedule.measurement import core_locks, worker

HOLDER = """
import sys
from metaschedule.measurement.core_locks import own_cores
with own_cores():
    print(flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv(core_locks.FOLDER_VARIABLE, str(tmp_path))
    return tmp_path


def take_a_turn():
    with core_locks.own_cores():
        pass


def test_a_private_umask_leaves_the_locks_open_to_other_users(folder):
    before = os.umask(0o077)
    try:
        with core_locks.own_cores():
            modes = [stat.S_IMODE(each.stat().st_mode) for each in folder.glob("*-core-*")]
    finally:
        os.umask(before)
    assert modes == [0o666] * len(host.cores())


def test_builds_and_timings_wait_for_another_process_without_timing_out(folder):
    (build,) = hand_written.builds("right")
    jobs = (
        lambda: ms.LocalBuilder(1, timeout=1.5).build([build.candidate]),
        lambda: list(ms.LocalRunner(timeout=1.5).run([build])),
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with ThreadPoolExecutor() as threads:
        for job in jobs:  # the workers are started
            job()
        with subprocess.Popen([sys.executable, "-c", HOLDER], **pipes) as holder:
            holder.stdout.readline()
            futures = [threads.submit(job) for job in jobs]
            time.sleep(1.6)
            finished = [each.done() for each in futures]
            holder.kill()  # its locks end with it
        assert finished == [False, False]
        assert [each.result(60)[0].error for each in futures] == [None, None]


def test_one_that_waits_comes_before_the_next_turn_of_the_holder(folder):
    order = []

    def wait():
        with core_locks.own_cores():
            order.append("waiter")

    with core_locks.own_cores():
        (waiter := threading.Thread(target=wait)).start()
        time.sleep(0.3)
        assert not order
    with core_locks.own_cores():
        order.append("holder")
    waiter.join()
    assert order == ["waiter", "holder"]


def test_the_holder_and_its_workers_may_ask_again(folder):
    script = "from metaschedule.measurement.core_locks import own_cores\nwith own_cores(): pass"
    with core_locks.own_cores(), worker.borrowed("runner") as (process,):
        (found,) = ms.LocalRunner().run(hand_written.builds("right"))
        process.call(30, exec, script, {})
    assert found.status == "ok"


FORK = """
import os, threading
from metaschedule.measurement.core_locks import own_cores
held, forked = threading.Event(), threading.Event()
def hold():
    with own_cores():
        held.set()
        forked.wait()
threading.Thread(target=hold).start()
held.wait()
if not (child := os.fork()):
    with own_cores():
        os._exit(7)
forked.set()
assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
"""


def test_a_child_forked_during_another_threads_turn_gets_its_own(folder):
    subprocess.run([sys.executable, "-c", FORK], check=True, timeout=60)


def test_a_long_wait_is_said(folder, monkeypatch):
    monkeypatch.setattr(core_locks, "_SILENT_SECONDS", 0.05)
    with pytest.warns(UserWarning, match="another tuner"):
        with core_locks.own_cores():
            (waiter := threading.Thread(target=take_a_turn)).start()
            time.sleep(0.5)
        waiter.join()


def test_something_else_in_a_locks_place_is_named(folder):
    (folder / f"metaschedule-core-{host.cores()[0]}.lock").mkdir()
    with pytest.raises(ms.TuningError, match=r"metaschedule-core-.*METASCHEDULE_LOCKS"):
        take_a_turn()
