"""A database that is replaced, overwritten, renamed or deleted while it is in use."""

import multiprocessing
import os
import shutil
import signal
import sqlite3
import threading
from pathlib import Path

import fakes
import numpy as np
import pytest
from sample_records import numbered

import metaschedule as ms

VERSION_1 = Path(__file__).parents[2] / "formats" / "v1" / "tuning.db"
ACCIDENTS = {
    "mv over": lambda path, other: os.replace(other, path),
    "cp over": lambda path, other: shutil.copyfile(other, path),
    "rm": lambda path, other: path.unlink(),
    "mv away": lambda path, other: path.rename(path.with_name("moved.db")),
}
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def filled(path, count, run):
    with ms.Database(path) as database:
        database.add(numbered(count, run))
    return path


def stored(path, **which):
    with ms.Database(path, create=False) as database:
        return database.records(**which)


def clumsy(accident, when=5):
    """A runner that has an accident during its trial number `when`, and is else like any other."""
    runner = fakes.Runner()

    def run(builds):
        for found in fakes.Runner.run(runner, builds):
            if len(runner.ran) == when:
                accident()
            yield found

    runner.run = run
    return runner


def start(command, path, runner):
    workload, space = fakes.matmul(), fakes.tiles()
    how = {"builder": fakes.Builder(), "runner": runner}
    if command == "tune":
        fakes.tune(workload, 12, path, **how)
    elif command == "collect":
        ms.collect(workload, 12, path, space=space, **how)
    elif command == "measure":
        rng = np.random.default_rng(0)
        ms.measure([space(workload).sample(rng) for _ in range(12)], path, **how)
    else:
        ms.compare(workload, "random", "random", space, seeds=1, trials=12, out=path.parent, **how)


@pytest.mark.parametrize("command", ["tune", "collect", "measure", "compare"])
@pytest.mark.parametrize("accident", ACCIDENTS)
def test_a_run_stops_and_leaves_the_other_file_whole(tmp_path, command, accident):
    path, other = filled(tmp_path / "records.db", 3, "old"), filled(tmp_path / "b.db", 40, "b")
    before = other.read_bytes()
    with pytest.raises(ms.DatabaseError, match="while it was in use"):
        start(command, path, clumsy(lambda: ACCIDENTS[accident](path, other)))
    assert path.read_bytes() == before if "over" in accident else not path.exists()
    if accident == "mv away":
        assert [each.order for each in stored(tmp_path / "moved.db")] == [0, 1, 2, 0, 1, 2, 3]
    assert not list(tmp_path.glob("records.db-*"))


def test_a_run_does_not_succeed_if_its_file_goes_after_the_last_trial(tmp_path):
    path = tmp_path / "tuning.db"
    with pytest.raises(ms.DatabaseError, match="deleted"):
        fakes.tune(None, 4, path, callbacks=lambda _, r: r.order == 3 and path.unlink())


def test_a_run_stops_if_its_folder_goes(tmp_path):
    (folder := tmp_path / "work").mkdir()
    with pytest.raises(ms.DatabaseError, match="deleted"):
        start("tune", folder / "tuning.db", clumsy(lambda: shutil.rmtree(folder)))
    assert not folder.exists()


@pytest.mark.parametrize("kind", ["its own backup", "a twin", "version 1", "text", "nothing"])
def test_whatever_is_copied_over_it_is_noticed_and_left_whole(tmp_path, kind):
    path, other = filled(tmp_path / "tuning.db", 2, "old"), tmp_path / "other"
    shutil.copyfile(VERSION_1 if kind == "version 1" else path, other)
    if kind == "a twin":  # as many commits, pages and records
        ms.Database(other).add(numbered(3, "twin"))
    elif kind in ("text", "nothing"):
        other.write_text("notes\n" * 200 * (kind == "text"))
    with ms.Database(path) as database:
        database.add(numbered(3, "ours"))
        shutil.copyfile(other, path)
        for use in (database.records, lambda: database.add(numbered(1, "later"))):
            with pytest.raises(ms.DatabaseError, match="replaced"):
                use()
    assert path.read_bytes() == other.read_bytes()


