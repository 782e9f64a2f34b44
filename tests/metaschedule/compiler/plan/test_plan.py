"""The numbers that cost models read from a plan, on schedules small enough to count by hand."""

import gc

import numpy as np
import pytest

import metaschedule as ms
from cost_model.plan_features import PlanFeatures
from metaschedule import ops, te
from metaschedule.compiler.plan.nest import Nest
from metaschedule.compiler.space.design import default_candidate

TARGET = ms.Target({"mcpu": "znver3", "num-cores": 2})


def tiled(m=24, n=32, k=10, rows=6, columns=16):
    sch = ms.Schedule(ops.matmul(m, n, k), TARGET)
    i, j, r = sch.get_loops("c")
    (i0, i1), (j0, j1) = sch.split(i, [None, rows]), sch.split(j, [None, columns])
    sch.reorder(i0, j0, r, i1, j1)
    sch.parallel(i0)
    sch.unroll(i1)
    sch.vectorize(j1)
    return sch


def test_loops_have_their_extents_kinds_and_strides():
    assert [(each.extent, each.kind, each.strides) for each in tiled().plan.loops] == [
        (4, "parallel", {"a": 60, "b": 0, "c": 192}),
        (2, "serial", {"a": 0, "b": 16, "c": 16}),
        (10, "serial", {"a": 1, "b": 32, "c": 0}),
        (6, "unrolled", {"a": 10, "b": 0, "c": 32}),
        (2, "striped", {"a": 0, "b": 8, "c": 8}),
        (8, "vectorized", {"a": 0, "b": 1, "c": 1}),
    ]


def test_a_profile_counts_the_micro_kernel():
    (profile,) = tiled().plan.profiles
    assert (profile.calls, profile.steps, profile.points, profile.lanes) == (8, 10, 12, 8)
    assert (profile.registers, profile.spills, profile.threads, profile.balance) == (15, 0, 2, 1)
    assert [each.footprints[0] for each in profile.accesses] == [960, 1280, 3072]


def test_too_large_a_tile_spills_and_is_estimated_slower():
    fitting, spilling = tiled(k=200).plan, tiled(k=200, rows=12).plan
    assert spilling.profiles[0].spills == 11 and spilling.estimate() > fitting.estimate()


@pytest.mark.parametrize(("k", "rivals"), [(1024, 12), (512, 6), (1000, 1)])
def test_rows_a_page_apart_are_rivals_for_a_set_of_the_cache(k, rivals):
    (profile,) = tiled(k=k, rows=12).plan.profiles
    assert [each.rivals for each in profile.accesses] == [rivals, 1, 1]


def test_the_untuned_kernel_streams_no_more_rows_than_a_set_holds():
    target = ms.Target({"mcpu": "znver4", "num-cores": 2})
    profile = default_candidate(ops.matmul(2048, 1, 2048), target).plan.profiles[-1]
    assert profile.accesses[0].rivals <= 8 and not profile.prefetch


def test_a_bound_size_shows_the_waste_at_the_edge():
    plan = tiled(m=te.var("m", 1, 64)).plan
    assert [plan.at(m=m).loops[0].extent for m in (1, 6, 7)] == [1, 1, 2]
    assert [plan.at(m=m).profiles[0].points for m in (1, 6, 7)] == [2, 12, 7]
    with pytest.raises(ms.ArgumentError, match="sizes are"):
        plan.at(t=3)


def test_a_packed_copy_shrinks_to_the_loop_that_it_is_computed_in():
    sch = tiled()
    copy = sch.cache_read("c", 1, pack=True)
    assert sch.plan.buffers[-2][2:] == ((2, 10, 2, 8), "shared")
    sch.compute_at(copy, sch.get_loops("c")[1])
    assert sch.plan.buffers[-2][2:] == ((10, 2, 8), "thread")
    assert sch.plan.scratch_bytes == 2 * 10 * 16 * 4


def test_the_key_ignores_what_leaves_the_code_the_same():
    same = tiled()
    same.split(same.get_loops("c")[2], [None, 1])
    assert tiled().plan.key == same.plan.key != tiled(rows=4).plan.key


def test_features_tell_schedules_and_sizes_apart():
    schedules = [tiled(m=te.var("m", 1, 64), rows=rows) for rows in (4, 6)]
    found = [ms.Candidate(s.workload, s.trace, TARGET).at(m=m) for s in schedules for m in (1, 64)]
    extractor = PlanFeatures()
    features = extractor.extract(found)
    assert features.shape == (4, len(extractor.names)) and np.isfinite(features).all()
    assert len(np.unique(features, axis=0)) == 4


def test_each_thread_has_caches_of_its_own():
    def into_l2(threads):
        sch = tiled(m=1200, n=64, k=64)  # 630 kB, for caches of 512 KiB
        sch.annotate("c", "threads", threads)
        return sch.plan.profiles[0].traffic[1]

    assert into_l2(1) > 600_000 and into_l2(2) == 0


def test_a_plan_is_freed_without_the_garbage_collector():
    def nests():
        return sum(isinstance(each, Nest) for each in gc.get_objects())

    sch = tiled()
    sch.compute_at(sch.cache_read("c", 1, pack=True), sch.get_loops("c")[1])
    gc.collect()
    plan = sch.plan
    before = nests()
    del sch, plan
    assert nests() == before - 2


def test_nested_loops_are_shown_under_names_of_their_own():
    sch = ms.Schedule(ops.matmul(20, 1, 4))
    copy = sch.cache_write("c")
    outer, _ = sch.split(sch.get_loops(copy)[0], [None, 10])
    sch.split(sch.get_loops("c")[0], [None, 4])
    sch.compute_at("c", outer)
    text = str(sch)
    assert "for i0 in range(2):" in text and "for i0_1 in range(3):" in text
    assert "if 4 * i0_1 + i1 < 10" in text and "a[10 * i0 + 4 * i0_1 + i1, k]" in text


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_packed_copy_may_hold_halves_widened(dtype):
    workload = ops.matmul(40, 48, 9, dtype=dtype)
    sch = ms.Schedule(workload)
    sch.cache_read("c_sum", 0, pack="float32")
    sch.cache_read("c_sum", 1, pack=True)
    assert {e.name: e.dtype for e in sch.plan.buffers if "pack" in e.name} == {
        "a_pack": "float32",
        "b_pack": dtype,
    }
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-4, 4, shape).astype(dtype) for shape in [(40, 9), (9, 48)])
    for trace in (sch.trace, None):
        np.testing.assert_array_equal(ms.build(workload, trace)(a, b), a @ b)
