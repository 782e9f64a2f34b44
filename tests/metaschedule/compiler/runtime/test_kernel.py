import gc
import os
import pickle
import signal
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import metaschedule as ms
from metaschedule import ops, te
from metaschedule.compiler.measurement.inputs import make_inputs
from metaschedule.compiler.runtime.arrays import address, aligned_empty


@pytest.fixture(scope="module")
def dense():
    m = te.var("m", 1, 128)
    x = te.placeholder((m, 96), name="x")
    w = te.placeholder((96, 96), name="w", constant=True)
    alpha, k = te.scalar("float32", name="alpha"), te.reduce_axis(96, name="k")
    y = te.compute((m, 96), lambda i, j: te.sum(x[i, k] * w[k, j], axis=k), name="y")
    z = te.compute((m, 96), lambda i, j: te.max(alpha * y[i, j], 0.0), name="z")
    return ms.build(ms.Workload([x, w, alpha], [z], name="dense_relu"))


@pytest.fixture(scope="module")
def shifted():
    """Two outputs, an integer scalar, and a size that is an argument."""
    n, offset = te.var("n", 1, 8), te.scalar("int64", name="offset")
    x = te.placeholder((16,), "int32", name="x")
    a = te.compute((n,), lambda i: x[i + offset], name="a")
    b = te.compute((n,), lambda i: a[i] * 2, name="b")
    return ms.build(ms.Workload([x, offset, n], [a, b]))


def arguments(kernel, m=5):
    x, w, _ = make_inputs(kernel.workload, [m])
    return x, w, np.maximum(0.5 * (x @ w), 0)


def test_addresses_are_numpys():
    for array in (np.zeros(3), np.zeros((4, 4))[1:, 2:], aligned_empty((), "int8")):
        assert address(array) == array.ctypes.data


def test_sizes_change_from_call_to_call(dense):
    for m in (0, 1, 5, 300, 5):
        x, w, expected = arguments(dense, m)
        result = dense(x, w, 0.5)
        np.testing.assert_array_equal(result, expected, strict=True)
        assert m == 0 or result.ctypes.data % 64 == 0
        out = np.empty_like(expected)
        assert dense(x, w, 1, out=out) is out
        np.testing.assert_array_equal(out, 2 * expected)


def test_scalars_and_several_outputs(shifted):
    x = np.arange(16, dtype="int32")
    assert [each.tolist() for each in shifted(x, 3, 2)] == [[3, 4], [6, 8]]
    out = np.zeros((2, 3), "int32")
    shifted(x, 13, 3, out=list(out))
    assert out.tolist() == [[13, 14, 15], [26, 28, 30]]
    assert shifted.freeze(offset=1, n=1)(x)[1].tolist() == [2]
    with pytest.raises(ms.ArgumentError, match="outside the shape"):
        shifted(x, 14, 3)
    with pytest.raises(ms.ArgumentError, match="'b' overlaps 'a'"):
        shifted(x, 0, 3, out=(out[0], out[0]))
    with pytest.raises(ms.ArgumentError, match="must have 2 arrays"):
        shifted(x, 0, 3, out=out[0])


def test_inputs_of_any_layout(dense):
    x, w, expected = arguments(dense)
    misaligned = np.frombuffer(b"\0" + x.tobytes(), "float32", offset=1).reshape(x.shape)
    for same in (
        np.asfortranarray(x),
        np.repeat(x, 2, 1)[:, ::2],
        x[::-1].copy()[::-1],
        misaligned,
    ):
        np.testing.assert_array_equal(dense(same, w, 0.5), expected)


class Foreign:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_dlpack_tensors_are_not_copied(dense):
    x, w, expected = arguments(dense)
    memory = np.zeros_like(expected)
    out = Foreign(memory)
    assert dense(Foreign(x), Foreign(w), 0.5, out=out) is out
    np.testing.assert_array_equal(memory, expected)


