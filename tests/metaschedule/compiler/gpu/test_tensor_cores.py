"""Matrix instructions and asynchronous copies: their results, their refusals, and their faults."""

import re

import numpy as np
import pytest
from gpu_cases import EMULATE, HAS_PTXAS, TARGET, assemble, assert_right, tiled_matmul
from matrix_cases import (
    OPERATORS,
    TYPES,
    assert_exact,
    by_hand,
    operator,
    poison,
    product,
    random_case,
    samples,
    uses_tensor_cores,
)

import metaschedule as ms
from metaschedule import ops, te
from metaschedule.compiler.codegen.gpu.frame import BARRIER, COMMIT, THREAD_INDEX, WAIT

HALVES = TYPES["mma.f16"]
IN_PTX = {
    "mma.f16": "m16n8k16.row.col.f32.f16.f16.f32",
    "mma.bf16": "m16n8k16.row.col.f32.bf16.bf16.f32",
    "mma.s8": "m16n8k32.row.col.s32.s8.s8.s32",
    "mma.u8": "m16n8k32.row.col.s32.u8.u8.s32",
    "mma.u8.s8": "m16n8k32.row.col.s32.u8.s8.s32",
    "mma.s8.u8": "m16n8k32.row.col.s32.s8.u8.s32",
}
needs_ptxas = pytest.mark.skipif(not HAS_PTXAS, reason="needs ptxas, from nvidia-cuda-nvcc")


def built(sch):
    return ms.build(sch.workload, sch.trace, TARGET, EMULATE)


@pytest.mark.parametrize("name", TYPES)
def test_each_instruction_is_exact_with_tails_on_every_axis(name):
    kernel = built(by_hand(product(70, 48, 144, *TYPES[name]), name, stages=3))
    assert f"mma.sync.aligned.{IN_PTX[name]}" in kernel.assembly
    assert "cp.async.ca.shared.global" in kernel.assembly
    assert_exact(kernel)


@pytest.mark.parametrize("name", ["mma.s8", "mma.u8", "mma.u8.s8"])
def test_the_extreme_bytes(name):
    kernel = built(by_hand(product(16, 16, 512, *TYPES[name]), name))
    x, y = (255 if each == "uint8" else -128 for each in TYPES[name])
    result = kernel(np.full((16, 512), x, TYPES[name][0]), np.full((512, 16), y, TYPES[name][1]))
    assert (result == 512 * x * y).all()


@pytest.mark.parametrize(
    ("name", "a_t", "b_t", "twins", "loads"),
    [
        ("mma.bf16", False, True, False, {"ldmatrix"}),
        ("mma.bf16", True, False, False, {"trans"}),
        ("mma.f16", True, False, True, {"ld.shared"}),
        ("mma.s8", False, True, False, {"ldmatrix"}),
        ("mma.s8", True, False, True, {"trans"}),
        ("mma.s8", False, False, False, {"ldmatrix", "ld.shared"}),
    ],
)
def test_each_way_to_load_an_operand(name, a_t, b_t, twins, loads):
    kernel = built(by_hand(product(48, 32, 80, *TYPES[name], a_t, b_t), name, 2, twins))
    found = re.findall(r"ldmatrix(?!\S*trans)|trans|ld\.shared", kernel.assembly)
    assert set(found) == loads
    assert_exact(kernel)


@pytest.mark.parametrize("k", [3, 40])
def test_what_lies_past_the_last_step_is_not_multiplied(k):
    sch = by_hand(product(5, 3, k, *HALVES, spare=24), "mma.f16")
    assert_exact(built(sch), change=lambda inputs: poison(inputs, k, False, False))


def test_a_long_sum_has_wide_totals():
    kernel = built(by_hand(product(2, 8, 1 << 15, *HALVES), "mma.f16", stages=2))
    a, b = np.full((2, 1 << 15), 2**-5, "float16"), np.full((1 << 15, 8), 2**-5, "float16")
    a[:, 0] = b[0] = 1024  # float32 totals would drop all that follows
    assert (abs(kernel(a, b) - (2**20 + 32)) <= 1).all()


@pytest.mark.parametrize("name", OPERATORS)
def test_both_spaces_find_them(name):
    place = list(OPERATORS).index(name)
    for turn, space in enumerate(("default", "wide"), place):
        workload = operator(name, ("float16", "int8", "bfloat16")[turn % 3], turn % 2)
        (trace,) = samples(workload, TARGET, space, 1)
        assert_exact(ms.build(workload, trace, TARGET, EMULATE), trace)


@pytest.mark.parametrize("number", range(4, 10))
def test_random_cases(number):
    assert "mma.sync" in random_case(number).assembly


