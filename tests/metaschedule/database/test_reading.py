"""Reading takes only what is asked for, and one bad record spoils nothing else."""

import contextlib
import json
import sqlite3

import fakes
import numpy as np
import pytest
from sample_records import TARGET, candidate, record
from typer.testing import CliRunner

import metaschedule as ms
from metaschedule import ops, te
from metaschedule.cli import app
from metaschedule.core import stored
from metaschedule.database import rows

STATIC, DYNAMIC = ops.matmul(32, 8, 8), ops.matmul(te.var("m", sizes=[1, 16]), 8, 8)
SPOIL_SKETCH = """
INSERT INTO texts SELECT texts.id + 1, replace(json, {old!r}, {new!r})
FROM texts JOIN records ON sketch = texts.id WHERE run = 'bad' GROUP BY 1;
UPDATE records SET sketch = sketch + 1 WHERE run = 'bad'
"""
FAULTS = {
    "attribute": SPOIL_SKETCH.format(old='],{},[{"l"', new='],{"novel":1},[{"l"'),
    "instruction": SPOIL_SKETCH.format(old='"split"', new='"novel"'),
    "plug-in": SPOIL_SKETCH.format(old='"split"', new='"plugin:novel"'),
    "version": SPOIL_SKETCH.format(old='"version":1', new='"version":99'),
    "decision": "UPDATE records SET samples = '[[2,[-3]]]' WHERE run = 'bad'",
    "timings": "UPDATE records SET timings = '[[' WHERE run = 'bad'",
    "missing text": "UPDATE records SET sketch = 7 WHERE run = 'bad'",
}
skips = pytest.mark.filterwarnings("ignore:skipped")


def execute(path, script):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def timed(tile, small, large, target=TARGET, **fields):
    return record(1, tile, DYNAMIC, target, timings={(1,): (small,), (16,): (large,)}, **fields)


def invoke(*words):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0
    return result.stdout


@pytest.fixture(params=FAULTS)
def spoiled(request, tmp_path):
    """The best of each workload is bad, and so is the best at one size."""
    path, here = tmp_path / "tuning.db", ms.Target()
    with ms.Database(path) as database:
        database.add(record(tile, tile, STATIC, here, run="good") for tile in range(2, 24))
        database.add([timed(2, 2.0, 90.0, here), timed(4, 9.0, 20.0, here)])
        bad = [record(0.5, 1, STATIC, here), timed(8, 1.0, 9.0, here), timed(1, 0.1, 9e9, here)]
        for order, each in enumerate(bad):
            each.run, each.order = "bad", order
        database.add(bad)
    execute(path, FAULTS[request.param])
    return path


def test_compile_and_export_warn_and_take_the_best_sound_record(spoiled):
    x, w = np.ones((32, 8), "float32"), np.ones((8, 8), "float32")
    with pytest.warns(UserWarning, match="skipped 1 unusable record of .*\n  trial 0 of run 'bad'"):
        kernel = ms.compile(STATIC, spoiled)
    assert kernel.records[0].seconds == 2.0 and (kernel(x, w) == 8).all()
    with pytest.warns(UserWarning, match="skipped 2 unusable records"):
        kernel = ms.compile(DYNAMIC, spoiled)
    assert [each.run_secs for each in kernel.records] == [[2.0, 90.0], [9.0, 20.0]]
    with pytest.warns(UserWarning, match="skipped"):
        ms.export(DYNAMIC, spoiled.with_name("a.o"), spoiled)
    assert (ms.load(spoiled.with_name("a.o"))["matmul"](x, w) == 8).all()


@skips
def test_the_other_readers_go_on(spoiled):
    static, dynamic = json.loads(invoke("show", spoiled, "--json"))["tasks"]
    assert (static["trials"], static["best"]["seconds"]) == (23, 2.0)
    assert dynamic["dispatch"].count("kernel") == 2
    with ms.Database(spoiled) as database:
        nearest = database.nearest(ops.matmul(33, 8, 8))
        assert [each.seconds for each in nearest[:4]] == [2, 3, 4, 5]
    notes = []
    scores = ms.score(spoiled, "analytic", hold_out="records", note=notes.append)
    assert scores[0]["test_records"] == 22 and any("'bad'" in each for each in notes)
    invoke("dump", spoiled.with_name("a.npz"), "--db", spoiled)
    assert len(np.load(spoiled.with_name("a.npz"))["labels"]) == 22 + 2 * 2
    assert ms.Database(":memory:").merge(spoiled) >= 24


