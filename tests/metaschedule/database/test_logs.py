import contextlib
import copy
import gzip
import io
import json
import pickle
import statistics

import pytest
import sample_records as samples
from hypothesis import given
from hypothesis import strategies as st
from sample_records import ansor_line, contents, record, tvm_line

import metaschedule as ms
from metaschedule.database import benchmark_log, dump, files
from metaschedule.models.deploy import benchmark_entry
from metaschedule.problems.logs.reading import read_records


def write(path, *lines):
    data = "\n".join(lines).encode()
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
    return path


def read(path):
    """The records, and the numbers of the damaged lines."""
    numbers = []
    return list(read_records(path, lambda number, _: numbers.append(number))), numbers


def own_lines(records):
    database, file = ms.Database(":memory:"), io.BytesIO()
    database.add(records)
    dump.write_json_lines(database._matching(), file)
    return file.getvalue().decode().splitlines()


def test_our_lines_give_the_same_records_in_any_layout(tmp_path):
    stored = [record(1.0, reference=3.0, drift=1.5, run=',"workload":{', environment={"a": 1})]
    stored += [record(None, 4), *read_records(write(tmp_path / "ansor.json", ansor_line()))]
    lines = own_lines(stored)
    assert [json.loads(line)["seconds"] for line in lines] == [1.0, None, 0.003]
    for layout in ({}, {"sort_keys": True}, {"sort_keys": True, "separators": (",", ":")}):
        again = [json.dumps(json.loads(line), **layout) for line in lines]
        for text in (lines, again):
            found = read_records(write(tmp_path / "own.jsonl.gz", *text))
            assert list(map(contents, found)) == list(map(contents, stored))


def test_a_newer_format_stops_the_import(tmp_path):
    line = own_lines([record()])[0].replace('"record_version":3', '"record_version":4')
    with pytest.raises(ms.FormatError, match=r"line 1: .*format 4\. Upgrade"):
        read(write(tmp_path / "own.jsonl", line))


@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize("kind", ["own", "ansor", "tvm"])
def test_damaged_lines_are_reported_by_number_and_the_rest_arrives(tmp_path, kind, suffix):
    tiles = (2, 4, 8, 16)
    a, b, c, d = {
        "own": lambda: own_lines([record(tile=tile) for tile in tiles]),
        "ansor": lambda: map(ansor_line, tiles),
        "tvm": lambda: map(tvm_line, tiles),
    }[kind]()
    write(tmp_path / f"database_workload.json{suffix}", samples.TVM_WORKLOADS)
    path = tmp_path / f"database_tuning_record.json{suffix}"
    write(path, a[30:], a, "", b[:40] + "\0" + b[50:], "[1, 2]", c + "\r", d[:-9])
    records, damaged = read(path)
    assert [each.candidate.decisions[-1][-1] for each in records] == [2, 8]
    assert damaged == [1, 4, 5, 7]
    with pytest.raises(ms.FormatError, match="line 1: not JSON"):
        list(read_records(path))


def test_a_cut_gzip_file_gives_what_came_before_the_cut(tmp_path):
    path = write(tmp_path / "log.gz", *map(ansor_line, range(1, 400)))
    path.write_bytes(path.read_bytes()[:-200])
    records, damaged = read(path)
    assert 200 < len(records) < 399 and damaged == [len(records) + 1]


def test_ansor(tmp_path):
    lines = ansor_line(), ansor_line(8, [1e10], 7), ansor_line(size=256)
    good, failed, other = read_records(
        write(tmp_path / "log.json", "\ufeff" + lines[0], *lines[1:])
    )
    assert (good.seconds, good.run_secs, good.timestamp) == (0.003, [0.002, 0.003, 0.007], 1.7e9)
    assert (failed.status, failed.seconds, failed.order, failed.elapsed) == ("timeout", None, 1, 3)
    workload = good.candidate.workload
    assert (workload.name, str(good.candidate.target)) == (
        "gemm_128x64",
        "llvm -keys=cpu -num-cores=4",
    )
    assert other.candidate.workload != workload and other.candidate.workload.family == "gemm"
    assert good.candidate.trace.instructions[0][:2] == ("SP", (2, 0, 128, (2, 4), 1))
    assert good.candidate.plan is None and good.candidate != failed.candidate
    assert pickle.loads(pickle.dumps(good.candidate)) == good.candidate
    with pytest.raises(ms.ScheduleError, match="from another tuner"):
        ms.build(samples.MATMUL, good.candidate.trace)


