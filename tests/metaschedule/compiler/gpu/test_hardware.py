"""What needs a GPU. Without one, `test_driver.py` runs these against a stand-in for the driver."""

import gc
import itertools
import os
import re
import threading

import gpu_cases
import matrix_cases
import numpy as np
import pytest
import random_cases
from gpu_cases import OPERATORS, assert_right, operator, tiled_matmul, traces
from random_language import RichProgram
from random_programs import Program

import metaschedule as ms
from metaschedule import ops, te
from metaschedule.cli.bench import _entries
from metaschedule.compiler.codegen.entry import lower
from metaschedule.compiler.codegen.function import constant
from metaschedule.compiler.codegen.gpu.host import GpuWriter
from metaschedule.compiler.gpu import driver
from metaschedule.compiler.measurement.builder import measurable
from metaschedule.compiler.runtime.gpu import launcher
from metaschedule.compiler.runtime.gpu.memory import GpuMemory

try:
    GPU = ms.Target("cuda")
except ms.TargetError as error:
    pytest.skip(str(error), allow_module_level=True)

IS_REAL = "FAKE_CUDA" not in os.environ
PROGRAMS = 500 if IS_REAL else 1  # of each kind
A, B = (np.arange(n, dtype="float32").reshape(-1, 8) % 7 for n in (40, 64))


def product(m=5):
    return ms.build(ops.matmul(m, 8, 8), target=GPU)


@pytest.mark.parametrize("symbolic", [False, True], ids=["static", "symbolic"])
@pytest.mark.parametrize("name", OPERATORS if IS_REAL else ["SFM"])
def test_operators_match_the_oracle(name, symbolic):
    workload = operator(name, symbolic)
    for trace in traces(workload, GPU, 3 if IS_REAL else 1):
        assert_right(ms.build(workload, trace, GPU), trace)


needs_tensor_cores = pytest.mark.skipif("mma" not in GPU.features, reason="needs sm_80")


@needs_tensor_cores
@pytest.mark.parametrize("name", matrix_cases.TYPES if IS_REAL else ["mma.u8.s8"])
def test_tensor_cores_have_the_emulators_layouts(name):
    for a_t, b_t, twins in itertools.product((False, True) if IS_REAL else [False], repeat=3):
        workload = matrix_cases.product(80, 48, 272, *matrix_cases.TYPES[name], a_t, b_t)
        sch = matrix_cases.by_hand(workload, name, 3, twins, GPU)
        matrix_cases.assert_exact(ms.build(workload, sch.trace, GPU), sch.trace)


@needs_tensor_cores
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "int8"] if IS_REAL else ["float16"])
@pytest.mark.parametrize("name", matrix_cases.OPERATORS if IS_REAL else ["conv1d"])
def test_tensor_cores_match_the_oracle(name, dtype):
    for symbolic, space in ((False, "default"), (True, "wide")):
        workload = matrix_cases.operator(name, dtype, symbolic)
        for trace in matrix_cases.samples(workload, GPU, space, 2 if IS_REAL else 1):
            matrix_cases.assert_exact(ms.build(workload, trace, GPU), trace)


@needs_tensor_cores
@pytest.mark.parametrize("first", range(8 if IS_REAL else 1))
def test_random_products(first):
    for number in range(first, 96 if IS_REAL else 1, 8):
        matrix_cases.random_case(number, GPU)


@pytest.mark.parametrize("kind", [Program, RichProgram])
@pytest.mark.parametrize("first", range(0, PROGRAMS, 25))
def test_random_programs(first, kind):
    for number in range(first, min(first + 25, PROGRAMS)):
        random_cases.on_gpu(number, kind, GPU)


@pytest.mark.parametrize("case", random_cases.MISASSEMBLED)
def test_programs_that_meet_a_fault_of_the_assembler(case):
    random_cases.on_gpu(*case, GPU)


@pytest.mark.parametrize("dtype", gpu_cases.INTEGERS if IS_REAL else ["int32"])
@pytest.mark.parametrize("name", gpu_cases.INTEGER_FORMULAS)
def test_integers_at_their_limits(name, dtype):
    workload, inputs = gpu_cases.on_integers(name, dtype)
    for trace in traces(workload, GPU, int(IS_REAL)):
        found = ms.build(workload, trace, GPU)(*inputs)
        np.testing.assert_array_equal(found, workload.evaluate(*inputs), str(trace))


FUNCTIONS = (
    "exp",
    "expm1",
    "log",
    "log1p",
    "sqrt",
    "rsqrt",
    "erf",
    "tanh",
    "sigmoid",
    "sin",
    "cos",
)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", FUNCTIONS if IS_REAL else ["exp"])
def test_functions_are_as_accurate_as_on_the_cpu(name, dtype):
    sizes = np.concatenate([np.geomspace(1e-30, 1e9, 500), np.linspace(0, 110, 2000), [np.inf]])
    values = np.concatenate([sizes, -sizes, [np.nan]]).astype(dtype)
    x = te.placeholder(values.shape, dtype)
    workload = ms.Workload([x], te.compute(x.shape, lambda i: getattr(te, name)(x[i])))
    found, right, limits = (
        ms.build(workload, target=GPU)(values),
        workload.evaluate(values),
        np.finfo(dtype),
    )
    np.testing.assert_allclose(found, right, 9 * limits.eps, 2 * limits.tiny)


