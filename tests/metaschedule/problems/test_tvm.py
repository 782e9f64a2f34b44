"""`ms.from_tvm`. Each measured problem starts a worker that imports TVM, so there are few."""

import importlib.util
import itertools
import json
import platform
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tvm_workloads

import metaschedule as ms
from metaschedule.measurement.worker import borrowed
from metaschedule.problems.tvm import space as tvm_space
from metaschedule.problems.tvm.link import Tiling

TARGET = {"kind": "llvm", "num-cores": 2}
STRATEGIES = ["random", "evolutionary", "annealing", "bayesian", "droplet", "mcts", "optuna"]
DOCS = Path(__file__).parents[3] / "docs" / "reference" / "tvm.md"


@pytest.fixture
def tvm(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if importlib.util.find_spec("tvm") is None:
        pytest.skip("TVM is not installed")
    importlib.import_module("tvm.te")
    return sys.modules["tvm"]


def function(tvm, name, **sizes):
    return tvm.te.create_prim_func(tvm_workloads.WORKLOADS[name](tvm.te, **sizes))


def parsed(tvm, text):
    return tvm.script.from_source(f"@T.prim_func(s_tir=True)\n{text}")


def samples(problem, count):
    space, rng = ms.design_space(problem), np.random.default_rng(0)
    return [space.sample(rng) for _ in range(count)]


def own_schedules(tvm, prim_func, count):
    """As TVM's search draws them: `count` of each sketch."""
    from metaschedule.problems.tvm.schedules import _register_intrinsics

    target, module = tvm.target.Target(TARGET), prim_func.with_attr("global_symbol", "main")
    _register_intrinsics(target)
    context = tvm.s_tir.meta_schedule.TuneContext(
        module, target=target, space_generator="post-order-apply", num_threads=1, rand_state=77
    )
    for number, sketch in enumerate(context.generate_design_space()):
        for seed in range(1, count + 1):
            sch = tvm.s_tir.Schedule(context.mod, seed=7919 * seed + number)
            tvm.s_tir.Trace(sketch.trace.simplified(True).insts, {}).apply_to_schedule(sch, True)
            sch.enter_postproc()
            assert all(each.apply(sch) for each in context.space_generator.postprocs)
            yield number, sch


def values(sch):
    """The decisions of TVM's trace, with each categorical as its value."""
    steps, decisions = json.loads(json.dumps(sch.trace.as_json(), default=lambda e: e.value))
    for place, decision in decisions:
        kind, _, attrs, _ = steps[place]
        if kind == "SampleCategorical":
            yield attrs[0][decision]
        else:
            yield tuple(decision) if isinstance(decision, list) else decision


def candidate_of(space, sketch, sch):
    left = iter([sketch, *values(sch)])
    found = space.sample(None, lambda c: "unused" if c.options == ("unused",) else next(left))
    assert list(left) == []
    return found


@pytest.mark.parametrize(("name", "sketches"), [("matmul", 3), ("conv", 3), ("softmax", 9)])
def test_what_tvm_samples_is_a_point_of_ours_with_the_same_module(tvm, name, sketches):
    problem = ms.from_tvm(function(tvm, name), TARGET)
    space = ms.design_space(problem)
    assert problem.parameters["sketch"] == tuple(range(sketches))
    drawn = list(own_schedules(tvm, function(tvm, name), 45 // sketches))
    assert len(drawn) == 45
    for sketch, theirs in drawn:
        candidate = candidate_of(space, sketch, theirs)
        tvm.ir.assert_structural_equal(problem.schedule(candidate).mod, theirs.mod)
    for candidate in samples(problem, 10):  # TVM would correct a decision that it does not offer
        assert (
            tuple(values(problem.schedule(candidate))) == tvm_space.path_of(candidate.decisions)[1:]
        )
        assert space.candidate(candidate.decisions) == candidate
    assert len({len(space.encode(each)) for each in samples(problem, 10)}) == 1


def test_a_small_space_has_exactly_the_points_that_tvm_draws(tvm):
    x = tvm.te.placeholder((2, 3), name="X")
    e = tvm.te.compute((2, 3), lambda i, j: tvm.te.exp(x[i, j]), name="E")
    r = tvm.te.reduce_axis((0, 3), "r")
    y = tvm.te.compute((2, 1), lambda i, u: tvm.te.sum(e[i, r], r), name="Y")
    prim_func = tvm.te.create_prim_func([x, y])
    space = ms.design_space(ms.from_tvm(prim_func, TARGET))
    theirs = {(sketch, *values(sch)) for sketch, sch in own_schedules(tvm, prim_func, 200)}
    assert {tvm_space.path_of(each.decisions) for each in space._paths()} == theirs
    first = {"sketch": 0, "Y.r.tile": (3, 1), "unroll_explicit": 0, "E.location": -2}
    assert next(iter(space)).configuration == first
    assert {each[-1] for each in theirs} >= {-2, -1, 0, 2}


@pytest.mark.parametrize("tiling", [Tiling(12, 4, 4), Tiling(7, 2, 64), Tiling(16, 3, 16, 1, 4)])
def test_tiles_are_all_products_within_the_limits(tiling):
    every = itertools.product(range(1, tiling.extent + 1), repeat=tiling.levels)
    assert sorted(tvm_space._tiles(tiling)) == [
        each
        for each in every
        if np.prod(each) == tiling.extent
        and each[-1] <= tiling.innermost
        and np.prod(each[tiling.position :]) % tiling.multiple == 0
    ]


def test_the_key_follows_structure_target_and_inputs_but_no_name(tvm):
    def key(target=TARGET, rename="main", options=None, **sizes):
        prim_func = function(tvm, "matmul", **sizes).with_attr("global_symbol", rename)
        return ms.from_tvm(prim_func, target, **options or {}).key

    ones = [np.ones((48, 40), "float32"), np.ones((40, 64), "float32")]
    assert key() == key(tvm.target.Target(TARGET), "other")
    others = (
        key(m=24),
        key(relu=True),
        key(TARGET | {"num-cores": 3}),
        key(options={"inputs": ones}),
    )
    assert len({key(), *others}) == 5


def test_the_manual_s_example_runs_and_a_new_process_resumes_it(tvm):
    example = re.search(r"```python\n(.*?)```", DOCS.read_text(), re.DOTALL)[1]
    scope = {}
    exec(example, scope)
    a, b = (np.random.default_rng(0).random(shape, "float32") for shape in ((64, 128), (128, 64)))
    tensors = [tvm.runtime.tensor(each) for each in (a, b, np.zeros((64, 64), "float32"))]
    scope["kernel"](*tensors)
    np.testing.assert_allclose(tensors[2].numpy(), a @ b, rtol=1e-4)
    ours = ms.build(ms.ops.matmul(64, 64, 128))  # both LLVMs in one process
    np.testing.assert_allclose(ours(a, b), a @ b, rtol=1e-4)

    script = f"import sys; sys.modules['torch'] = None\n{example}print(sch.trace)"
    again = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert again.stdout.endswith(f"{scope['sch'].trace}\n"), again.stderr
    assert [each.status for each in ms.Database("tuning.db").records()] == ["ok"] * 8
    command = [sys.executable, "-m", "metaschedule", "show", "--details"]
    shown = subprocess.run(command, capture_output=True, text=True).stdout
    assert "C.i.tile" in shown and "SamplePerfectTile" in shown


def test_collected_records_replay_under_every_strategy_and_model(tvm):
    problem = ms.from_tvm(function(tvm, "norm"), TARGET, name="norm")
    assert ms.collect(problem, 12, "table.db", repeats=1)[0]["failed"] == 0
    stored, held = ms.ReplaySpace("table.db"), ms.Database("table.db").records(problem)
    assert {str(e.candidate.configuration) for e in stored.records} == {
        str(e.candidate.configuration) for e in held
    }
    assert len(ms.compare(stored, STRATEGIES, seeds=1, trials=6)) == len(STRATEGIES)
    models = ["xgboost", "xgboost-rank", "random-forest", "mlp", "analytic", "random"]
    rows = ms.compare(ms.ReplaySpace(held), "evolutionary", models, seeds=1, trials=8, batch_size=4)
    assert len(rows) == len(models)
    assert "unroll_explicit = " in ms.report("table.db", "report").read_text()
    with pytest.raises(ms.ArgumentError, match="need the function of norm"):
        ms.load_plugin("features", "tvm").extract([stored.records[0].candidate])


class Counting(ms.Runner):
    """A time that follows from the decisions."""

    exact = True

    def run(self, builds):
        return [ms.Measurement({(): (len(repr(e.candidate)) * 1e-6,)}) for e in builds]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_every_strategy_searches_it(tvm, strategy):
    problem = ms.from_tvm(function(tvm, "norm"), TARGET)
    result = ms.tune(problem, 20, "t.db", strategy=strategy, runner=Counting(), batch_size=5)
    assert len({each.candidate for each in ms.Database("t.db").records(problem)}) == 20
    if strategy == "evolutionary":
        assert result.options["cost_model"]["features"] == "tvm"


def test_features_are_those_of_tvm_s_stores(tvm):
    problem = ms.from_tvm(function(tvm, "matmul"), TARGET)
    extractor = ms.load_plugin("features", "tvm")
    rows = extractor.extract(samples(problem, 6))
    assert len(np.unique(rows, axis=0)) == 6
    runs = rows[:, extractor.names.index("main_store_161")]
    np.testing.assert_allclose(runs, np.log2(1 + 48 * 64 * 40), rtol=1e-6)


def test_it_is_compared_beside_other_kinds_of_problem(tvm):
    problem = ms.from_tvm(function(tvm, "conv", size=4), TARGET, name="conv")
    grid = ms.Problem("grid", {"x": range(9)}, measure=lambda p: 1 + p["x"])
    rows = ms.compare([problem, ms.ops.matmul(8, 8, 8), grid], "random", seeds=1, trials=2, out="o")
    assert len(rows) == 3 and all(row["best_seconds"] > 0 for row in rows)
    assert "conv" in ms.report("o", "report").read_text()


def test_a_schedule_that_changes_the_result_is_caught(tvm):
    """TVM reorders the steps of this block, which is no sum."""
    prim_func = parsed(
        tvm,
        """def main(A: T.Buffer((2, 4, 4), "float32"), C: T.Buffer((2, 2), "float32")):
        for i, j, r, s in T.grid(2, 2, 4, 4):
            with T.sblock("C"):
                vi, vj, vr, vs = T.axis.remap("SSRR", [i, j, r, s])
                with T.init():
                    C[vi, vj] = T.float32(0)
                C[vi, vj] = C[vi, vj] * T.float32(0.5) + A[vi, vr, vs]""",
    )
    space = ms.design_space(ms.from_tvm(prim_func, TARGET))
    rng = np.random.default_rng(0)
    wishes = [{"C.r.tile": (2, 2), "C.s.tile": inner} for inner in ((1, 4), (2, 2))]
    in_order, reordered = ms.measure(
        [space.sample(rng, lambda c, w=w: w.get(c.name)) for w in wishes]
    )
    assert (in_order.status, reordered.status) == ("ok", "wrong_result")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the target is an x86 CPU")
def test_a_crash_and_a_timeout_are_records(tvm):
    # No CPU of today has this one's four-operand multiply-add.
    crashing = ms.from_tvm(function(tvm, "matmul"), TARGET | {"mcpu": "bdver2"})
    hurried = ms.from_tvm(function(tvm, "matmul"), TARGET, timeout=1e-3)
    crash, timeout = ms.measure([*samples(crashing, 1), *samples(hurried, 1)])
    assert (crash.status, timeout.status) == ("crash", "timeout") and "Illegal" in crash.error


def test_a_walk_outlives_its_worker_and_other_walks(tvm):
    space = ms.design_space(ms.from_tvm(function(tvm, "softmax"), TARGET))

    def disturb(choice):
        space.sample(np.random.default_rng(len(choice.name)))
        if choice.name == "E.location":
            with borrowed("tvm") as (worker,):
                worker.stop()

    disturbed = space.sample(np.random.default_rng(5), disturb)
    tvm_space._step.cache_clear()
    assert disturbed == space.sample(np.random.default_rng(5))


def test_what_a_postprocessor_rejects_is_no_candidate(tvm):
    prim_func = parsed(
        tvm,
        """def main(A: T.Buffer((4, 4), "float32"), C: T.Buffer((4, 4), "float32")):
        for i in range(4):
            for j in range(i + 1):
                with T.sblock("C"):
                    vi, vj = T.axis.spatial(4, i), T.axis.spatial(4, j)
                    C[vi, vj] = A[vi, vj]""",
    )
    with pytest.raises(ms.TuningError, match="DisallowDynamicLoop rejects it"):
        ms.tune(ms.from_tvm(prim_func, TARGET), 4, None)


def test_a_function_that_leaves_part_of_its_output_is_refused(tvm):
    prim_func = parsed(
        tvm,
        """def main(A: T.Buffer((4,), "int32"), C: T.Buffer((4,), "int32")):
        for i in range(3):
            with T.sblock("C"):
                vi = T.axis.spatial(3, i)
                C[vi] = A[vi]""",
    )
    with pytest.raises(ms.WorkloadError, match="reads an output"):
        ms.tune(ms.from_tvm(prim_func, TARGET), 1, None)


def test_unsupported_input_is_refused(tvm):
    te, product = tvm.te, function(tvm, "matmul")
    x, scale = te.placeholder((4,), name="X"), te.var("scale", "float32")
    scaled = te.create_prim_func([x, scale, te.compute((4,), lambda i: x[i] * scale)])
    cases = [
        (ms.WorkloadError, "'scale' is no buffer", scaled, TARGET, {}),
        (
            ms.WorkloadError,
            "'A' has a symbolic",
            function(tvm, "matmul", m=te.var("m")),
            TARGET,
            {},
        ),
        (ms.ArgumentError, "takes a PrimFunc", ms.ops.matmul(4, 4, 4), TARGET, {}),
        (ms.TargetError, "does not know the target", product, "abacus", {}),
        (ms.ArgumentError, r"\(48, 40\), 'float32'", product, TARGET, {"inputs": [np.ones(3)]}),
    ]
    if not tvm.cuda().exist:
        cases.append((ms.TargetError, "no cuda device", product, "nvidia/nvidia-h100", {}))
    for error, message, prim_func, target, options in cases:
        with pytest.raises(error, match=message):
            ms.from_tvm(prim_func, target, **options)
    with pytest.raises(ms.ArgumentError, match="no record or candidate of"):
        ms.from_tvm(product, TARGET).schedule(None)


def test_without_tvm_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "tvm", None)
    with pytest.raises(ms.MetaScheduleError, match=r"metaschedule\[tvm\]"):
        ms.from_tvm(None, "llvm")


def test_a_worker_that_has_loaded_tvm_can_still_load_other_libraries(tvm):
    script = (
        "import sys; from metaschedule.problems.tvm.link import worker_module; "
        "worker_module('schedules'); print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["False"]
