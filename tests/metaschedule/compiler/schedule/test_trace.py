"""Traces are stored, replayed, changed and printed without changing the program."""

import json
import pickle

import pytest
from damage import damaged
from hypothesis import given, settings
from hypothesis import strategies as st
from random_programs import Program
from random_schedules import random_schedule

import metaschedule as ms
from metaschedule import te
from metaschedule.compiler.schedule.kinds import KINDS

TARGET = ms.Target("llvm -mcpu=haswell -num-cores=2")


def layer(prefix=""):
    x, w = te.placeholder((30, 20), name="x"), te.placeholder((20, 24), name="w")
    k = te.reduce_axis(20)
    a = te.compute((30, 20), lambda i, j: x[i, j] + 1, name=prefix + "a")
    b = te.compute((30, 20), lambda i, j: te.exp(a[i, j]), name=prefix + "b")
    c = te.compute((30, 24), lambda i, j: te.sum(b[i, k] * w[k, j], axis=k), name=prefix + "c")
    d = te.compute((30, 24), lambda i, j: te.max(c[i, j], 0), name=prefix + "d")
    return ms.Workload([x, w], d)


def triangle():
    x, j = te.placeholder((9, 9), name="x"), te.reduce_axis(9, "j")
    twice = te.compute((9, 9), lambda i, k: 2 * x[i, k], "twice")
    y = te.compute((9,), lambda i: te.sum(te.if_then_else(j <= i, twice[i, j], 0), axis=j), "y")
    return ms.Workload([x], [y])


def fresh(seed=None):
    return ms.Schedule(layer(), TARGET, seed=seed)


def everything():
    sch = fresh(seed=0)
    c = sch.get_block("c")
    (b,), (d,) = sch.get_producers(c), sch.get_consumers(c)
    sch.compute_inline(sch.get_block("a"))
    sch.reverse_compute_inline(d)
    i, j, k = sch.get_loops(c)
    k0, k1 = sch.split(k, sch.sample_perfect_tile(k, 2, decision=[2, 10]))
    partial = sch.rfactor(k0)
    i0, i1 = sch.split(i, sch.sample_tile(i, 2, 4, name="rows", decision=[4]))
    j0, j1 = sch.split(j, [None, sch.sample_categorical([8, 16], [0.75, 0.25])])
    sch.reorder(i0, j0, k0, k1, i1, j1)
    tiles = sch.fuse(i0, j0)
    sch.parallel(tiles)
    sch.unroll(i1)
    sch.vectorize(j1)
    sch.compute_at(b, sch.sample_compute_location(b, decision=0))
    sch.compute_at(sch.cache_read(partial, 1, pack=True), tiles)
    sch.reverse_compute_at(sch.cache_write(partial), tiles)
    sch.annotate(partial, "unroll", 2)
    sch.annotate("root", "mine", 1)
    sch.unannotate(sch.get_child_blocks("root")[0], "mine")
    sch.annotate(c, 'it\'s "text"\n', ["') + raise #", 0.1, None, True])
    return sch


def assert_survives(sch):
    def blank():
        return ms.Schedule(sch.workload, sch.target)

    printed = blank()
    exec(str(sch.trace), {"sch": printed})
    stored = ms.Trace.from_json(json.loads(json.dumps(sch.trace.as_json())))
    pickled = pickle.loads(pickle.dumps(sch.trace))
    for again in (printed, stored.apply(blank()), pickled.apply(blank())):
        assert (again.trace, str(again), again.plan.key) == (sch.trace, str(sch), sch.plan.key)
        assert again.plan.annotations == sch.plan.annotations


