"""The code for a size of 1, and the balance of the last two tiles."""

import numpy as np
import pytest
from fences import assert_computes

import metaschedule as ms
from metaschedule import ops, te
from metaschedule.compiler.codegen import balance


def tiled(rows, task, chunk, pack=None):
    sch = ms.Schedule(ops.dense(te.var("m", 1, 40), 20, 12, activation="relu", constant=False))
    for name in ("biased", "relu"):
        sch.reverse_compute_inline(name)
    block = sch.get_block(sch.block_names[-1])
    i, j, k = sch.get_loops(block)
    (i0, i1, i2), (j0, j1) = sch.split(i, [None, task, rows]), sch.split(j, [None, 16])
    k0, k1 = sch.split(k, [None, chunk])
    sch.reorder(i0, k0, j0, i1, k1, i2, j1)
    sch.parallel(i0)
    sch.unroll(i2)
    sch.vectorize(j1)
    if pack is not None:
        sch.compute_at(sch.cache_read(block, pack, pack=True), k0)
    return sch


def is_balanced(sch):
    return any(balance.find(each, sch.plan._storages) for each in sch.plan._roots)


@pytest.mark.parametrize(
    ("rows", "task", "chunk", "pack"),
    [(6, 1, 12, None), (5, 3, 5, None), (4, 2, 4, 1), (6, 2, 4, 0)],
)
def test_every_number_of_rows_is_right(rows, task, chunk, pack):
    sch, rng = tiled(rows, task, chunk, pack), np.random.default_rng(0)
    assert is_balanced(sch) == (pack != 0)  # a copy of the rows has their tiles in its layout
    kernel = ms.build(sch.workload, sch.trace)
    for m in range(40):
        x, w, b = (rng.integers(-9, 9, e).astype("float32") for e in [(m, 12), (12, 20), 20])
        right = np.maximum(x @ w + b, 0)
        np.testing.assert_array_equal(kernel(x, w, b), right)
        if m in (1, rows + 1):
            assert_computes(sch, [x, w, b], right)


@pytest.mark.parametrize(("low", "versions"), [(1, 2), (2, 1)])
def test_only_a_size_that_is_tuned_at_one_has_code_for_it(low, versions):
    x = te.placeholder((te.var("m", low, 9), 8))
    workload = ms.Workload([x], te.compute(x.shape, lambda i, j: te.sqrt(x[i, j])))
    sch = ms.Schedule(workload)
    assert ms.build(workload, sch.trace).llvm.count("call float @llvm.sqrt") == versions
