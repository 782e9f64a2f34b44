import fakes
import pytest

import metaschedule as ms
from metaschedule import ops

SUITE = [fakes.matmul(32), fakes.matmul(48)]


def collect(path, trials, workloads=SUITE, **options):
    fake = {"space": fakes.tiles(), "builder": fakes.Builder(), "runner": fakes.Runner()}
    return ms.collect(workloads, trials, path, **fake | options)


def stored(path):
    with ms.Database(path) as database:
        return [fakes.keys(database.records(each)) for each in SUITE]


def test_an_interrupted_collection_ends_as_an_unbroken_one(tmp_path):
    def interrupt(done, total):
        assert total == 40
        if done == 27:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        collect(tmp_path / "cut.db", 20, progress=interrupt)
    assert [len(keys) for keys in stored(tmp_path / "cut.db")] == [20, 7]
    runner = fakes.Runner()
    rows = collect(tmp_path / "cut.db", 30, runner=runner)
    assert [(row["records"], row["new"]) for row in rows] == [(30, 10), (30, 23)]
    assert len(runner.ran) == 33
    collect(tmp_path / "whole.db", 30)
    assert stored(tmp_path / "cut.db") == stored(tmp_path / "whole.db")
    assert all(len(set(keys)) == 30 for keys in stored(tmp_path / "whole.db"))
    collect(tmp_path / "other.db", 30, seed=1)
    assert stored(tmp_path / "other.db") != stored(tmp_path / "whole.db")


def test_a_small_space_ends(tmp_path):
    for new in (4, 0):
        rows = collect(tmp_path / "data.db", 100, SUITE[:1] * 2, space=fakes.tiles(2, 2))
        assert [(row["records"], row["new"]) for row in rows] == [(4, new)]
    assert rows[0]["best_seconds"] == pytest.approx(1e-3)


def test_a_workload_that_always_fails_is_told_after_the_others_are_kept(tmp_path):
    builder = fakes.Builder(lambda each: "no luck" if each.workload == SUITE[0] else None)
    with pytest.raises(ms.TuningError, match="5 of them with build_error: no luck"):
        collect(tmp_path / "data.db", 5, builder=builder)
    assert [len(keys) for keys in stored(tmp_path / "data.db")] == [5, 5]


def test_real_kernels_are_all_timed_equally_often(tmp_path):
    (row,) = ms.collect(ops.matmul(m=24, n=16, k=8), 6, tmp_path / "data.db", repeats=4)
    with ms.Database(tmp_path / "data.db") as database:
        assert [len(each.run_secs) for each in database.records()] == [4] * 6
    assert row["failed"] == 0 and 0 < row["best_seconds"] <= row["median_seconds"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trials": 0}, "trials"),
        ({"repeats": 0}, "repeats must"),
        ({"repeats": 3}, "runner that you made"),
        ({"workloads": []}, "takes workloads"),
        ({"workloads": "matmul"}, "takes workloads"),
        ({"path": None}, "needs a database"),
    ],
)
def test_bad_arguments_leave_no_file(tmp_path, options, message):
    with pytest.raises(ms.ArgumentError, match=message):
        collect(**{"path": tmp_path / "data.db", "trials": 2} | options)
    assert not list(tmp_path.iterdir())
