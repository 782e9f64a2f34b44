"""Half-precision floats, further integers and bool: in programs, kernels and the check."""

import copy
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from fences import call

import metaschedule as ms
from metaschedule import te
from metaschedule.compiler.intrinsics.base import INTRINSICS
from metaschedule.compiler.ir.dtypes import DTYPES
from metaschedule.compiler.measurement.checking import consult_oracle
from metaschedule.compiler.measurement.inputs import make_inputs
from metaschedule.compiler.target import supported_isas

HALVES = (np.dtype(ml_dtypes.bfloat16).name, "float16")


def vectorized(function, dtypes, isa=None):
    n = te.var("n")
    inputs = [te.placeholder((n,), dtype) for dtype in dtypes]
    y = te.compute((n,), lambda i: function(*(each[i] for each in inputs)), name="y")
    sch = ms.Schedule(ms.Workload(inputs, y), {"isa": isa or supported_isas()[0]})
    sch.vectorize(sch.split(sch.get_loops("y")[0], [None, 16])[1])
    return ms.build(sch.workload, sch.trace, target=sch.target)


def assert_same(found, right):
    assert found.dtype == right.dtype
    with np.errstate(invalid="ignore"):
        found, right = found.astype("float64"), right.astype("float64")
    np.testing.assert_array_equal(found, right)
    assert (np.signbit(found) == np.signbit(right))[found == 0].all()


def product(dtype, m=13, n=21, k=300):
    a, b = te.placeholder((m, k), dtype, "a"), te.placeholder((k, n), dtype, "b")
    r = te.reduce_axis(k)
    c = te.compute((m, n), lambda i, j: te.sum(a[i, r] * b[r, j], axis=r), name="c")
    return ms.Workload([a, b], c)


@pytest.mark.parametrize("isa", supported_isas())
@pytest.mark.parametrize("dtype", HALVES)
def test_every_half_widens_and_every_tie_rounds_to_even(dtype, isa):
    every = np.arange(2**16, dtype="uint16").view(dtype)
    with np.errstate(all="ignore"):
        wide = every.astype("float32")
        assert_same(vectorized(lambda x: x.astype("float32"), [dtype], isa)(every), wide)
        ties = np.append((wide[1:].astype("float64") + wide[:-1]) / 2, 65520).astype("float32")
        spread = np.arange(0, 2**32, 65521).astype("uint32").view("float32")
        x = np.concatenate([wide, ties, *(np.nextafter(ties, e) for e in (0, np.inf)), spread])
        kernel = vectorized(lambda x: x.astype(dtype), ["float32"], isa)
        assert_same(kernel(x), x.astype(dtype))
    assert "hf2" not in kernel.assembly


@pytest.mark.parametrize("source", DTYPES)
def test_each_type_converts_to_every_other(source):
    x = te.placeholder((19,), source)
    casts = [te.compute((19,), lambda i, to=to: x[i].astype(to)) for to in DTYPES]
    workload = ms.Workload.from_json(ms.Workload([x], casts).as_json())
    values = np.array([0, 1, 2, 3, 100, 127, 255, 257, 40000, 2**31 + 5, *range(-9, 0)])
    values = values.astype("float32" if "float" in source else "int64")
    with np.errstate(over="ignore"):
        values = values.astype(source)
    expected = workload.evaluate(values)
    for dtype, found, right in zip(
        DTYPES, call(ms.build(workload), [values], expected, True), expected
    ):
        assert_same(found, right)
        assert_same(found[:6], values[:6].astype("int8").astype(dtype))


@pytest.mark.parametrize("dtype", HALVES)
def test_half_arithmetic_rounds_once(dtype):
    x, y = np.random.default_rng(0).normal(size=(2, 500)).astype(dtype)
    wide = (x.astype("float32") + y.astype("float32")) / np.float32(0.3) - x.astype("float32")
    kernel = vectorized(lambda x, y: (x + y) / 0.3 - x, [dtype] * 2)
    assert_same(kernel(x, y), wide.astype(dtype))
    assert_same(kernel.workload.evaluate(x, y), wide.astype(dtype))
    unrounded = vectorized(lambda x, y: ((x + y) / 0.3 - x).astype("float32"), [dtype] * 2)
    assert_same(unrounded(x, y), wide)
    twice = vectorized(lambda x, y: (x + y).astype(dtype) - x, [dtype] * 2)
    assert_same(twice(x, y), (x + y) - x)


@pytest.mark.parametrize("dtype", HALVES)
def test_a_stage_is_rounded_even_if_it_is_inlined_or_cached(dtype):
    x = te.placeholder((40,), dtype)
    sums = te.compute((40,), lambda i: x[i] + 1000, name="sums")
    back = te.compute((42,), lambda i: te.if_then_else(i < 40, sums[i], 0) - 1000, name="back")
    workload, values = ms.Workload([x], back), np.linspace(0, 9, 40).astype(dtype)
    rounded = (values.astype("float32") + 1000).astype(dtype).astype("float32")
    right = (np.append(rounded, [0, 0]) - 1000).astype(dtype)
    for edit in (lambda s: s.compute_inline("sums"), lambda s: s.cache_read("back", 0)):
        edit(sch := ms.Schedule(workload))
        assert_same(ms.build(workload, sch.trace)(values), right)


