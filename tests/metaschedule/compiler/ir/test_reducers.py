"""Reducers that users define give one answer under every schedule."""

import numpy as np
import pytest
from everywhere import assert_all_give

import metaschedule as ms
from metaschedule import ops, te

RNG = np.random.default_rng(0)
FIRST = te.comm_reducer(lambda a, b: te.if_then_else(a != 0, a, b), lambda t: te.const(0, t))
PRODUCT = te.comm_reducer(lambda a, b: a * b, lambda t: te.const(1, t))


def over_rows(term, dtype="float32", m=9):
    n = te.var("n", sizes=[23, 70])
    x, k = te.placeholder((m, n), dtype, "x"), te.reduce_axis(n, "k")
    return ms.Workload([x], te.compute((m,), lambda i: term(x[i, k], k), name="y"))


def reorders(workload):
    return workload._program.stages[0].reducer.reorders


def test_a_product():
    workload = over_rows(lambda x, k: PRODUCT(x, axis=k, where=k != 1))
    arrays = [RNG.uniform(0.8, 1.25, (9, n)).astype("float32") for n in (0, 2, 77)]
    assert reorders(workload)
    assert_all_give(
        workload, [([x], np.delete(x, slice(1, 2), 1).prod(1)) for x in arrays], rtol=1e-5
    )


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_argmax_takes_nan_and_the_first_of_ties(dtype):
    arrays = [RNG.integers(-3, 3, (5, n)).astype(dtype) for n in (1, 19, 300)]
    for x in arrays:
        x[0] = -128
        if dtype == "float32":
            x[1], x[2, -9::4] = -np.inf, np.nan
    workload = ops.argmax(5, te.var("n", sizes=[19, 300]), dtype)
    assert reorders(workload)
    assert_all_give(workload, [([x], x.argmax(1)) for x in arrays], samples=4)


@pytest.mark.parametrize("n", [5000, te.var("n", sizes=[5000])], ids=["static", "symbolic"])
def test_argmax_of_long_rows_across_their_blocks(n):
    x = RNG.integers(-3, 3, (6, 5000)).astype("float32")
    x[0], x[1, -1], x[2, [255, 256, 4999]], x[3, [700, 4000]] = -np.inf, 9, 9, (np.inf, np.nan)
    x[4], x[4, [300, 900]] = -1, (-0.0, 0.0)
    arrays = [x] if isinstance(n, int) else [x[:, :size].copy() for size in (1, 256, 257, 5000)]
    assert_all_give(ops.argmax(6, n), [([each], each.argmax(1)) for each in arrays], samples=1)


def test_argmax_refuses_places_beyond_int32():
    with pytest.raises(ms.WorkloadError, match="int32"):
        ops.argmax(1, 2**31 + 1)


def test_an_argmax_whose_ties_depend_on_the_order_keeps_it():
    def combine(x, y):
        return te.if_then_else(x[1] >= y[1], x[0], y[0]), te.if_then_else(x[1] >= y[1], x[1], y[1])

    argmax = te.comm_reducer(combine, lambda i, v: (te.const(-1, i), te.min_value(v)), "argmax")
    workload = over_rows(lambda x, k: argmax((k, x), k))
    x = RNG.integers(0, 3, (9, 41)).astype("float32")
    assert not reorders(workload)
    assert_all_give(workload, [([x], (x.argmax(1), x.max(1)))], samples=3)


def welford(safe, first=0, weight=lambda _: 1.0):
    def combine(a, b):
        count, gap = a[0] + b[0], b[1] - a[1]
        share = b[0] / (te.max(count, 1) if safe else count)
        return count, a[1] + gap * share, a[2] + b[2] + gap * gap * a[0] * share

    reducer = te.comm_reducer(combine, lambda *types: [te.const(0, t) for t in types])
    return over_rows(lambda x, k: reducer((weight(x), x, 0.0), k, k >= first if first else None))


@pytest.mark.parametrize("safe", [False, True], ids=["0 / 0 when empty", "safe"])
def test_welfords_variance(safe):
    x = (100 + RNG.standard_normal((9, 53))).astype("float32")
    right = np.full(9, 53), x.mean(1, float), 53 * x.var(1, float)
    assert reorders(welford(safe)) == safe
    assert_all_give(welford(safe), [([x], right)], samples=1, rtol=1e-4)


