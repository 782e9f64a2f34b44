"""A long float32 sum keeps its digits under any schedule, and a short one pays nothing."""

import numpy as np
import pytest
from random_schedules import random_schedule

import metaschedule as ms
from metaschedule import ops, te

TARGET = ms.Target({"num-cores": 2})
ROWS = 20_000_000


def mean(*rows, columns=3):
    x = te.placeholder((*rows, columns), name="x")
    axes = [te.reduce_axis((0, size), f"k{place}") for place, size in enumerate(rows)]
    total = te.compute((columns,), lambda j: te.sum(x[(*axes, j)], axis=axes), name="total")
    count = np.prod(np.array(rows, object))
    return ms.Workload([x], te.compute((columns,), lambda j: total[j] / count, name="mean"))


@pytest.fixture(scope="module")
def data():
    return np.full((ROWS, 3), 0.9, "float32")


def assert_right(workload, trace, x):
    result = ms.build(workload, trace, target=TARGET)(x)
    np.testing.assert_allclose(result, 0.9, rtol=0, atol=4e-5, err_msg=str(trace))


CASES = {
    "static": lambda: (mean(ROWS), (ROWS, 3)),
    "symbolic": lambda: (mean(te.var("n", (1, ROWS))), (ROWS, 3)),
    "beyond its range": lambda: (mean(te.var("n", (1, 512))), (1_000_001, 3)),
    "three axes": lambda: (mean(125, 100, 80), (125, 100, 80, 3)),
    "two symbolic axes": lambda: (mean(te.var("m", (1, 9)), te.var("n", (1, 9))), (99_999, 7, 3)),
    "one column": lambda: (mean(ROWS, columns=1), (ROWS, 1)),
}


@pytest.mark.parametrize("rules", [ms.default_rules, ms.wide_rules])
@pytest.mark.parametrize("case", CASES)
def test_under_the_rules(case, rules, data):
    workload, shape = CASES[case]()
    x = data.ravel()[: np.prod(shape)].reshape(shape)
    space, rng = ms.design_space(workload, TARGET, rules=rules(TARGET)), np.random.default_rng(0)
    for _ in range(4):
        assert_right(workload, space.sample(rng).trace, x)


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("seed", range(12))
def test_under_random_primitives(seed, symbolic, data):
    workload = mean(te.var("n", (1, 50)) if symbolic else 5003, 100)
    x = data[:500_300].reshape(5003, 100, 3)
    assert_right(workload, random_schedule(workload, TARGET, seed, 8).trace, x)


@pytest.mark.parametrize("chunk", [1, 4, 700, 5000])
@pytest.mark.parametrize("symbolic", [False, True])
def test_in_passes_through_memory(chunk, symbolic, data):
    sch = ms.Schedule(mean(te.var("n", (1, 512)) if symbolic else 2_000_000), TARGET)
    j, k = sch.get_loops("total")
    outer, inner = sch.split(k, [None, chunk])
    sch.reorder(outer, j, inner)
    assert_right(sch.workload, sch.trace, data[:2_000_000])


def test_only_a_long_sum_takes_room_for_its_totals():
    sch = ms.Schedule(ops.matmul(4, 8, te.var("k", (1, 512))), TARGET)
    i, j, k = sch.get_loops("c")
    sch.reorder(k, i, j)
    assert [sch.plan.at(k=k).scratch_bytes for k in (16_384, 16_385)] == [0, 4 * 8 * 8]


def test_a_sum_of_ordinary_length_has_no_wide_totals():
    assert "double" not in ms.build(ops.matmul(4, 32, 16_384), target=TARGET).llvm
