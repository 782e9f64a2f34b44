"""The locks by which the workers of one machine take turns."""

import os
import stat
import tempfile
import threading

import pytest

import metaschedule as ms
from metaschedule.core import host
from metaschedule.measurement import core_locks


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path


def test_a_private_umask_leaves_the_locks_open_to_other_users(folder):
    before = os.umask(0o077)
    try:
        with core_locks.own_cores():
            modes = [stat.S_IMODE(each.stat().st_mode) for each in folder.iterdir()]
    finally:
        os.umask(before)
    assert modes == [0o755] * len(host.cores())


def test_a_lock_holds_against_a_worker_that_set_out_to_make_it_too(folder):
    entered = threading.Event()

    def late():
        for path in list(folder.iterdir()):
            core_locks._make_for_all(path)
        with core_locks.own_cores():
            entered.set()

    with core_locks.own_cores():
        threading.Thread(target=late).start()
        assert not entered.wait(0.3)
    assert entered.wait(30)


def test_something_else_in_a_locks_place_is_named(folder):
    (folder / f"metaschedule-core-{host.cores()[0]}").touch()
    with pytest.raises(ms.TuningError, match=r"metaschedule-core-.*TMPDIR"), core_locks.own_cores():
        pass