def test_tvm_by_its_folder_or_either_file(tmp_path):
    lines = (
        tvm_line(),
        tvm_line(4, [1e10], get="GetSBlock"),
        tvm_line(4, None, 1),
        tvm_line(workload=2),
    )
    records = write(tmp_path / "database_tuning_record.json", *lines)
    with pytest.raises(ms.FormatError, match=r"Put database_workload\.json beside it"):
        read(records)
    workloads = write(tmp_path / "database_workload.json.gz", samples.TVM_WORKLOADS)
    for path in (tmp_path, records, workloads):
        (good, failed, untimed), damaged = read(path)
        assert [good.seconds, failed.seconds, untimed.seconds, damaged] == [0.002, None, None, [4]]
    assert good.candidate == failed.candidate != untimed.candidate
    assert good.candidate.workload.name == "product_128x64"
    assert str(good.candidate.target) == "llvm -keys=cpu -num-cores=4"
    assert good.candidate.trace.instructions[2].decision == (32, 4)


@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize(
    "text",
    [
        samples.kernel_tuner_cache(),
        samples.kernel_tuner_cache().removesuffix("}\n}") + ",",
        json.dumps(samples.t4_results()),
        json.dumps(samples.t4_results(), indent=2),
    ],
    ids=["cache", "unclosed cache", "t4", "indented t4"],
)
def test_kernel_tuner(tmp_path, text, suffix):
    found = list(read_records(write(tmp_path / f"space.json{suffix}", text)))
    assert [(each.candidate.decisions, each.status, each.seconds) for each in found] == [
        ((8, "row"), "ok", 0.002),
        ((8, "column"), "ok", 0.004),
        ((16, "row"), "build_error", None),
    ]
    assert found[0].run_secs[:3] == [0.001, 0.001, 0.004]
    assert found[0].phases == {"build": 0.5, "run": 0.006}
    assert found[0].candidate.workload.parameters == {"block": (8, 16), "layout": ("row", "column")}
    database = ms.Database(":memory:")
    assert database.add(found) == 3
    assert list(map(contents, database.records())) == list(map(contents, found))
    assert database.add(read_records(write(tmp_path / "renamed.json", text))) == 0


def with_objective(kind, objective, values):
    """The sample space, whose times are 2 and 4, with `values` measured for its last objective."""
    name = objective if isinstance(objective, str) else objective[-1]
    if kind == "t4":
        data = samples.t4_results()
        for result, value in zip(data["results"], values):
            result["measurements"].append({"name": name, "value": value, "unit": ""})
        for result in data["results"]:
            result["objectives"] = objective
        return json.dumps(data)
    data = json.loads(samples.kernel_tuner_cache())
    entries = data.pop("cache")
    for entry, value in zip(entries.values(), values):
        entry[name] = value
    # Kernel Tuner 1.5 gives a failure a cause and no time.
    entries["16,row"]["__error__"] = entries["16,row"].pop("time")
    head = json.dumps(data | {"objective": objective, "cache": {}}, indent="")[:-3]
    text = head + "".join(f"\n{json.dumps({k: v})[1:-1]}," for k, v in entries.items())
    return text if kind == "unclosed" else text[:-1] + "}\n}"


@pytest.mark.parametrize("kind", ["cache", "unclosed", "t4"])
def test_an_objective_must_rank_as_time_does(tmp_path, kind):
    for objective, values in [(["time"], ()), ("time", ()), (["GFLOP/s"], (50.0, 25.0))]:
        found, damaged = read(write(tmp_path / "a.json", with_objective(kind, objective, values)))
        outcomes = [each.seconds or each.status for each in found]
        assert outcomes == [0.002, 0.004, "build_error"] and not damaged
    for objective, values in [
        (["score"], (1.0, 9.0)),
        ("energy", (2.0, 4.0)),
        (["time", "error"], (0.5, 0.1)),
        (["GFLOP/s"], (25.0, 50.0)),
        (["absent"], ()),
    ]:
        name = objective if isinstance(objective, str) else objective[-1]
        with pytest.raises(ms.FormatError, match=f"its objective is '{name}'"):
            read(write(tmp_path / "a.json", with_objective(kind, objective, values)))