@pytest.mark.parametrize("workload", [over_rows(PRODUCT), ops.argmax(4, 300), welford(True)])
def test_right_kernels_pass_the_check_of_a_tuning_run(workload):
    assert {each.status for each in ms.tune(workload, 6, space="wide").records} <= {"ok", "slow"}


@pytest.mark.parametrize(
    "change",
    [
        lambda sch, outer, inner: sch.reorder(inner, outer),
        lambda sch, outer, inner: sch.vectorize(inner),
        lambda sch, outer, inner: sch.rfactor(inner, 0),
    ],
)
def test_another_order_is_refused_where_it_matters(change):
    sch = ms.Schedule(over_rows(FIRST, "int32"))
    loops = sch.split(sch.get_loops(sch.get_block("y"))[1], [None, 4])
    with pytest.raises(ms.ScheduleError, match="depends on the order"):
        change(sch, *loops)


def test_a_tuple_cannot_wait_in_memory():
    sch = ms.Schedule(ops.argmax(8, 8))
    sch.reorder(*sch.get_loops(sch.block_names[0])[::-1])
    with pytest.raises(ms.ScheduleError, match="cannot wait in memory"):
        ms.build(sch.workload, sch.trace)


@pytest.mark.parametrize(
    ("combine", "identity", "message"),
    [
        (lambda a, b: a - b, 0, "not associative"),
        (lambda a, b: (a + b) / 2, 0, "not associative"),
        (lambda a, b: (a, b), 0, "2 in its combination"),
        (lambda a, b: a + b + te.scalar(), 0, "only its two arguments"),
        (lambda a, b: a + b, te.scalar(), "identity is a constant"),
    ],
)
def test_a_bad_reducer_is_refused(combine, identity, message):
    with pytest.raises(ms.WorkloadError, match=message):
        over_rows(te.comm_reducer(combine, lambda _: identity))


@pytest.mark.parametrize(
    "combine", [lambda a, b: te.max(a + b, 0), lambda a, b: te.max(te.min(a + b, 127), -128)]
)
def test_a_clamped_sum_is_folded_in_order(combine):
    assert not reorders(over_rows(te.comm_reducer(combine, lambda _: 0), "int32"))


@pytest.mark.parametrize(
    ("combine", "dtype", "in_any_order"),
    [
        (lambda a, b: te.round(a + b), "float32", False),
        (lambda a, b: (a + b).astype("bfloat16"), "float32", False),
        (lambda a, b: (a + b).astype("float16"), "float32", False),
        (lambda a, b: (a + b).astype("int16"), "float32", False),
        (lambda a, b: (a + b) % 7, "int32", False),
        (lambda a, b: a * 0.9999997 + b, "float32", False),
        (lambda a, b: (a + b) * 0.9999997, "float32", False),
        (lambda a, b: a + b + 2.0**23 - 2.0**23, "float32", False),
        (lambda a, b: te.min(a + b, 2**40), "int64", False),
        (lambda a, b: te.max(a + b, -1e30), "float32", False),
        (lambda a, b: te.if_then_else(b == 3e20, a, te.max(a, b)), "float32", False),
        (lambda a, b: te.if_then_else(a > b, a, b), "float32", False),  # NaN shows the order
        (lambda a, b: te.if_then_else(abs(a) > abs(b), a, b), "int32", False),  # so do 1 and -1
        (lambda a, b: (a & ~(2**30)) | b, "int32", False),
        (lambda a, b: te.if_then_else(a > b, a, b), "int32", True),
        (lambda a, b: te.max(abs(a), abs(b)), "float32", True),
        (lambda a, b: te.min(te.max(a, b), 6), "float32", True),
        (lambda a, b: a ^ b, "uint32", True),
        (lambda a, b: a + b + a * b, "float64", True),
        (lambda a, b: 1 - (1 - a) * (1 - b), "float32", True),
    ],
)
def test_only_a_proof_allows_another_order(combine, dtype, in_any_order):
    assert reorders(over_rows(te.comm_reducer(combine, lambda _: 0), dtype)) == in_any_order


