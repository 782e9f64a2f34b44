import contextlib
import multiprocessing
import os
import resource
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from sample_records import MATMUL, TARGET, numbered

import metaschedule as ms
from metaschedule.problems.logs.reading import read_records

_NOBODY = 65534
VERSION_1 = Path(__file__).parents[2] / "formats" / "v1" / "tuning.db"
_RELEASED_WRITER = """
import sqlite3, sys
connection = sqlite3.connect(sys.argv[1], isolation_level=None)
connection.execute("UPDATE records SET run = 'changed' WHERE id = 1")
print(flush=True)
sys.stdin.read()
connection.close()
"""


def filled(path, count=3):
    with ms.Database(path) as database:
        database.add(numbered(count))
    return path


def execute(path, statement):
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


def snapshot(folder):
    return {each.name: each.read_bytes() for each in folder.iterdir()}


def test_a_full_disk_loses_nothing_that_was_committed(tmp_path):
    database, stored, records = ms.Database(tmp_path / "tuning.db"), 0, numbered(500)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (120_000, limits[1]))
    try:
        with pytest.raises(ms.DatabaseError, match="Earlier records are safe"):
            for each in records:
                stored += database.add([each])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert 0 < stored == len(ms.Database(database.path).records())
    assert database.add(records) == 500 - stored
    assert execute(database.path, "PRAGMA integrity_check") == [("ok",)]


def test_a_database_that_cannot_grow_says_so(tmp_path, monkeypatch):
    database = ms.Database(filled(tmp_path / "tuning.db"))
    connect = sqlite3.connect

    def limited(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.execute("PRAGMA max_page_count = 1")  # no more than it has
        return connection

    monkeypatch.setattr(sqlite3, "connect", limited)
    with pytest.raises(ms.DatabaseError, match="Free some space"):
        database.add(numbered(500, "more"))
    assert len(database.records()) == 3


@contextlib.contextmanager
def bound_by_permissions():
    user = os.geteuid()
    os.seteuid(user or _NOBODY)
    try:
        yield
    finally:
        os.seteuid(user)


@pytest.mark.parametrize(("file", "folder"), [(0o444, 0o555), (0o444, 0o777), (0o666, 0o555)])
def test_a_read_only_database_is_read_and_left_as_it_is(file, folder):
    more = numbered(1, "more")
    with tempfile.TemporaryDirectory() as name:
        path = filled(Path(name) / "tuning.db")
        before = snapshot(path.parent)
        path.chmod(file)
        path.parent.chmod(folder)
        with bound_by_permissions(), ms.Database(path) as database:
            assert database.best(MATMUL, TARGET).seconds == 1.0
            with pytest.raises(ms.DatabaseError, match="read-only"):
                database.add(more)
        assert snapshot(path.parent) == before


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: path.write_text("m,n,k\n" * 200), "not a database"),
        (lambda path: path.write_text("m,n,k\n"), "not a database"),
        (lambda path: path.write_text("x"), "not a database"),
        (lambda path: execute(path, "CREATE TABLE notes (text)"), "another program's"),
        (lambda path: execute(filled(path), "PRAGMA user_version = 9"), "version 9.*Upgrade"),
        (lambda path: os.truncate(filled(path), 5000), "damaged"),
    ],
)
def test_a_file_that_we_cannot_use_is_refused_untouched(tmp_path, make, message):
    make(tmp_path / "tuning.db")
    before = snapshot(tmp_path)
    with pytest.raises(ms.DatabaseError, match=message):
        ms.Database(tmp_path / "tuning.db").add(numbered(1))
    assert snapshot(tmp_path) == before


def test_wrong_paths(tmp_path):
    with pytest.raises(ms.DatabaseError, match="is a folder"):
        ms.Database(tmp_path)
    with pytest.raises(ms.DatabaseError, match="folder exists"):
        ms.Database(tmp_path / "missing" / "tuning.db")
    with pytest.raises(ms.DatabaseError, match="there is no database"):
        ms.Database(tmp_path / "tuning.db", create=False)
    assert snapshot(tmp_path) == {}
    assert list(snapshot(filled(tmp_path / "a?mode=ro #%20é.db").parent)) == ["a?mode=ro #%20é.db"]


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE records SET timings = '[[[], [\"fast\"]]]'",
        "UPDATE records SET samples = '[[99, 1]]'",
        "UPDATE records SET status = x'00'",
        "UPDATE texts SET json = '__import__(\"os\")'",
        "DELETE FROM texts",
    ],
)
def test_damaged_contents_raise_our_error(tmp_path, statement):
    execute(filled(tmp_path / "tuning.db"), statement)
    with pytest.raises(ms.FormatError, match="damaged"):
        ms.Database(tmp_path / "tuning.db").records()


