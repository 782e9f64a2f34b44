"""What a schedule for a GPU may do, what the plan refuses, and what the profile sees."""

import numpy as np
import pytest
from gpu_cases import EMULATE, TARGET, assert_right, tiled_matmul

import metaschedule as ms
from metaschedule import ops, te


def matmul(m=64, n=64, k=64, target=TARGET):
    sch = ms.Schedule(ops.matmul(m, n, k), target)
    block = sch.get_block(sch.block_names[-1])
    return sch, block, sch.get_loops(block)


def built(sch):
    return ms.build(sch.workload, ms.Trace.from_json(sch.trace.as_json()), TARGET, EMULATE)


def too_much_shared(sch, block, i, j, k):
    sch.compute_at(sch.cache_read(block, 1, "shared"), i)


def across_blocks(sch, block, i, j, k):
    sch.bind(j, "blockIdx.x")
    sch.reverse_compute_at(sch.cache_write(block), i)


def inner_blocks(sch, block, i, j, k):
    copy = sch.cache_read(block, 0, "shared")
    sch.compute_at(copy, i)
    sch.bind(sch.get_loops(copy)[-1], "blockIdx.y")


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda sch, _, i, j, k: sch.bind(k, "blockIdx.x"), "carries a sum.*\n.*rfactor"),
        (lambda sch, _, i, j, k: sch.bind(i, "threadIdx.x"), "symbolic number of threads"),
        (lambda sch, _, i, j, k: [sch.bind(e, "threadIdx.x") for e in (j, k)], "at most 1024"),
        (lambda sch, _, i, j, k: sch.bind(j, "threadidx.x"), "Did you mean 'threadIdx.x'"),
        (lambda sch, _, i, j, k: sch.parallel(i), "Use bind"),
        (lambda sch, _, i, j, k: sch.reorder(k, j), "registers"),
        (lambda sch, block, *_: sch.cache_read(block, 0, pack=True), "shared"),
        (too_much_shared, "1048576 bytes of shared memory, over the limit of 232448"),
        (across_blocks, "other blocks of threads"),
        (inner_blocks, "runs inside a loop"),
    ],
)
def test_the_plan_refuses(change, reason):
    sch, block, loops = matmul(te.var("m", 1, 64), 512, 512)
    with pytest.raises(ms.ScheduleError, match=reason):
        change(sch, block, *loops)
        _ = sch.plan


def test_a_limit_of_the_target_holds_and_a_cpu_binds_nothing():
    sch, _, (_, j, _) = matmul(target="cuda -arch=sm_90 -max-threads-per-block=32")
    sch.bind(j, "threadIdx.x")
    with pytest.raises(ms.ScheduleError, match="over the limit of 32"):
        ms.build(sch.workload, sch.trace, sch.target)
    sch, block, (i, *_) = matmul(target="llvm")
    with pytest.raises(ms.ScheduleError, match="a CPU has no blocks"):
        sch.bind(i, "blockIdx.x")
    with pytest.raises(ms.ScheduleError, match="storage scope"):
        sch.cache_read(block, 0, "shared")


def test_a_schedule_in_tvms_manner():
    sch, block, (i, j, k) = matmul(40, 64, 24)
    cache = sch.cache_write(block, 0, "local")
    (i0, i1, i2), (j0, j1, j2) = sch.split(i, [None, 4, 4]), sch.split(j, [None, 8, 4])
    k0, k1 = sch.split(k, [None, 8])
    sch.reorder(i0, j0, i1, j1, k0, k1, i2, j2)
    sch.reverse_compute_at(cache, j1)
    sch.bind(sch.fuse(i0, j0), "blockIdx.x")
    sch.bind(sch.fuse(i1, j1), "threadIdx.x")
    for index in (0, 1):
        copy = sch.cache_read(block, index, "shared")
        sch.compute_at(copy, k0)
        _, threads, lanes = sch.split(sch.fuse(*sch.get_loops(copy)[-2:]), [None, 32, 4])
        sch.bind(threads, "threadIdx.x")
        sch.vectorize(lanes)
    sch.decompose_reduction(block, k0)
    own = [(each.scope, each.shape) for each in sch.plan.buffers if each.scope != "argument"]
    assert sorted(own) == [("local", (4, 4)), ("shared", (8, 32)), ("shared", (16, 8))]
    assert_right(built(sch))


def test_virtual_threads_share_one_copy():
    sch, block, (i, j, k) = matmul(6, 70, 9)
    j0, j1, j2 = sch.split(j, [None, 2, 16])
    sch.bind(sch.fuse(i, j0), "blockIdx.x")
    sch.bind(j1, "vthread.x")
    sch.bind(j2, "threadIdx.x")
    sch.compute_at(sch.cache_read(block, 1, "shared"), k)
    assert [each.shape for each in sch.plan.buffers if each.scope == "shared"] == [(1, 32)]
    assert_right(built(sch))


def test_aligned_neighbours_move_in_vectors():
    ptx = built(tiled_matmul(64, 64, 64)).assembly
    for instruction in ("ld.global.nc", "st.shared", "ld.shared", "st.global"):
        assert f"{instruction}.v4" in ptx or f"{instruction}.v2.b64" in ptx
        assert f"{instruction}.b32" not in ptx and f"{instruction}.f32" not in ptx
    assert ".local" not in ptx


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "int64"])
@pytest.mark.parametrize(("lanes", "first"), [(4, False), (96, False), (7, False), (6, True)])
def test_threads_share_a_reduction(dtype, lanes, first):
    x, r = te.placeholder((5, 200), dtype), te.reduce_axis(200)
    workload = ms.Workload([x], [te.compute((5,), lambda i: te.max(x[i, r], r), name="y")])
    sch = ms.Schedule(workload, TARGET)
    i, k = sch.get_loops(sch.get_block("y"))
    sch.bind(i, "threadIdx.x" if first else "threadIdx.y")
    sch.bind(sch.split(k, [None, lanes])[1], "threadIdx.y" if first else "threadIdx.x")
    kernel = built(sch)
    assert ("shfl" in kernel.assembly) == (lanes % 2 == 0 and not first)
    assert_right(kernel)


