"""import, dump, merge and bench."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import sample_records as samples
from sample_records import OTHER_TARGET, ansor_line, contents, record

import metaschedule as ms
from metaschedule import ops, te


def store(path, records):
    with ms.Database(path) as database:
        database.add(records)
    return records


def test_import_reports_counts_and_damage_and_adds_nothing_twice(cli):
    lines = [ansor_line(2), "{", ansor_line(4, [1e10], 2), ansor_line(size=8), ansor_line(8)[:-4]]
    Path("log.json").write_text("\n".join(lines))
    outcome = cli("import", "log.json")
    assert outcome.code == 0 and "log.json, line 2: not JSON" in outcome.out
    assert "line 5" in outcome.out and "read 3 records" in outcome.out and "added 3" in outcome.out
    (report,) = cli("import", "log.json", "--json").json["files"]
    assert [report[key] for key in ("read", "added", "failed", "workloads")] == [3, 0, 1, 2]
    assert [each["number"] for each in report["damage"]] == [2, 5]
    assert cli("import", "tuning.db", "--json").json["files"][0]["added"] == 0


def test_one_unreadable_file_fails_the_import_but_not_the_other_files(refused):
    Path("notes.txt").write_text("hello")
    Path("log.json").write_text(ansor_line())
    assert "We read" in refused("import", "notes.txt")
    assert "is a folder" in refused("import", ".")
    assert not Path("tuning.db").exists()
    assert "no file 'missing.json'" in refused("import", "missing.json", "log.json")
    assert len(ms.Database("tuning.db").records()) == 1


@pytest.mark.parametrize("name", ["all.jsonl", "all.JSON.gz"])
def test_dump_and_import_lose_nothing(cli, name):
    stored = store("tuning.db", [record(1.0, reference=2.0), record(None, target=OTHER_TARGET)])
    assert "Wrote 2 records" in cli("dump", name).out
    assert cli("import", name, "--db", "copy.db").code == 0
    assert list(map(contents, ms.Database("copy.db").records())) == list(map(contents, stored))
    assert "added 0" in cli("import", name).out


def test_dump_selects_records(cli, refused):
    softmax = ops.softmax(8, 8)
    store(
        "tuning.db",
        [record(1.0), record(2.0, target=OTHER_TARGET), record(3.0, 2, softmax, run="b")],
    )

    def dumped(*words):
        return [json.loads(line)["seconds"] for line in cli("dump", *words).out.splitlines()]

    assert dumped() == [1, 2, 3] and dumped("--run", "b") == [3]
    assert dumped("--workload", "matmul") == [1, 2] and dumped("--target", OTHER_TARGET) == [2]
    assert "no run 'c'" in refused("dump", "--run", "c")


def test_names_stay_text_in_csv(cli):
    workload = ops.matmul(8, 8, 8)
    workload.name = '=HYPERLINK("x")'
    runs = ["+1", " -1", "@a", "\tb", 'plain, "é"\nrun']
    store("tuning.db", [record(0.5, 2, workload, run=run) for run in runs])
    assert cli("dump", "-o", "all.csv").code == 0
    with open("all.csv", newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [row["run"] for row in rows] == ["'+1", "' -1", "'@a", "'\tb", runs[-1]]
    assert (rows[0]["workload"], rows[0]["seconds"]) == ("'" + workload.name, "0.5")


def test_arrays_have_a_row_for_each_record_and_size(cli):
    dynamic = ops.matmul(te.var("m", sizes=[2, 16]), 8, 8)
    stored = [record(4.0, 2), record(None, 4), record(2.0, 8)]
    stored.append(record(workload=dynamic, timings={(2,): (1.0,), (16,): (8.0,)}))
    store("tuning.db", stored)
    assert cli("dump", "data.npz").code == 0
    arrays = np.load("data.npz")
    assert arrays["labels"].tolist() == [0.5, 0, 1, 1, 1]
    np.testing.assert_array_equal(arrays["seconds"], [4, np.nan, 2, 1, 8])
    assert (arrays["task"].tolist(), arrays["record"].tolist()) == (
        [0, 0, 0, 1, 2],
        [0, 1, 2, 3, 3],
    )
    assert arrays["task_sizes"].tolist() == ["", "m=2", "m=16"]
    extractor = ms.load_plugin("features", "plan")
    candidates = [each.candidate for each in stored[:3]]
    candidates += [stored[3].candidate.at(m=m) for m in (2, 16)]
    np.testing.assert_allclose(arrays["features"], extractor.extract(candidates), rtol=1e-6)
    assert arrays["feature_names"].tolist() == list(extractor.names)


def test_arrays_of_imported_records(cli, refused):
    Path("log.json").write_text(f"{ansor_line(2)}\n{ansor_line(16)}")
    Path("cache.json").write_text(samples.kernel_tuner_cache())
    cli("import", "log.json", "cache.json")
    assert "no features in common" in refused("dump", "data.npz")
    assert "no plans" in refused("dump", "data.npz", "--features", "plan")
    for name, column, values in (("gemm_128x64", "deep_tile_0_level_0", [1, 4]), ("stencil", "block_alignment", [3, 3, 4])):  # fmt: skip
        assert cli("dump", "data.npz", "--workload", name).code == 0
        arrays = np.load("data.npz")
        assert (
            arrays["features"][:, arrays["feature_names"].tolist().index(column)].tolist() == values
        )


def test_a_refused_dump_destroys_nothing(refused):
    assert "there is no database" in refused("dump", "all.csv")
    store("tuning.db", [record()])
    Path("data.npz").write_text("earlier")
    Path("mine.py").write_text(
        "class Short:\n    def extract(self, candidates):\n        return []\n"
    )
    assert "must give a row" in refused("dump", "data.npz", "--features", "mine.py:Short")
    assert "--db tuning.db" in refused("dump", "tuning.db")
    assert "is a database" in refused("dump", "-o", "tuning.db", "--format", "csv")
    assert "unknown format 'xlsx'" in refused("dump", "all.xlsx")
    assert "cannot write 'none/all.csv'" in refused("dump", "none/all.csv")
    assert Path("data.npz").read_text() == "earlier" and not list(Path().glob(".*"))
    assert len(ms.Database("tuning.db").records()) == 1


def test_merge(cli, refused):
    shared = record(1.0)
    store("a.db", [shared, record(2.0)])
    store("b.db", [shared, record(3.0)])
    assert "no database 'c.db'" in refused("merge", "a.db", "c.db", "--db", "all.db")
    assert not Path("all.db").exists()
    reports = cli("merge", "a.db", "b.db", "a.db", "--db", "all.db", "--json").json["files"]
    assert [each["added"] for each in reports] == [2, 1, 0]
    assert [each.seconds for each in ms.Database("all.db").records()] == [1, 2, 3]