def test_damage_in_kernel_tuner_files(tmp_path):
    cache = samples.kernel_tuner_cache().replace('"time": 2.0', '"time": ?')[:-20]
    records, damaged = read(write(tmp_path / "cache.json", cache))
    assert [each.seconds for each in records] == [0.004] and damaged == [7, 9]
    one_line = json.dumps(json.loads(samples.kernel_tuner_cache()))[:-20]
    assert read(write(tmp_path / "cache.json", one_line)) == ([], [1])
    data = samples.t4_results()
    data["results"][1]["measurements"][0]["value"] = -1
    data["metadata"]["timeunit"] = "seconds"
    records, damaged = read(write(tmp_path / "t4.json", json.dumps(data)))
    assert [each.seconds for each in records] == [2.0, None] and damaged == [2]
    with pytest.raises(ms.FormatError, match="line 20 is not JSON"):
        read(write(tmp_path / "t4.json", *json.dumps(data, indent=1).splitlines()[:20]))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is empty"),
        (b"m,n,k\n1,2,3\n", "We read"),
        (b"[" * 100_000, "We read"),
        (pickle.dumps([1]), "not UTF-8"),
        (b"\x1f\x8b and no more", "gzip data is damaged"),
        (b'{"cache": {}}', "lacks 'tune_params'"),
        (b'{"schema_version": "2.0.0", "results": []}', "T4 version '2.0.0'"),
    ],
    ids=range(7),
)
def test_other_files_are_refused(tmp_path, data, message):
    (tmp_path / "log").write_bytes(data)
    with pytest.raises(ms.FormatError, match=message):
        read(tmp_path / "log")


@pytest.mark.parametrize("start", ["", ansor_line() + "\n", '{"results": ['])
def test_the_limit_on_decompressed_size(tmp_path, start):
    gigabyte = gzip.compress(start.encode()) + gzip.compress(b" " * 2**23 + b"\n") * 2**7
    (tmp_path / "log.gz").write_bytes(gigabyte)
    with pytest.raises(ms.FormatError, match="limit on decompressed size"):
        read(tmp_path / "log.gz")


def test_the_limits_on_lines_and_documents(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_LINE", 400)
    monkeypatch.setattr(files, "MAX_DOCUMENT", 500)
    with pytest.raises(ms.FormatError, match="line 2: past the limit"):
        read(write(tmp_path / "log", ansor_line(), "1" * 401))
    for name in ("t4.json", "t4.json.gz"):
        with pytest.raises(ms.FormatError, match="for one JSON document"):
            read(write(tmp_path / name, json.dumps(samples.t4_results())))


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=4)
    | st.sampled_from([0, 1, -1, 10**400, "\ud800", "ok", "SP", "b0", "[", "time"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("a"), inner),
    max_leaves=4,
)  # fmt: skip


def places(data):
    for key in (
        data if isinstance(data, dict) else range(len(data)) if isinstance(data, list) else ()
    ):
        yield data, key
        yield from places(data[key])


