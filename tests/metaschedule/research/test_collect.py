import dataclasses
import math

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


def records_of(path):
    with ms.Database(path) as database:
        return database.records()


class Counting(fakes.Builder):
    built = 0

    def build(self, candidates):
        self.built += len(candidates)
        return super().build(candidates)


def test_passes_are_shuffled_and_apart_and_build_nothing_again(tmp_path):
    builder, runner, notes = Counting(), fakes.Runner(noise=0.01), []
    collect(tmp_path / "a.db", 12, builder=builder, runner=runner, repeats=3, note=notes.append)
    ran = [(each.workload.key, each.key) for each in runner.ran]
    passes = [ran[first : first + 24] for first in (0, 24, 48)]
    assert len(ran) == 72 and builder.built == 24 and notes == ["pass 2 of 3", "pass 3 of 3"]
    assert len(set(map(frozenset, passes))) == 1 and len(set(map(tuple, passes))) == 3


def test_a_bad_spell_and_a_noisy_reference_spoil_no_label(tmp_path):
    class Moody(fakes.Runner):
        def run(self, builds):
            for found in super().run(builds):
                yield dataclasses.replace(found, reference=self.rng.uniform(1, 2))

    runner = Moody(slowdown=lambda n: 3.0 if n < 10 or 45 <= n < 70 else 1.0)
    collect(tmp_path / "a.db", 20, SUITE[0], runner=runner)
    records = records_of(tmp_path / "a.db")
    assert len({each.drift for each in records}) == 1
    for record in records:
        assert len(record.run_secs) == (30 if record is min(records, key=lambda r: r.cost) else 5)
        assert record.seconds == pytest.approx(fakes.bowl(fakes.tile_of(record.candidate)))
    collect(tmp_path / "a.db", 25, SUITE[0], runner=runner)
    assert {each.drift for each in records_of(tmp_path / "a.db")} == {records[0].drift}


def test_the_leaders_go_on_until_a_long_bad_spell_is_over(tmp_path):
    runner = fakes.Runner(slowdown=lambda n: 2.0 if n < 170 else 1.0)
    collect(tmp_path / "a.db", 32, SUITE[0], runner=runner)
    ranked = sorted(records_of(tmp_path / "a.db"), key=lambda each: each.cost)
    assert [len(each.run_secs) for each in ranked] == [30] * 2 + [5] * 30
    assert ranked[0].seconds == pytest.approx(fakes.bowl(fakes.tile_of(ranked[0].candidate)))
    collect(tmp_path / "a.db", 32, SUITE[0], runner=runner)
    assert len(runner.ran) == 2 * 30 + 30 * 5


@pytest.mark.parametrize("stop", [5, 20, 27, 59])
def test_an_interrupted_pass_is_resumed_where_it_stopped(tmp_path, stop):
    def slowdown(n):
        if n == stop:
            raise KeyboardInterrupt
        return 1.0

    with pytest.raises(KeyboardInterrupt):
        collect(tmp_path / "a.db", 10, runner=fakes.Runner(slowdown=slowdown), repeats=3)
    for left in (60 - stop, 0):
        runner = fakes.Runner(noise=0.01)
        collect(tmp_path / "a.db", 10, runner=runner, repeats=3)
        assert len(runner.ran) == left
    assert [len(each.run_secs) for each in records_of(tmp_path / "a.db")] == [3] * 20


def test_what_is_cut_short_runs_once_and_what_fails_later_has_failed(tmp_path):
    class Cutting(fakes.Runner):
        def run(self, builds):
            for build, found in zip(builds, super().run(builds)):
                if found.timings[()][0] > build.cutoff * 1e-3:
                    found = ms.Measurement({(): (build.cutoff * 1e-3,)}, "slow")
                yield ms.Measurement({}, "crash", "late") if len(self.ran) == 45 else found

    runner = Cutting(noise=1e-6)
    (row,) = collect(tmp_path / "a.db", 40, SUITE[0], runner=runner, cutoff=3)
    slow = [each for each in records_of(tmp_path / "a.db") if each.status == "slow"]
    assert (row["failed"], row["slow"]) == (1, len(slow)) and len(slow) > 3
    assert {(each.slower_than, runner.ran.count(each.candidate)) for each in slow} == {(3e-3, 1)}


def test_another_run_of_the_same_programs_gives_the_noise_ceiling(tmp_path):
    runner = fakes.Runner(noise=0.1)
    for run in (None, "second"):
        collect(tmp_path / "a.db", 30, runner=runner, run=run)
    model, ceiling = ms.score(tmp_path / "a.db", "random")
    assert model["test_records"] == ceiling["test_records"] == 60
    assert 0.8 < ceiling["spearman"] < 1


def test_a_runner_keeps_repeats_of_its_own(tmp_path):
    ms.collect(ops.matmul(8, 8, 8), 2, tmp_path / "a.db", runner=ms.LocalRunner(repeats=3))
    assert [len(each.run_secs) for each in records_of(tmp_path / "a.db")] == [3, 3]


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
        ({"repeats": 3, "runner": ms.LocalRunner(repeats=2)}, "not to both"),
        ({"cutoff": 1}, "cutoff"),
        ({"cutoff": math.nan}, "cutoff"),
        ({"workloads": []}, "takes workloads"),
        ({"workloads": "matmul"}, "takes workloads"),
        ({"path": None}, "needs a database"),
    ],
)
def test_bad_arguments_leave_no_file(tmp_path, options, message):
    with pytest.raises(ms.ArgumentError, match=message):
        collect(**{"path": tmp_path / "data.db", "trials": 2} | options)
    assert not list(tmp_path.iterdir())


def test_passes_are_kept_in_the_order_taken_and_the_fastest_two_count(tmp_path):
    factors = [3.0, 1.0, 5.0, 2.0, 4.0]
    runner = fakes.Runner(lambda *_: 1.0, slowdown=factors.__getitem__)
    collect(tmp_path / "a.db", 1, SUITE[0], runner=runner, repeats=5)
    (record,) = records_of(tmp_path / "a.db")
    assert (record.run_secs, record.seconds, record.counted) == (factors, 1.5, {(): (1, 3)})