def test_a_reducer_is_made_of_functions():
    with pytest.raises(ms.WorkloadError, match="two functions"):
        te.comm_reducer(te.max, 0)


def test_conditions_stay_conditions():
    either = te.comm_reducer(lambda a, b: ~(~a & ~b), lambda _: False)
    found = ms.build(over_rows(lambda x, k: either(x > 0, k), m=2))(np.float32([[0, 1], [0, -1]]))
    np.testing.assert_array_equal(found, np.array([True, False]), strict=True)


def test_numbers_beside_float64_are_float64_and_init_comes_first():
    both = te.comm_reducer(lambda a, b: (a[0] + b[0], a[1] + b[1]), lambda *_: (0, 0))
    workload = over_rows(lambda x, k: both((0.1, x), k, init=(1, 2)), "float64", m=1)
    assert [each.item() for each in ms.build(workload)(np.ones((1, 2)))] == [1 + 0.1 + 0.1, 4]


def test_a_graph_applies_a_reducer_to_a_single_value_too():
    x, k = te.placeholder((2, 1), name="x"), te.reduce_axis(1)
    size = te.comm_reducer(lambda a, b: te.max(abs(a), abs(b)), lambda _: 0)
    outputs = [te.compute((2,), lambda i: size(x[i, k], k)), ms.Graph.apply(ops.argmax(2, 1), x)]
    found = ms.Graph([x], outputs).evaluate(x=np.float32([[-3], [2]]))
    assert [each.tolist() for each in found] == [[3, 2], [0, 0]]


def test_the_key_tells_reducers_apart():
    assert over_rows(FIRST) == over_rows(FIRST) != over_rows(PRODUCT)


def test_where_skips_a_term_even_if_the_identity_would_change_the_total():
    last = te.comm_reducer(lambda _, b: b, lambda _: -1)
    x = RNG.integers(1, 99, (9, 20)).astype("int32")
    assert_all_give(over_rows(lambda x, k: last(x, k, k < 5), "int32"), [([x], x[:, 4])], 1)
    x, rest = x.astype("float32"), x[:, 2:]
    right = np.full(9, 18), rest.mean(1), 18 * rest.var(1)
    assert_all_give(welford(False, first=2), [([x], right)], 0, rtol=1e-5)


def test_welfords_variance_of_long_rows_far_from_zero():
    x = (1000 + RNG.standard_normal((9, 50_000))).astype("float32")
    np.testing.assert_allclose(ms.build(welford(True))(x)[2] / 50_000, x.var(1, float), 1e-4)


def test_only_a_constant_weight_is_known_to_be_a_count():
    assert reorders(welford(True, first=2))
    assert not reorders(welford(True, weight=lambda x: x))
    assert not reorders(welford(True, weight=lambda _: -1.0))


def test_a_slow_decay_is_folded_in_order():
    decay = te.comm_reducer(lambda a, b: a * 0.9999997 + b, lambda _: 0)
    workload, ones = over_rows(decay, m=1), np.ones((1, 2**20), "float32")
    kernel = ms.build(workload)
    np.testing.assert_allclose(kernel(ones), 900_549, rtol=2e-3)  # reordered, it is 1,047,926
    start = ones[:, : 2**16]
    np.testing.assert_allclose(workload.evaluate(start), kernel(start), rtol=1e-3)


def test_parts_that_do_not_read_each_other_are_proved_apart():
    both = te.comm_reducer(lambda a, b: (a[0] + b[0], te.max(a[1], b[1])), lambda *_: (0, -np.inf))
    assert reorders(over_rows(lambda x, k: both((x, x), k)))


def test_a_skipped_term_does_not_join_as_the_identity_after_init():
    greatest = te.comm_reducer(te.max, lambda _: 0)
    workload = over_rows(lambda x, k: greatest(x, k, where=k < 2, init=-9), m=1)
    x = np.float32([[-5, -3, 7]])
    assert ms.build(workload)(x) == workload.evaluate(x) == -3