def test_double_buffers_and_more_shared_memory_than_comes_unasked():
    sch = tiled_matmul(doubled=1)
    assert_right(ms.build(sch.workload, sch.trace, GPU))
    sch = ms.Schedule(ops.matmul(2, 128, 100), GPU)
    block = sch.get_block(sch.block_names[-1])
    i, j, _ = sch.get_loops(block)
    sch.bind(i, "blockIdx.x")
    sch.bind(j, "threadIdx.x")
    sch.compute_at(sch.cache_read(block, 1, "shared"), i)
    assert sch.plan.profiles[0].launch.shared_bytes > 48 << 10
    assert_right(ms.build(sch.workload, sch.trace, GPU))


def test_numpy_arrays_come_and_go_as_copies():
    kernel, out = product(te.var("m", 1, 9)), np.zeros((8, 5), "float32").T
    assert type(kernel(A, B)) is np.ndarray
    assert kernel(np.asfortranarray(A), B, out=out) is out
    np.testing.assert_array_equal(out, A @ B)
    assert kernel(A[:0], B).shape == (0, 8)
    assert 0 < kernel.time(A, B, seconds=0.001) < 1
    for dtype in ("float64", object):
        with pytest.raises(ms.ArgumentError, match="must be float32"):
            kernel(A.astype(dtype), B)


def test_cupy_arrays_are_used_in_place_on_the_current_stream():
    cupy, kernel = pytest.importorskip("cupy"), product()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        a, b, out = cupy.asarray(A), cupy.asarray(B), cupy.empty((5, 8), "float32")
        assert kernel(a, b, out=out) is out
        mixed, strided = kernel(a, B), kernel(cupy.asarray(np.repeat(A, 2, 1))[:, ::2], b)
        stream.synchronize()
        for each in (out, mixed, strided):
            assert isinstance(each, cupy.ndarray)
            np.testing.assert_array_equal(each.get(), A @ B)
    if not IS_REAL:
        import fake_cuda

        assert fake_cuda.gpu.streams_used[-3:] == [stream.ptr] * 3
    with pytest.raises(ms.ArgumentError, match="C-contiguous"):
        kernel(a, b, out=cupy.empty((5, 16), "float32")[:, ::2])
    with pytest.raises(ms.ArgumentError, match="overlaps"):
        kernel(a, b, out=a)


@pytest.mark.skipif(not IS_REAL, reason="PyTorch has no stand-in")
def test_pytorch_tensors_are_used_in_place_on_the_current_stream():
    torch, kernel = pytest.importorskip("torch"), product()
    with torch.cuda.stream(torch.cuda.Stream()):
        a, b = torch.from_numpy(A).cuda(), torch.from_numpy(B).cuda()
        kernel(a.mul_(1), b.T.contiguous().T).cpu()  # all code is loaded before the sleep
        torch.cuda._sleep(50_000_000)  # a kernel on another stream would read `a` too early
        result = kernel(a.mul_(2), b.T.contiguous().T)
        np.testing.assert_array_equal(result.cpu().numpy(), 2 * A @ B)


def test_a_kernel_dropped_during_a_capture_is_freed_after_it(monkeypatch):
    kernel, dropped, run = product(), [product(2).freeze(b=B)], launcher.run
    dropped[0](A[:2])
    if not IS_REAL:
        import fake_cuda

        fake_cuda.gpu.refusals.clear()

    def drop():
        dropped.clear()
        gc.collect()
        handles.extend(handle for _, handle in driver._unused)
        ready.set()
        GpuMemory().empty((1,), "uint8")  # an allocation frees what has been dropped

    def run_and_drop(workload, entry, slots, stream=0):
        if stream and dropped:  # only a capture has a stream of its own
            other.start()
            ready.wait()
            other.join(0.3)
        run(workload, entry, slots, stream)

    handles, ready, other = [], threading.Event(), threading.Thread(target=drop)
    monkeypatch.setattr(launcher, "run", run_and_drop)
    assert kernel.time(A, B, number=2) > 0
    other.join()
    assert len(handles) >= 2  # its weights and its code
    if not IS_REAL:
        assert not fake_cuda.gpu.refusals
        assert not set(handles) & {*fake_cuda.gpu.things}
        assert len(set(handles) & {*fake_cuda.gpu.memory}) <= 1  # the new byte may lie there


