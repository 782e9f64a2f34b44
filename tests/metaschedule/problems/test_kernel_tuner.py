import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest

import metaschedule as ms

kernel_tuner = pytest.importorskip("kernel_tuner")
pytestmark = pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")

import constraint  # noqa: E402
from kernel_tuner.observers import BenchmarkObserver  # noqa: E402

CHEAP = {"strategy": "random", "cost_model": "random"}
A = np.arange(64, dtype="float32")
ARGUMENTS, ANSWER = [np.zeros_like(A), A, np.int32(64)], [2 * A, None, None]
GRID = {"x": [1, 2, 3], "y": [1, 2]}
# It claims a time, so that every figure is known.
TWICE = """float twice(float *out, float *a, int n) {
    for (int i = 0; i < n; i++) out[i] = 2 * a[i];
    return x + 10 * y;
}"""


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    """Kernel Tuner imports PyTorch where it can, which would triple each worker's start."""
    (tmp_path / "hidden").mkdir()
    (tmp_path / "hidden" / "torch.py").write_text("raise ImportError")
    monkeypatch.syspath_prepend(tmp_path / "hidden")
    monkeypatch.chdir(tmp_path)


def twice(source=TWICE, parameters=GRID, **options):
    options = {"answer": ANSWER} | options
    return ms.from_kernel_tuner("twice", source, 64, ARGUMENTS, parameters, **options)


def measured(problem, *points):
    space = ms.design_space(problem)
    return ms.measure([space.candidate(each) for each in points])


def test_times_metrics_and_the_objective_are_kernel_tuners():
    class Calls(BenchmarkObserver):
        calls = trials = 0

        def before_start(self):
            self.calls += 1

        def get_results(self):
            found, self.calls, self.trials = self.calls, 0, self.trials + 1
            return {"calls": found, "trials": self.trials, "readings": [1, 2]}

    metrics = {"GB/s": lambda p: p["x"] / p["time"], "twice": "2 * calls"}
    options = {"metrics": metrics, "observers": [Calls()], "iterations": 3, "objective": "GB/s"}
    result = ms.tune(twice(**options), 6, **CHEAP)
    assert result.best.candidate.configuration == {"x": 3, "y": 1}
    assert result.best.run_secs == pytest.approx([0.013] * 3)
    trials = [each.metrics.pop("trials") for each in result.records]
    assert trials == [2, 3, 4, 5, 6, 7]  # one set-up, and one warm-up
    assert result.best.metrics == pytest.approx({"calls": 3, "GB/s": 3 / 13, "twice": 6})


def test_each_failure_has_its_status_and_cause():
    source = """float twice(float *out, float *a, int n) {
        #if x == 1
        #error no such case
        #endif
        for (int i = 0; i < n - (x == 2); i++) out[i] = 2 * a[i];
        if (x == 3) *(volatile int *)0 = 1;
        return x == 4 ? -1 : 1;
    }"""
    records = measured(twice(source, {"x": range(5)}), [0], [1], [2], [3], [4])
    statuses = ["ok", "build_error", "wrong_result", "crash", "crash"]
    causes = [
        "",
        "no such case",
        "argument 0 are wrong: at (63,) it has 0.0",
        "signal 11",
        "-0.001",
    ]
    assert [each.status for each in records] == statuses
    assert all(cause in (each.error or "") for each, cause in zip(records, causes))
    assert not any(each.timings for each in records[1:])
    assert not list(Path().glob("temp_*"))


def test_a_generator_and_a_verifier_without_an_answer():
    def generate(p):
        return TWICE.replace("2 * a", f"{p['x']} * a")

    problem = twice(generate, lang="C", answer=None, verify=lambda _, got: got[0][1] == 2)
    assert [each.status for each in measured(problem, [2, 1], [3, 1])] == ["ok", "wrong_result"]


def test_the_bench_works_on_it():
    Path("twice.c").write_text('#include "claimed.c"\n' + TWICE.replace("x + 10 * y", "TIME"))
    Path("claimed.c").write_text("#define TIME (x + 10 * y)\n")
    problem, runner = twice(["twice.c", "claimed.c"], {"x": [1, 2], "y": [1, 2]}), ms.LocalRunner()
    first = ms.tune(problem, 2, "a.db", runner=runner).records
    second = ms.tune(problem, 4, "a.db", runner=runner).records
    assert [each.timestamp for each in second[:2]] == [each.timestamp for each in first]
    assert ms.Database("a.db").best(problem).seconds == pytest.approx(0.011)
    assert ms.collect(problem, 9, "table.db", runner=runner)[0]["records"] == 4
    both = [problem, ms.ReplaySpace("table.db")]
    strategies = ["annealing", "bayesian", "droplet", "mcts"]
    rows = ms.compare(both, strategies, seeds=1, trials=4, runner=runner)
    assert [row["best_seconds"] for row in rows] == pytest.approx([0.011] * 8)
    assert "x = 1, y = 1" in ms.report("a.db", "report").read_text()
    assert not list(Path().glob("temp_*"))


