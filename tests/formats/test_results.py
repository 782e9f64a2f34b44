"""What a release's commands left behind opens whole, with the numbers that the release read."""

import json
import runpy
import shutil
from pathlib import Path

import pytest

import metaschedule as ms
from metaschedule.database import benchmark_log, parts
from metaschedule.problems.logs.reading import read_records

HERE = Path(__file__).parent
WRITER = runpy.run_path(str(HERE / "write_results.py"))


@pytest.fixture(params=sorted(each.parent.name for each in HERE.glob("v*/results.json")))
def folder(request, tmp_path):
    return shutil.copytree(HERE / request.param, tmp_path / request.param)


def expected(folder, name):
    return json.loads((folder / "results.json").read_text())[name]


def described(records):
    """The last digit of a spread depends on Python's `sum`, which is more exact from 3.12 on."""
    found = map(WRITER["described"], records)
    return [e | {"spread": e["spread"] and pytest.approx(e["spread"], rel=1e-14)} for e in found]


def page(source):
    return ms.report(source, source.parent / "report").read_text()


def test_a_database_gives_the_same_records_before_and_after_a_write(folder):
    path, wanted = folder / "runs.db", expected(folder, "records")
    before = path.read_bytes()
    with ms.Database(path) as database:
        assert described(database.records()) == wanted
        assert path.read_bytes() == before
        assert database.add(read_records(folder / "runs.jsonl.gz")) == 0
    assert described(ms.Database(path).records()) == wanted
    assert {each["status"] for each in wanted} == {"ok", "slow", "crash", "build_error"}
    assert any(each["environment"].get("runtime", {}).get("cold") for each in wanted)


def test_a_dump_gives_the_same_records(folder):
    assert described(read_records(folder / "runs.jsonl.gz")) == expected(folder, "records")


def test_a_graph_finds_its_stored_form_and_records(folder):
    model = ms.compile(WRITER["SPACES"]["graphs"]()[0], folder / "runs.db", WRITER["TARGET"])
    assert not model.untuned


def test_a_part_gives_its_records_to_four_digits(folder):
    found = [each for batch in parts.read(folder / "part.json.xz") for each in batch.records()]
    wanted = {each["key"]: each for each in expected(folder, "records") if each["run"] == "passes"}
    assert sorted(each.candidate.plan.key for each in found) == sorted(wanted)
    for each in found:
        assert each.cost == pytest.approx(wanted[each.candidate.key]["cost"], rel=1e-3)


@pytest.mark.parametrize("kind", ["replayed", "live"])
def test_a_comparison_has_the_rows_that_it_had(folder, kind):
    for row, old in zip(ms.Comparison.load(folder / kind), expected(folder, kind), strict=True):
        assert row["options"] == old.pop("options", {})
        assert {key: row[key] for key in old} == pytest.approx(old)
    if kind == "live":
        assert len(ms.Database(folder / kind / "records.db").records()) == 2 * 2 * 5


def test_scores_are_reported(folder):
    assert f"{expected(folder, 'scores')[0]['spearman']:.3f}" in page(folder / "scores")


def test_a_benchmark_log_is_read_and_reported(folder):
    path = folder / "bench.jsonl"
    assert benchmark_log.read(path) == [json.loads(path.read_text())]
    assert "softmax" in page(path)