def test_every_instruction_survives_storage_and_printing():
    gpu = ms.Schedule(layer(), "cuda -arch=sm_80")
    gpu.bind(gpu.get_loops("a")[0], "threadIdx.x")
    narrow = ms.Schedule(ms.ops.matmul(8, 16, 8, dtype="int8"), "llvm -mcpu=icelake-server")
    narrow.tensorize(narrow.get_loops("c")[2], "vnni512")
    masked = ms.Schedule(triangle(), TARGET)
    masked.skip_masked("y")
    masked.reorder_storage("twice", [1, 0])
    schedules = everything(), gpu, narrow, masked
    assert {each.kind for sch in schedules for each in sch.trace.instructions} == set(KINDS)
    for sch in schedules:
        assert_survives(sch)


@pytest.mark.parametrize("seed", range(12))
def test_so_does_a_random_schedule(seed):
    assert_survives(random_schedule(Program(seed, 3, seed % 2).workload, TARGET, seed, 8))


def test_a_trace_fits_the_same_workload_under_other_names():
    sch = everything()
    renamed = sch.trace.apply(ms.Schedule(layer("other_"), TARGET))
    assert renamed.plan.key == sch.plan.key
    assert_survives(renamed)


def tiled():
    sch = fresh()
    i, j, _ = sch.get_loops("c")
    sch.split(i, sch.sample_perfect_tile(i, 2, decision=[5, 6]))
    sch.split(j, sch.sample_tile(j, 2, decision=[16], name="columns"))
    return sch.trace


def extents(sch):
    return [loop.extent for loop in sch.plan.loops if loop.block == "c"]


def test_a_decision_is_changed_by_place_or_by_name():
    trace = tiled()
    assert trace.decisions == ((5, 6), (16,))
    changed = trace.with_decision(0, [10, 3]).with_decision("columns", [5])
    assert extents(changed.apply(fresh())) == [10, 3, 5, 5, 20]
    assert extents(trace.apply(fresh())) == [5, 6, 2, 16, 20]
    with pytest.raises(ms.ScheduleError, match="no decision 'rows'"):
        trace.with_decision("rows", [1])


def test_without_its_decisions_a_trace_draws_from_the_seed():
    def drawn():
        return [tiled().apply(fresh(seed), decisions=False).trace.decisions for seed in range(8)]

    assert tiled().without_decisions().decisions == (None, None)
    assert drawn() == drawn() and len(set(drawn())) > 4


def test_a_trace_that_fails_leaves_the_schedule_alone():
    sch = fresh()
    with pytest.raises(ms.ScheduleError, match="positive whole"):
        tiled().with_decision(1, [0]).apply(sch)
    assert (str(sch), sch.trace) == (str(fresh()), ms.Trace())


def test_a_trace_continues_a_schedule_that_has_handles():
    sch = fresh()
    rows, _ = sch.get_loops("d")
    tiled().apply(sch).parallel(rows)
    assert extents(sch) == [5, 6, 2, 16, 20]
    assert_survives(sch)


@pytest.mark.parametrize(
    "row",
    [
        ["__class__", [], {}, [], None],
        ["split", [], {"x=1); (": 1}, [], None],
        ["split", [{"q": 1}], {}, [], None],
        ["split", [], {}, [3], None],
        ["unroll", [{"l": 1}], {}, [], 2],
        ["sample_categorical", [], {}, [], 0],
    ],
)
def test_a_stored_instruction_is_checked(row):
    with pytest.raises(ms.FormatError):
        ms.Trace.from_json({"version": 1, "instructions": [row]})


def test_other_versions_and_endless_traces_are_refused():
    with pytest.raises(ms.FormatError, match="Upgrade"):
        ms.Trace.from_json({"version": 2})
    with pytest.raises(ms.FormatError, match="at most 20000"):
        ms.Trace.from_json({"version": 1, "instructions": [[]] * 20_001})


@settings(max_examples=500)
@given(st.deferred(lambda: damaged(everything().trace.as_json())))
def test_a_damaged_trace_is_refused_or_is_a_schedule(data):
    try:
        sch = ms.Trace.from_json(data).apply(fresh(seed=0))
    except (ms.FormatError, ms.ScheduleError):
        return
    assert str(sch.trace.apply(fresh())) == str(sch)
