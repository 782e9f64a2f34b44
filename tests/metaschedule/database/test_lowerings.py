"""Records of another compiler, and records whose drift was measured against another kernel."""

import dataclasses
import json

import fakes
import numpy as np
import pytest
from sample_records import MATMUL, OTHER_TARGET, TARGET, candidate, record
from typer.testing import CliRunner

import metaschedule as ms
from metaschedule import ops, te, version
from metaschedule.cli import app
from metaschedule.research.splits import by_configuration

OLD = version.LOWERING - 1
DYNAMIC = ops.matmul(te.var("m", sizes=[1, 16]), 8, 8)


@pytest.fixture
def db(tmp_path):
    with ms.Database(tmp_path / "tuning.db") as database:
        yield database


def upgrade(monkeypatch):
    monkeypatch.setattr(version, "LOWERING", version.LOWERING + 1)


class Referring(fakes.Runner):
    """A steady machine at `pace`, whose untuned kernel is called `kernel` and takes `untuned`."""

    def __init__(self, kernel, untuned, cost=None, pace=1.0):
        super().__init__(cost, slowdown=lambda _: pace)
        self.kernel, self.untuned = kernel, untuned * pace

    def run(self, builds):
        for found in super().run(builds):
            yield dataclasses.replace(found, reference=self.untuned, reference_kernel=self.kernel)


def compiled(db):
    return fakes.tile_of(ms.compile(fakes.matmul(), db).records[0].candidate)


@pytest.mark.parametrize("new_lowering", [False, True])
@pytest.mark.parametrize("pace", [0.5, 1.0, 1.5])
def test_a_better_untuned_kernel_does_not_make_old_records_win(db, monkeypatch, new_lowering, pace):
    def flat(candidate, sizes):
        return 1e-3 if fakes.tile_of(candidate) == (6, 6) else 1.2e-3

    fakes.tune(None, 16, db, space=fakes.tiles(4, 4), runner=Referring("slow", 8e-3, flat))
    if new_lowering:
        upgrade(monkeypatch)
    runner = Referring("quick", 2e-3, flat, pace)
    more = fakes.tune(None, 25, db, space=fakes.tiles(5, 5), runner=runner, seed=1)
    assert {each.drift for each in more.records} == {1.0}
    assert compiled(db) == (6, 6)
    if not new_lowering:
        assert {round(each.cost, 9) for each in db.records()} == {1e-3, 1.2e-3}


def test_each_reference_kernel_has_its_own_baseline(db, tmp_path):
    made = [("a", 4.0, 1), ("b", 1.0, 1), ("a", 8.0, 1), ("b", 3.0, 1), ("a", 2.0, 2)]
    db.add(record(reference_kernel=k, reference=r, lowering=n) for k, r, n in made)
    with ms.Database(tmp_path / "merged.db") as merged:
        merged.merge(db)
        for each in (db, merged):
            found = [(r.reference_kernel, r.reference, r.lowering) for r in each.records()]
            assert found == made and [r.drift for r in each.records()] == [1, 1, 2, 3, 1]


def test_the_local_runner_names_its_reference_kernel():
    workload = ops.matmul(8, 8, 8)
    untuned = ms.design_space(workload).default()
    (found,) = ms.measure([untuned])
    assert (found.reference_kernel, found.lowering) == (untuned.key, version.LOWERING)


def test_the_best_are_of_one_lowering(db):
    db.add([record(1.0, 2, lowering=OLD), record(2.0, 4, lowering=OLD), record(None, 16)])
    assert [each.seconds for each in db.top(MATMUL, TARGET, 9)] == [1.0, 2.0]
    assert ms.compile(MATMUL, db, TARGET).records[0].seconds == 1.0
    db.add([record(None, 2, status="wrong_result")])
    assert db.best(MATMUL, TARGET).seconds == 2.0
    db.add([record(5.0, 8), record(0.1, 32, lowering=version.LOWERING + 1)])
    assert [each.seconds for each in db.top(MATMUL, TARGET, 9)] == [5.0]
    with pytest.warns(UserWarning, match="was faster with lowering"):
        assert ms.compile(MATMUL, db, TARGET).records[0].seconds == 5.0


