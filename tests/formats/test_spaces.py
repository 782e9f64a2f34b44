"""What the first release tuned is found by today's definitions, and gives right kernels."""

import contextlib
import multiprocessing
import runpy
import shutil
import sqlite3
import warnings
from pathlib import Path

import numpy as np
import pytest

import metaschedule as ms
from metaschedule import ops
from metaschedule.compiler.target import supported_isas

HERE = Path(__file__).parent
WRITER = runpy.run_path(str(HERE / "write_spaces.py"))
RUNNABLE = [each for each in WRITER["TARGETS"] if ms.Target(each).isa in supported_isas()]
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def path(tmp_path):
    return Path(shutil.copy(HERE / "v1" / "spaces.db", tmp_path))


def pragma(path, name):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        return connection.execute(f"PRAGMA {name}").fetchone()[0]


def one_more(run="new"):
    untouched = ms.Candidate(ops.softmax(2, 2), ms.Trace(), WRITER["TARGETS"][0])
    return ms.Record(untouched, timings={(): (1.0,)}, run=run)


def summary(database):
    """Every record, and the kernels that are chosen from them."""
    records = [vars(r) | {"candidate": str(r.candidate.trace)} for r in database.records()[:123]]
    dynamic, target = WRITER["workloads"]()[-1], WRITER["TARGETS"][0]
    best = [database.best(*task).timestamp for task in database.tasks()[:36]]
    return records, best, ms.compile(dynamic, database, target).rule


def check(kernel, workload, **sizes):
    rng = np.random.default_rng(0)
    infos = workload.args_info[: -len(workload._signature.outputs)]
    inputs = [rng.standard_normal(each.shape_at(sizes), "float32") for each in infos]
    np.testing.assert_allclose(kernel(*inputs), workload.evaluate(*inputs), rtol=1e-4, atol=1e-4)


def test_it_opens_whole_and_reading_leaves_it_as_it_is(path):
    with ms.Database(path) as database:
        records = database.records()
        assert (len(records), len(database.tasks())) == (123, 36)
        assert summary(database)[2].count("kernel") > 1
    assert {(each.status, each.lowering, each.drift) for each in records} == {("ok", 1, 1.0)}
    assert all(each.candidate.plan.key == each.candidate.key for each in records)
    steps = [step for each in records for step in each.candidate.trace.instructions]
    assert {each.inputs[1] if each.kind == "annotate" else each.kind for each in steps} >= {
        "compute_inline", "reverse_compute_inline", "rfactor", "reorder", "vectorize", "parallel",
        "threads", "unroll", "prefetch", "cache_read", "compute_at",
    }  # fmt: skip
    assert [each.name for each in path.parent.iterdir()] == [path.name]
    assert path.read_bytes() == (HERE / "v1" / path.name).read_bytes()


def test_the_first_write_upgrades_it_and_changes_no_answer(path):
    warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)  # over the module's mark
    with ms.Database(path) as reader:
        before = summary(reader)
        context = multiprocessing.get_context("fork")
        start = context.Barrier(4)

        def write(run):
            with ms.Database(path) as database:
                start.wait()
                database.add([one_more(run)])

        writers = [context.Process(target=write, args=[run]) for run in "abcd"]
        for step in ("start", "join"):
            for writer in writers:
                getattr(writer, step)()
        assert summary(reader) == before and len(reader.records()) == 127
        assert reader.merge(shutil.copy(HERE / "v1" / path.name, path.with_name("again.db"))) == 0
        late = one_more()
        late.candidate, late.lowering = reader.records()[0].candidate, 1
        late.reference = 3e-5
        reader.add([late])
        assert late.drift == pytest.approx(3)  # against the baseline that version 1 had
    found = [pragma(path, each) for each in ("user_version", "journal_mode", "integrity_check")]
    assert found == [3, "delete", "ok"]


def test_an_upgrade_that_fails_leaves_version_1(path, monkeypatch):
    before = summary(ms.Database(path))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("metaschedule.database.writing._ranks", lambda _: _interrupt())
        ms.Database(path).add([one_more()])
    assert pragma(path, "user_version") == 1 and summary(ms.Database(path)) == before


def _interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize("target", WRITER["TARGETS"])
def test_todays_workloads_find_their_records_and_each_gives_a_right_kernel(path, target):
    with ms.Database(path) as database:
        for workload in WRITER["workloads"]():
            records = database.records(workload, target)
            kernel = ms.compile(workload, database, target)
            assert records and kernel.records
            if not workload.size_names:
                assert kernel.records[0].seconds == min(each.seconds for each in records)
            built = [ms.build(workload, each.candidate.trace, target) for each in records]
            for each in [kernel, *built] if target in RUNNABLE else ():
                for m in (1, 7, 24) if workload.size_names else (None,):
                    check(each, workload, m=m)


@pytest.mark.parametrize("target", RUNNABLE)
def test_todays_graphs_find_their_combination_and_their_records(path, target):
    for graph, rows in zip(WRITER["graphs"](), (5, 7)):
        model = ms.compile(graph, path, target)
        batched = ms.combine_parallel_dense(graph, to_batch=True).tasks()
        assert not model.untuned and batched != graph.tasks()
        x = np.random.default_rng(0).standard_normal((rows, 8), "float32")
        np.testing.assert_allclose(model(x=x), graph.evaluate(x=x), rtol=1e-4, atol=1e-5)
