"""`te.cumsum` and `te.einsum` against NumPy's."""

import numpy as np
import pytest
from everywhere import assert_all_give

import metaschedule as ms
from metaschedule import ops, te

RNG = np.random.default_rng(0)


def whole_numbers(shape, dtype="float32"):
    return RNG.integers(-4, 5, shape).astype(dtype)


@pytest.mark.parametrize(("shape", "axis"), [((5,), 0), ((3, 300), -1), ((70, 2, 3), 0)])
def test_cumsum(shape, axis):
    x, values = te.placeholder(shape), whole_numbers(shape)
    values.flat[-4] = np.inf  # which must not reach the elements before it
    assert_all_give(ms.Workload([x], te.cumsum(x, axis)), [([values], values.cumsum(axis))], 1)


def test_cumsum_at_any_size():
    workload = ops.cumsum(2, te.var("n", 1, 64), "int32")
    arrays = [whole_numbers((2, n), "int32") for n in (0, 1, 16, 17, 513, 9000)]
    assert not workload._checked.messages
    assert_all_give(workload, [([x], x.cumsum(1)) for x in arrays], 1)
    longest = whole_numbers((2, 300_000), "int32")  # which reaches the last level
    np.testing.assert_array_equal(ms.build(workload)(longest), longest.cumsum(1))


@pytest.mark.parametrize("dtype", ["int8", "uint16", "float64", "bool"])
def test_cumsum_in_the_blocks_of_each_width(dtype):
    x = whole_numbers((1, 9001), dtype)
    right = x.cumsum(1, "int32" if dtype == "bool" else dtype)
    terms = te.placeholder(x.shape, dtype)
    kernel = ms.build(ms.Workload([terms], [te.cumsum(terms)]))
    np.testing.assert_array_equal(kernel(x), right, strict=True)


def test_cumsum_takes_linear_work_and_rounds_a_half_once():
    assert all(ops.cumsum(1, n).flops() < 30 * n for n in (10**3, 10**6, 10**9))
    assert ms.build(ops.cumsum(1, 5000, "float16"))(np.ones((1, 5000), "float16"))[0, -1] == 5000


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("bij,bjk->bik", [(2, 3, 4), (2, 4, 5)]),
        ("ij, jk", [(3, 4), (4, 5)]),
        ("ba", [(3, 4)]),
        ("ii", [(4, 4)]),
        ("ii->i", [(4, 4)]),
        ("i,j->ji", [(3,), (4,)]),
        ("...ij,...jk->...ik", [(2, 1, 3, 4), (5, 4, 2)]),
        ("i...,->...", [(3, 2, 2), ()]),
        ("ij,jk,kl,l->i", [(3, 4), (4, 5), (5, 6), (6,)]),
    ],
)
def test_einsum(subscripts, shapes):
    tensors, arrays = list(map(te.placeholder, shapes)), list(map(whole_numbers, shapes))
    kernel = ms.build(ms.Workload(tensors, te.einsum(subscripts, *tensors)))
    np.testing.assert_array_equal(kernel(*arrays), np.einsum(subscripts, *arrays), strict=True)


@pytest.mark.parametrize(("dtype", "result"), [("int8", "int32"), ("float16", "float16")])
def test_einsum_with_narrow_types_and_a_symbolic_size(dtype, result):
    a, b = (te.placeholder((te.var("k"),), dtype) for _ in range(2))
    found = ms.build(ms.Workload([a, b], te.einsum("k,k", a, b)))(*[np.full(3000, 2, dtype)] * 2)
    assert (found, found.dtype) == (12000, result)


@pytest.mark.parametrize(
    ("subscripts", "message"),
    [
        ("ij", "for 1 tensors"),
        ("ij,ij", "but 3 too"),
        ("ii,jk", "diagonal"),
        ("i,jk", "do not fit"),
        ("ij,jk->il", "distinct axes"),
        ("i1,jk", "letters"),
        ("...j,jk->k", "needs '...'"),
    ],
)
def test_bad_subscripts_are_refused(subscripts, message):
    with pytest.raises(ms.WorkloadError, match=message):
        te.einsum(subscripts, te.placeholder((3, 4)), te.placeholder((4, 5)))