def _write(path, records, start):
    start.wait()
    with ms.Database(path) as database:
        for each in records:
            database.add([each])


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("count", [2, 4])
def test_processes_create_and_write_one_file_while_another_reads(tmp_path, count):
    path, context = tmp_path / "tuning.db", multiprocessing.get_context("fork")
    start = context.Barrier(count + 1)
    writers = [
        context.Process(target=_write, args=(path, numbered(200, str(run)), start))
        for run in range(count)
    ]
    for writer in writers:
        writer.start()
    start.wait()
    for writer in writers:
        while writer.is_alive():
            with ms.Database(path) as database:
                orders = [each.order for each in database.records(run="0")]
            assert orders == list(range(len(orders)))
            writer.join(0.02)
    assert [writer.exitcode for writer in writers] == [0] * count
    found = sorted((each.run, each.order) for each in ms.Database(path).records())
    assert found == [(str(run), order) for run in range(count) for order in range(200)]


@pytest.mark.skipif(os.geteuid() != 0, reason="it takes two users")
@pytest.mark.parametrize("version", [1, 3])
def test_a_reader_without_write_access_follows_a_writer(version):
    with tempfile.TemporaryDirectory() as name:
        path = Path(name) / "tuning.db"
        shutil.copyfile(VERSION_1, path) if version == 1 else filled(path, 13)
        path.chmod(0o644)
        path.parent.chmod(0o755)
        with bound_by_permissions():
            reader = ms.Database(path)
            assert len(reader.records()) == 13
        if version == 1:  # as a released version writes: to the log, and at the end to the file
            command = [sys.executable, "-c", _RELEASED_WRITER, path]
            with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
                writer.stdout.readline()
                with bound_by_permissions():
                    assert reader.runs()[0] == "changed"
        for turn in range(1, 4):
            ms.Database(path).add(numbered(300, f"turn {turn}"))
            with bound_by_permissions():
                assert len(reader.records()) == 13 + 300 * turn
                assert version == 3 or reader.runs()[0] == "changed"


_WRITE_LOCK = """
import sqlite3, sys
sqlite3.connect(sys.argv[1], timeout=0).execute("BEGIN IMMEDIATE")
"""


@pytest.mark.parametrize("version", ["v1", "v2", "today"])
def test_a_write_lock_of_the_users_outlasts_our_reading(tmp_path, version):
    path = tmp_path / "tuning.db"
    old = VERSION_1.parents[1] / version / path.name
    shutil.copyfile(old, path) if old.exists() else filled(path)
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        connection.execute("UPDATE records SET run = 'mine'")
        with ms.Database(path) as database:
            assert len(database.records()) == len(list(read_records(path))) > 0
        with pytest.raises(ms.ArgumentError, match="it is a database"), ms.replacing(path):
            pass
        other = subprocess.run([sys.executable, "-c", _WRITE_LOCK, path], capture_output=True)
    assert b"database is locked" in other.stderr


def test_a_commit_outlasts_a_power_cut(tmp_path):
    with ms.Database(tmp_path / "tuning.db")._transaction() as connection:
        assert connection.execute("PRAGMA synchronous").fetchone() == (3,)  # EXTRA


def test_a_database_needs_no_optional_name_of_os(tmp_path, monkeypatch):
    posix = "RDONLY WRONLY RDWR CREAT EXCL TRUNC APPEND NONBLOCK"
    for name in dir(os):
        if name.startswith("O_") and name[2:] not in posix.split():
            monkeypatch.delattr(os, name)
    monkeypatch.setattr(os, "supports_effective_ids", set())
    with ms.Database(tmp_path / "tuning.db") as database, database._claimed("a", [MATMUL], TARGET):
        assert database.add(numbered(2)) == len(database.records()) == 2


def test_a_run_of_many_workloads_has_one_lock_file(tmp_path):
    workloads = [ms.ops.softmax(1, n) for n in range(1, 30)]
    with ms.Database(tmp_path / "tuning.db") as database:
        with database._claimed("a", workloads, TARGET):
            assert len(list(tmp_path.iterdir())) == 2
            refused = pytest.raises(ms.DatabaseError, match="already under way")
            with refused, database._claimed("a", workloads[-1:], TARGET):
                pass
        assert list(tmp_path.iterdir()) == [database.path]


def test_a_new_file_is_on_the_disk_before_it_replaces_the_old(tmp_path, monkeypatch):
    path, synced = tmp_path / "model", []
    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", lambda n: synced.append((os.fstat(n), path.read_bytes())))
    with ms.replacing(path) as file:
        file.write(b"newer")
    (data, then), (folder, later) = synced
    assert (data.st_size, then, later) == (5, b"old", b"newer")
    assert os.path.samestat(folder, tmp_path.stat())
