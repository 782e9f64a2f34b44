import json

import pytest

import metaschedule as ms
from metaschedule import ops, te
from metaschedule.database import benchmark_log as log
from metaschedule.models.deploy import benchmark_entry

FIELDS = """engine workload hardware runtime_ms_mean runtime_ms_std schema_version timestamp
engine_version engine_config workload_args workload_metadata compilation_config software_config
hardware_config runtime_config execution_config metrics runtime_raw metadata"""


def test_an_entry_has_the_fields_of_the_format_in_order():
    workload = ops.matmul(te.var("m", 1, 64), 100, 50)
    entry = benchmark_entry.entry(
        "numpy", workload, [0.001, 0.002, 0.006], sizes={"m": 30}, threads=2, pinned_cores=[4, 5],
        execution_config={"number": 7}, metadata={"note": "x"},
    )  # fmt: skip
    assert list(entry) == FIELDS.split()
    assert (entry["runtime_ms_mean"], entry["runtime_ms_std"]) == pytest.approx((3, 7**0.5))
    assert entry["runtime_raw"] == [{"runtime_ms": ms} for ms in (1, 2, 6)]
    assert entry["runtime_config"] == {"num_cpu_threads": 2, "pinned_cores": [4, 5]}
    assert entry["execution_config"] == {"repeat": 3, "number": 7}
    assert entry["workload_args"]["args_info"][0] == ["TENSOR", "float32", [30, 50]]
    assert entry["metrics"]["gflops"] == pytest.approx(0.1)
    assert "core_kinds" in entry["hardware_config"]
    with pytest.raises(ms.ArgumentError, match="Did you mean 'metrics'"):
        benchmark_entry.entry("numpy", "x", [1], metric={})
    with pytest.raises(ms.ArgumentError, match="finite times"):
        benchmark_entry.entry("numpy", "x", [])


def test_a_log_grows_and_spoils_no_other_file(tmp_path):
    path, other = tmp_path / "bench.jsonl", tmp_path / "tuning.db"
    first, second = benchmark_entry.entry("a", "x", [1]), benchmark_entry.entry("b", "x", [2])
    path.write_text(json.dumps(first))
    log.append(path, [second])
    log.append(path, [first])
    assert log.is_log(path) and log.read(path) == [first, second, first]
    ms.Database(other).close()
    with pytest.raises(ms.ArgumentError, match="not a plain benchmark log"):
        log.append(other, [first])
    log.append(path, [first | {"runtime_ms_mean": "fast"}])
    with pytest.raises(ms.FormatError, match="line 4"):
        log.read(path)


def test_only_entries_of_one_hardware_and_runtime_are_comparable():
    ours, rival = (benchmark_entry.entry(engine, "x", [1], threads=2) for engine in "ab")
    unlike = [
        benchmark_entry.entry("a", "x", [1], threads=1),
        benchmark_entry.entry("a", "x", [1], threads=2, pinned_cores=[0, 1]),
        benchmark_entry.entry("a", "x", [1], threads=2, hardware_config={"core_kinds": ["little"]}),
        ours | {"hardware": "another"},
    ]
    assert log.comparable([ours, *unlike, rival]) == [[ours, rival], *([each] for each in unlike)]
