"""A block computed inside another's reduction loop."""

import numpy as np
import pytest

import metaschedule as ms
from metaschedule import ops


@pytest.mark.parametrize("pack", [False, True])
@pytest.mark.parametrize(("k", "chunk", "passes"), [(32, 8, 1), (32, 1, 1), (30, 8, 4)])
def test_totals_stay_in_registers_unless_there_are_tails(k, chunk, passes, pack):
    sch = ms.Schedule(ops.matmul(8, 32, k))
    i, j, r = sch.get_loops("c")
    (i0, i1), (j0, j1) = sch.split(i, [None, 4]), sch.split(j, [None, 16])
    r0, r1 = sch.split(r, [None, chunk])
    sch.reorder(i0, j0, r0, r1, i1, j1)
    sch.unroll(i1)
    sch.vectorize(j1)
    sch.compute_at(sch.cache_read("c", 1, pack=pack), r0)
    assert [each.passes for each in sch.plan.profiles if each.block == "c"] == [passes]
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-9, 9, shape).astype("float32") for shape in ((8, k), (k, 32)))
    np.testing.assert_array_equal(ms.build(sch.workload, sch.trace)(a, b), a @ b)
