"""Files written by each released version open whole, and still give correct kernels."""

import json
import platform
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest

import metaschedule as ms
from metaschedule.problems.logs.reading import read_records

HERE = Path(__file__).parent
WRITER = runpy.run_path(str(HERE / "write.py"))
MACHINE = platform.machine()
TARGET = WRITER["TARGETS"][MACHINE]
SECONDS = [90**0.5 * 1e-6, 8e-6, 300**0.5 * 1e-6, 350**0.5 * 1e-6, None, 3e-6] * 2 + [0.25]


@pytest.fixture(params=sorted(each.name for each in HERE.glob("v[0-9]*")))
def folder(request, tmp_path):
    return shutil.copytree(HERE / request.param, tmp_path / request.param)


def check_dense(kernel):
    rng = np.random.default_rng(0)
    for m in (0, 1, 7, 48, 101):
        x, w = (rng.standard_normal(shape, "float32") for shape in ((m, 20), (20, 37)))
        np.testing.assert_allclose(kernel(x, w, 0.5), np.maximum(0.5 * (x @ w), 0), atol=1e-5)


def check_softmax(kernel):
    x = np.random.default_rng(0).standard_normal((5, 33), "float32")
    np.testing.assert_allclose(kernel(x), np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)


def check_since_version_2(slow, old):
    assert (slow.status, slow.seconds, slow.slower_than) == ("slow", None, pytest.approx(2e-4))
    assert (slow.lowering, slow.reference_kernel, slow.drift) == (2, "another", 1.0)
    assert (old.lowering, old.seconds) == (1, pytest.approx(2e-7))


def check_database(database, version):
    records = database.records()
    if version != "v1":
        check_since_version_2(*records[-2:])
        del records[-2:]
    assert {each.lowering for each in records[:-1]} == {1 if version == "v1" else 2}
    assert [each.seconds for each in records] == pytest.approx(SECONDS)
    assert (records[4].status, records[4].error) == ("timeout", "no answer in 10 s")
    best = records[1]
    assert (best.run, best.order, best.elapsed, best.timestamp) == ("by hand", 1, 0.5, 1.7e9 + 1)
    assert (best.final, best.reference, best.phases["build"]) == (1, 1e-4, 0.25)
    assert best.environment["hardware"] == {"cpu": "none"}
    assert records[-1].candidate.trace.instructions[0].kind == "SP"
    # A workload defined today must find the records stored then.
    dense = WRITER["dense_relu"]()
    assert database.best(dense, TARGET).candidate.decisions == (4, 8)
    kernel = ms.compile(dense, database, TARGET)
    assert {each.candidate.decisions for each in kernel.records} == {(1, 8), (4, 8)}
    assert {each.run for each in kernel.records} == {"by hand"}
    check_dense(kernel)
    stored = database.best(records[5].candidate.workload, TARGET).candidate
    check_softmax(ms.build(stored.workload, stored.trace))


def test_database(folder):
    with ms.Database(folder / "tuning.db", create=False) as database:
        check_database(database, folder.name)
        assert database._setting("example") == {"kept": True}
        assert database.add(read_records(folder / "records.jsonl")) == 0


def test_json_lines(folder):
    with ms.Database(folder / "new.db") as database:
        database.add(read_records(folder / "records.jsonl"))
        check_database(database, folder.name)


def test_trace(folder):
    trace = ms.Trace.from_json(json.loads((folder / "trace.json").read_text()))
    assert trace.decisions == ((4,), (8,), 1) and trace.instructions[-1].kind == "compute_at"
    check_dense(ms.build(WRITER["dense_relu"](), trace))


def test_saved_model(folder):
    model = ms.load_plugin("cost model", "xgboost", features=WRITER["TileFeatures"])
    model.load(folder / "model.zip")
    candidates = [each.candidate for each in read_records(folder / "records.jsonl")][:4]
    scores = model.predict(candidates)
    assert scores == pytest.approx(json.loads((folder / "model_scores.json").read_text()), abs=1e-5)
    best = candidates[scores.argmax()]
    assert best.decisions == (4, 8)
    check_dense(ms.build(best.workload, best.trace))


def test_export(folder):
    kernels = ms.load(folder / f"{MACHINE}.json")
    assert list(kernels) == ["dense_relu", "softmax"]
    check_dense(kernels["dense_relu"])
    check_softmax(kernels["softmax"])
    for other in WRITER["TARGETS"].keys() - {MACHINE}:
        with pytest.raises(ms.TargetError, match="cannot run"):
            ms.load(folder / f"{other}.json")
