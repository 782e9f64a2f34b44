import multiprocessing
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding as llvm
import pytest

import metaschedule as ms
from metaschedule import ops
from metaschedule.core.fork_locks import fork_waits_for
from metaschedule.database import connection

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def status_of_a_child(work, outer, inner=None):
    """Fork while another thread holds `outer`, within which it later takes `inner`."""
    inside = threading.Event()

    def hold():
        with outer:
            inside.set()
            time.sleep(0.2)
            with inner or outer:
                pass

    def in_a_new_thread():
        with ThreadPoolExecutor(1) as pool:
            work()
            pool.submit(work).result()
        os._exit(0)

    thread = threading.Thread(target=hold, daemon=True)
    thread.start()
    inside.wait()
    child = multiprocessing.get_context("fork").Process(target=in_a_new_thread)
    child.start()
    child.join(30)
    child.kill()
    thread.join()
    return child.exitcode


@pytest.mark.parametrize("step", [1, -1])
def test_a_fork_waits_for_locks_that_nest_in_either_order(step):
    first, second = (fork_waits_for(threading.RLock()) for _ in range(2))

    def work():
        with first, second:
            pass

    assert status_of_a_child(work, *[first, second][::step]) == 0


def test_a_child_builds_though_another_thread_was_inside_llvm():
    assert status_of_a_child(lambda: ms.build(ops.matmul(2, 3, 4)), llvm.ffi.lib._lock) == 0


def test_a_child_reads_a_database_that_another_thread_was_using(tmp_path):
    with ms.Database(tmp_path / "tuning.db") as database:
        assert status_of_a_child(database.records, connection._TURN) == 0
