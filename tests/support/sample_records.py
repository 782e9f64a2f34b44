"""Records with made-up times, and small logs in the formats of other tuners."""

import functools
import json
import os
from pathlib import Path

import pytest

import metaschedule as ms
from metaschedule import ops

TARGET = ms.Target("llvm -mcpu=x86-64 -num-cores=2")
OTHER_TARGET = ms.Target("llvm -mcpu=neoverse-n1 -num-cores=2")
MATMUL = ops.matmul(64, 64, 64)


def candidate(tile=8, workload=MATMUL, target=TARGET):
    sch = ms.Schedule(workload, target)
    rows = sch.get_loops(sch.get_block(sch.block_names[-1]))[0]
    sch.split(rows, sch.sample_tile(rows, 2, decision=[tile]))
    made = ms.Candidate(workload, sch.trace, target)
    made.decisions = (0, (tile,))
    return made


def record(seconds=1.0, tile=8, workload=MATMUL, target=TARGET, **fields):
    """`seconds` is None for a failure."""
    if seconds is None:
        fields = {"status": "crash", "error": "signal 11"} | fields
    else:
        fields = {"timings": dict.fromkeys(workload.tuning_sizes, (seconds,))} | fields
    return ms.Record(candidate(tile, workload, target), **fields)


def numbered(count, run="run"):
    made = candidate()
    return [ms.Record(made, timings={(): (1.0 + i,)}, run=run, order=i) for i in range(count)]


def contents(each):
    """All that a record holds, as a value to compare."""
    made = each.candidate
    about = made.workload.key, made.target.as_json(), made.key, made.decisions, str(made.trace)
    return vars(each) | {"candidate": about}


def ansor_line(tile=4, costs=(0.002, 0.003, 0.007), code=0, size=128):
    task = [json.dumps(["gemm", size, 64, "float32"]), "llvm -keys=cpu ", [4, 64, 64], "", 1, []]
    steps = [["SP", 2, 0, size, [2, tile], 1], ["PR", 2, 0, "auto_unroll_max_step$16"]]
    return json.dumps({"i": [task, [[], steps]], "r": [costs, code, 1.5, 1700000000], "v": "v0.6"})


def tvm_line(tile=4, times=(0.002,), workload=0, get="GetBlock"):
    steps = [
        [get, [], ["product", "main"], ["b0"]],
        ["GetLoops", ["b0"], [], ["l1", "l2"]],
        ["SamplePerfectTile", ["l1"], [2, 64], ["v3", "v4"]],
        ["Split", ["l1", "v3", "v4"], [1], ["l5", "l6"]],
    ]
    target = {"kind": "llvm", "keys": ["cpu"], "num-cores": 4, "tag": ""}
    trace = [steps, [[2, [128 // tile, tile]]]]
    return json.dumps([workload, [trace, times, target, [["TENSOR", "float32", [128, 64]]]]])


TVM_WORKLOADS = '["17", "Zmlyc3Q="]\n["18", "c2Vjb25k"]\n'
_OUTCOMES = [(8, "row", 2.0), (8, "column", 4.0), (16, "row", "CompilationFailedConfig")]


def kernel_tuner_cache():
    """As Kernel Tuner lays it out: a header, then an entry a line, on lines 7 to 9."""
    header = {
        "device_name": "Some GPU",
        "kernel_name": "stencil",
        "problem_size": [512],
        "tune_params_keys": ["block", "layout"],
        "tune_params": {"layout": ["row", "column"], "block": [8, 16]},
    }
    entries = []
    for block, layout, time in _OUTCOMES:
        entry = {"block": block, "layout": layout, "time": time, "compile_time": 500}
        if not isinstance(time, str):
            entry |= {"times": [time - 1, time - 1, time + 2], "benchmark_time": 3 * time}
        entries.append(f'"{block},{layout}": {json.dumps(entry)}')
    head = "".join(f'"{name}": {json.dumps(value)},\n' for name, value in header.items())
    return "{" + head + '"cache": {\n' + ",\n".join(entries) + "}\n}"


def t4_results():
    results = []
    for block, layout, time in _OUTCOMES:
        failed = isinstance(time, str)
        repeats = {} if failed else {"runtimes": [time - 1, time - 1, time + 2]}
        results.append({
            "timestamp": "2024-01-01 00:00:00+00:00",
            "configuration": {"block": block, "layout": layout},
            "times": {"compilation": 500, **repeats},
            "invalidity": "compile" if failed else "correct",
            "correctness": int(not failed),
            "measurements": [{"name": "time", "value": time, "unit": ""}],
        })  # fmt: skip
    return {"schema_version": "1.0.0", "metadata": {"timeunit": "milliseconds"}, "results": results}


@functools.cache
def public_data():
    """The folder of published logs and shape lists that METASCHEDULE_DATA names."""
    if "METASCHEDULE_DATA" not in os.environ:
        pytest.skip("METASCHEDULE_DATA does not name the folder of public data")
    return Path(os.environ["METASCHEDULE_DATA"])