def test_bad_arguments_are_refused_even_after_good_ones(dense):
    x, w, expected = arguments(dense)
    dense(x, w, 0.5, out=expected.copy())
    read_only = expected.copy()
    read_only.flags.writeable = False
    wide = np.zeros((10, 96), "float32")
    for inputs, out, message in [
        ((x, w), None, "expected 3 arguments"),
        ((x.astype("float64"), w, 0.5), None, "'x' must be float32"),
        ((x.view("int32"), w, 0.5), None, "'x' must be float32"),
        ((x.astype(">f4"), w, 0.5), None, "'x' must be float32"),
        ((x[0], w, 0.5), None, "2 dimensions"),
        ((x, w[1:], 0.5), None, "'w' has the shape"),
        ((x.tolist(), w, 0.5), None, "must be an array"),
        ((x, w, "half"), None, "must be a number"),
        ((x, w, 0.5), expected[1:], "'z' has the shape"),
        ((x, w, 0.5), expected.astype("float64"), "'z' must be float32"),
        ((x, w, 0.5), read_only, "read-only"),
        ((x, w, 0.5), wide[::2], "contiguous"),
        ((x, w, 0.5), x, "overlaps 'x'"),
        ((wide[:5], w, 0.5), wide[4:9], "overlaps 'x'"),
        ((wide[::2], w, 0.5), wide[5:], "overlaps 'x'"),
    ]:
        with pytest.raises(ms.ArgumentError, match=message):
            dense(*inputs, out=out)
    dense(wide[:5], w, 0.5, out=wide[5:])


def test_an_output_past_the_free_memory_is_refused():
    n = te.var("n", 1, 8)
    x = te.placeholder((n,), name="x")
    outer = ms.build(ms.Workload([x], [te.compute((n, n), lambda i, j: x[i] * x[j])]))
    with pytest.raises(ms.ArgumentError, match="GiB is free"):
        outer(np.zeros(1 << 22, "float32"))


def test_freezing_forgets_the_original(dense):
    x, w, expected = arguments(dense)
    w = w.copy()
    first, second = dense.freeze(w=w), dense.freeze(w=np.asfortranarray(2 * w)).freeze(alpha=0.5)
    w[...], alive = np.nan, weakref.ref(w)
    del w
    gc.collect()
    assert alive() is None
    np.testing.assert_array_equal(first(x, 0.5), expected)
    np.testing.assert_array_equal(second(x), 2 * expected)
    assert [info.name for info in second.args_info] == ["x", "z"]
    assert (first._frozen["w"].array is None) == ("w" not in dense._code.direct)


def test_freezing_checks_its_arguments(dense):
    x, w, expected = arguments(dense)
    for constants, message in [
        ({"ww": w}, "mean 'w'"),
        ({"w": w[1:]}, "shape"),
        ({"w": 1}, "array"),
    ]:
        with pytest.raises(ms.ArgumentError, match=message):
            dense.freeze(**constants)
    np.testing.assert_array_equal(dense.freeze(x=x)(w, 0.5), expected)


def test_native_timing_runs_the_kernel(dense):
    x, w, expected = arguments(dense)
    for options in ({"seconds": 0.001}, {"number": 3}):
        out = np.zeros_like(expected)
        assert dense.time(x, w, 0.5, out=out, **options) > 0
        np.testing.assert_array_equal(out, expected)


def test_calls_from_several_threads(dense):
    cases = [arguments(dense, m) for m in (3, 64, 127, 200)]

    def right(index):
        x, w, expected = cases[index % 4]
        return np.array_equal(dense(x, w, 0.5), expected)

    with ThreadPoolExecutor(4) as executor:
        assert all(executor.map(right, range(400)))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_calls_and_builds_after_fork(dense):
    x, w, expected = arguments(dense, 200)
    dense(x, w, 0.5)
    if not (child := os.fork()):
        try:
            signal.alarm(60)
            results = [kernel(x, w, 0.5) for kernel in (dense, ms.build(dense.workload))]
            os._exit(not all(np.array_equal(each, expected) for each in results))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    np.testing.assert_array_equal(dense(x, w, 0.5), expected)


def test_a_kernel_is_not_pickled(dense):
    with pytest.raises(ms.ArgumentError, match="export"):
        pickle.dumps(dense)


@pytest.mark.parametrize("name", ops.BENCHMARKS)
@pytest.mark.parametrize(("cpu", "register"), [("sapphirerapids", "%zmm"), ("neoverse-n1", ".4s")])
def test_the_twelve_cross_compile_to_vector_code(name, cpu, register):
    kernel = ms.build(ops.BENCHMARKS[name](), target={"mcpu": cpu, "num-cores": 4})
    assert register in kernel.assembly and "define" in kernel.llvm