@pytest.mark.parametrize("workload", [STATIC, fakes.matmul()])
def test_a_warm_start_goes_on(spoiled, workload):
    with pytest.warns(UserWarning, match="skipped"):
        options = {"strategy": "evolutionary", "cost_model": "xgboost"}
        runner = fakes.Runner(lambda candidate, sizes: 1.0, noise=0.01)
        assert len(fakes.tune(workload, 3, spoiled, runner=runner, **options).records) == 3


def test_a_graph_gets_its_best_sound_records(tmp_path):
    x, w = te.placeholder((32, 8), name="x"), te.placeholder((8, 8), name="w")
    graph = ms.Graph([x, w], [ms.Graph.apply(STATIC, x, w)], {})
    (task,) = graph.tasks()
    with ms.Database(tmp_path / "tuning.db") as database:
        database.add([record(1.0, 2, task, None, run="bad"), record(2.0, 4, task, None)])
    execute(database.path, FAULTS["attribute"])
    with pytest.warns(UserWarning, match="skipped 1"):
        assert not ms.compile(graph, database.path).untuned


def test_records_that_need_a_plugin_are_skipped_by_its_name_and_still_copied(tmp_path):
    with ms.Database(tmp_path / "tuning.db") as database:
        database.add([record(run="bad")])
        execute(database.path, FAULTS["plug-in"])
        with pytest.warns(UserWarning, match="needs the plug-in primitive novel"):
            assert database.records() == []
    assert ms.Database(":memory:").merge(database.path) == 1
    assert "plugin:novel" in invoke("dump", "--db", database.path)


def test_a_workload_that_cannot_be_read_is_skipped(tmp_path):
    with ms.Database(tmp_path / "tuning.db") as database:
        database.add([record(1.0, 2, STATIC), record(2.0, 2, ops.matmul(64, 8, 8))])
        first = "(SELECT workload FROM tasks WHERE id = 1)"
        execute(database.path, f"UPDATE texts SET json = '{{}}' WHERE id = {first}")
        with pytest.warns(UserWarning, match="unreadable workload"):
            assert database.tasks() == [(ops.matmul(64, 8, 8), TARGET)]
            assert [r.seconds for r in database.nearest(ops.matmul(33, 8, 8), TARGET)] == [2.0]


def test_show_and_compile_read_a_few_of_many_records_and_parse_fewer(tmp_path, monkeypatch):
    """The kernel for m = 1 is the worst of all overall."""
    path, rng, made = tmp_path / "tuning.db", np.random.default_rng(0), candidate(4, DYNAMIC)
    trace = made._stored_trace()
    records = [timed(1, 1.0, 1e6, order=7), timed(8, 9.0, 9.0, order=8), record(None, 2, DYNAMIC)]
    for order, (small, large) in enumerate(rng.uniform(10, 20, (6000, 2))):
        own = stored.StoredTrace(trace.sketch + " " * order, trace.samples)
        each = ms.Candidate._restore(DYNAMIC, own, TARGET, (), made.key)
        records.append(ms.Record(each, timings={(1,): (small,), (16,): (large,)}, run="many"))
        records[-1].order = order
    ms.Database(path).add(records)
    read, parsed, from_row, from_json = [], [], rows.from_row, ms.Trace.from_json
    monkeypatch.setattr(rows, "from_row", lambda *given: read.append(1) or from_row(*given))
    monkeypatch.setattr(ms.Trace, "from_json", lambda data: parsed.append(1) or from_json(data))
    assert [each.order for each in ms.compile(DYNAMIC, path, TARGET).records] == [7, 8]
    (task,) = json.loads(invoke("show", path, "--json"))["tasks"]
    assert (task["trials"], task["failed"], task["runs"]) == (6003, 1, {"": 3, "many": 6000})
    assert task["best"]["order"] == 8 and "trial 7" in task["dispatch"]
    assert len(read) < 2 * 1600
    assert len(ms.Database(path).records()) == 6003 and len(parsed) < 5
