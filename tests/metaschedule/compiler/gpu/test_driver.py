"""The way to a GPU, as far as a stand-in for NVIDIA's driver can show it."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import fake_cuda
import numpy as np
import pytest
from gpu_cases import TARGET

import metaschedule as ms
from metaschedule import ops
from metaschedule.measurement import dask_link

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
    done = "tests", "memcheck", "racecheck", "synccheck"
    (tmp_path / "results.json").write_text(json.dumps(dict.fromkeys(done, "passed")))
    command = Path(__file__).parents[4] / "experiments" / "cuda.py", "--quick", "--out", tmp_path
    assert "Out of time" in python(environment, *command, "--minutes", "0.1")[1]
    code, output = python(environment, *command)
    assert code == 0 and "| softmax |" in output, output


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
        return dask_link._Machine(ms.Target(), [], spec and ms.Target(spec), uuid)

    h100, a30 = "cuda -arch=sm_90 -gpu=H100", "cuda -arch=sm_80 -gpu=A30"
    workers = [worker(), worker(h100, "1"), worker(h100, "1"), worker(h100, "2"), worker(a30, "3")]
    cluster = object.__new__(dask_link.Cluster)
    cluster.address, cluster._known, cluster._present = "here", {}, lambda: dict(enumerate(workers))
    assert [each.gpu_uuid for each in cluster.machines(ms.Target(h100)).values()] == ["1", "2"]
    with pytest.raises(ms.TargetError, match="gpu=A30"):
        cluster.machines(ms.Target("cuda -arch=sm_75"))
