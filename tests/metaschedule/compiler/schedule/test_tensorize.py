"""Sums by one instruction: exact, on the targets that have it, and from outside the package."""

import os
import pickle
import re
import runpy
from pathlib import Path

import narrow_sums
import numpy as np
import pytest
from fences import assert_computes, call

import metaschedule as ms
from metaschedule import ops, te
from metaschedule.compiler import host

EXAMPLE = Path(__file__).parents[4] / "examples" / "extra_intrinsic.py"
EMULATE = ms.Runtime(emulate=True)
ICELAKE = "llvm -mcpu=icelake-server -num-cores=2"
CASES = int(os.environ.get("METASCHEDULE_CASES", 80))


def product(left, right, m=13, n=40, k=70, total="int32"):
    a, b = te.placeholder((m, k), left, "a"), te.placeholder((k, n), right, "b")
    r = te.reduce_axis(k, "k")
    c = te.compute(
        (m, n), lambda i, j: te.sum(a[i, r].astype(total) * b[r, j].astype(total), r), "c"
    )
    return ms.Workload([a, b], [c])


def tensorized(workload, intrinsic, target=ICELAKE):
    sch = ms.Schedule(workload, target)
    _, j, k = sch.get_loops("c")
    sch.vectorize(sch.split(j, [None, 16])[1])
    sch.tensorize(k, intrinsic)
    return sch


@pytest.mark.parametrize("part", range(4))
def test_random_sums_under_random_schedules(part):
    first = int(os.environ.get("METASCHEDULE_SEED", 0)) * CASES
    used = [narrow_sums.check(first + case) for case in range(part, CASES, 4)]
    assert sum(used) > len(used) / 3


@pytest.mark.parametrize("left", ["int8", "uint8"])
@pytest.mark.parametrize("right", ["int8", "uint8"])
@pytest.mark.parametrize("cpu", ["native", "znver3", "neoverse-n1"])
def test_bytes_at_their_limits_are_exact(left, right, cpu):
    workload = product(left, right, 16, 64, 1030)
    runtime = EMULATE if cpu == "neoverse-n1" or "avx2" not in host.features() else None
    kernel = ms.build(workload, target=f"llvm -mcpu={cpu}", runtime=runtime)
    for x in (np.iinfo(left).min, np.iinfo(left).max):
        for y in (np.iinfo(right).min, np.iinfo(right).max):
            found = kernel(np.full((16, 1030), x, left), np.full((1030, 64), y, right))
            assert (found == 1030 * x * y).all()


@pytest.mark.parametrize(
    ("cpu", "dtype", "instruction"),
    [
        ("icelake-server", "int8", r"vpdpbusd\s.*zmm"),
        ("alderlake", "int8", r"\{vex\}\svpdpbusd\s.*ymm"),
        ("skylake-avx512", "int8", r"vpmaddwd\s.*zmm"),
        ("znver3", "uint8", r"vpmaddwd\s.*ymm"),
        ("znver4", "bfloat16", r"vdpbf16ps\s.*zmm"),
        ("neoverse-n1", "int8", r"sdot\s"),
        ("neoverse-n1", "uint8", r"udot\s"),
    ],
)
def test_untuned_products_and_convolutions_use_the_instruction(cpu, dtype, instruction):
    dense = ops.matmul(64, 96, te.var("k", 64, 256), dtype=dtype)
    for workload in (
        dense,
        ops.conv2d(1, 14, 14, 32, 64, 3, padding=1, dtype=dtype, constant=True),
    ):
        kernel = ms.build(workload, target=f"llvm -mcpu={cpu} -num-cores=2")
        assert re.search(instruction, kernel.assembly)


def wide(value):
    return value.astype("int32")


def sum_of(term, first_stage=None):
    a, b = te.placeholder((5, 30), "int8", "a"), te.placeholder((30, 21), "uint8", "b")
    read = te.compute(b.shape, lambda k, j: first_stage(b[k, j])) if first_stage else b
    k = te.reduce_axis(30, "k")
    c = te.compute((5, 21), lambda i, j: te.sum(term(a[i, k], read[k, j], i, j, k), k), "c")
    return ms.Workload([a, b], [c])