def test_a_kernel_for_another_machine_refuses_to_run():
    workload = ops.matmul(4, 4, 4)
    kernel = ms.build(
        workload, target={"mcpu": "haswell" if ms.Target().isa == "neon" else "neoverse-n1"}
    )
    with pytest.raises(ms.TargetError, match="cannot run"):
        kernel(*make_inputs(workload))


def test_a_repeated_call_notices_what_has_changed_in_place():
    x = te.placeholder((te.var("m"), te.var("n")))
    kernel = ms.build(ms.Workload([x], te.compute(x.shape, lambda i, j: x[i, j] + i)))
    a, out = np.zeros((2, 3), "float32"), np.empty((2, 3), "float32")
    assert kernel(a, out=out).ravel().tolist() == [0, 0, 0, 1, 1, 1]
    assert kernel(a.reshape(3, 2), out=out.reshape(3, 2)).ravel().tolist() == [0, 0, 1, 1, 2, 2]
    strided = np.zeros((2, 6), "float32")[:, ::2]
    for value in (1, 2):
        strided[...] = value
        assert kernel(strided, out=out)[0, 0] == value
    kernel(a, out=out)
    with pytest.raises(ms.ArgumentError, match="float32"):
        kernel(a.view("int32"), out=out)
    out.flags.writeable = False
    with pytest.raises(ms.ArgumentError, match="read-only"):
        kernel(a, out=out)


@pytest.fixture(scope="module")
def product():
    """Arrays alone, so that a call like the one before is checked in native code."""
    return ms.build(ops.matmul(te.var("m", 1, 8), 4, 4, constant=True))


def test_a_call_like_the_last_uses_its_own_arrays(product, monkeypatch):
    a, b = np.random.default_rng(0).integers(-9, 9, (2, 3, 4, 4)).astype("float32")
    frozen, outs = product.freeze(b=b[0]), np.zeros((2, 3, 4, 4), "float32")
    product(a[0], b[0], out=outs[0, 0])
    frozen(a[0], out=outs[1, 0])
    monkeypatch.delattr(ms.Kernel, "_arrange")
    for turn in (1, 2):
        out = outs[0, turn]
        assert product(a[turn], b[turn], out=out) is out
        frozen(a[turn], out=outs[1, turn])
    np.testing.assert_array_equal(outs, [a @ b, a @ b[0]])


def test_a_call_unlike_the_last_is_checked_in_full(product):
    memory, b = np.ones((13, 4), "float32"), np.eye(4, dtype="float32")
    a, out, read_only = memory[4:8], memory[8:12], np.broadcast_to(b.copy(), (4, 4))
    for inputs, bad, message in [
        ((a,), out, "expected 2 arguments"),
        ((a, b, b), out, "expected 2 arguments"),
        ((a.view("int32"), b), out, "'a' must be float32"),
        ((a, b.astype(">f4")), out, "'b' must be float32"),
        ((a[..., None], b), out, "2 dimensions"),
        ((a, b[1:]), out, "'b' has the shape"),
        ((a[1:], b), out, "'c' has the shape"),
        ((a, None), out, "must be an array"),
        ((a, b), read_only, "read-only"),
        ((a, b), out.T, "contiguous"),
        ((a, b), memory[1:5], "overlaps 'a'"),
        ((a, b), memory[7:11], "overlaps 'a'"),
        ((a, b), b, "overlaps 'b'"),
    ]:
        product(a, b, out=out)
        with pytest.raises(ms.ArgumentError, match=message):
            product(*inputs, out=bad)
    a[...] = np.arange(16).reshape(4, 4)
    for other in (a.T, a[:2], a):
        np.testing.assert_array_equal(product(other, b, out=out[: len(other)]), other)
    np.testing.assert_array_equal(product(a, b), a, strict=True)


def test_a_call_like_the_last_reports_a_wild_index():
    x, at = te.placeholder((4,), name="x"), te.placeholder((2,), "int32", name="at")
    kernel = ms.build(ms.Workload([x, at], [te.compute((2,), lambda i: x[at[i]])]))
    values, out = np.arange(4, dtype="float32"), np.zeros(2, "float32")
    assert kernel(values, np.int32([3, 1]), out=out).tolist() == [3, 1]
    with pytest.raises(ms.ArgumentError, match="outside the shape"):
        kernel(values, np.int32([3, 4]), out=out)
