"""The way to a GPU, as far as a stand-in for NVIDIA's driver can show it."""

import gzip
import runpy
import shutil
import subprocess
import sys
import time
import types
from pathlib import Path

import fake_cuda
import numpy as np
import pytest
from gpu_cases import TARGET

import metaschedule as ms
from metaschedule import ops
from metaschedule.compiler import kind
from metaschedule.measurement import dask_link

EXPERIMENTS = Path(__file__).parents[4] / "experiments"
needs_cc = pytest.mark.skipif(shutil.which("cc") is None, reason="needs a C compiler")


def has_driver():
    try:
        return bool(ms.Target("cuda"))
    except ms.TargetError:
        return False


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    return fake_cuda.environment(tmp_path_factory.mktemp("driver"))


def python(environment, *arguments):
    result = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True)
    return result.returncode, (result.stdout + result.stderr).decode()


@needs_cc
def test_the_tests_for_hardware_pass(environment):
    tests = Path(__file__).with_name("test_hardware.py")
    code, output = python(environment, "-m", "pytest", "-q", "-p", "no:cacheprovider", str(tests))
    assert code == 0 and " passed, 1 skipped" in output, output


@needs_cc
def test_the_experiment_for_hardware_resumes(environment, tmp_path):
    command = EXPERIMENTS / "cuda.py", "--quick", "--trials", "2", "--skip", "tests", "memcheck"
    command += "races", "tensor-cores", "large"
    first, second = tmp_path / "first", tmp_path / "second"
    code, output = python(environment, *command, "--out", first)
    assert code == 0 and "| NRM | 2 |" in output and "Not run: tests" in output, output
    again = *command[:-1], "--resume", first, "--out", second, "--minutes", "0.1"
    assert "Out of time before 'matmul" in python(environment, *again)[1]
    assert "| NRM | 2 |" in (second / "results.md").read_text()
    (tmp_path / "t.db").write_bytes(gzip.decompress((second / "records.db.gz").read_bytes()))
    with ms.Database(tmp_path / "t.db") as store:
        assert len(store.records()) == 2


def test_steps_share_the_budget_and_only_a_gate_or_a_wrong_kernel_stops_them(tmp_path):
    own = types.SimpleNamespace(**runpy.run_path(EXPERIMENTS / "gpu" / "budgeted.py"))

    def wrong(_):
        raise own.Wrong

    def advance(*steps, budget=400, call=1000):
        progress = own.Progress(tmp_path, [own.Section("all", [own.Step(*e) for e in steps], str)])
        return progress, progress.advance([], time.monotonic() + call, budget)

    progress, _ = advance(("a", 1, round), ("b", 2, lambda _: 1 / 0), ("c", 1, round))
    assert (progress.results, list(progress.errors)) == ({"a": 100, "c": 400}, ["b"])
    progress, _ = advance(("a", 1, wrong), ("b", 1, round))
    assert (progress.results["b"], progress.errors) == (400, {})
    for stopper in (("d", 1, wrong), ("d", 1, lambda _: 1 / 0, True)):
        progress, ending = advance(stopper, ("e", 1, round))
        assert "e" not in progress.results and "while 'd' fails" in ending
    quick = [(name, 1, round) for name in "fghi"]  # what they leave over postpones no step
    assert advance(*quick, call=150)[1] == "All steps have run."
    assert "before 'k'" in advance(("j", 1, round), ("k", 1, round), call=150)[1]
    assert "budget is spent" in advance(("e", 1, round), budget=5)[1]


@needs_cc
def test_a_driver_without_a_gpu_is_said(environment):
    script = "import metaschedule as ms; ms.Target('cuda')"
    assert "finds no GPU" in python(environment | {"CUDA_VISIBLE_DEVICES": ""}, "-c", script)[1]


@needs_cc
def test_times_are_not_stored_for_another_gpu(environment):
    script = "import metaschedule as ms; ms.tune(ms.ops.norm(2, 2), 1, target='cuda -gpu=T4')"
    assert "the GPU is the NVIDIA Made Up" in python(environment, "-c", script)[1]


@pytest.mark.skipif(has_driver(), reason="there is a GPU")
def test_without_a_driver_code_is_made_but_cannot_run(tmp_path):
    workload, x = ops.softmax(2, 2), np.ones((2, 2), "float32")
    kernel = ms.build(workload, target=TARGET)
    assert ".target sm_90" in kernel.assembly
    ms.export(workload, tmp_path / "softmax.o", target=TARGET)
    for attempt in (
        lambda: ms.Target("cuda"),
        lambda: kernel(x),
        lambda: ms.tune(workload, 2, target=TARGET),
        lambda: ms.load(tmp_path / "softmax.o"),
    ):
        with pytest.raises(ms.TargetError, match=r"driver.*emulate=True"):
            attempt()


@needs_cc
@pytest.mark.skipif(has_driver(), reason="there is a GPU")
def test_a_c_program_is_told_that_there_is_no_driver(tmp_path):
    ms.export({"twice": ops.softmax(2, 2)}, tmp_path / "kernels.o", target=TARGET)
    main = '#include "kernels.h"\nint main(void) { return ms_twice(0, 0, 0) != 0x1000000 + 801; }'
    (tmp_path / "main.c").write_text(main)
    command = ["cc", "-Werror", "main.c", "kernels.o", "-lm", "-ldl", "-pthread"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "a.out"]).returncode == 0


def test_each_gpu_of_a_cluster_gets_one_worker():
    def worker(spec=None, uuid=""):
        gpus = [kind._Gpu(ms.Target(spec), uuid)] if spec else []
        return {kind.TensorPrograms: [kind._Cpu(ms.Target(), []), *gpus]}

    h100, a30 = "cuda -arch=sm_90 -gpu=H100", "cuda -arch=sm_80 -gpu=A30"
    workers = [worker(), worker(h100, "1"), worker(h100, "1"), worker(h100, "2"), worker(a30, "3")]
    cluster = object.__new__(dask_link.Cluster)
    cluster.address, cluster._known, cluster._present = "here", {}, lambda: dict(enumerate(workers))
    found = cluster.machines(ms.Target(h100), kind.TensorPrograms())
    assert [each[kind.TensorPrograms][1].uuid for each in found.values()] == ["1", "2"]
    with pytest.raises(ms.TargetError, match="gpu=A30"):
        cluster.machines(ms.Target("cuda -arch=sm_75"), kind.TensorPrograms())
