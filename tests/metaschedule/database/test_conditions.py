"""Times that were taken under unlike conditions, such as warm and cold, are ranked apart."""

import dataclasses
import shutil
from pathlib import Path

import fakes
import numpy as np
import pytest
from sample_records import MATMUL, TARGET, record
from typer.testing import CliRunner

import metaschedule as ms
from metaschedule import ops, te
from metaschedule.cli import app
from metaschedule.compiler.measurement import eviction
from metaschedule.core.record import best_of, comparable
from metaschedule.models.deploy import selection

UNUSUAL = {"cold": {"cold": True}, "pin": {"pin": True}, "spin_us=0": {"spin_us": 0}}


@pytest.fixture
def db(tmp_path):
    with ms.Database(tmp_path / "tuning.db") as database:
        yield database


def under(options, *arguments, **fields):
    environment = {"runtime": ms.Runtime().as_json() | options}
    return record(*arguments, environment=environment, **fields)


@pytest.mark.parametrize("name", UNUSUAL)
def test_each_has_its_own_baseline_and_its_own_best(db, name):
    usual = [under({}, 1.0, 2, reference=2.0), under({}, 1.5, 4, reference=2.0)]
    other = [under(UNUSUAL[name], s, tile, reference=20.0) for s, tile in ((5.0, 2), (4.0, 4))]
    db.add([*other, *usual, record(None)])
    records = db.records()
    assert [each.conditions for each in records] == [name, name, "", "", ""]
    assert [each.cost for each in records[:4]] == [5.0, 4.0, 1.0, 1.5]
    for wanted, times in (("", [1.0, 1.5]), (name, [4.0, 5.0])):
        assert [each.seconds for each in db.top(MATMUL, TARGET, 9, conditions=wanted)] == times
        near = db.nearest(ops.matmul(48, 64, 64), TARGET, conditions=wanted)
        assert [each.seconds for each in near] == times
        assert {each.seconds for each in comparable(records, wanted)} == {*times, None}
        assert best_of(records, wanted).seconds == times[0]
    CliRunner().invoke(app, ["dump", str(db.path.with_name("a.npz")), "--db", str(db.path)])
    arrays = np.load(db.path.with_name("a.npz"))
    assert arrays["task_conditions"].tolist() == [name, ""]
    assert arrays["labels"][[1, 2]].tolist() == [1, 1]


def test_without_the_wanted_conditions_the_nearest_serve(db):
    db.add([under({"cold": True}, 1.0), under({"pin": True, "spin_us": 0}, 2.0)])
    assert db.best(MATMUL, TARGET).conditions == "pin spin_us=0"
    assert db.best(MATMUL, TARGET, conditions="cold pin").conditions == "cold"
    with pytest.raises(ms.ArgumentError, match="words like cold"):
        db.best(MATMUL, TARGET, conditions="cool")


def test_compile_takes_the_records_of_its_runtime(db):
    dynamic = ops.matmul(te.var("m", sizes=[1, 16]), 8, 8)
    db.add([under({}, 2.0, 2, dynamic), under({"spin_us": 0}, 1.0, 4, dynamic)])
    for runtime, seconds in ((ms.Runtime(), 2.0), (ms.Runtime(spin_us=0), 1.0)):
        (chosen,) = ms.compile(dynamic, db, TARGET, runtime=runtime).records
        assert chosen.seconds_at((1,)) == seconds


class Cold(fakes.Runner):
    """Ten times as slow, and best at another tile."""

    def __init__(self):
        super().__init__(lambda c, _: 1 / sum(fakes.tile_of(c)), slowdown=lambda _: 10.0)

    def run(self, builds):
        for found in super().run(builds):
            yield dataclasses.replace(found, environment={"runtime": {"cold": True}})


def test_a_cold_run_leaves_warm_records_as_they_are(db):
    fakes.tune(None, 8, db, runner=fakes.Runner(slowdown=lambda _: 1.0), run="warm")
    before = [(each.run_secs, each.cost) for each in db.records()]
    cold = fakes.tune(None, 8, db, runner=Cold(), run="cold", seed=1)
    assert {each.drift for each in cold.records} == {1.0}
    assert [(each.run_secs, each.cost) for each in db.records(run="warm")] == before
    assert db.best(fakes.matmul(), conditions="cold").seconds == cold.best.seconds


@pytest.mark.skipif(not eviction.can_evict(), reason="needs clflushopt")
def test_a_large_model_measures_anew_and_runs_what_was_timed_cold(db, monkeypatch):
    x, w, bias = te.placeholder((4, 16)), te.placeholder((16, 16)), te.placeholder((16,))
    weights = {each: np.ones(each.shape, "float32") for each in (w, bias)}
    graph = ms.Graph([x], [ms.Graph.apply(ops.dense(4, 16, 16), x, w, bias)], weights)
    how = {"strategy": "random", "cost_model": "random"}
    how["space"] = fakes.tiles(1, 1)  # so that both runs can only measure the same program
    warm = ms.tune(graph, 1, db, run="warm", **how).best
    chosen, kernel_of = [], selection.kernel_of
    monkeypatch.setattr(selection, "kernel_of", lambda *a: chosen.append(a[3]) or kernel_of(*a))
    with monkeypatch.context() as patch:
        patch.setattr(ms.Graph, "_weight_bytes", 1 << 32)
        cold = ms.tune(graph, 1, db, run="cold", **how).best
        ms.compile(graph, db)
    ms.compile(graph, db)
    assert (cold.candidate, cold.run) == (warm.candidate, "cold")
    assert [each.records[0].conditions for each in chosen] == ["cold", ""]


def test_a_released_database_is_ranked_apart_too(tmp_path):
    old = Path(__file__).parents[2] / "formats" / "v2" / "runs.db"
    with ms.Database(shutil.copy(old, tmp_path)) as database:
        for wanted, run in (("", "warm"), ("cold", "cold")):
            found = database.top(*database.tasks()[0], 99, conditions=wanted)
            assert {each.run for each in found} == {run}
