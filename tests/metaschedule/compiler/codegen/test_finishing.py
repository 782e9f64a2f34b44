"""A consumer that is inlined into the end of a reduction."""

import numpy as np
import pytest

import metaschedule as ms
from metaschedule import te

INDICES = {
    "plain": ("int64", lambda total: total),
    "narrow": ("uint8", lambda total: total),
    "remainder": ("int64", lambda total: total % 256),
    "clamped": ("int32", lambda total: te.min(te.max(total, 0), 255)),
}


@pytest.mark.parametrize("vector", [False, True])
@pytest.mark.parametrize("index", INDICES)
def test_each_total_of_a_tile_indexes_a_table_by_itself(index, vector):
    dtype, place = INDICES[index]
    x, table = te.placeholder((5, 4, 8), dtype, "x"), te.placeholder((256,), name="table")
    k = te.reduce_axis(5)
    total = te.compute((4, 8), lambda i, j: te.sum(x[k, i, j], axis=k), "total")
    y = te.compute((4, 8), lambda i, j: table[place(total[i, j])], "y")
    sch = ms.Schedule(ms.Workload([x, table], y))
    i, j, r = sch.get_loops("total")
    sch.reorder(r, i, j)
    sch.unroll(i)
    (sch.vectorize if vector else sch.unroll)(j)
    sch.reverse_compute_inline("y")
    rng = np.random.default_rng(0)
    terms, values = rng.integers(50, size=(5, 4, 8)).astype(dtype), rng.random(256, "float32")
    result = ms.build(sch.workload, sch.trace)(terms, values)
    np.testing.assert_array_equal(result, values[terms.sum(axis=0)])