def test_dispatch_chooses_within_one_lowering(db):
    def timed(tile, small, large, **fields):
        return record(1, tile, DYNAMIC, timings={(1,): (small,), (16,): (large,)}, **fields)

    db.add([timed(1, 1.0, 90.0, lowering=OLD), timed(4, 9.0, 50.0, lowering=OLD)])
    assert len(ms.compile(DYNAMIC, db, TARGET).records) == 2
    db.add([timed(1, 8.0, 90.0), timed(2, 4.0, 60.0)])
    assert [each.run_secs for each in ms.compile(DYNAMIC, db, TARGET).records] == [[4.0, 60.0]]


@pytest.mark.parametrize("strategy", ["random", "evolutionary"])
@pytest.mark.parametrize("run", ["first", "second"])
def test_the_old_best_are_measured_again_whatever_the_search(db, monkeypatch, strategy, run):
    old = fakes.tune(None, 100, db, run="first").records
    upgrade(monkeypatch)
    slower = fakes.Runner(lambda c, _: 3 * fakes.bowl(fakes.tile_of(c)), noise=1e-9)
    result = fakes.tune(None, 12, db, run=run, strategy=strategy, runner=slower)
    new = [each for each in db.records() if each.lowering == version.LOWERING]
    assert len(set(fakes.keys(new))) == len(new) == 12
    assert fakes.keys(new[:4]) == fakes.keys(sorted(old, key=lambda each: each.cost)[:4])
    assert result.best.lowering == version.LOWERING and result.best.final
    assert db.best(fakes.matmul()).seconds == pytest.approx(result.best.seconds)
    assert [each.run_secs for each in db.records()[:100]] == [each.run_secs for each in old]


def test_a_strategy_gets_old_records_as_seeds_and_may_ask_for_them(db, monkeypatch):
    old = sorted(fakes.tune(None, 20, db).records, key=lambda each: each.cost)
    upgrade(monkeypatch)
    told = []

    class Again(ms.SearchStrategy):
        def start(self, context):
            assert not context.history and context.related[0].candidate == old[0].candidate
            self.left = [each.candidate for each in old]

        def ask(self, n):
            asked, self.left = self.left[:n], self.left[n:]
            return asked

        def tell(self, records):
            told.extend(records)

    assert len(fakes.tune(None, 99, db, strategy=Again).records) == 20
    assert sorted(fakes.keys(told)) == sorted(fakes.keys(old))
    assert {each.lowering for each in told} == {version.LOWERING}


def test_a_run_and_a_data_set_are_taken_anew(db, monkeypatch):
    how = {"space": fakes.tiles(), "builder": fakes.Builder(), "runner": fakes.Runner()}
    old = fakes.tune(None, 8, db)
    ms.collect(fakes.matmul(32), 5, db, **how)
    upgrade(monkeypatch)
    new = fakes.tune(None, 8, db)
    assert new.run != old.run and {each.lowering for each in new.records} == {version.LOWERING}
    assert [ms.collect(fakes.matmul(32), 5, db, **how)[0]["new"] for _ in range(2)] == [5, 0]


def test_models_scores_replay_and_arrays_keep_lowerings_apart(db, tmp_path):
    """Tiles from 17 on are the slow ones, but were measured by a compiler that was far faster."""
    tiles = [*range(1, 17), *range(17, 33)]
    db.add(record(t / (1 if t < 17 else 100), t, lowering=2 if t < 17 else 1) for t in tiles * 4)

    class Tile(ms.FeatureExtractor):
        def extract(self, candidates):
            return np.array([each.decisions[1] for each in candidates], "float32")

    model = ms.load_plugin("cost model", "xgboost", features=Tile)
    model.update(db.records())
    assert np.argmax(model.predict([candidate(tile) for tile in (1, 17, 32)])) == 0
    assert [len(each) for each in by_configuration(db.records()).values()] == [64, 64]
    assert len({each.lowering for each in ms.ReplaySpace(db.records()).records}) == 1
    CliRunner().invoke(app, ["dump", str(tmp_path / "a.npz"), "--db", str(db.path)])
    arrays = np.load(tmp_path / "a.npz")
    assert arrays["task_lowering"].tolist() == [2, 1]
    assert arrays["labels"][[0, 16]].tolist() == [1, 1]


def test_show_says_whose_times_they_are(db):
    db.add([record(1.0, lowering=OLD), record(2.0, target=OTHER_TARGET)])
    shown = CliRunner().invoke(app, ["show", str(db.path)]).stdout
    assert shown.count("another compiler's") == 1
    tasks = json.loads(CliRunner().invoke(app, ["show", str(db.path), "--json"]).stdout)["tasks"]
    assert [each["best"]["lowering"] for each in tasks] == [OLD, OLD + 1]