def scaled_weights():
    x, w = te.placeholder((5, 8), name="x"), te.placeholder((8, 8), name="w", constant=True)
    scaled, k = te.compute((8, 8), lambda i, j: te.sqrt(w[i, j] * w[i, j]) * 2), te.reduce_axis(8)
    return ms.Workload([x, w], [te.compute((5, 8), lambda i, j: te.sum(x[i, k] * scaled[k, j], k))])


@pytest.mark.parametrize("workload", [scaled_weights(), ops.matmul(5, 8, 8)])
def test_a_frozen_input_is_read_once(workload):
    weights, right = B.copy(), workload.evaluate(A, B)
    kernel = ms.build(workload, target=GPU).freeze(**{workload.args_info[1].name: weights})
    weights[...] = 0
    np.testing.assert_array_equal(kernel(A), right)


def test_an_index_out_of_range_is_an_error_and_spoils_nothing():
    table, index = te.placeholder((8,), name="table"), te.placeholder((3,), "int32", name="index")
    workload = ms.Workload([table, index], [te.compute((3,), lambda i: table[index[i]])])
    kernel = ms.build(workload, target=GPU)
    with pytest.raises(ms.ArgumentError, match="table"):
        kernel(B[0], np.array([0, 8, 1], "int32"))
    good = np.array([7, 2, 1], "int32")
    np.testing.assert_array_equal(kernel(B[0], good), B[0][good])
    assert kernel.time(B[0], good, number=3) > 0


def test_too_little_memory_is_said():
    n, x = te.var("n", 1, 4), te.placeholder((1,), name="x")
    wide, k = te.compute((n,), lambda i: x[0] + i, name="wide"), te.reduce_axis(2)
    workload = ms.Workload([x, n], [te.compute((), lambda: te.sum(wide[k * 0], k))])
    with pytest.raises(ms.ArgumentError, match="memory"):
        ms.build(workload, ms.Schedule(workload, GPU).trace, GPU)(B[0, :1], 2**38)


def test_tuning_dispatch_and_export(tmp_path):
    workload, database = ops.softmax(te.var("m", sizes=[2, 9]), 24), tmp_path / "tuning.db"
    result = ms.tune(workload, 6, database, target=GPU, batch_size=3)
    assert {each.status for each in result.records} == {"ok"}
    assert GPU.gpu and GPU.gpu in result.best.candidate.target.key
    assert result.best.environment["software"]["cuda_driver"]
    assert_right(ms.compile(workload, database, GPU))
    for name in ("kernels.o", "kernels.so"):
        ms.export(workload, tmp_path / name, database, GPU)
        (kernel,) = ms.load(tmp_path / name).values()
        assert_right(kernel)


class Damaging(ms.LocalBuilder):
    """Gives the first candidate the code of a workload whose arrays are far larger."""

    def build(self, candidates):
        large = ms.design_space(ops.norm(2**14, 2**15), GPU).default()
        return super().build([large, *candidates[1:]])


def test_a_fault_costs_a_worker_and_not_the_run():
    candidate = ms.design_space(ops.norm(4, 8), GPU).default()
    first, second = ms.measure([candidate, candidate], builder=Damaging())
    assert (first.status, second.status) == ("crash", "ok")
    assert "ILLEGAL_ADDRESS" in first.error


def test_a_checked_run_finds_its_scratch_poisoned(monkeypatch):
    workload, call = ops.softmax(2, 8), GpuWriter._call
    sch = ms.Schedule(workload, GPU)

    def without_the_first(writer, frame, function, *rest):
        is_first = function.launch.root.block.name == sch.block_names[0]
        return constant(0, "int32") if is_first else call(writer, frame, function, *rest)

    monkeypatch.setattr(GpuWriter, "_call", without_the_first)
    build = ms.Build(
        ms.Candidate(workload, sch.trace, GPU), measurable(lower("kernel", [sch.plan]))
    )
    (found,) = ms.LocalRunner().run([build])
    assert found.status == "wrong_result" and re.search("unwritten|nan", found.error)


def test_a_graph():
    x, w = te.placeholder((te.var("m", 1, 8), 8), name="x"), te.placeholder((8, 8), constant=True)
    y = ms.Graph.apply(ops.matmul(x.shape[0], 8, 8), x, w)
    graph = ms.Graph([x], [ms.Graph.apply(ops.softmax(x.shape[0], 8), y)], {w: B / 16})
    with pytest.warns(UserWarning, match="untuned"):
        model = ms.compile(graph, target=GPU)
    for rows in (A[:2], A):
        np.testing.assert_allclose(model(x=rows)[0], graph.evaluate(x=rows)[0], 1e-5)
    assert all(each.seconds > 0 for each in model.profile(x=A))


def test_the_benchmark_log_names_the_gpu():
    (entry,) = _entries(product(), 2)
    assert entry["hardware"] == entry["hardware_config"]["gpu"]
    assert entry["software_config"]["cuda_driver"]