@pytest.fixture(scope="module", params=["own", "imported", "ansor", "tvm", "cache", "t4"])
def original(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fuzz")
    write(folder / "database_workload.json", samples.TVM_WORKLOADS)
    path = folder / "database_tuning_record.json"
    text = {
        "own": own_lines([record(reference=1.0, phases={"run": 1.0})])[0],
        "imported": own_lines(read_records(write(path, tvm_line())))[0],
        "ansor": ansor_line(),
        "tvm": tvm_line(),
        "cache": samples.kernel_tuner_cache(),
        "t4": json.dumps(samples.t4_results()),
    }[request.param]
    return path, json.loads(text)


@given(st.data())
def test_any_log_is_read_or_refused_with_our_error(original, data):
    path, changed = original[0], copy.deepcopy(original[1])
    owner, key = data.draw(st.sampled_from(list(places(changed))))
    if data.draw(st.integers(0, 4)):
        owner[key] = data.draw(JSON)
    else:
        del owner[key]
    text = json.dumps(changed, separators=(",", ":")).encode()
    if not data.draw(st.integers(0, 4)):
        cut = data.draw(st.integers(0, len(text)))
        text = text[:cut] + data.draw(st.binary(max_size=3)) + text[cut + 1 :]
    path.write_bytes(text)
    records = []
    with contextlib.suppress(ms.FormatError):
        records = read(path)[0]
    with ms.Database(":memory:") as database:  # whatever is read can be stored, shown and dumped
        assert database.add(records) == len(list(map(contents, database.records())))
        assert database.add(records) == 0
        assert dump.write_csv(database._matching(), io.BytesIO()) <= len(records)


@pytest.mark.parametrize(
    ("name", "count", "workloads", "failed"),
    [
        ("metaschedule/resnet18_avx2", 506, 30, 0),
        ("metaschedule/reduce_bennu", 60, 1, 0),
        ("ansor/x86_matmul.json", 1000, 1, 1),
        ("ansor/x86_matmul_1k.json", 1000, 1, 0),
        ("ansor/x86_conv2d_1k.json", 1000, 1, 0),
        ("ansor/x86_resnet18.json", 1025, 24, 0),
        ("kernel_tuner/convolution_A100.json.gz", 4362, 1, 161),
        ("kernel_tuner/convolution_A100_T4.json.gz", 4362, 1, 161),
    ],
)
def test_published_logs(name, count, workloads, failed):
    path, database = samples.public_data() / name, ms.Database(":memory:")
    assert [database.add(read_records(path)) for _ in range(2)] == [count, 0]
    times = [each.seconds for each in database.records() if each.status == "ok"]
    assert (len(database.tasks()), count - len(times)) == (workloads, failed)
    if "A100" in name:
        assert [round(1e3 * f(times), 3) for f in (min, statistics.median)] == [0.554, 1.834]


@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize("encoding", ["latin-1", "utf-16"])
@pytest.mark.parametrize("kind", ["own", "ansor", "tvm", "workloads", "cache", "t4", "bench"])
def test_a_log_that_is_not_utf8_is_refused_as_such(tmp_path, kind, encoding, suffix):
    text = {
        "own": own_lines([record(run="cafe")])[0],
        "ansor": ansor_line().replace("gemm", "cafe"),
        "tvm": tvm_line().replace("product", "cafe"),
        "workloads": '["cafe", "Zmlyc3Q="]',
        "cache": samples.kernel_tuner_cache().replace("stencil", "cafe"),
        "t4": json.dumps(samples.t4_results()).replace("row", "cafe"),
        "bench": json.dumps(benchmark_entry.entry("cafe", "w", [1.0])),
    }[kind].replace("cafe", "café")
    workloads = write(tmp_path / f"database_workload.json{suffix}", samples.TVM_WORKLOADS)
    records = write(tmp_path / f"database_tuning_record.json{suffix}", tvm_line())
    path, reader = workloads if kind == "workloads" else records, read_records
    if kind == "bench":
        reader = benchmark_log.read
    assert list(reader(write(path, text)))
    path.write_bytes((gzip.compress if suffix else bytes)(text.encode(encoding)))
    with pytest.raises(ms.FormatError, match="not UTF-8"):
        list(reader(path))


def test_bad_bytes_spoil_only_their_line(tmp_path):
    lines = [ansor_line().encode(), ansor_line().encode().replace(b"gemm", b"g\xe9mm")]
    (tmp_path / "log").write_bytes(b"\n".join([lines[1], *lines, lines[0]]))
    records, damaged = read(tmp_path / "log")
    assert len(records) == 2 and damaged == [1, 3]


def t4_in(name, unit, factor, timeunit=None):
    """The sample results, whose times are 2 and 4 ms, with the measurement in another unit."""
    data = samples.t4_results() | {"metadata": {"timeunit": timeunit}}
    data["results"][2]["measurements"] = []
    for result in data["results"][:2]:
        (time,) = result["measurements"]
        time |= {"name": name, "unit": unit, "value": factor * time["value"]}
        result["measurements"].append({"name": "joules", "value": 0.25, "unit": "J"})
        result |= {"objectives": [name], "timestamp": "2024-01-01 00:00:00 UTC"}
        if not timeunit:
            result["times"]["runtimes"] = [factor * each for each in result["times"]["runtimes"]]
    return json.dumps(data)


@pytest.mark.parametrize("timeunit", [None, "milliseconds"])
@pytest.mark.parametrize("name", ["time", "Time", "TotalDuration"])
@pytest.mark.parametrize(("unit", "factor"), [("Microseconds", 1e3), ("ns", 1e6), ("s", 1e-3)])
def test_the_unit_of_a_measurement_holds(tmp_path, name, unit, factor, timeunit):
    (first, second, _), _ = read(write(tmp_path / "a.json", t4_in(name, unit, factor, timeunit)))
    assert first.run_secs == pytest.approx([0.001, 0.001, 0.004, 0.002])
    assert second.seconds == pytest.approx(0.004)
    assert (first.metrics, first.timestamp) == ({"joules": 0.25}, 1704067200)


def test_an_unknown_unit_is_refused(tmp_path):
    with pytest.raises(ms.FormatError, match="time unit 'cycles'"):
        read(write(tmp_path / "a.json", t4_in("time", "cycles", 1)))
    with pytest.raises(ms.FormatError, match="its objective is 'Energy'"):
        read(write(tmp_path / "a.json", t4_in("Energy", "J", 1)))


def test_the_further_numbers_of_a_cache_are_metrics(tmp_path):
    found, _ = read(write(tmp_path / "a.json", with_objective("cache", "GFLOP/s", (50.0, 25.0))))
    assert [each.metrics for each in found] == [{"GFLOP/s": 50.0}, {"GFLOP/s": 25.0}, {}]


def test_published_results_of_ktt():
    records = list(read_records(samples.public_data() / "ktt/coulomb_RTX_2080_Ti_T4.json.gz"))
    times = [each.seconds for each in records]
    assert (len(times), times[0], min(times)) == pytest.approx((210, 3037.408e-6, 769.696e-6))