@pytest.mark.parametrize("dtype", HALVES)
def test_half_sums_are_totalled_in_float32(dtype):
    workload = product(dtype, 3, 17, 5000)
    a, b = np.ones((3, 5000), dtype), np.ones((5000, 17), dtype)
    assert_same(ms.build(workload)(a, b), np.full((3, 17), 5000, "float32").astype(dtype))


@pytest.mark.parametrize(
    ("left", "right", "common"),
    [
        ("bfloat16", "float16", "float32"),
        ("bfloat16", "int64", "bfloat16"),
        ("float16", "float32", "float32"),
        ("float16", "float64", "float64"),
        ("uint8", "int16", "int16"),
        ("uint16", "int8", "int32"),
        ("uint16", "int16", "int32"),
        ("uint32", "int32", "int64"),
        ("uint32", "uint8", "uint32"),
        ("bool", "uint16", "uint16"),
    ],
)
def test_the_common_type(left, right, common):
    a, b = te.placeholder((), left)[()], te.placeholder((), right)[()]
    assert (a + b).dtype == (b + a).dtype == te.if_then_else(a > 0, a, b).dtype == common


def test_a_mask_is_stored_padded_and_read():
    x, mask = te.placeholder((37,)), te.placeholder((35,), "bool")
    flag = te.scalar("bool")
    both = te.compute((37,), lambda i: te.if_then_else(i < 35, mask[i], True) & (x[i] > 0) ^ flag)
    y = te.compute((37,), lambda i: te.if_then_else(both[i], x[i], 7))
    values, given = np.linspace(-1, 2, 37, dtype="float32"), np.arange(35) % 3 == 0
    right = ~(np.append(given, [True, True]) & (values > 0))
    workload = ms.Workload([x, mask, flag], [both, y])
    for run in (ms.build(workload), workload.evaluate):
        stored, chosen = run(values, given, np.True_)
        assert_same(stored, right)
        assert_same(chosen, np.where(right, values, 7))


def test_a_scalar_has_no_half_precision():
    with pytest.raises(ms.WorkloadError, match="as float32"):
        te.scalar("bfloat16")


@pytest.mark.parametrize("dtype", HALVES)
def test_the_check_forgives_the_last_place_only_where_sums_round(dtype):
    workload = product(dtype)
    inputs = make_inputs(workload)
    right = workload.evaluate(*inputs)
    for sampled, forgiven in ((set(), 0), ({"a"}, 1)):
        (expected,) = consult_oracle(workload, inputs, sampled, 10)
        for steps in range(4):
            output = right.copy()
            output.reshape(-1).view("int16")[np.abs(right).argmax()] += steps
            if steps <= forgiven or steps > 2 * forgiven:
                assert (expected.fault(output) is None) == (steps <= forgiven)
        expected.poison(output)
        assert "unwritten" in expected.fault(output)


def test_tuning_checks_and_times_the_new_types():
    x, w = te.placeholder((9, 40), "bfloat16"), te.placeholder((9, 40), "uint16")
    mask, k = te.placeholder((40,), "bool"), te.reduce_axis(40)
    soft = te.compute((9, 40), lambda i, j: te.exp(x[i, j]) * (w[i, j] & 3))
    total = te.compute((9,), lambda i: te.sum(soft[i, k], axis=k, where=mask[k]))
    large = te.compute((9,), lambda i: total[i] > 30)
    result = ms.tune(ms.Workload([x, w, mask], [total, large]), trials=4, strategy="random")
    assert result.records and not any(each.error for each in result.records)


def test_bfloat16_tensors_of_pytorch_are_read_and_written():
    torch = pytest.importorskip("torch")
    a, b = torch.randint(-4, 4, (13, 300)).bfloat16(), torch.randint(-4, 4, (21, 300)).bfloat16().T
    out = torch.empty(13, 21, dtype=torch.bfloat16)
    ms.build(product("bfloat16"))(a, b, out=out)
    assert torch.equal(out, (a.float() @ b.float()).bfloat16())


def test_only_a_program_with_bfloat16_waits_for_its_module():
    script = (
        "import sys, numpy, metaschedule as ms\n"
        "ms.build(ms.ops.matmul(2, 2, 2))\n"
        "assert 'ml_dtypes' not in sys.modules\n"
        "ms.te.placeholder((2,), 'bfloat16')\n"
        "assert numpy.dtype('bfloat16').itemsize == 2\n"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_the_bfloat16_instruction_is_what_its_program_says():
    built_in = INTRINSICS["dpbf16ps512"]
    read = copy.copy(built_in)
    read._read_program()
    assert vars(read) == vars(built_in) | {"program": built_in.program}