def test_a_long_sum_in_one_thread_keeps_its_digits():
    n = te.var("n", 1, 64)
    x, r = te.placeholder((n,)), te.reduce_axis(n)
    sch = ms.Schedule(ms.Workload([x], [te.compute((), lambda: te.sum(x[r], r))]), TARGET)
    values = np.full(1_000_000, 0.1, "float32")
    assert built(sch)(values) == pytest.approx(1e5, rel=2e-5)
    assert np.cumsum(values)[-1] != pytest.approx(1e5, rel=1e-3)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("log", "float32"),
        *((name, "float64") for name in ("log", "exp", "tanh", "erf", "log1p", "expm1")),
    ],
)
def test_functions_without_the_c_library(name, dtype):
    kind = np.finfo(dtype)
    sizes = np.geomspace(kind.smallest_subnormal, kind.max / 2, 2000, dtype="float64")
    near = [*np.linspace(0, 7, 1500), *np.linspace(700, 746, 200), *(1 + sizes[sizes < 1]), np.inf]
    values = np.array([*sizes, *near, np.nan], dtype)
    values = np.concatenate([values, -values])
    x = te.placeholder(values.shape, dtype)
    workload = ms.Workload([x], [te.compute(values.shape, lambda i: getattr(te, name)(x[i]))])
    found = ms.build(workload, target=TARGET, runtime=EMULATE)(values)
    ulps = 32 if name == "erf" else 3
    with np.errstate(all="ignore"):
        right = workload.evaluate(values)
    np.testing.assert_allclose(found, right, ulps * kind.eps, 2 * kind.smallest_subnormal)


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_a_float64_angle_is_right_or_nan(name):
    values = np.array(
        [*np.geomspace(1e-300, 3e13, 3000), *(np.pi / 2 * np.arange(-500, 500)), 4e13]
    )
    x = te.placeholder(values.shape, "float64")
    workload = ms.Workload([x], [te.compute(values.shape, lambda i: getattr(te, name)(x[i]))])
    found = ms.build(workload, target=TARGET, runtime=EMULATE)(values)
    np.testing.assert_allclose(found, [*getattr(np, name)(values[:-1]), np.nan], 1e-15)


def transpose(through_shared, pad=0):
    x = te.placeholder((2048, 2048), name="x")
    workload = ms.Workload([x], [te.compute(x.shape, lambda i, j: x[j, i], name="y")])
    sch = ms.Schedule(workload, TARGET)
    block = sch.get_block("y")
    (i0, i1), (j0, j1) = (sch.split(loop, [None, 32]) for loop in sch.get_loops(block))
    sch.reorder(i0, j0, i1, j1)
    for loop, axis in ((i0, "blockIdx.y"), (j0, "blockIdx.x"), (j1, "threadIdx.x")):
        sch.bind(loop, axis)
    if through_shared:
        copy = sch.cache_read(block, 0, "shared")
        sch.compute_at(copy, j0)
        sch.annotate(copy, "shared_pad", pad)
    return sch.plan


def test_the_profile_knows_coalescing_and_bank_conflicts():
    plain, conflicting, padded = transpose(False), transpose(True), transpose(True, 1)
    wastes = [
        [(each.scope, each.waste) for block in plan.profiles for each in block.accesses]
        for plan in (plain, conflicting, padded)
    ]
    assert wastes == [
        [("argument", 8), ("argument", 1)],
        [("shared", 32), ("argument", 1), ("argument", 1), ("shared", 1)],
        [("shared", 1), ("argument", 1), ("argument", 1), ("shared", 1)],
    ]
    assert padded.estimate() < min(plain.estimate(), conflicting.estimate())
    assert padded.profiles[0].launch.traffic[-1] == 2 * 4 * 2048**2


def test_the_profile_knows_occupancy():
    small, large = (tiled_matmul(size, size, 64).plan.profiles[0].launch for size in (64, 4096))
    assert (small.blocks, small.threads, small.shared_bytes, small.resident) == (4, 64, 2048, 1)
    assert small.occupancy == pytest.approx(4 * 64 / (132 * 2048))
    assert large.resident == 65536 // (64 * -(-large.registers // 8) * 8) < 32


@pytest.mark.parametrize(("length", "fits"), [(4096, True), (4100, False), (100_000, False)])
def test_local_memory_is_limited_since_every_resident_thread_gets_it(length, fits):
    sch = ms.Schedule(ops.matmul(64, 1, length), TARGET)
    block = sch.get_block(sch.block_names[-1])
    i, *_ = sch.get_loops(block)
    sch.bind(i, "threadIdx.x")
    sch.compute_at(sch.cache_read(block, 0, "local"), i)
    if fits:
        assert sch.plan.profiles[0].launch.local_bytes == 4 * length
    else:
        with pytest.raises(ms.ScheduleError, match="bytes of local memory, over the limit"):
            ms.build(sch.workload, sch.trace, TARGET)