def test_an_edited_source_header_or_option_is_another_problem():
    Path("headers").mkdir()
    files = {
        "twice.c": "#include <a.h>\n" + TWICE,
        "headers/a.h": '#include "b.h"',
        "headers/b.h": "",
    }
    for name, text in files.items():
        Path(name).write_text(text)
    problem = twice("twice.c", compiler_options=["-Iheaders"])
    keys = [problem.key]
    assert twice("twice.c", compiler_options=["-Iheaders"], objective="GB/s").key == keys[0]
    for name, text in files.items():
        Path(name).write_text(text + "\n// edited")
        keys.append(problem.key)
    changes = {}, {"atol": 1}, {"iterations": 2}, {"restrictions": "x > 1"}, {"answer": None}
    keys += [twice(**each).key for each in changes]
    assert len(set(keys)) == len(keys)


def all_named(x, y):
    return x > y


@pytest.mark.parametrize(
    "restrictions",
    [
        "x > y",
        ["1 / (x - y) > 0", "x != y"],
        ["all(x > e for e in [y])"],
        lambda p: p["x"] > p["y"],
        [lambda p: p["x"] >= p["y"], "x != y"],
        [lambda y, x: x > y],
        all_named,
        lambda *values: values[0] > values[1],
        [(lambda a, b: a < b, ["y", "x"])],
        constraint.FunctionConstraint(lambda a, b: a > b),
        [constraint.AllDifferentConstraint(), (constraint.MinSumConstraint(2), ["x"])],
    ],
)
def test_restrictions_in_each_form(restrictions):
    space = ms.design_space(twice(restrictions=restrictions))
    assert [each.decisions for each in space] == [(2, 1), (3, 1), (3, 2)]


def test_arguments_go_by_position_or_by_name():
    by_name = ms.from_kernel_tuner(
        kernel_name="twice",
        kernel_source=TWICE,
        problem_size=64,
        arguments=ARGUMENTS,
        tune_params=GRID,
        restrictions="x > y",
    )
    in_order = ms.from_kernel_tuner("twice", TWICE, 64, ARGUMENTS, GRID, None, None, None, "x > y")
    assert by_name.key == in_order.key


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strategy": "pso"}, "strategy=.* to ms.tune"),
        ({"cache": "a.json"}, "database="),
        ({"simulation_mode": True}, "ReplaySpace"),
        ({"seed": 0}, "seed="),
        ({"objective": ["time", "energy"]}, "one objective"),
        ({"objective": "mine"}, "objective_higher_is_better"),
        ({"iteration": 3}, "unexpected keyword argument 'iteration'"),
        ({"lang": "cobol"}, "lang is one of"),
        ({"source": "gone.c"}, "gone.c"),
        ({"answer": [A]}, "for each argument"),
        ({"restrictions": "z > 1"}, "'z > 1' fails .* NameError"),
        ({"restrictions": "x > 9"}, "no legal point"),
        ({"answer": [A[:3], None, None]}, "cannot be checked.*size"),
        ({"source": TWICE.replace("float twice", "double twice")}, "float of milliseconds"),
    ],
)
def test_a_mistake_is_told_at_once(options, message):
    with pytest.raises(ms.ArgumentError, match=message):
        ms.tune(twice(**options), 6, **CHEAP)


def test_opencl():
    opencl = pytest.importorskip("pyopencl")
    try:
        device = opencl.get_platforms()[0].get_devices()[0]
    except opencl.Error:
        pytest.skip("needs an OpenCL device, such as PoCL's")
    source = """__kernel void twice(__global float *out, __global float *a, int n) {
        for (int i = 0; i < min(tile, 2); i++) {
            int at = get_global_id(0) * tile + i;
            out[at] = 2 * a[at];
        }
    }"""
    options = {"block_size_names": ["group"], "grid_div_x": ["group", "tile"]}
    problem = twice(source, {"group": [8, 2**20], "tile": [2, 4]}, **options)
    good, large, wrong = measured(problem, [8, 2], [2**20, 2], [8, 4])
    assert str(good.candidate.target) == device.name.strip() and 0 < good.seconds < 1
    assert large.status == "build_error" and "threads" in large.error
    assert wrong.status == "wrong_result" and "32 of 64" in wrong.error


@pytest.mark.skipif(not shutil.which("gfortran"), reason="needs gfortran")
def test_fortran():
    Path("twice.F90").write_text("""real(4) function twice(out, a, n)
        integer, value :: n
        real(4) :: out(n), a(n)
        out = x * a
        twice = 5
    end function""")
    with pytest.warns(UserWarning, match="does not match"):  # Kernel Tuner reads it as C
        problem = twice("twice.F90", {"x": [2, 3]}, lang="fortran", compiler="gfortran")
    good, wrong = measured(problem, [2], [3])
    assert (good.seconds, wrong.status) == (0.005, "wrong_result")


def test_the_example():
    path = Path(__file__).parents[3] / "examples" / "c_kernel.py"
    records = ms.tune(runpy.run_path(str(path))["problem"], 2, **CHEAP).records
    assert [each.status for each in records] == ["ok", "ok"]