@pytest.mark.parametrize(
    ("term", "first_stage"),
    [
        (lambda a, b, *_: wide(a.astype("int16") * b.astype("int16")), None),
        (lambda a, b, *_: wide(a) * (wide(b) % 16 - 8), None),
        (lambda a, b, *_: wide(a) * ((wide(b) - 256) // 2), None),
        (lambda a, b, *_: wide(a) * ((1 & wide(b)) * -2 + 1), None),
        (lambda a, b, *_: wide(a) * -(wide(b) >> 1 & 127), None),
        (lambda a, b, *_: wide(a) * b, lambda b: wide(b) - 128),
        (lambda a, b, *_: wide(a) * wide(b.astype("uint8")), lambda b: b * 0.5),
        (lambda a, b, i, j, k: te.if_then_else(k <= 7 * i, wide(a) * wide(b), 0), None),
        (lambda a, b, i, j, k: te.if_then_else(k > j, wide(a) * wide(b), 0), None),
    ],
)
def test_other_spellings_of_a_product_of_bytes_fit(term, first_stage):
    workload = sum_of(term, first_stage)
    inputs = narrow_sums.inputs_of(workload, {}, np.random.default_rng(0))
    expected = workload.evaluate(*inputs)
    kernel = ms.build(workload, tensorized(workload, "vnni512").trace, ICELAKE, EMULATE)
    assert np.array_equal(call(kernel, inputs, [expected], at_end=True)[0], expected)
    space, rng = ms.design_space(workload, ICELAKE), np.random.default_rng(0)
    assert any("vnni512" in str(space.sample(rng).trace) for _ in range(20))


@pytest.mark.parametrize(
    ("term", "first_stage"),
    [
        (lambda a, b, *_: wide(b.astype("int16") * b.astype("int16")), None),  # it wraps around
        (lambda a, b, *_: wide(a) * (wide(b) % 257 - 1), None),
        (lambda a, b, *_: wide(a) * (wide(b) // -1), None),
        (lambda a, b, *_: -wide(a) * wide(b), None),
        (lambda a, b, *_: wide(a) * (wide(a) & -2 & -wide(b)), None),
        (lambda a, b, *_: wide(a) * b, lambda b: wide(b) - 127),
        (lambda a, b, i, j, k: te.if_then_else(k <= i, wide(a) * wide(b), 1), None),
        (lambda a, b, i, j, k: te.if_then_else(j <= i, wide(a) * wide(b), 0), None),
    ],
)
def test_what_is_no_product_of_bytes_does_not_fit(term, first_stage):
    with pytest.raises(ms.ScheduleError, match="it does not: it is a sum of int32"):
        tensorized(sum_of(term, first_stage), "vnni512")


@pytest.mark.skipif("avx2" not in host.features(), reason="needs AVX2")
@pytest.mark.parametrize("taps", [0, 3])
@pytest.mark.parametrize("padded", [False, True])
def test_words_read_only_what_the_sum_reads(taps, padded):
    n = te.var("n", 1, 3)
    x, w = te.placeholder((20, 8), "uint8", "x"), te.placeholder((n, 8, 16), "int8", "w")
    zero, r, k = te.placeholder((n,), "uint8", "zero"), te.reduce_axis(n), te.reduce_axis(8)

    def element(i, j):
        term = (wide(x[i + r - int(padded), k]) - wide(zero[0])) * wide(w[r, k, j])
        return te.sum(term, [r, k], where=i + r >= 1 if padded else None)

    sch = ms.Schedule(ms.Workload([x, w, zero], [te.compute((18, 16), element, "c")]))
    sch.tensorize(sch.get_loops("c")[-1], "pmaddwd256")
    inputs = narrow_sums.inputs_of(sch.workload, {"n": taps}, np.random.default_rng(0))
    assert_computes(sch, inputs, sch.workload.evaluate(*inputs))


def test_the_words_of_a_convolution_are_no_larger_than_its_input():
    sch = ms.Schedule(ops.conv2d(1, 14, 14, 32, 16, 3, dtype="uint8"), ICELAKE)
    sch.tensorize(sch.get_loops("conv")[-1], "vnni512")
    assert {each.name: each.shape for each in sch.plan.buffers}["data_words"] == (1, 14, 14, 8)


def test_tvms_way_names_the_loop_of_the_lanes():
    sch = ms.Schedule(product("uint8", "int8", k=72), ICELAKE)
    i, j, k = sch.get_loops("c")
    (j0, j1), (k0, k1) = sch.split(j, [None, 16]), sch.split(k, [None, 4])
    sch.reorder(i, j0, k0, j1, k1)
    sch.tensorize(j1, "vnni512")
    assert [(e.extent, e.kind) for e in sch.plan.loops if e.block == "c"][-2:] == [
        (18, "serial"),
        (16, "vectorized"),
    ]
    again = ms.Schedule(sch.workload, ICELAKE)
    exec(str(sch.trace), {"sch": again})
    assert again.plan.key == sch.plan.key


def test_what_does_not_fit_is_refused_with_the_reason():
    with pytest.raises(ms.TargetError, match=r"vnni512 needs avx512vnni.*It has pmaddwd256"):
        tensorized(product("uint8", "int8"), "vnni512", "llvm -mcpu=znver3")
    with pytest.raises(ms.TargetError, match="lacks"):
        trace = tensorized(product("uint8", "int8"), "vnni512").trace
        ms.build(product("uint8", "int8"), trace, "llvm -mcpu=skylake-avx512")
    with pytest.raises(ms.ScheduleError, match=r"unknown intrinsic.*vnni512"):
        tensorized(product("uint8", "int8"), "vnni51")
    for workload in (product("int16", "int8"), product("int8", "int8", total="int16")):
        with pytest.raises(ms.ScheduleError, match="of uint8 and int8, and it does not"):
            tensorized(workload, "vnni512")
    sch = tensorized(product("uint8", "int8"), "vnni512")
    with pytest.raises(ms.ScheduleError, match="tensorized already"):
        sch.tensorize(sch.get_loops("c")[-1], "vnni512")
    sch = ms.Schedule(product("uint8", "int8"), ICELAKE)
    for loop in sch.split(sch.get_loops("c")[2], [None, 6]):
        with pytest.raises(ms.ScheduleError, match="multiples of 4"):
            sch.tensorize(loop, "vnni512")


def test_a_machine_without_the_instruction_refuses_to_run_it(monkeypatch, tmp_path):
    if "avx2" not in host.features():
        pytest.skip("needs a CPU that runs the rest of the code")
    workload, target = product("uint8", "int8", 32, 64, 128), "llvm -mcpu=alderlake -num-cores=1"
    inputs = np.ones((32, 128), "uint8"), np.ones((128, 64), "int8")
    fewer = host.features() - {"avxvnni"}
    monkeypatch.setattr(host, "features", lambda: fewer)
    trace = tensorized(workload, "vnni256", target).trace
    ms.export(workload, tmp_path / "k.o", target=target)
    for attempt in (
        lambda: ms.build(workload, trace, target)(*inputs),
        lambda: ms.load(tmp_path / "k.o"),
        lambda: ms.measure([ms.Candidate(workload, trace, target)]),
    ):
        with pytest.raises(ms.TargetError, match="lacks avxvnni"):
            attempt()
    assert (ms.build(workload, trace, target, EMULATE)(*inputs) == 128).all()


def test_an_instruction_from_outside_joins_the_spaces(forget_primitives):
    workload = product("int16", "int16", 32, 64, 128)
    assert "vpdpwssd" not in ms.build(workload, target=ICELAKE).assembly
    runpy.run_path(str(EXAMPLE))
    kernel = ms.build(workload, target=ICELAKE, runtime=EMULATE)
    assert "vpdpwssd" in kernel.assembly
    a, b = narrow_sums.inputs_of(workload, {}, np.random.default_rng(0))
    assert np.array_equal(kernel(a, b), a.astype("int32") @ b.astype("int32"))


def distance():
    """No product, and plain LLVM that every target has."""
    a, b = (te.placeholder((4, 4), "uint8", name) for name in "ab")
    k = te.reduce_axis(4)
    c = te.compute(
        (4,), lambda i: te.sum(te.abs(a[i, k].astype("int32") - b[i, k].astype("int32")), k)
    )
    lines = [f"%{e}8 = bitcast <4 x i32> %{e} to <16 x i8>" for e in "ab"]
    lines += [f"%{e}32 = zext <16 x i8> %{e}8 to <16 x i32>" for e in "ab"]
    lines += ["%gap = sub <16 x i32> %a32, %b32"]
    lines += ["%d = call <16 x i32> @llvm.abs.v16i32(<16 x i32> %gap, i1 false)"]
    for n, total in enumerate(["%total", "%t0", "%t1", "%t2"]):
        picks = ", ".join(f"i32 {4 * lane + n}" for lane in range(4))
        lines += [f"%s{n} = shufflevector <16 x i32> %d, <16 x i32> %d, <4 x i32> <{picks}>"]
        lines += [f"%t{n} = add <4 x i32> {total}, %s{n}"]
    return ms.Workload([a, b], [c]), "\n".join(lines)


def test_it_is_built_in_workers_and_its_records_wait_for_it(forget_primitives, tmp_path):
    a, b = te.placeholder((5, 30), "uint8", "a"), te.placeholder((30, 21), "uint8", "b")
    k = te.reduce_axis(30, "k")
    gap = lambda i, j: te.abs(a[i, k].astype("int32") - b[k, j].astype("int32"))  # noqa: E731
    workload = ms.Workload([a, b], [te.compute((5, 21), lambda i, j: te.sum(gap(i, j), k), "c")])
    trace = tensorized(workload, ms.Intrinsic("distance", *distance(), []), None).trace
    (record,) = ms.measure([ms.Candidate(workload, trace)], tmp_path / "t.db")
    assert record.status == "ok", record.error
    sent = pickle.dumps(trace)
    forget_primitives()
    with ms.Database(tmp_path / "t.db") as database:
        with pytest.warns(UserWarning, match="intrinsic distance"):
            assert not list(database.records())
        pickle.loads(sent)
        assert len(list(database.records())) == 1


def test_a_name_keeps_its_program(forget_primitives):
    shorts = runpy.run_path(str(EXAMPLE))
    shorts = ms.Workload([shorts["a"], shorts["b"]], [shorts["c"]])
    sent = pickle.dumps(ms.Intrinsic("mine", *distance(), []))
    assert ms.Intrinsic("mine", *distance(), ["avx2"]).features == ("avx2",)
    with pytest.raises(ms.PluginError, match="exists, with another program"):
        ms.Intrinsic("mine", shorts, "%new = add <16 x i32> %total, %a", [])
    forget_primitives()
    ms.Intrinsic("mine", shorts, "%new = add <16 x i32> %total, %a", [])
    assert pickle.loads(sent).program == distance()[0]


def test_a_wrong_instruction_never_gets_a_time(forget_primitives):
    workload = product("int16", "int16")
    program = runpy.run_path(str(EXAMPLE))
    wrong = ms.Intrinsic(
        "wrong",
        ms.Workload([program["a"], program["b"]], [program["c"]]),
        "%new = add <16 x i32> %total, %a",
        [],
    )
    (record,) = ms.measure([ms.Candidate(workload, tensorized(workload, wrong, None).trace)])
    assert record.status == "wrong_result"


@pytest.mark.parametrize("function", ["avx512.vpdpwssd.512", "no.such.thing"])
def test_one_that_llvm_cannot_compile_is_no_crash(function, forget_primitives):
    workload, example = product("int16", "int16"), runpy.run_path(str(EXAMPLE))
    program = ms.Workload([example["a"], example["b"]], [example["c"]])
    operands = ", ".join(f"<16 x i32> %{each}" for each in ("total", "a", "b"))
    ms.Intrinsic("forgetful", program, f"%r = call <16 x i32> @llvm.x86.{function}({operands})", [])
    with pytest.raises((ms.TargetError, ms.BuildError), match=r"intrinsic forgetful|no\.such"):
        ms.build(workload, tensorized(workload, "forgetful").trace, "llvm -mcpu=znver3")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"name": 'x" y'}, "plain name"),
        ({"features": "avx2"}, "list of plain features"),
        ({"name": "sdot"}, "built-in"),
        ({"program": ops.matmul(4, 4, 4, dtype="int8")}, "one stage"),
        ({"program": None}, "one stage"),
        ({"llvm": "%new = add <4 x i32> %total, %c"}, "defines a new %name"),
        ({"llvm": "ret void"}, "defines a new %name"),
        ({"llvm": ""}, "1 to 64 lines"),
    ],
)
def test_a_faulty_definition_is_refused(change, message, forget_primitives):
    program, llvm = distance()
    with pytest.raises(ms.PluginError, match=message):
        ms.Intrinsic(**{"name": "x", "program": program, "llvm": llvm, "features": []} | change)