@needs_ptxas
@pytest.mark.parametrize(
    ("workload", "arch"),
    [
        (ops.matmul(4096, 4096, 4096, dtype="bfloat16"), "sm_90"),
        (ops.dense(te.var("m", sizes=[64, 512]), 768, 768, dtype="int8"), "sm_80"),
        (ops.conv2d(8, 28, 28, 128, 128, 3, padding=1, dtype="float16"), "sm_80"),
    ],
    ids=["matmul", "dense", "conv2d"],
)
def test_untuned_kernels_use_them_and_do_not_spill(workload, arch):
    ptx = ms.build(workload, target=f"cuda -arch={arch}").assembly
    assert all(each in ptx for each in ("mma.sync", "ldmatrix", "cp.async"))
    registers, spills = assemble(ptx, arch)
    assert registers and not spills


def test_an_older_gpu_does_without():
    workload, old = product(32, 32, 64, *HALVES), "cuda -arch=sm_75"
    assert not uses_tensor_cores(ms.design_space(workload, old).default().plan)
    for target in (old, "llvm"):
        with pytest.raises(ms.TargetError, match="lacks"):
            sch = ms.Schedule(workload, target)
            sch.tensorize(sch.get_loops(sch.get_block("c"))[-1], "mma.f16")
    with pytest.raises(ms.TargetError, match="lacks"):
        ms.build(workload, by_hand(workload, "mma.f16").trace, old)
    with pytest.raises(ms.TargetError, match=r"cp\.async"):
        ms.Schedule(workload, old).annotate("c", "stages", 2)


def test_tensorize_says_what_does_not_fit():
    with pytest.raises(ms.ScheduleError, match=r"Use mma\.u8\.s8"):
        by_hand(product(32, 32, 32, "uint8", "int8"), "mma.s8.u8")
    with pytest.raises(ms.ScheduleError, match="a load of float16"):
        by_hand(product(32, 32, 32, "float32", "float32"), "mma.f16")
    sch = ms.Schedule(product(32, 32, 32, *HALVES), TARGET)
    i, j, k = sch.get_loops(sch.get_block("c"))
    with pytest.raises(ms.ScheduleError, match="last three loops"):
        sch.tensorize(k, "mma.f16")
    sch.reorder(k, i, j)
    sch.tensorize(k, "mma.f16")
    with pytest.raises(ms.ScheduleError, match="no copy in shared memory"):
        _ = sch.plan


def test_the_plan_refuses_what_later_primitives_have_spoilt():
    sch = by_hand(product(64, 32, 64, *HALVES), "mma.f16")
    sch.unroll(sch.get_loops(sch.get_block("c"))[-1])
    with pytest.raises(ms.ScheduleError, match="loops have been changed"):
        _ = sch.plan


def test_copies_of_float32_have_stages_too():
    sch = tiled_matmul(k=44, doubled=1)
    sch.annotate(sch.get_block("a_cache"), "stages", 4)  # beside a doubled one
    assert [each.stages for each in sch.plan.profiles] == [0, 4, 0]
    assert_right(built(sch))


@pytest.mark.parametrize("k", [108, te.var("k", 1, 99)], ids=["static", "symbolic"])
def test_a_copy_whose_vectors_may_be_cut_has_none(k):
    with pytest.raises(ms.ScheduleError, match=r"stages.*aligned"):
        _ = by_hand(product(64, 32, k, *HALVES), "mma.f16", stages=2).plan


@pytest.mark.parametrize(
    ("pattern", "replacement", "number", "fault"),
    [
        (rf"call void {WAIT}\(i32 1\)", "", 0, "not been waited for"),
        (rf"{WAIT}\(i32 1\)", f"{WAIT}(i32 2)", 1, "not been waited for"),
        (rf"call void {COMMIT}\(\)", "", 2, "not been waited for"),
        (rf"(call void {WAIT}\(i32 1\))\n(call void {BARRIER}\(\))", r"\2\n\1", 1, "not been"),
        (r"(urem i64 \S+), 3", r"\1, 2", 2, "not been waited for|race"),
        (r"(mul i64 \S+), 160\n", r"\1, 164\n", -1, "misaligned"),
    ],
)
def test_the_emulator_finds_their_faults(pattern, replacement, number, fault, damaged):
    sch = by_hand(product(64, 16, 256, *HALVES), "mma.f16", stages=3)
    with pytest.raises(ms.DeviceError, match=fault):
        assert_exact(damaged(sch, pattern, replacement, number))


@pytest.mark.parametrize("instruction", ["mma", "ldmatrix"])
def test_the_emulator_finds_a_divergent_warp(instruction, damaged):
    leave = (
        f"%t = call i32 {THREAD_INDEX}()\n%odd = trunc i32 %t to i1\n"
        "br i1 %odd, label %gone, label %stay\ngone:\nret void\nstay:\n\\g<0>"
    )
    sch = by_hand(product(16, 8, 16, *HALVES), "mma.f16")
    with pytest.raises(ms.DeviceError, match="divergent warp"):
        assert_exact(damaged(sch, rf".* @llvm\.nvvm\.{instruction}", leave))
