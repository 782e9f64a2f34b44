"""import, dump, merge and bench."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import sample_records as samples
from made_up import cut_short, tiled
from sample_records import OTHER_TARGET, ansor_line, contents, record

import metaschedule as ms
from metaschedule import ops, te
from metaschedule.database import benchmark_log


def store(path, records):
    with ms.Database(path) as database:
        database.add(records)
    return records


def test_a_trial_that_was_cut_short_keeps_its_bound_and_is_no_failure(cli):
    records = cut_short(tiled(ops.matmul(8, 8, 8), lambda i, j: j * 1e-3, count=3), 3.5e-3)
    store("tuning.db", records)
    for name in ("out.jsonl", "out.csv", "out.npz"):
        assert cli("dump", "--out", name).code == 0
    (report,) = cli("import", "out.jsonl", "--db", "copy.db", "--json").json["files"]
    assert (report["added"], report["failed"]) == (3, 0)
    with ms.Database("copy.db") as copy:
        assert [each.slower_than for each in copy.records()] == [None, None, 3.5e-3]
    (task,) = cli("show", "copy.db", "--json").json["tasks"]
    assert (task["failed"], task["slow"], task["failures"]) == (0, 1, [])
    assert "1 trials, far behind" in cli("show").out
    last = list(csv.DictReader(Path("out.csv").read_text().splitlines()))[-1]
    assert (last["status"], last["seconds"], last["slower_than"]) == ("slow", "", "0.0035")
    with np.load("out.npz") as arrays:
        np.testing.assert_allclose(arrays["seconds"], [2e-3, 3e-3, np.nan])
        np.testing.assert_allclose(arrays["slower_than"], [np.nan, np.nan, 3.5e-3])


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
    for name, column, values in (
        ("gemm_128x64", "deep_tile_0_level_0", [1, 4]),
        ("stencil", "block_alignment", [3, 3, 4]),
    ):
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


def test_bench_logs_the_best_kernel_at_each_size(cli):
    here, dynamic = ms.Target(), ops.softmax(te.var("m", sizes=[2, 16]), 8)
    best = record(1.0, 4, target=here)
    store("tuning.db", [record(2.0, 2, target=here), best, record(0.1, 8, target=OTHER_TARGET)])
    store("tuning.db", [record(1.0, 2, dynamic, here), record(None, 2, ops.matmul(8, 8, 8), here)])
    entries = [json.loads(line) for line in cli("bench", "--repeats", 3).out.splitlines()]
    sizes = [(each["workload"], each["workload_args"].get("sizes")) for each in entries]
    assert sizes == [("matmul", None), ("softmax", {"m": 2}), ("softmax", {"m": 16})]
    first = entries[0]
    assert first["compilation_config"]["traces"] == [str(best.candidate.trace)]
    raw = [each["runtime_ms"] for each in first["runtime_raw"]]
    assert len(raw) == 3 and 0 < first["runtime_ms_mean"] == pytest.approx(np.mean(raw))
    assert first["runtime_config"]["num_cpu_threads"] == here.num_cores

    for words in (["tuning.db", "--workload", "matmul"], ["matmul", "m=64", "n=64", "k=64"]):
        assert "GFLOP/s" in cli("bench", *words, "--repeats", 2, "-o", "bench.jsonl").out
    assert [each["workload"] for each in benchmark_log.read("bench.jsonl")] == ["matmul"] * 2


def test_bench_refuses_what_it_cannot_time(cli, refused):
    Path("log.json").write_text(ansor_line())
    cli("import", "log.json")
    assert "cannot be compiled" in refused("bench")
    store("tuning.db", [record(target=ms.Target())])
    assert "Tune it first" in refused("bench", "GMM")
    assert "not a plain benchmark log" in refused("bench", "-o", "tuning.db")
    assert "existing folder" in refused("bench", "-o", "none/bench.jsonl")


def test_tune_takes_a_shape_list(cli):
    Path("layers.csv").write_text("Layer;M;N\nq;4;8\nk;4;8\nout;2;8\n")
    words = "matmul", "k=8", "--shapes", "layers.csv", "--trials", 2, "--strategy", "random"
    outcome = cli("tune", *words, "--cost-model", "random")
    assert outcome.code == 0 and "ignoring the columns ['Layer']" in outcome.err
    tasks = ms.Database("tuning.db").tasks()
    assert {each for each, _ in tasks} == {ops.matmul(4, 8, 8), ops.matmul(2, 8, 8)}