def test_a_reader_is_told_and_makes_no_file(tmp_path):
    with ms.Database(filled(tmp_path / "tuning.db", 2, "old")) as database:
        database.path.unlink()
        with pytest.raises(ms.DatabaseError, match="moved or deleted"):
            database.records()
    assert not list(tmp_path.iterdir())


def in_a_child(function):
    child = multiprocessing.get_context("fork").Process(target=function)
    child.start()
    return child


@pytest.mark.parametrize("accident", ["mv over", "cp over"])
@pytest.mark.parametrize("upgraded", [False, True])
def test_the_other_file_is_whole_if_we_are_killed_before_we_notice(tmp_path, accident, upgraded):
    path, other = tmp_path / "tuning.db", filled(tmp_path / "other.db", 500, "other")
    if upgraded:
        shutil.copyfile(VERSION_1, path)

    def die():
        ACCIDENTS[accident](path, other)
        os.kill(os.getpid(), signal.SIGKILL)

    child = in_a_child(lambda: start("tune", path, clumsy(die)))
    child.join()
    assert child.exitcode == -signal.SIGKILL
    assert [each.run for each in stored(path)] == ["other"] * 500


@pytest.mark.parametrize("upgraded", [False, True])
def test_a_commit_that_is_cut_short_is_undone(tmp_path, upgraded):
    path = tmp_path / "tuning.db"
    if upgraded:
        shutil.copyfile(VERSION_1, path)
    errors = [each.error for each in stored(filled(path, 3, "ours"))]

    def die():
        with ms.Database(path)._transaction() as connection:
            connection.execute("PRAGMA cache_size = 1")  # so that the file is written at once
            connection.execute("UPDATE records SET error = zeroblob(50000)")
            os.kill(os.getpid(), signal.SIGKILL)

    in_a_child(die).join()
    assert Path(f"{path}-journal").read_bytes()[0]
    assert [each.error for each in stored(path)] == errors


@pytest.mark.parametrize("command", ["tune", "collect"])
def test_a_run_that_is_started_twice_is_stored_once(tmp_path, command):
    path = tmp_path / "records.db"

    def again():
        with pytest.raises(ms.DatabaseError, match="already under way"):
            start(command, path, fakes.Runner())

    def meanwhile():
        again()
        child = in_a_child(again)
        child.join()
        assert child.exitcode == 0
        fakes.tune(fakes.matmul(32), 2, path)  # the same run name, and another workload
        fakes.tune(None, 2, path, seed=1)

    start(command, path, clumsy(meanwhile))
    start(command, path, fakes.Runner())
    assert len(stored(path)) == 12 + 4


def test_a_comparison_waits_for_a_run_that_another_is_making(tmp_path):
    path, idle = tmp_path / "records.db", fakes.Runner()
    other = threading.Thread(target=start, args=("compare", path, idle))
    start("compare", path, clumsy(lambda: (other.start(), other.join(0.5))))
    other.join()
    assert len(stored(path)) == 12 and not idle.ran


def test_a_killed_run_can_be_resumed(tmp_path):
    path = tmp_path / "tuning.db"
    killed = clumsy(lambda: os.kill(os.getpid(), signal.SIGKILL))
    in_a_child(lambda: start("tune", path, killed)).join()
    assert len(stored(path)) == 4
    start("tune", path, fakes.Runner())
    assert [each.order for each in stored(path)] == list(range(12))
    assert list(tmp_path.iterdir()) == [path]


def test_sqlite_gets_its_options_by_keyword(tmp_path, monkeypatch):
    connect = sqlite3.connect
    monkeypatch.setattr(sqlite3, "connect", lambda path, /, **options: connect(path, **options))
    assert len(stored(filled(tmp_path / "tuning.db", 2, "run"))) == 2
